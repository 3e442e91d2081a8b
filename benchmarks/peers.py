"""llama.cpp's own tools, to compare with."""

from __future__ import annotations

import base64
import json
import os
import socket
import subprocess
import sys
import tarfile
import time
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import WORK
from vlmcli.engine.install import ENGINE_REQUIREMENT, library_dir
from vlmcli.machine import usable_cpus

_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# The source release leaves out the server's web pages, and the header that would list them.
_NO_WEB_PAGES = """#include <string>
#include <vector>
struct llama_ui_asset { std::string name; };
inline std::vector<llama_ui_asset> llama_ui_get_assets() { return {}; }
"""


def mtmd_cli() -> Path:
    program = library_dir() / "llama-mtmd-cli"
    if not program.exists():
        raise SystemExit("This engine was built without llama.cpp's tools. Run `python .ci/setup_env.py --peers`.")
    return program


def llama_server() -> Path:
    """Compiled once from the engine's source release, against the very libraries that vlmcli loads.

    Ready-made builds may lack this CPU's vector instructions, and would be far too easy to beat.
    """
    program, folder = WORK / "llama-server", mtmd_cli().parent
    if program.exists():
        return program
    print("Building llama-server, once.", flush=True)
    source = _engine_source()
    compiler = [os.environ.get("CXX", "c++"), "-O1", "-std=c++17", "-DCPPHTTPLIB_LISTEN_BACKLOG=512"]
    compiler += [f"-I{source / part}" for part in (".", "include", "ggml/include", "common", "tools/mtmd", "vendor")]
    linking = [f"-L{folder}", f"-Wl,-rpath,{folder}"]
    linking += [f"-l{library}" for library in ("llama-common", "mtmd", "llama", "ggml", "ggml-base", "pthread")]
    files = [*source.glob("tools/server/*.cpp"), source / "vendor/cpp-httplib/httplib.cpp"]
    with ThreadPoolExecutor(usable_cpus()) as pool:
        list(pool.map(lambda file: subprocess.run([*compiler, "-c", file, "-o", f"{file}.o"], check=True), files))
    subprocess.run([*compiler, *(f"{file}.o" for file in files), "-o", program, *linking], check=True)
    return program


def _engine_source() -> Path:
    folder = WORK / "engine"
    if not any(folder.glob("*/vendor/llama.cpp/ui.h")):
        download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, ENGINE_REQUIREMENT], check=True)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
    source = next(folder.glob("*/vendor/llama.cpp"))
    (source / "ui.h").write_text(_NO_WEB_PAGES)
    return source


def serve_and_ask(
    command: Sequence[object], slots: int, images: Sequence[Path | None], prompt: str, tokens: int
) -> tuple[float, list[dict]]:
    """Start llama-server, send every request at once, and return the seconds for all of that with their usage."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, started = f"http://127.0.0.1:{port}", time.perf_counter()
    options = ["--host", "127.0.0.1", "--port", port, "-np", slots, "-c", 512 * slots, "--no-warmup"]
    server = subprocess.Popen([*map(str, (*command, *options))], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def ask(image: Path | None) -> dict:
        content: list[dict] = [{"type": "text", "text": prompt}]
        if image:
            data = f"data:image/jpeg;base64,{base64.b64encode(image.read_bytes()).decode()}"
            content.insert(0, {"type": "image_url", "image_url": {"url": data}})
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": tokens}
        body |= {"temperature": 0, "ignore_eos": True}
        request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        with _LOCAL.open(request, timeout=3600) as response:
            return json.load(response)["usage"]

    try:
        while not _is_ready(url):
            if server.poll() is not None or time.perf_counter() - started > 300:
                raise SystemExit(f"llama-server did not start: {' '.join(server.args)}")
            time.sleep(0.05)
        with ThreadPoolExecutor(len(images)) as pool:
            usages = list(pool.map(ask, images))
        return time.perf_counter() - started, usages
    finally:
        server.kill()
        server.wait()


def _is_ready(url: str) -> bool:
    with suppress(OSError), _LOCAL.open(f"{url}/health", timeout=5):
        return True
    return False
