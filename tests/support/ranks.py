"""Starts ranks under a launcher, and finds their processes."""

import os
import secrets
import socket
import uuid
from contextlib import suppress
from pathlib import Path

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# NCCL lets ranks share a GPU if it takes them to be on different machines. A process id would
# not do, since torchrun turns $$ into $.
SHARING_A_GPU = [
    "sh",
    "-c",
    "NCCL_HOSTID=$(cat /proc/sys/kernel/random/uuid) NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1"
    ' exec "$@"',
    "sh",
]


def mpirun(ranks):
    """What comes before a command to run it on this many ranks."""
    return [*MPIRUN, "-n", str(ranks), *SHARING_A_GPU]


def free_port():
    """The next port is free too, since under torchrun the ranks meet there.

    Both lie below those that Linux hands out, which any other test's connection might take.
    """
    while True:
        port = 10000 + secrets.randbelow(9999)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port


class Processes:
    """The outrider processes that a test starts from now on, known by an inherited variable."""

    def __init__(self, monkeypatch):
        mark = str(uuid.uuid4())
        monkeypatch.setenv("OUTRIDER_TEST_MARK", mark)
        self._mark = f"OUTRIDER_TEST_MARK={mark}".encode()

    def by_rank(self):
        """Maps ranks to process ids. A process that was started by hand counts as rank 0."""
        return {rank: pid for pid, rank in self.running().items()}

    def running(self):
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if Path(os.readlink(folder / "exe")).name != "outrider":
                    continue
                variables = (folder / "environ").read_bytes().split(b"\0")
            except OSError:
                continue
            if self._mark in variables:
                found[int(folder.name)] = _rank(variables)
        return found


def _rank(variables):
    for name in (b"OUTRIDER_CHILD_RANK=", b"OMPI_COMM_WORLD_RANK=", b"RANK="):
        for variable in variables:
            if variable.startswith(name):
                return int(variable.removeprefix(name).split()[0])
    return 0
