"""Make the real child misbehave, through a `sitecustomize` that only the tests put on its path."""

import os
import textwrap

_HOOK = """
import os, signal, sys, time
if any("vlmcli.engine.child" in word for word in sys.orig_argv):
    import importlib
    owner = getattr(importlib.import_module("vlmcli.engine.child.{module}"), "{owner}")
    original = owner.{method}
    def wrapper(self, *args, **options):
        with open({tally!r}, "a") as tally:
            tally.write("x")
        calls = os.path.getsize({tally!r})  # Over all children.
{action}
        return original(self, *args, **options)
    owner.{method} = wrapper
"""
LOADING, ENCODING, WRITING = (
    "llama.model.Model.__init__",
    "llama.projector.Projector.encode",
    "decoding.answers.Answer.read",
)


def sabotage(folder, monkeypatch, target, action):
    """Run `action` before each call of `target`. Returns a function that counts those calls."""
    module, owner, method = target.rsplit(".", 2)
    hook, tally = folder / "hook", folder / "hook" / "tally"
    hook.mkdir()
    tally.touch()
    source = _HOOK.format(
        module=module, owner=owner, method=method, tally=str(tally), action=textwrap.indent(action, " " * 8)
    )
    (hook / "sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(hook), prepend=os.pathsep)
    return lambda: tally.stat().st_size
