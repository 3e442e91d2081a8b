"""What a program can rely on, as plain data.

`python tests/release/surface.py > tests/release/vN/surface.json`, with a release's checkout on the path, holds it.
"""

import dataclasses
import inspect
import json
import os
import sys
import tempfile
from pathlib import Path

import typer
from PIL import Image

import vlmcli
from tests import program
from tests.documents.drawing import draw_page
from tests.kit import make_pair, scripted_model
from tests.server.serving import ROUTE, Server, encoded, image, user
from vlmcli.cli.app import build_app
from vlmcli.settings import SETTING_NAMES


def declared():
    commands = typer.main.get_command(build_app()).commands
    return {
        "flags": {
            name: {
                flag: "switch" if one.is_flag else "value"
                for one in command.params
                if one.param_type_name == "option"
                for flag in one.opts
            }
            for name, command in commands.items()
        },
        "settings": dict.fromkeys(SETTING_NAMES, "setting"),
        "library": {name: _described(getattr(vlmcli, name)) for name in vlmcli.__all__ if name != "__version__"},
    }


def _described(value):
    if not inspect.isclass(value):
        parameters = enumerate(inspect.signature(value).parameters.values())
        by_position = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return {one.name: index if one.kind == by_position else one.kind.name for index, one in parameters}
    if issubclass(value, Exception):
        bases = {base.__name__: "base" for base in value.__mro__}
        return {"kind": value.kind, "exit_code": value.exit_code, **bases, **dict.fromkeys(vars(value("")), "member")}
    members = {name: member for name, member in vars(value).items() if not name.startswith("_")}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    described = {
        name: _described(member) if inspect.isfunction(member) else "member" for name, member in members.items()
    }
    return described | {field.name: "member" for field in fields}


def observed(folder, files):
    """The keys and types of real output. `files` is a pair that answers "Hi"."""
    Image.new("RGB", (224, 224), "red").save(folder / "a.png")
    draw_page(size=(224, 224)).save(folder / "page.png")
    (folder / "suite.toml").write_text('[[case]]\nimage = "a.png"\nequals = "other"')
    model = [*files.flags, "-t", 1]

    def printed(*arguments, **options):
        outcome = program.vlmcli(*arguments, cwd=folder, expect=None, **options)
        return {"exit": outcome.code, "json": [_shape(record) for record in outcome.records[:1]]}

    found = {
        "run": printed("run", "a.png", *model, "--json", "--top-logprobs", 1),
        "choices": printed("run", "-p", "Hi", *model, "--json", "--choices", "a,b"),
        "schema": printed("run", "-p", "Hi", *model, "--json", "--schema", '{"const": 1}'),
        "tiles": printed("run", "a.png", *model, "--json", "--fit", "tile", "--image-max-tokens", 49),
        "plan": printed("plan", "a.png", *model, "--json"),
        "batch": printed("batch", "a.png", *model),
        "fields": printed("run", "a.png", *model, "--json", "--fields", "name,paid:boolean"),
        "read": printed("read", "page.png", *model, "--json"),
        "find": printed("find", "a.png", *model, "-p", "Red?", "--min-probability", 0, "--json"),
        "check": printed("check", "suite.toml", *model, "--json"),
        "inspect": printed("inspect", *files.flags, "--json"),
        "models": printed("models", "--json"),
        "cache": printed("cache", "--json"),
        "doctor": printed("doctor", "--json"),
        "usage": printed("run", "--temp", "warm", "--json"),
        "input": printed("run", "absent.png", *model, "--json"),
        "model": printed("run", "a.png", "-m", "absent.gguf", "--json"),
        "memory": printed("run", "a.png", *model, "--ram", "20M", "--json"),
        "context": printed("run", "a.png", *model, "-c", 8, "--json"),
    }
    program.vlmcli("chat", "a.png", *model, stdin=b"Hi\n/save chat.json\n", cwd=folder)
    found["saved chat"] = _shape(json.loads((folder / "chat.json").read_bytes()))
    question = {"messages": [user(image(encoded()), "Hi")], "logprobs": True}
    with Server(*files.flags) as server:
        for name, call in {
            "completion": ("POST", ROUTE, question),
            "response": ("POST", "/v1/responses", {"input": "Hi"}),
            "refusal": ("POST", ROUTE, {}),
            "model list": ("GET", "/v1/models"),
            "one model": ("GET", "/v1/models/model"),
            "health": ("GET", "/health"),
        }.items():
            status, _, body = server.http(*call)
            found[name] = {"status": status, "json": _shape(body)}
        events = server.http("POST", ROUTE, question | {"stream": True})[2].decode().split("\n\n")
        found["chunks"] = [_shape(json.loads(events[index].removeprefix("data: "))) for index in (0, 1, -3)]
    return found


def _shape(value):
    """The terms of a plan are its own business, and so are the values that depend on the machine."""
    if isinstance(value, dict):
        return {key: {} if key in ("parts", "vram_parts", "phases") else _shape(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_shape(one) for one in value[:1]]
    return None if value is None else "number" if type(value) in (int, float) else type(value).__name__


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["VLMCLI_HOME"] = os.path.join(name, "home")
        pair = make_pair(Path(name, "pair"), language=scripted_model("Hi"))
        surface = {"declared": declared(), "observed": observed(Path(name), pair)}
    json.dump(surface, sys.stdout, indent=1)
