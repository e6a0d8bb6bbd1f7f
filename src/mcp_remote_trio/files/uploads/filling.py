"""From a call that names files to one that holds them."""

import attrs
import trio

from ...errors import AuthError, BridgeError, FileError
from ...protocol.messages import Caller, Json, JsonObject, Request, as_text
from ...text import excerpt
from ...tools.catalog import Catalog
from ...tools.rules import Registry
from ..downloads.apps import is_for_app_only
from ..extension.negotiation import Speaker, Terms
from ..ledger import Ledger
from ..paths import is_data_uri, parse_path
from ..restore import Restorer
from ..saved_files import SavedFiles
from ..workspace import WorkspaceFinder
from .arguments import Upload, may_name_files, plan_uploads, surely_names_a_file
from .markers import PREFIX
from .parameters import FileParameters
from .sending import Attached, Sender, UploadingCall
from .stray_paths import find_stray_paths
from .walk import find_file_parameters


@attrs.frozen
class Filled:
    arguments: Json
    attached: Attached = attrs.field(factory=Attached)


@attrs.define
class Uploads:
    _catalog: Catalog
    _registry: Registry
    _workspaces: WorkspaceFinder
    _sender: Sender
    _saved_files: SavedFiles
    _is_hosting: bool
    # By the tool's name and the extension's speaker: the entry that was walked, and what that gave.
    _walked: dict[tuple[str, Speaker], tuple[JsonObject, FileParameters]] = attrs.field(init=False, factory=dict)

    async def fill(self, request: Request, caller: Caller, ledger: Ledger, terms: Terms, restorer: Restorer) -> Filled:
        name, given = as_text(request.param("name")), request.param("arguments")
        has_users_rule = any(rule.written_at for rule in self._registry.rules_for(name).arguments)
        if not has_users_rule and not may_name_files(given):
            return Filled(given)
        tool = await self._describe(request, caller)
        # An app is the server's own code, and must not be able to ask for files.
        if is_for_app_only(tool):
            return Filled(given)
        parameters = await self._parameters_of(name, tool, terms.speaker)
        if parameters.faults:
            raise FileError(f"{' '.join(parameters.faults)} That rule has to be corrected first.")

        arguments, uploads = plan_uploads(given, parameters)
        sources = {upload.source for upload in uploads}
        stray = {path: name for name, path in find_stray_paths(arguments, parameters) if path not in sources}
        if stray:
            await trio.to_thread.run_sync(self._refuse_saved_paths, stray)
        if not uploads:
            return Filled(arguments)
        uploads = [await _with_pictures_put_back(upload, restorer, request) for upload in uploads]
        call = UploadingCall(request, caller, await self._workspaces.find(request, caller), ledger, terms)
        return Filled(arguments, await self._sender.fill(uploads, call))

    async def _describe(self, request: Request, caller: Caller) -> JsonObject:
        try:
            return await self._catalog.describe(as_text(request.param("name")), request, caller)
        except BridgeError as error:
            if isinstance(error, AuthError) or surely_names_a_file(request.param("arguments")):
                raise
            return {}

    async def _parameters_of(self, name: str, tool: JsonObject, speaker: Speaker) -> FileParameters:
        walked = self._walked.get((name, speaker))
        if walked is not None and walked[0] is tool:
            return walked[1]
        facts = self._registry.rules_for(name)
        parameters = await trio.to_thread.run_sync(find_file_parameters, tool, facts, self._is_hosting, speaker)
        if tool:
            self._walked[name, speaker] = tool, parameters
        return parameters

    def _refuse_saved_paths(self, stray: dict[str, str]) -> None:
        """Only a file that we saved: the model cannot have meant that path as text, or as the server's own."""
        for given, name in stray.items():
            try:
                record = self._saved_files.find(str(parse_path(given)))
            except FileError:
                continue
            # One that came out of a data: URI is put back as that.
            if record is not None and record.data_uri_prefix is None:
                raise FileError(
                    f"`{excerpt(name)}` takes content, and {record.path} is only a saved file's path. "
                    f"To send the file, give {PREFIX}base64:{record.path}, or as text, {PREFIX}text:{record.path}."
                )


async def _with_pictures_put_back(upload: Upload, restorer: Restorer, request: Request) -> Upload:
    """A model may write a document as a `data:` URI."""
    if not is_data_uri(upload.source):
        return upload
    return attrs.evolve(upload, source=await restorer.restore(upload.source, request.files))
