import base64
import hashlib
import http.server
import re
import threading
import zipfile
from urllib.parse import quote, unquote


def make_wheel(folder, name, version, requires=(), code="", tag="py3-none-any"):
    """A wheel with one module, which knows its version."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n{code}",
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {r}" for r in requires), ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


class Index:
    """A PEP 503 index on loopback. Each folder under its root is a separate index."""

    def __init__(self, root):
        self.root = root
        self.requests = []
        self.refusal = None  # an HTTP status to answer everything with
        self.login = None
        self.lists_hashes = True
        index = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = index._answer(unquote(self.path), self.headers)
                self.send_response(status)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # uv hangs up once it has read enough
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, path="simple"):
        login = f"{self.login}@" if self.login else ""
        return f"http://{login}127.0.0.1:{self._server.server_port}/{path}"

    def publish(self, name, version, path="simple", **details):
        return make_wheel(self.root / path, name, version, **details)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path, headers):
        self.requests.append(path)
        if self.refusal:
            return self.refusal, b""
        expected = self.login and f"Basic {base64.b64encode(self.login.encode()).decode()}"
        if expected and headers.get("Authorization") != expected:
            return 401, b""
        wanted = self.root / path.strip("/")
        if wanted.is_file():
            return 200, wanted.read_bytes()
        links = [
            f'<a href="../{quote(file.name)}{self._fragment(file)}">{file.name}</a><br>'
            for file in sorted(wanted.parent.glob("*.whl"))
            if re.sub(r"[-_.]+", "-", file.name.split("-")[0]) == wanted.name
        ]
        return (200, "\n".join(links).encode()) if links else (404, b"")

    def _fragment(self, file):
        return f"#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}" * self.lists_hashes
