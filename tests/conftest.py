import contextlib
import os

import pytest

from .support.forking import CAN_FORK, open_fork_server
from .support.world import World, home_variables


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the real home, keychain, proxy or credentials."""
    home = tmp_path / "home"
    home.mkdir()
    for name in list(os.environ):
        if name.upper().startswith(("ARCADE_", "MCP_REMOTE_", "XDG_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name, value in home_variables(home).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    return home


@pytest.fixture(scope="session")
def fork_server(tmp_path_factory):
    with open_fork_server(tmp_path_factory.mktemp("fork-server")) if CAN_FORK else contextlib.nullcontext() as server:
        yield server


@pytest.fixture
async def world(home, nursery, fork_server, request):
    world = World(home, nursery, None if request.node.get_closest_marker("cold_start") else fork_server)
    try:
        yield world
    finally:
        await world.close()
