"""Checks and times everything on this machine in one short run: `python -m bench.gpu_all`.

The runner imports only the standard library, so that it outlives any package that is missing or
that crashes, and holds none of the GPU's memory.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
