"""A stand-in for the Hub. Its server's `files` are the private model org/model, revision v2."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

TOKEN, COMMIT = "hf_NotARealToken", "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        given = self.headers.get("Authorization")
        revision, _, name = path.partition("/org/model/resolve/")[2].partition("/")
        if given != f"Bearer {TOKEN}":
            # No real server should repeat it, but one might.
            self.reply(401, json.dumps({"error": f"{given} is not valid"}).encode())
        elif path in (f"/api/models/org/model/revision/{each}" for each in ("v2", COMMIT)):
            siblings = [{"rfilename": each} for each in files]
            self.reply(200, json.dumps({"id": "org/model", "sha": COMMIT, "siblings": siblings}))
        elif path == f"/api/models/org/model/tree/{COMMIT}":
            entries = [
                {"type": "file", "path": each, "size": len(body), "oid": digest(body)}
                for each, body in files.items()
            ]
            self.reply(200, json.dumps(entries))
        elif revision == COMMIT and name in files:
            self.server.sent += [name] * (self.command == "GET")
            self.reply(200, files[name])
        else:
            self.reply(404, b"{}")

    do_HEAD = do_GET

    def reply(self, status, body):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{digest(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def digest(body):
    return hashlib.sha1(body).hexdigest()
