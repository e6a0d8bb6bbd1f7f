import json

import pytest

from ..support.oauth import AuthorizationServer
from ..support.world import TESTS


@pytest.fixture
async def authority(world):
    return await AuthorizationServer().start(world.nursery)


@pytest.fixture
async def gateway(world, authority):
    gateway = await world.gateway()
    authority.protect(gateway)
    return gateway


class Keychain:
    """A keyring in a file, and the variables that make a bridge use it."""

    def __init__(self, folder):
        self._path = folder / "keyring.json"
        (folder / "file_keyring.py").write_text((TESTS / "support/file_keyring.py").read_text())
        self.env = {
            "PYTHONPATH": str(folder),
            "PYTHON_KEYRING_BACKEND": "file_keyring.FileKeyring",
            "TEST_KEYRING": str(self._path),
            "ARCADE_USE_KEYCHAIN": "on",
        }

    def entries(self):
        return json.loads(self._path.read_text())


@pytest.fixture
def keychain(tmp_path):
    return Keychain(tmp_path)
