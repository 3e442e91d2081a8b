"""The real `vlmcli serve` on a free loopback port, and what its clients send."""

import base64
import http.client
import io
import json
import re
import struct
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

import openai
import psutil
from PIL import Image

from tests.program import start, wait_for

ROUTE = "/v1/chat/completions"
SCRIPT = "Hi, wörld€!"


class Server:
    def __init__(self, *arguments, env=None, key="unused", **options):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = start("serve", "--port", 0, "-t", 1, *arguments, env=env, stderr=log, **options)
        wait_for(lambda: self.process.poll() is not None or re.search(r"/v1\r?\n", self.log))
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)/v1", self.log)[1])
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key,
            max_retries=0,
            timeout=120,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        out, _ = self.process.communicate(timeout=60)
        log = self.log
        self._folder.cleanup()
        assert out == b""
        assert "Traceback" not in log, log
        assert "internal error" not in log, log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    @property
    def health(self):
        return self.http("GET", "/health")[2]

    def ask(self, *parts, **fields):
        fields = {"model": "any", "messages": [user(*parts)], "max_completion_tokens": 8} | fields
        return self.client.chat.completions.create(**fields)

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    def http(self, method, path, body=None, headers=None):
        """The status, the headers and the JSON, for what the official client would not send."""
        with self.connect() as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            content = response.read()
        is_json = response.headers["content-type"] == "application/json"
        return response.status, response.headers, json.loads(content) if is_json else content


def user(*parts):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": "user", "content": content}


def image_at(url, **options):
    return {"type": "image_url", "image_url": {"url": url, **options}}


def image(content, **options):
    return image_at("data:image/png;base64," + base64.b64encode(content).decode(), **options)


def encoded(size=(112, 84), colour="red", kind="PNG", **options):
    content = io.BytesIO()
    Image.new("RGB", size, colour).save(content, kind, **options)
    return content.getvalue()


def claiming(width, height):
    """A small PNG whose header names this size."""
    content = encoded()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
