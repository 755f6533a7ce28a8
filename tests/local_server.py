"""A web server on the loopback address, which can misbehave on request."""

import contextlib
import hashlib
import http.server
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        status, headers, body = server.replies.pop(0) if server.replies else self._file()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        body = body[: server.cuts.pop(0)] if server.cuts else body
        server.sent += len(body)
        self.wfile.write(body)

    def _file(self):
        if (body := self.server.files.get(self.path.partition("?")[0].lstrip("/"))) is None:
            return 404, {}, b""
        headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        if "Range" not in self.headers or self.headers["If-Range"] != headers["ETag"]:
            return 200, headers, body
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        if start >= len(body):
            return 416, headers, b""
        return 206, headers | {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}, body[start:]

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    """Answers with the next of `replies` (status, headers, body), or else from `files`. `cuts` break off bodies."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root = f"http://127.0.0.1:{server.server_port}"
        server.replies, server.files, server.cuts, server.sent = [], {}, [], 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
