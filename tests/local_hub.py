"""As much of the Hugging Face Hub as pushing and loading a model takes, on the loopback address."""

import base64
import hashlib
import json
import re
import socket
import urllib.parse

import local_server

TOKEN = "hf_test"


def serve_hub(server, cache, monkeypatch):
    """`server.repositories` maps each name to its files."""

    def answer(handler):
        path = urllib.parse.unquote(handler.path.partition("?")[0])
        sent = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        if handler.command == "POST" and handler.headers["Authorization"] != f"Bearer {TOKEN}" and "yaml" not in path:
            status, headers, body = 403, {}, {}
        else:
            status, headers, body = _reply(server, path, sent)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        handler.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body * (handler.command != "HEAD"))

    def guarded(host, *arguments, look_up=socket.getaddrinfo, **keywords):
        assert host == "127.0.0.1", f"{host} is not the test's server"
        return look_up(host, *arguments, **keywords)

    server.repositories = {}
    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for method in ("do_GET", "do_HEAD", "do_POST"):
        monkeypatch.setattr(local_server.Handler, method, answer, raising=False)
    settings = {"ENDPOINT": server.root, "HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": False}
    # Xet's uploads are native code, which the guard above would not see.
    for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_XET": True}).items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value, raising=False)
    template = server.root + "/{repo_id}/resolve/{revision}/{filename}"
    for module in ("constants", "file_download"):
        monkeypatch.setattr(f"huggingface_hub.{module}.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    return server


def _reply(server, path, sent):
    if path == "/api/validate-yaml":
        return 200, {}, {"errors": [], "warnings": []}
    if path == "/api/repos/create":
        name = "{organization}/{name}".format(**json.loads(sent))
        server.repositories.setdefault(name, {})
        return 200, {}, {"url": f"{server.root}/{name}"}
    name, action, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)/?(\w*)(.*)", path).groups()
    if (files := server.repositories.get(name)) is None:
        return 404, {"X-Error-Code": "RepoNotFound"}, {}
    commit = hashlib.sha1(b"".join(files.values())).hexdigest()
    if action == "resolve":
        if (body := files.get(rest.split("/", 2)[2])) is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, {}
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}, body
    if action == "tree":
        return 200, {}, [{"type": "file", "path": file, "size": len(files[file]), "oid": "0"} for file in files]
    if action == "preupload":
        modes = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(sent)["files"]]
        return 200, {}, {"files": modes}
    if action == "commit":
        for line in map(json.loads, sent.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        return 200, {}, {"commitUrl": f"{server.root}/{name}/commit/{commit}", "commitOid": commit}
    return 200, {}, {"id": name, "sha": commit, "private": False}
