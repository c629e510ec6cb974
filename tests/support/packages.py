import base64
import hashlib
import http.server
import importlib.metadata
import re
import threading
import zipfile
from urllib.parse import quote, unquote

from packaging.requirements import Requirement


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
        self.guarded = "/"  # the paths that need the login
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
        if expected and path.startswith(self.guarded) and headers.get("Authorization") != expected:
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


# A build backend with no requirements. It packs the folder named in NAME, and notes what it saw.
BACKEND = """
import importlib.util, os, pathlib, runpy, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    about = runpy.run_path("about.py")
    name, version = about["NAME"], about.get("VERSION", "1.0")
    torch = name != "torch" and importlib.util.find_spec("torch") and __import__("torch")
    info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    files = {str(path): path.read_text() for path in pathlib.Path().glob("[!_]*/*.py")}
    files[f"{name}/built.py"] = f"TORCH = {torch and torch.__version__!r}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {line}" for line in about.get("REQUIRES", [])]
    files[f"{info}/METADATA"] = "\\n".join([*lines, ""])
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(os.path.join(wheel_directory, file), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return file
"""


def make_package(project, folder, name, code="", requires=(), static=True, extra=""):
    """The sources of a Python package."""
    table = f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {list(requires)}\n{extra}'
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project.write(f"{folder}/pyproject.toml", system + table * static)
    project.write(f"{folder}/backend.py", BACKEND)
    project.write(f"{folder}/about.py", f"NAME = {name!r}\nREQUIRES = {list(requires)}\n")
    project.write(f"{folder}/{name}/__init__.py", code)


def relabel(dist_info, version, folder):
    """Packs an installed torch as a wheel of another version."""
    found = importlib.metadata.Distribution.at(dist_info)
    tag, info = re.search(r"Tag: (\S+)", found.read_text("WHEEL"))[1], f"torch-{version}.dist-info"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / f"torch-{version}-{tag}.whl", "w") as archive:
        for file in found.files:
            name = str(file).replace(dist_info.name, info)
            if file.name in ("METADATA", "version.py") and len(file.parts) == 2:
                archive.writestr(name, file.read_text().replace(found.version, version))
            elif name == f"{info}/WHEEL" or not name.startswith(("..", info, "torch/include")):
                archive.write(file.locate(), name)
        archive.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in archive.namelist()))


def repack(name, folder):
    """Makes wheels of an installed package and of all that it requires here."""
    found = importlib.metadata.distribution(name)
    tag = re.findall(r"Tag: (\S+)", found.read_text("WHEEL"))[-1]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{re.sub(r'[-.]', '_', found.name.lower())}-{found.version}-{tag}.whl"
    if path.exists():
        return
    with zipfile.ZipFile(path, "w") as archive:
        info = next(file.parent for file in found.files if file.name == "METADATA")
        for file in found.files:
            if file.parts[0] != ".." and file.suffix != ".pyc" and file != info / "RECORD":
                archive.write(file.locate(), str(file))
            elif file.parent.name == "bin" and not found.entry_points:
                archive.write(file.locate(), f"{info.stem}.data/scripts/{file.name}")
        archive.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in archive.namelist()))
    for required in map(Requirement, found.requires or ()):
        if not required.marker or required.marker.evaluate({"extra": ""}):
            repack(required.name, folder)
