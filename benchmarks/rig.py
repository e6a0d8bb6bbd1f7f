"""The gateways and the scratch folder that one run shares."""

import contextlib
import hashlib
import os
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trustme

from . import content, documents
from .child import Child, Failed
from .entrants import MARKITDOWN, QUIET


class Rig(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bridge-benchmark-")))
        authority = trustme.CA()
        authority.cert_pem.write_to_path(trust := str(self.folder / "ca.pem"))
        certificate = str(self.folder / "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        secure_port = self._server("gateway", certificate)
        self.roots = {
            "plain": f"http://127.0.0.1:{self._server('gateway')}",
            "tls": f"https://127.0.0.1:{secure_port}",
            "far": f"https://127.0.0.1:{self._server('relay', secure_port)}",
        }
        self.env = QUIET | {"PATH": os.environ["PATH"], "HOME": str(self.folder), "ARCADE_USE_KEYCHAIN": "0"}
        self.trusting = ssl.create_default_context(cafile=trust)
        self._trust = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"), trust)

    def _server(self, module, *arguments):
        """Returns its port."""
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(command, cwd=Path(__file__).parent.parent, **pipes))
        return process.stdout.readline().decode().strip()

    def _env_for(self, url):
        return self.env | self._trust if url.startswith("https") else self.env

    def start(self, entrant, url, env):
        return Child(
            entrant.command(url),
            self._env_for(url) | env,
            "Arcade_UseTool" if url.endswith("/hidden") else entrant.dispatcher,
        )

    def source(self, size):
        path = self.folder / f"source-{size}.pdf"
        if not path.exists():
            with path.open("wb") as file:
                file.writelines(content.raw(0, size))
        return path

    def curl_put(self, url, size):
        command = ["curl", "-q", "-sSf", "-H", "Expect:", "-T", self.source(size), url]
        started = time.perf_counter()
        subprocess.run(command, env=self._env_for(url), check=True)
        return time.perf_counter() - started

    def curl(self, url, size):
        return self._download(["curl", "-q", "-sSf", "-o", self.folder / "floor.out", url], size)

    def aria2c(self, url, size):
        connections = ["--max-connection-per-server=6", "--split=6", "--min-split-size=1M", "--file-allocation=none"]
        quiet = ["--no-conf", "--quiet", "--enable-dht=false", f"--ca-certificate={self._trust['SSL_CERT_FILE']}"]
        return self._download(["aria2c", *quiet, *connections, f"--dir={self.folder}", "--out=floor.out", url], size)

    def markitdown(self, root, name):
        (self.folder / name).write_bytes(documents.make(name))
        started = time.perf_counter()
        text = subprocess.check_output(MARKITDOWN.command(self.folder / name), env=self.env, text=True)
        seconds = time.perf_counter() - started
        if documents.FACT not in text:
            raise Failed("the fact is missing")
        return seconds

    def _download(self, command, size):
        started = time.perf_counter()
        subprocess.run(command, env=self._env_for(command[-1]), check=True)
        seconds = time.perf_counter() - started
        verify_and_remove(self.folder / "floor.out", size)
        return seconds


def verify(digest, size):
    if digest != content.digest(size):
        raise Failed("the bytes differ")


def verify_and_remove(path, size):
    with Path(path).open("rb") as file:
        verify(hashlib.file_digest(file, "sha256").hexdigest(), size)
    Path(path).unlink()
