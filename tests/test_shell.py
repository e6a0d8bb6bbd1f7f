"""Suggested commands, for each shell."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_remote_trio.common.shell import command_line, quote_foreign_url

LOGIN = ["bridge", "login", "slug"]


@pytest.mark.parametrize(
    ("words", "variables", "on_unix", "on_windows"),
    [
        (["bridge", "https://a.example/mcp"], {}, "bridge https://a.example/mcp", "bridge https://a.example/mcp"),
        (["bridge", "a b", "c&d", ""], {}, "bridge 'a b' 'c&d' ''", 'bridge "a b" "c&d" ""'),
        (["bridge", r"C:\key.pem", "@a"], {}, r"bridge 'C:\key.pem' @a", r'bridge C:\key.pem "@a"'),
        (["bridge", "$a's"], {}, """bridge '$a'"'"'s'""", "bridge '$a''s'"),
        (
            LOGIN,
            {"A": "https://a.example", "B": r"C:\Ann Lee"},
            r"A=https://a.example B='C:\Ann Lee' bridge login slug",
            r'cmd /c "set A=https://a.example&& set B=C:\Ann Lee&& bridge login slug"',
        ),
        (LOGIN, {"A": "R&D"}, "A='R&D' bridge login slug", "$env:A='R&D'; bridge login slug"),
        (["bridge", "a b"], {"A": "1"}, "A=1 bridge 'a b'", "$env:A='1'; bridge \"a b\""),
    ],
)
def test_how_a_command_is_written(words, variables, on_unix, on_windows):
    assert command_line(words, variables, windows=False) == on_unix
    assert command_line(words, variables, windows=True) == on_windows


def test_somebody_elses_url_cannot_leave_its_quotes_on_windows():
    assert quote_foreign_url("https://a.example/t", windows=True) == "https://a.example/t"
    hostile = 'https://a.example/"&b $(c) `d %PATH% %20\\'
    assert quote_foreign_url(hostile, windows=True) == '"https://a.example/%22&b %24(c) %60d %25PATH%25 %20%5C"'


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        (["a b", "https://a.example/?b=1&c=2", r"C:\Ann Lee\key.pem", "it's"], {}),
        (["login", "https://a.example/mcp"], {"FIRST": "https://a.example", "SECOND": r"C:\Ann Lee (work)"}),
    ],
)
def test_this_systems_shell_reads_it_back(tmp_path, monkeypatch, arguments, variables):
    (tmp_path / "show.py").write_text("import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    line = command_line([Path(sys.executable).name, "show.py", *arguments], variables)
    received, environ = json.loads(subprocess.check_output(line, shell=True, cwd=tmp_path))
    assert received == arguments
    assert variables.items() <= environ.items()
