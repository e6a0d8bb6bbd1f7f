import contextlib
import gc
import os

import pytest

from .support.forking import CAN_FORK, open_fork_server
from .support.world import World, home_variables


def pytest_configure():
    gc.set_threshold(20_000)  # Collecting the tests makes many objects and little garbage.


def pytest_collection_finish():
    gc.freeze()  # Or each collection would search all that was imported.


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
    test = request.node
    if test.get_closest_marker("cold_start"):
        world = World(home, nursery)
    else:
        is_later_row = hasattr(test, "callspec") and any(test.callspec.indices.values())
        world = World(home, nursery, fork_server, is_later_row and bool(test.get_closest_marker("tables_in_process")))
    try:
        yield world
    finally:
        await world.close()
