"""Times training and decoding beside other toolkits: `python -m bench.train`."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The checkout's trainer is the one to measure, whether or not another is installed.
sys.path.insert(0, str(ROOT / "model"))
