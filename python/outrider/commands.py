"""What pip puts on the PATH."""

import importlib
import importlib.util
import os
import signal
import sys

from outrider import PREFIX


def outrider() -> None:
    """Replaces this process, so that signals and exit codes are the program's own."""
    # Python ignores these, and a program would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    program = str(PREFIX / "bin" / "outrider")
    os.execv(program, [program, *sys.argv[1:]])


def train() -> None:
    _run_trainer("train", needs=["safetensors", "torch", "tqdm", "transformers"])


def invent_prompts() -> None:
    _run_trainer("invent_prompts", needs=["tqdm"])


def _run_trainer(program: str, needs: list[str]) -> None:
    if missing := [name for name in needs if importlib.util.find_spec(name) is None]:
        sys.exit(f"error: this needs {', '.join(missing)}: install Outrider with its extra [train]")
    # The trainer's modules import each other by their bare names.
    sys.path.insert(0, str(PREFIX / "share" / "outrider" / "trainer"))
    importlib.import_module("console").run_program(importlib.import_module(program).main)
