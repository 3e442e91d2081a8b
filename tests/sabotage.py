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
# What Windows has in place of a signal: the exit status, and its name in messages.
_ON_WINDOWS = {
    "SIGSEGV": (0xC0000005, "an access violation"),
    "SIGABRT": (0xC0000409, "an abort"),
    "SIGILL": (0xC000001D, "an illegal instruction"),
    "SIGKILL": (1, "status 1"),
}


def dying_by(name):
    """A statement that ends its process as that signal does."""
    if os.name == "nt":
        return f"os._exit({_ON_WINDOWS[name][0] - (1 << 32 if _ON_WINDOWS[name][0] >> 31 else 0)})"
    return f"os.kill(os.getpid(), signal.{name})"


def named(name):
    """What a message calls that end."""
    return _ON_WINDOWS[name][1] if os.name == "nt" else name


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
