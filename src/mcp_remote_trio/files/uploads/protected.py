"""Recognizes, for the upload policy, the files and folders that hold credentials. It blocks: use a thread.

- `Secrets` knows the files that are never uploaded, whoever agrees to it.
- `ProgramPlaces` knows programs' own data folders, where credentials have names that no list can foresee.
- `Location` tells both of them whether a path is inside a folder.

Another spelling of a path must not get around a check. So names are compared without case, a backup such as `.env.bak`
counts as its original, and folders are compared by device and inode.
"""

import contextlib
import fnmatch
import functools
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from ...common.text import regex, word_set

Identity = tuple[int, int]


def identity_of(path: Path) -> Identity | None:
    """Return a path's device and inode numbers, or None if they are not available."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    # Some file systems give every file the number zero.
    return (status.st_dev, status.st_ino) if status.st_ino else None


class Location:
    """A path, with the identities of the folders above it, for testing whether it is inside a folder.

    Comparing strings is not enough, because one folder has many spellings: through a symlink or a bind mount, in
    another case, or under macOS's /System/Volumes/Data.
    """

    def __init__(self, path: Path) -> None:
        """`path` must be absolute, but need not exist."""
        self.path = path
        # For the path and each folder above it, the names that lead from there down to the path.
        self._names_below: dict[Identity, tuple[str, ...]] = {}
        for above in (path, *path.parents):
            identity = identity_of(above)
            if identity is not None:
                self._names_below.setdefault(identity, path.parts[len(above.parts) :])

    def below(self, folder: Path) -> tuple[str, ...] | None:
        """Return the names that lead from `folder` down to this path, or None if the path is not inside it."""
        if self.path.is_relative_to(folder):
            return self.path.parts[len(folder.parts) :]
        identity = identity_of(folder)
        return self._names_below.get(identity) if identity else None

    def is_in(self, *folders: Path) -> bool:
        return any(self.below(folder) is not None for folder in folders)

    def spelled_from(self, folder: Path) -> str | None:
        """Return the result of `below` as a string to match patterns against, such as ".ssh/id_rsa/".

        It is in lower case, with a slash after each name.
        """
        names = self.below(folder)
        return None if names is None else "".join(f"{name.casefold()}/" for name in names)


SETTINGS_UNDER_HOME = (".config", "Library/Application Support", "AppData/Roaming", "AppData/Local")
_SETTINGS_VARIABLES = ("XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA")
_DATA_VARIABLES = ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")

# These match a path as `Location.spelled_from` gives it.
_CLOSED_UNDER_HOME = regex(r"\.|(library|appdata|snap)/")
_OPEN_UNDER_HOME = regex(
    r"library/(mobile documents|cloudstorage|caches/temporaryitems|containers/[^/]+/data/tmp)/|appdata/local/temp/"
)
_CLIENTS_UNDER_HOME = regex(
    r"(\.(claude|codex|gemini|cursor|codeium|copilot|vscode-server|cursor-server)|\.local/share/opencode)/"
)
_CLIENTS_UNDER_SETTINGS = regex(r"(claude|code|code - insiders|vscodium|cursor|windsurf)/")
_CLIENTS_UNDER_TEMP = regex(r"claude|codex-clipboard|opencode-clipboard")
# Where Claude Desktop keeps the files that a task was given and those that it made, text files included.
_CLAUDES_WORK = regex(r"claude/(local-agent-mode-sessions/([^/]+/)*?)?(outputs|uploads)/[^.]")


def settings_folders() -> list[Path]:
    """Return the folders where programs may keep their settings, on any platform. They need not exist."""
    return [Path.home() / name for name in SETTINGS_UNDER_HOME] + _named_by(_SETTINGS_VARIABLES)


def unix_places(*paths: str) -> list[Path]:
    """Return these paths, or none on Windows, where `/dev` would mean an ordinary folder such as `C:\\dev`."""
    return [] if sys.platform == "win32" else [Path(path) for path in paths]


def _named_by(variables: tuple[str, ...]) -> list[Path]:
    """Return the absolute paths that these environment variables hold."""
    return [Path(value) for name in variables if os.path.isabs(value := os.environ.get(name, ""))]


class ProgramPlaces:
    """The folders where programs keep their own data, such as `~/.config`, `~/Library`, `AppData` and `/etc`."""

    def __init__(self) -> None:
        self._home = Path.home()
        self._temp = Path(tempfile.gettempdir())
        self._settings = settings_folders()
        # Dotfile managers keep the real files elsewhere, and link them into place.
        hidden = [entry for entry in _entries(self._home) if entry.name.startswith(".")]
        hidden += [entry for entry in _entries(self._home / ".config") if entry.is_symlink()]
        places = [*hidden, *self._settings, *_named_by(_DATA_VARIABLES), *unix_places("/etc")]
        # Skip a place that contains the user's own folders. A hidden symlink to the home folder would otherwise close
        # all of them.
        users = [Location(self._home / name) for name in ("Documents", "Desktop", "Downloads", "Pictures")]
        self._closed = [place for place in places if not any(folder.is_in(place) for folder in users)]

    def is_closed(self, location: Location) -> bool:
        """Return True if the location is in a program's data folder.

        Cloud drives and temporary folders are exempt, though macOS and Windows keep them inside such folders.
        """
        from_home = location.spelled_from(self._home) or ""
        if _OPEN_UNDER_HOME.match(from_home):
            return False
        if location.is_in(self._temp) and self._is_listed(Location(self._temp)):
            return False
        return self._is_listed(location)

    def _is_listed(self, location: Location) -> bool:
        from_home = location.spelled_from(self._home) or ""
        return bool(_CLOSED_UNDER_HOME.match(from_home)) or location.is_in(*self._closed)

    def is_client_folder(self, location: Location) -> bool:
        """Return True if the location is in a folder where an MCP client keeps pasted or attached files."""
        return (
            _matches_from(location, [self._home], _CLIENTS_UNDER_HOME)
            or _matches_from(location, self._settings, _CLIENTS_UNDER_SETTINGS)
            or _matches_from(location, [self._temp], _CLIENTS_UNDER_TEMP)
        )

    def is_claude_task_file(self, location: Location) -> bool:
        """Return True if the location is among the uploads or outputs of a Claude Desktop task."""
        return _matches_from(location, self._settings, _CLAUDES_WORK)


def _matches_from(location: Location, folders: list[Path], pattern: re.Pattern[str]) -> bool:
    return any(pattern.match(location.spelled_from(folder) or "") for folder in folders)


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.iterdir())
    return []


# The tables from here on define what `Secrets` refuses. First, the folders and files under the home folder.
_UNDER_HOME = word_set(
    ".ssh .aws .gnupg .kube .docker .arcade .azure .oci .boto .s3cfg .mcp-auth .fastmcp .password-store .pki "
    ".vault-token .terraformrc .terraform.d .cargo/credentials .cargo/credentials.toml .gem/credentials "
    ".m2/settings.xml .gradle/gradle.properties .nuget/nuget.config .composer/auth.json .yarnrc .yarnrc.yml "
    ".pip .condarc .gitconfig .cache/huggingface/token .cache/huggingface/stored_tokens .databrickscfg .fly "
    ".claude/settings.json .claude/settings.local.json .claude/backups .codex/auth.json .codex/config.toml "
    ".gemini/settings.json .gemini/oauth_creds.json .gemini/mcp-oauth-tokens.json .copilot/config.json "
    ".continue/config.json .continue/config.yaml .local/share/opencode/auth.json .local/share/opencode/mcp-auth.json "
    ".mozilla .thunderbird snap/firefox snap/chromium .var/app/org.mozilla.firefox .var/app/com.google.Chrome "
    ".var/app/org.chromium.Chromium .var/app/com.brave.Browser .var/app/com.microsoft.Edge "
    ".local/share/keyrings .local/share/kwalletd .local/share/python_keyring .local/share/fish "
    ".local/share/uv/credentials .zsh_sessions .bash_sessions Library/Keychains Library/Cookies Library/Safari "
    "Library/Containers/com.apple.Safari"
)
# Secret folders and files under each of the `settings_folders`.
_UNDER_SETTINGS = {"GitHub CLI", "Microsoft Edge", "Claude/Local Storage", "Claude/Local State"} | word_set(
    "gcloud gh hub glab-cli git/credentials git/config op rclone doctl heroku pip pypoetry uv containers helm "
    "sops age Claude/config.json Claude/Cookies Claude/Network Code/User/settings.json Cursor/User/settings.json "
    "Code/User/globalStorage/state.vscdb Cursor/User/globalStorage/state.vscdb Windsurf/User/globalStorage/state.vscdb "
    "opencode/opencode.json opencode/opencode.jsonc devin zed/settings.json github-copilot google-chrome "
    "google-chrome-beta chromium microsoft-edge BraveSoftware vivaldi opera Google/Chrome Mozilla Firefox "
    "Microsoft/Edge Microsoft/Credentials Microsoft/Protect Microsoft/Vault Arc gnupg 1Password Bitwarden"
)
_PLACES_IN_AN_ARCHIVE = [
    f"/{place.casefold()}/"
    for place in (*_UNDER_HOME, *(f"{folder}/{name}" for folder in SETTINGS_UNDER_HOME for name in _UNDER_SETTINGS))
]
_SYSTEM = word_set(
    "/proc /sys /dev /run/secrets /var/run/secrets /etc/shadow /etc/shadow- /etc/gshadow /etc/sudoers /etc/ssh "
    "/etc/ssl/private /etc/kubernetes /Library/Keychains"
)
# Exempt: it is under /dev, but is only a folder for temporary files.
_SHARED_MEMORY = Path("/dev/shm")
# Environment variables that move one of the secret places above elsewhere.
_RELOCATIONS = word_set(
    "GNUPGHOME KUBECONFIG DOCKER_CONFIG CLOUDSDK_CONFIG GH_CONFIG_DIR AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE "
    "GOOGLE_APPLICATION_CREDENTIALS AZURE_CONFIG_DIR NETRC HISTFILE"
)
# Folders and files with these names are secret wherever they are.
_FOLDER_NAMES = word_set(".ssh .aws .gnupg .kube .git")
_FILE_NAMES = word_set(
    ".env .env.* .env-* .env_* *.env .envrc .dev.vars .netrc _netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf "
    "pgpass.conf .htpasswd id_rsa id_dsa id_ecdsa id_ed25519 id_*_sk *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx "
    "*.keychain *.keychain-db *.tfstate *.tfstate.backup *.tfvars *.tfvars.json master.key *accesskeys*.csv "
    "rootkey.csv credentials.json .credentials.json client_secret*.json "
    ".mcp.json* mcp.json* mcp_config.json* mcp-config.json* *_mcp_settings.json claude_desktop_config.json* "
    ".claude.json* config.toml.backup* .*_history .history .histfile fish_history consolehost_history.txt "
    "cookies.sqlite logins.json key4.db"
)
# Files with these names usually hold credentials, but not always, so the user may allow one.
_SUSPECT_NAMES = word_set(
    "secret.* secrets.* *.secret *.secrets .secrets* *[._-]secret.* *[._-]secrets.* credentials credentials.* "
    "*[._-]credentials.* passwords.* *[._-]passwords.* *?passwords*.csv token token.json token.txt .token "
    "*.token token.pickle auth.json api[_-]key* apikey* kubeconfig* *.kubeconfig *.ovpn wg[0-9].conf rclone.conf "
    "wp-config.php local.settings.json key.properties keystore.properties *.publishsettings *.pubxml .vault?pass* "
    "*.key wallet.dat *.1pux *.1pif bitwarden_*export* lastpass_*export* *recovery?codes* *backup?codes* cookies.txt "
    "*.har *.keytab .sentryclirc .boto .s3cfg .yarnrc.yml .terraformrc database.yml sftp.json sftp-config.json"
)
# A file with such an extension, like `.env.example`, is about a secret and is not one itself.
_TEMPLATE_OR_DOCUMENT = regex(r".*\.(example|sample|template|dist|mdx?|png|jpe?g|pdf)")
_SOURCE_CODE = regex(r"(?!wp-config).*\.(py|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kt|swift|php|cs|c|cpp|h|tf|rst|html)")
# A client's config holds its servers' keys, in a project as in the home folder.
_CLIENT_CONFIG = regex(
    r"/(\.codex/(config\.toml|auth\.json)|\.(gemini|qwen|zed|claude)/settings(\.local)?\.json|\.?opencode\.jsonc?"
    r"|\.continue/(config\.\w+|mcpservers/[^/]+)|\.?crush\.json)/\Z"
)
# What editors, file managers and people add to the name of a copy: `a~`, `a.bak`, `a (1).json`, `a.1712.backup`.
_MARK_OF_A_COPY = regex(
    r"""\Acopy\ of\ | \A\# | [~\#]+\Z
    | (?<=.) (\ -\ |[ ._-]) (bak|bkp?|backup|old|orig|original|saved?|copy|prev|tmp|sw[op]) [ _-]?\d* (?=\.|\Z)
    | (?<=.) (\ ?\(\d+\)|\ \d+) (?=\.|\Z)
    | (?<=.) [._-]\d[\d:tz_-]*\Z
    | (?<=.) \.txt\Z""",
    re.VERBOSE,
)
_PEM_HEAD = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"
_PRIVATE_KEY = regex(
    rf"\A\s*{_PEM_HEAD}|\APuTTY-User-Key-File|AGE-SECRET-KEY-1[A-Z0-9]{{3}}"
    # Inside JSON or source code, escapes and quotes come before the key itself.
    rf"""|{_PEM_HEAD}(\\+[rn]|[\s"'`+,]){{1,200}}(Proc-Type:|Version:|Comment:|[A-Za-z0-9/][A-Za-z0-9+/]{{7}})"""
)
_WINDOWS_HOME = regex(r"/mnt/[a-z]/users/", re.I)
_MAX_LINK_SEARCH = 5000


class Secrets:
    """The files that are never uploaded: keys, credential stores, browser profiles, shell histories and the like."""

    def __init__(self, ours: Iterable[Path]) -> None:
        """`ours` are the bridge's own folders and files."""
        settings = [folder for folder in settings_folders() if folder.is_dir()]
        self._by_folder = [(Path.home(), _UNDER_HOME), *((folder, _UNDER_SETTINGS) for folder in settings)]
        relocated = [entry for name in _RELOCATIONS for entry in os.environ.get(name, "").split(os.pathsep)]
        places = [folder / name for folder, names in self._by_folder for name in names]
        self._users_places = [place for place in places if os.path.lexists(place)]
        self._users_places += [*map(Path, filter(os.path.isabs, relocated)), *ours]

    def include(self, location: Location) -> bool:
        """Return True if the location is a secret file or is inside a secret folder. Only the path is judged."""
        # Under WSL there is a second home folder, on the Windows side. The archive test matches a home folder anywhere.
        is_on_windows_side = _WINDOWS_HOME.match(location.path.as_posix())
        if _is_secret_anywhere(location.path) or (is_on_windows_side and is_secret_in_archive(location.path)):
            return True
        if location.is_in(*unix_places(*_SYSTEM)) and not location.is_in(_SHARED_MEMORY):
            return True
        # Match by name as well as by identity, since a place may not exist yet, or may be spelled in another case.
        for folder, names in self._by_folder:
            spelled = location.spelled_from(folder) or ""
            places = tuple(f"{name.casefold()}/" for name in names)
            if any(spelling.startswith(places) for spelling in _with_originals(spelled)):
                return True
        return location.is_in(*self._users_places)

    def include_hard_link(self, status: os.stat_result) -> bool:
        """Return True if the file with this status is a hard link to a file inside one of the user's secret folders."""
        if status.st_nlink < 2:
            return False
        for path in _files_in(self._users_places):
            with contextlib.suppress(OSError):
                if os.path.samestat(status, path.stat()):
                    return True
        return False


def is_secret_in_archive(member: PurePath) -> bool:
    """Return True if an archive member's path is that of a secret.

    Any folder in the archive may be a copy of a home folder, so `backup/me/.docker/config.json` counts.
    """
    spellings = _with_originals(f"/{member.as_posix().casefold()}/")
    return _is_secret_anywhere(member) or any(
        place in spelled for spelled in spellings for place in _PLACES_IN_AN_ARCHIVE
    )


def _with_originals(path: str) -> list[str]:
    """Return a lower-case path, followed by each path that it may be a copy of.

    Each step removes one backup mark from each name: "a (1).json.bak" gives "a.json.bak" and then "a.json".
    """
    spellings = [path]
    while (
        original := "/".join(_MARK_OF_A_COPY.sub("", name, count=1) for name in spellings[-1].split("/"))
    ) != spellings[-1]:
        spellings.append(original)
    return spellings


def _is_secret_anywhere(path: PurePath) -> bool:
    """Return True if the path has a name that is secret in any folder, such as `.ssh`, `.env` or `.mcp.json`."""
    spellings = _with_originals(f"/{path.as_posix().casefold()}/")
    is_in_secret_folder = any(not _FOLDER_NAMES.isdisjoint(spelled.split("/")) for spelled in spellings)
    return is_in_secret_folder or any(map(_CLIENT_CONFIG.search, spellings)) or _has_name(path, _FILE_NAMES)


def has_suspect_name(path: PurePath) -> bool:
    """Return True if the file's name suggests credentials. Source code such as `secrets.py` is exempt."""
    return _has_name(path, _SUSPECT_NAMES) and not _SOURCE_CODE.fullmatch(_with_originals(path.name.casefold())[-1])


def holds_private_key(text: str) -> bool:
    return ("KEY" in text or "PuTTY" in text) and bool(_PRIVATE_KEY.search(text))


def _has_name(path: PurePath, globs: frozenset[str]) -> bool:
    """Return True if the file, or one that it is a copy of, matches a glob and is not a template or a document."""
    names = _with_originals(path.name.casefold())
    return not _TEMPLATE_OR_DOCUMENT.fullmatch(names[-1]) and any(map(_pattern_for(globs).match, names))


@functools.cache
def _pattern_for(globs: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))


def _files_in(places: Iterable[Path]) -> Iterator[Path]:
    """Yield the files under each folder, up to `_MAX_LINK_SEARCH` for each."""
    for place in places:
        below = (Path(folder, name) for folder, _, names in os.walk(place) for name in names)
        yield from itertools.islice(below, _MAX_LINK_SEARCH)
