import os
import subprocess

import pytest
import trio

from ..support.world import assert_offline
from .apps import APPS, PROGRAMS
from .model import ScriptedModel


@pytest.fixture(params=APPS)
def app(request):
    if "CLIENTS_DIR" not in os.environ or not (PROGRAMS / request.param).exists():
        pytest.skip(f"needs {request.param} under CLIENTS_DIR")
    assert_offline()
    return APPS[request.param]


@pytest.fixture
def project(world):
    (folder := world.home / "project").mkdir()
    return folder


@pytest.fixture
def client(app):
    """The name by which `install` knows the client."""
    return {"claude": "claude-code"}.get(app.__name__, app.__name__)


@pytest.fixture
def converse(world, app, client, project):
    """Install the bridge, run the client until its model has played the steps, and return the model."""

    async def converse(gateway, *steps, is_installed=False, **secrets):
        model = await ScriptedModel(steps).start(world.nursery)
        command, env = app(world, model.root)
        if not is_installed:
            installed = await world.run("install", client, gateway.url, "--name", "work", **secrets)
            assert installed.returncode == 0, installed.stderr
        env = world.env | env | secrets | {"DO_NOT_TRACK": "1", "PWD": str(project)}
        with trio.fail_after(240):
            output = {"capture_stdout": True, "stderr": subprocess.STDOUT}
            done = await trio.run_process(command, env=env, cwd=project, check=False, **output)
        assert not model.steps, done.stdout.decode()
        return model

    return converse
