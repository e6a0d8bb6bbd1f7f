"""What the gateway last answered to a client's opening, for when the next one has to be answered in its place.

It is one file for each account and era: {"version": 1, "result": ...}. A file that cannot be used is only ignored.
"""

import contextlib
import json
from pathlib import Path

import trio

from ..auth.locks import state_file
from ..auth.records import Account
from ..protocol.messages import JsonObject, as_object, object_at
from ..system import write_atomically

FORMAT_VERSION = 1
_KEPT = ("capabilities", "instructions", "serverInfo")


class LastOpening:
    def __init__(self, folder: Path, account: Account) -> None:
        self._folder = folder
        self._account = account

    async def recall(self, method: str) -> JsonObject:
        with contextlib.suppress(OSError, ValueError):
            record = as_object(json.loads(await trio.Path(self._path(method)).read_bytes()))
            if record.get("version") == FORMAT_VERSION:
                return object_at(record, "result")
        return {}

    async def remember(self, method: str, result: JsonObject) -> None:
        kept = {key: result[key] for key in _KEPT if key in result}
        if kept != await self.recall(method):
            with contextlib.suppress(OSError, TypeError):  # Part of a very large one may be on disk.
                content = json.dumps({"version": FORMAT_VERSION, "result": kept}).encode()
                await trio.Path(self._folder).mkdir(0o700, parents=True, exist_ok=True)
                await trio.to_thread.run_sync(write_atomically, self._path(method), content)

    def _path(self, method: str) -> Path:
        return state_file(self._folder, "opening", f"{self._account.key} {method}", ".json")
