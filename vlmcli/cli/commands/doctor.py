"""`vlmcli doctor`."""

from __future__ import annotations

from typing import Any

import typer

from vlmcli.cli.arguments.options import ENGINE, JsonOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import EngineError
from vlmcli.settings import Settings
from vlmcli.system.units import format_bytes


@with_settings({"rpc": ENGINE["rpc"]})
def doctor(settings: Settings, as_json: JsonOpt = False) -> None:
    """Show devices, limits and the engine's build, with a fix for each problem. Exits 6 if the engine cannot start."""
    from vlmcli.diagnostics.machine import diagnose

    facts = diagnose(settings)
    if as_json:
        output.write_json(facts)
    else:
        output.show(output.table(_rows(facts)), "")
        # Not through the table: a command has to stay on one line to be copied.
        advice = [f"Problem: {problem['problem']}\n    Fix: {problem['fix']}\n" for problem in facts["problems"]]
        output.write("".join(advice) or "No problems found.\n")
    if not facts["engine_starts"]:
        raise typer.Exit(EngineError.exit_code)


def _rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    limit, reason = facts["container_limit_bytes"], facts["kernels_reason"]
    devices = [
        f"{device['name']} ({device['backend']}, {device['description']}): {format_bytes(device['free'])} free of "
        f"{format_bytes(device['total'])}{', shared with RAM' if device['unified'] else ''}"
        for device in facts["devices"]
    ]
    return [
        ("vlmcli", f"{facts['vlmcli']} on Python {facts['python']}, {facts['system']}"),
        ("engine", f"{facts['engine']}, built for {', '.join(facts['backends'])}"),
        ("CPU", f"{facts['threads']} threads; {' '.join(facts['cpu_features'])}"),
        ("CPU kernels", f"the engine's; {reason}" if reason else f"vlmcli's own, for {facts['kernels']}"),
        ("RAM", f"{format_bytes(facts['free_ram_bytes'])} free of {format_bytes(facts['total_ram_bytes'])}"),
        ("container limit", format_bytes(limit) if limit else "none"),
        ("GPUs", "\n".join(devices) or "none"),
        ("strongest model", _strongest(facts["strongest_model"])),
        ("extras", ", ".join(facts["extras"]) or "none"),
        *((name, facts[name]) for name in ("config", "models", "cache")),
    ]


def _strongest(model: dict[str, Any] | None) -> str:
    if model is None:
        return "none fits in the free RAM"
    untested = "" if model["tested"] else " (an estimate: it has not run on real weights)"
    return f"{model['name']} fits, in {format_bytes(model['ram_bytes'])}{untested}"
