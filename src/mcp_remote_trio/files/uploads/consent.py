"""Asks the person about a file that the policy doubts. The client shows the question; the model never sees it."""

import os

from ...errors import BridgeError, FileError
from ...net.urls import Url
from ...protocol.messages import ELICIT, Caller, JsonObject, Request, as_object, as_text, object_at
from ...shell import command_line
from ...text import excerpt, human_size, printable
from .policy import Doubt, Judged

# The form needs a field. Codex with full access accepts an empty form unseen, and VS Code cannot submit one.
_FORM = {
    "type": "object",
    "properties": {"send": {"type": "boolean", "title": "Send", "default": False}},
    "required": ["send"],
}


class NotAllowed(FileError):
    def __init__(self, message: str, doubted: list[Judged]) -> None:
        super().__init__(message)
        self.doubted = doubted


class Consent:
    def __init__(self, gateway: Url) -> None:
        self._gateway = gateway
        # With the doubts, so that a file that has since gained a token is asked about again.
        self._given: set[tuple[str, tuple[Doubt, ...]]] = set()

    async def obtain(self, files: list[Judged], tools: str, request: Request, caller: Caller) -> None:
        """One question covers all the files of a call."""
        doubted = [item for item in files if item.doubts and (item.file.origin, item.doubts) not in self._given]
        if not doubted:
            return
        action = await self._ask(doubted, tools, caller) if _shows_forms(request.client_capabilities) else None
        if action == "accept":
            self._given.update((item.file.origin, item.doubts) for item in doubted)
            return
        findings = " ".join(f"{item.file.origin} {_reasons(item)}." for item in doubted)
        if any(doubt.needs_a_person for item in doubted for doubt in item.doubts):
            verdict = "The user was asked, and declined." if action == "decline" else "Do not work around this."
            raise NotAllowed(f"{findings} {verdict} An archive without that member can be sent.", doubted)
        if not request.client.has_model:
            option = command_line(["--allow-dir", os.path.dirname(doubted[0].file.origin)])
            raise NotAllowed(f"{findings} To send it anyway, add {option}.", doubted)
        if action == "decline":
            raise NotAllowed(f"{findings} The user was asked, and declined. {_way_out(doubted)}", doubted)
        raise NotAllowed(f"{findings} Only the user can allow that. {_way_out(doubted)}", doubted)

    async def _ask(self, doubted: list[Judged], tools: str, caller: Caller) -> str | None:
        these = "this file" if len(doubted) == 1 else f"these {len(doubted)} files"
        lines = [f"Send {these} to {self._gateway}, for its tool {excerpt(tools, 160)}?"]
        for item in doubted:
            # A name must not be able to add lines of its own to the question.
            path = printable(item.file.origin).replace("\n", "\\n")
            lines.append(f"{path} ({human_size(item.file.size)}) {_reasons(item)}.")
        try:
            answer = await caller.ask(Request(ELICIT, {"message": "\n".join(lines), "requestedSchema": _FORM}))
        except BridgeError:
            return None
        action = as_text(as_object(answer).get("action"))
        is_ticked = object_at(answer, "content").get("send") is True
        return "decline" if action == "accept" and not is_ticked else action


def _shows_forms(capabilities: JsonObject) -> bool:
    """Before there were two modes, an empty object meant forms."""
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def _reasons(item: Judged) -> str:
    return ", and ".join(doubt.reason for doubt in item.doubts)


def _way_out(doubted: list[Judged]) -> str:
    is_about_content = any(doubt.is_about_content for item in doubted for doubt in item.doubts)
    copy = "put a copy without the secret in the workspace" if is_about_content else "copy the file into the workspace"
    folder = os.path.dirname(doubted[0].file.origin)
    return f"Do not work around this. The user can {copy}, or start the bridge with --allow-dir for {folder}."
