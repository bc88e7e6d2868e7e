"""Lets the tests import the trainer's modules, as its programs do."""

import sys

from support.paths import ROOT

sys.path.append(str(ROOT / "tools" / "eagle"))
