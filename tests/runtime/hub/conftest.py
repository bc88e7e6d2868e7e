import socket

import pytest

from runtime.hub.hub_client import COMMIT, DATA, DESCRIPTION, UNWANTED, WEIGHTS, Client
from runtime.hub.mock_hub import MockHub


@pytest.fixture
def hub():
    with MockHub({COMMIT: DESCRIPTION | UNWANTED | {WEIGHTS: DATA}}) as server:
        yield server


@pytest.fixture
def client(probe, tmp_path, hub):
    return Client(probe("hub_probe").resolve(), tmp_path, hub)


@pytest.fixture
def dead_endpoint():
    """A port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
