"""The wheel's commands. The server is a native program, which lies in this package's folder."""

from pathlib import Path

# Holds bin/, lib/, include/ and share/, as any installed Outrider does.
PREFIX = Path(__file__).parent
