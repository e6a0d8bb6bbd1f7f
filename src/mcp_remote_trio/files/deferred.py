"""Saves the files in tool results that arrive through tasks.

A tool may answer a call with a task. Its real result then comes later: from `tasks/result`, from `tasks/get`, or in a
notification on a subscription. To materialize a result is to save its files and put their paths in their place.

A client may ask for the same result many times, so the materialized result is cached. It is materialized again only
if a download failed, or a saved file has gone or changed.
"""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import attrs
import trio

from ..blobs.codec import encode
from ..blobs.disk import FileVersion
from ..common.open_files import OpenFiles
from ..common.tasks import Supervisor, open_supervisor
from ..protocol.messages import (
    LISTEN,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Notification,
    Peer,
    Request,
    as_object,
    id_of,
    without,
)
from ..protocol.versions import result_type
from .extension.negotiation import EXTENSION
from .output_schema import with_upload_report

MAX_TASKS = 256
TASK_RESULT = "tasks/result"
GET_TASK = "tasks/get"
_TASK_NOTIFICATION = "notifications/tasks"


@attrs.frozen
class Materialized:
    """A tool's result after its files were saved, and the paths of those files."""

    result: JsonObject
    paths: list[Path]
    # True if a file was not saved. Such a result is not cached, since a retry might do better.
    has_failed: bool


# Saves a result's files. Takes the call that began the task, its result, a caller and a progress token.
Materialize = Callable[[Request, JsonObject, Caller, Json], Awaitable[Materialized]]


@attrs.define
class _Task:
    """The call that started one task, and the task's cached result."""

    call: Request
    # The names of the files that were to go to an upload URL in the task's result. They cannot be sent, because they
    # are closed by the time that the result arrives.
    unsent: list[str]
    lock: trio.Lock = attrs.field(factory=trio.Lock)
    result: Json = None
    # The open files that the cached result refers to. They are held here, since it outlives the poll that brought it.
    files: OpenFiles = attrs.field(factory=OpenFiles)
    # The version of each saved file when the result was cached.
    saved: dict[Path, FileVersion | None] = attrs.field(factory=dict)

    async def keep(self, result: JsonObject, paths: list[Path]) -> None:
        """Cache the materialized result, replacing any earlier one."""
        self.saved = await trio.to_thread.run_sync(_versions_of, paths)
        if not self.files.is_closed:  # Otherwise the task has been forgotten meanwhile.
            self.files.close()
            self.files = OpenFiles().hold(*encode(result).files)
            self.result = result

    async def is_result_current(self) -> bool:
        """Return True if a result is cached, and none of its saved files has gone or changed."""
        if self.result is None:
            return False
        is_unchanged = await trio.to_thread.run_sync(_versions_of, self.saved) == self.saved
        return is_unchanged and not self.files.is_closed


def _versions_of(paths: Iterable[Path]) -> dict[Path, FileVersion | None]:
    """Return the current version of each file, or None for a file that has gone. It blocks."""
    versions: dict[Path, FileVersion | None] = {}
    for path in paths:
        try:
            versions[path] = FileVersion.of(path.stat())
        except OSError:
            versions[path] = None
    return versions


def task_started_by(result: JsonObject) -> str:
    """Return the id of the task that a tool returned in place of its result, or "" if it returned none.

    The 2026 extension marks the result itself as a task. In 2025-11-25, the task is under the key `task`.
    """
    if result_type(result) == "task":
        return _task_id_in(result)
    if result.get("content"):
        return ""
    return _task_id_in(result.get("task"))


def _task_id_in(holder: Json) -> str:
    """Return an object's `taskId` as a string, or "". The specification asks for a string, but a number is accepted."""
    task_id = id_of(holder, "taskId")
    return "" if task_id is None else str(task_id)


class DeferredResults:
    """Tracks the latest `MAX_TASKS` tasks, and materializes each task's result when it passes through."""

    def __init__(self, materialize: Materialize) -> None:
        self._materialize = materialize
        self._tasks: dict[str, _Task] = {}

    def remember(self, task_id: str, call: Request, unsent: list[str]) -> _Task:
        """Record the call that started a task, evicting the oldest task if there are too many."""
        self._forget(task_id)
        if len(self._tasks) >= MAX_TASKS:
            self._forget(next(iter(self._tasks)))
        task = self._tasks[task_id] = _Task(call, unsent)
        return task

    def close(self) -> None:
        for task_id in list(self._tasks):
            self._forget(task_id)

    async def call(self, inner: Peer, request: Request, caller: Caller) -> Json:
        """Pass a task request or a subscription on to `inner`, and materialize any tool result that it brings."""
        if request.method == LISTEN:
            async with open_supervisor(wait_at_exit=True) as supervisor:
                return await inner.call(request, TaskWatcher(caller, request, self, supervisor))
        result = await inner.call(request, caller)
        if request.method == TASK_RESULT and isinstance(result, dict):  # In 2025-11-25, that is the tool's result.
            return await self._materialize_once(_task_id_in(request.params), request, result, caller)
        if request.method == GET_TASK and isinstance(result, dict):
            return await self.in_status(request, result, caller)
        return result

    async def in_status(self, cause: Request, status: JsonObject, caller: Caller) -> JsonObject:
        """Return a task's status with its result materialized, if the task has completed.

        In the 2026 extension, `tasks/get` and `notifications/tasks` carry the tool's result under `result`.
        """
        if status.get("status") != "completed" or not isinstance(status.get("result"), dict):
            return status
        return status | {"result": await self._materialize_once(_task_id_in(status), cause, status["result"], caller)}

    def _forget(self, task_id: str) -> None:
        if task_id in self._tasks:
            self._tasks.pop(task_id).files.close()

    async def _materialize_once(self, task_id: str, cause: Request, result: JsonObject, caller: Caller) -> Json:
        """Return the task's cached result if that is still current, and otherwise materialize `result`."""
        if "content" not in result:
            return result
        # A task may outlive the bridge that started it. Its tool is then unknown, so only the general rules apply.
        task = self._tasks.get(task_id) or self.remember(task_id, cause.with_params(name="task"), [])
        async with task.lock:
            if await task.is_result_current():
                cause.files.share(task.files)
                return task.result
            for name in task.unsent:
                line = f"{name} was not uploaded, since the tool ran as a task. Call it again, and not as a task."
                result = with_upload_report(result, {"name": name, "error": line}, line)
            materialized = await self._materialize(task.call, result, caller, cause.progress_token)
            saved = materialized.result
            if "_meta" in result and "_meta" not in saved:  # `_meta` says which task the result belongs to.
                saved = saved | {"_meta": without(as_object(result["_meta"]), EXTENSION)}
            if task_id and not materialized.has_failed and saved.get("content") is not result["content"]:
                await task.keep(saved, materialized.paths)
            return saved


class TaskWatcher(CallerProxy):
    """Saves the files of a task that completes on a subscription, and then forwards the notification.

    Saving may take more calls to the gateway. The code that calls `notify` is also what reads their replies, so
    `notify` must not wait for them. The work runs in a Trio task that the subscription owns.
    """

    def __init__(self, caller: Caller, listen: Request, results: DeferredResults, supervisor: Supervisor) -> None:
        super().__init__(caller)
        self._listen = listen
        self._results = results
        self._supervisor = supervisor
        self._unfinished = 0

    async def notify(self, note: Notification) -> None:
        if note.method != _TASK_NOTIFICATION or note.param("status") != "completed":
            await self._caller.notify(note)
        elif self._unfinished < MAX_TASKS:  # Past the limit, the client can still get the result by polling.
            self._unfinished += 1
            self._supervisor.start_soon(self._save_and_forward, note, OpenFiles().share(note.files))

    async def _save_and_forward(self, note: Notification, files: OpenFiles) -> None:
        try:
            cause = attrs.evolve(self._listen, files=files)
            status = await self._results.in_status(cause, as_object(note.params), self._caller)
            await self._caller.notify(attrs.evolve(note, params=status, files=files))
        finally:
            self._unfinished -= 1
            files.close()
