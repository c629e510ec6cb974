"""A stand-in for GitHub's REST API on loopback, with one repository."""

import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, urlsplit

TOKEN = "token-of-the-test"
BOT = "github-actions[bot]"
FORK = {"id": 2, "owner": {"login": "visitor"}}


class GitHub:
    def __init__(self):
        self.pulls, self.runs, self.comments = [], [], []
        self.written = []  # each body that was sent
        self.login = BOT
        self.refusal = None  # an HTTP status to answer each write with
        github = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, found = 401, {"message": "Bad credentials"}
                if self.headers["Authorization"] == f"Bearer {TOKEN}":
                    status, found = github._answer(self.command, self.path, content)
                body = json.dumps(found).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        self._server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{self._server.server_port}/api/v3",
            "GITHUB_REPOSITORY": "us/project",
            "GITHUB_TOKEN": TOKEN,
        }

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def open_pull(self, branch="fix/a&b#1", repository=FORK):
        head = {"sha": "a" * 40, "ref": branch, "repo": repository}
        self.pulls.append({"number": len(self.pulls) + 1, "state": "open", "head": head})
        return self.pulls[-1]

    def start_run(self, pull, commit=None, conclusion=None):
        """A run for the pull request, after a push of `commit`."""
        head, number = pull["head"], len(self.runs) + 100
        head["sha"] = commit * 40 if commit else head["sha"]
        run = {
            "id": number,
            "run_attempt": 1,
            "workflow_id": 7,
            "event": "pull_request",
            "status": "completed" if conclusion else "queued",
            "conclusion": conclusion,
            "html_url": f"https://example.invalid/runs/{number}",
            "head_sha": head["sha"],
            "head_branch": head["ref"],
            "head_repository": head["repo"],
            "pull_requests": [],  # as for every fork
        }
        self.runs.append(run)
        return run

    def add_comment(self, number, login, body):
        comment = {"id": len(self.comments), "on": number, "user": {"login": login}, "body": body}
        self.comments.append(comment)
        return comment

    def _answer(self, method, address, content):
        url = urlsplit(address)
        request = f"{method} {url.path.removeprefix('/api/v3/repos/us/project/')}"
        if method == "GET":
            return self._read(request, dict(parse_qsl(url.query)))
        body = json.loads(content)["body"]
        if self.refusal or len(body) > 65_536:
            return self.refusal or 422, {"message": "Refused"}
        self.written.append(body)
        if match := re.fullmatch(r"POST issues/(\d+)/comments", request):
            return 201, self.add_comment(int(match[1]), self.login, body)
        if match := re.fullmatch(r"PATCH issues/comments/(\d+)", request):
            self.comments[int(match[1])]["body"] = body
            return 200, self.comments[int(match[1])]
        return 404, {"message": "Not Found"}

    def _read(self, request, query):
        def page(items):
            size = min(int(query.get("per_page", 30)), 100)
            return items[(int(query.get("page", 1)) - 1) * size :][:size]

        def label(head):
            return f"{head['repo']['owner']['login']}:{head['ref']}"

        if request == "GET pulls":
            wanted = query["state"], query["head"]
            return 200, page([p for p in self.pulls if (p["state"], label(p["head"])) == wanted])
        if match := re.fullmatch(r"GET issues/(\d+)/comments", request):
            return 200, page([c for c in self.comments if c["on"] == int(match[1])])
        if request == "GET actions/workflows/7/runs":
            runs = [run for run in reversed(self.runs) if run["head_sha"] == query["head_sha"]]
            return 200, {"total_count": len(runs), "workflow_runs": page(runs)}
        return 404, {"message": "Not Found"}
