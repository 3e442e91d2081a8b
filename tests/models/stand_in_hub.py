"""A loopback server that answers as the Hugging Face hub does, for the real client to talk to."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from huggingface_hub import constants, get_session

COMMIT = "c0ffee" * 6 + "0123"


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repos = {}  # Repo name: {file name: bytes}, or an HTTP status to refuse with.
        self.transfers = []  # (file name, first byte) of every download.
        self.cut_after_bytes = None
        self.honours_ranges = True
        self.corrupts = False
        self.claimed_size = None
        self.rate_limits = {}  # For listing, metadata or download: the headers of each 429 to give, in turn.
        self.sent_bytes = 0
        self.download_statuses = []  # Refusals to give, in turn, before a download works.


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, unquote(urlsplit(self.path).path).split("/")[1:]
        is_listing = parts[:2] == ["api", "models"]
        repo = "/".join(parts[2:4] if is_listing else parts[:2])
        files, name = hub.repos.get(repo, 404), "/".join(parts[4:])
        step = "listing" if is_listing else "metadata" if self.command == "HEAD" else "download"
        if hub.rate_limits.get(step):
            self._send(429, headers=hub.rate_limits[step].pop(0))
        elif isinstance(files, int):
            self._send(files)
        elif is_listing:
            listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self._send(200, json.dumps(listing).encode(), {"X-HF-Warning": "A notice that must not be printed"})
        elif parts[2] == "resolve":
            # As for every large file, the hub describes it and sends the client elsewhere for its bytes.
            headers = {
                "Location": quote(f"/{repo}/storage/{COMMIT}/{name}"),
                **self._describe(files[name]),
            }
            self._send(302, headers=headers)
        elif self.command == "HEAD":
            self._send(200, files[name], self._describe(files[name]))
        elif hub.download_statuses:
            self._send(hub.download_statuses.pop(0))
        else:
            requested = self.headers["Range"] if hub.honours_ranges else None
            first, last = (requested or "0-").removeprefix("bytes=").split("-")
            hub.transfers.append((name, int(first)))
            data = (files[name][::-1] if hub.corrupts else files[name])[int(first) : int(last) + 1 if last else None]
            hub.sent_bytes += len(data)
            self._send(206 if requested else 200, data, cut=hub.cut_after_bytes)

    do_HEAD = do_GET

    def _describe(self, data):
        size = self.server.claimed_size or len(data)
        return {"X-Repo-Commit": COMMIT, "X-Linked-ETag": hashlib.sha256(data).hexdigest(), "X-Linked-Size": size}

    def _send(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # Some tests stop the client halfway.
                self.wfile.write(body[:cut])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def running_hub(monkeypatch, home):
    """A hub, and an empty store in `home`. Neither this process nor its children can then reach the real hub."""
    with StandInHub() as hub:
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        variables = {
            "VLMCLI_HOME": str(home),
            "HF_ENDPOINT": endpoint,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_OFFLINE": "0",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        # The client read those variables when it was imported.
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("vlmcli.models.hub._RETRY_DELAYS_S", (0, 0, 0))
        monkeypatch.setattr("vlmcli.models.hub._RATE_LIMIT_DELAYS_S", (0, 0, 0))

        def refuse_other_hosts(request):
            assert str(request.url).startswith(f"{endpoint}/"), f"{request.url} is not the stand-in hub"

        hooks = get_session().event_hooks
        monkeypatch.setitem(hooks, "request", [refuse_other_hosts, *hooks["request"]])
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
