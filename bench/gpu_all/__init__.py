"""What `make gpu-all` needs beside the Makefile, which holds its steps and their time limits."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
