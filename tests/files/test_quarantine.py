"""The mark that a browser would put on a download."""

import ctypes
import errno
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

from mcp_remote_trio.files.downloads import partial
from mcp_remote_trio.files.downloads.folder import DownloadFolder
from mcp_remote_trio.files.downloads.names import FileInfo
from mcp_remote_trio.files.downloads.partial import mark_as_downloaded
from mcp_remote_trio.files.saved_files import SavedFiles

from ..support.platforms import has_named_streams, unix_only

MARK_OF_THE_WEB = b"[ZoneTransfer]\r\nZoneId=3\r\n"
QUARANTINE = re.compile(rb"0081;[0-9a-f]{8};mcp-remote-trio;")


@pytest.fixture
def folder(tmp_path):
    return DownloadFolder(tmp_path / "downloads", SavedFiles(tmp_path / "state"))


def save_program(folder):
    return folder.save([b"MZ"], FileInfo("run.exe"), "tool").path


def test_a_file_is_marked_before_it_has_its_name(folder, monkeypatch):
    seen = []
    monkeypatch.setattr(
        partial, "mark_as_downloaded", lambda path: seen.append((path.stat(), list(folder.path.iterdir())))
    )
    saved = save_program(folder)
    [(marked, names)] = seen
    assert (saved.name, saved.stat().st_ino) == ("run.exe", marked.st_ino)
    assert saved not in names


@unix_only("Windows has no execute permission")
def test_a_program_is_not_made_executable(folder):
    assert save_program(folder).stat().st_mode & 0o111 == 0


@unix_only("here the stream's name is that of a file beside it")
def test_what_is_written_for_windows(tmp_path):
    (tmp_path / "a.exe").touch()
    (tmp_path / "a.exe:Zone.Identifier").hardlink_to(tmp_path / "a.exe")  # A stream shares its file's identity.
    mark_as_downloaded(tmp_path / "a.exe", "win32")
    assert (tmp_path / "a.exe:Zone.Identifier").read_bytes() == MARK_OF_THE_WEB


def test_a_disk_without_streams_is_left_no_stray_file(folder, monkeypatch):
    monkeypatch.setattr(partial, "mark_as_downloaded", lambda path: mark_as_downloaded(path, "win32"))
    saved = save_program(folder)
    assert list(folder.path.iterdir()) == [saved]


def stand_in_for_macos(monkeypatch, setxattr):
    monkeypatch.setattr(ctypes, "CDLL", lambda name, use_errno: types.SimpleNamespace(setxattr=setxattr))


def test_what_is_set_for_macos(tmp_path, monkeypatch):
    calls = []
    stand_in_for_macos(monkeypatch, lambda *arguments: calls.append(arguments))
    mark_as_downloaded(tmp_path / "a.dmg", "darwin")
    [(path, name, value, size, position, options)] = calls
    assert (path, name, position, options) == (bytes(tmp_path / "a.dmg"), b"com.apple.quarantine", 0, 0)
    assert QUARANTINE.fullmatch(value)
    assert size.value == len(value)


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_a_disk_that_holds_no_mark_still_gets_the_file(folder, monkeypatch, platform):
    def unsupported(*arguments):
        ctypes.set_errno(errno.ENOTSUP)
        return -1

    stand_in_for_macos(monkeypatch, unsupported)
    monkeypatch.setattr(partial, "mark_as_downloaded", lambda path: mark_as_downloaded(path / "nowhere", platform))
    assert save_program(folder).read_bytes() == b"MZ"


@pytest.mark.skipif(not has_named_streams(), reason="needs NTFS")
def test_the_mark_of_the_web_is_on_the_saved_file(folder):
    assert Path(f"{save_program(folder)}:Zone.Identifier").read_bytes() == MARK_OF_THE_WEB


@pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")
def test_the_quarantine_attribute_is_on_the_saved_file(folder):
    assert QUARANTINE.match(subprocess.check_output(["xattr", "-p", "com.apple.quarantine", save_program(folder)]))
