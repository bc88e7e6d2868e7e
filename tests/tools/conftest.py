"""Lets the tests import the trainer's modules, as its programs do."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "eagle"))
