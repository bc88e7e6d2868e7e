"""What the programs share at the terminal: errors, flags, notes and progress bars."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

Number = TypeVar("Number", int, float)
INTERRUPTED = 130


class Failure(Exception):
    """Ends the program with its message, and no traceback."""


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


def progress_bar(name: str, **settings: Any) -> Any:
    # A log file keeps every redraw, so it gets few.
    seconds = 0.2 if sys.stderr.isatty() else 10
    return tqdm(desc=name, mininterval=seconds, miniters=0, smoothing=0, **settings)


@contextmanager
def timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    seconds[phase] = time.monotonic() - start


def bounded(kind: type[Number], least: float, most: float = math.inf) -> Callable[[str], Number]:
    """A flag's type: a finite number from `least` to `most`."""

    def number(text: str) -> Number:
        value = kind(text)
        if not (least <= value <= most and math.isfinite(value)):
            limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limits}, not {text}")
        return value

    number.__name__ = kind.__name__
    return number


class HelpWithDefaults(argparse.RawDescriptionHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str:
        shown = action.default is not None and action.nargs != 0
        return f"{action.help} (default: %(default)s)" if shown else str(action.help)


def add_server_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the server").add_argument
    add("--base-url", default="http://127.0.0.1:8000", metavar="URL", help="with or without /v1")
    add("--api-key", metavar="KEY", help="(default: $OUTRIDER_API_KEY, or else $VLLM_API_KEY)")
    add("--concurrency", type=bounded(int, 1), default=512, metavar="N", help="requests at once")


def api_key(args: argparse.Namespace) -> str | None:
    given = [args.api_key, os.environ.get("OUTRIDER_API_KEY"), os.environ.get("VLLM_API_KEY")]
    key = next((text.strip() for text in given if text and text.strip()), None)
    # http.client would refuse it with a message that quotes it.
    if key and not (key.isascii() and key.isprintable()):
        raise Failure("the API key has a line break, or another character that cannot be sent")
    return key


def run_program(main: Callable[[], None]) -> None:
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        say("Interrupted. What had arrived is kept, and the same command goes on from there.")
        sys.exit(INTERRUPTED)
