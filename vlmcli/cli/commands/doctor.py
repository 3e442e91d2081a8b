"""`vlmcli doctor`."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any

import typer

from vlmcli.cli.arguments.options import ENGINE, MODEL, JsonOpt, with_settings
from vlmcli.cli.terminal import output
from vlmcli.errors import EngineError
from vlmcli.settings import Settings
from vlmcli.system.units import format_bytes, format_duration


@with_settings(MODEL, ENGINE, without=("parallel", "no_cache", "cache_size"))
def doctor(
    settings: Settings,
    test: Annotated[
        bool, typer.Option("--test", help="Ask the model questions whose answers are known. Exits 1 if it is wrong.")
    ] = False,
    as_json: JsonOpt = False,
) -> None:
    """Show devices, limits and the engine's build, with a fix for each problem. Exits 6 if the engine cannot start.

    \b
    Examples:
      vlmcli doctor
      vlmcli doctor --test -m qwen3.5-2b
    """
    from vlmcli.diagnostics.machine import diagnose

    facts = diagnose(settings)
    if not as_json:
        rows = _rows(facts)
        output.show(output.table([(name, _without_home(text)) for name, text in rows] if test else rows), "")
        # Not through the table: a command has to stay on one line to be copied.
        advice = [f"Problem: {problem['problem']}\n    Fix: {problem['fix']}\n" for problem in facts["problems"]]
        output.write("".join(advice) or ("" if test else "No problems found.\n"))
    if test and facts["engine_starts"]:
        from vlmcli.diagnostics.selftest import run_selftest

        with output.progress() as progress:
            facts["test"] = run_selftest(settings, progress)
    if as_json:
        output.write_json(facts)
    elif "test" in facts:
        output.write(_without_home(_report(facts["test"])))
    elif facts["best_model"]:
        output.write(f"\n{_best(facts['best_model'])}\n")
    if not facts["engine_starts"]:
        raise typer.Exit(EngineError.exit_code)
    if test and not facts["test"]["passed"]:
        raise typer.Exit(1)


def _report(test: dict[str, Any]) -> str:
    placed = f" on {test['backend']}" + (f" ({test['gpu_layers']} layers)" if test["gpu_layers"] else "")
    placed += f", encoder on {test['mmproj_backend']}, kernels {test['kernels']}"
    failed = ", ".join(check["name"] for check in test["checks"] if check["result"] == "failed")
    lines = [
        test["model"] + (placed if test["backend"] else ""),
        *(f"{check['name']:16} {check['result']:9} {check['detail']}" for check in test["checks"]),
        *(f"Notice: {notice}" for notice in test["notices"]),
        "",
        f"The test failed: {failed}. {_advice(test)}" if failed else "The model works on this machine.",
    ]
    return "".join(f"{line}\n" for line in lines)


def _advice(test: dict[str, Any]) -> str:
    if {test["backend"], test["mmproj_backend"]} - {"cpu", None}:
        return "If it passes with --backend cpu, the GPU's driver or backend is at fault."
    if test["kernels"] not in ("engine", None):
        return "If it passes with --kernels engine, report this. Otherwise suspect the model's files."
    return "Suspect the model's files, or its chat template."


def _without_home(text: str) -> str:
    """A bug report need not hold the user's name."""
    home = os.path.expanduser("~")
    return re.sub(rf"(?<![\w/]){re.escape(home)}(?=[/\\])", "~", text)


def _best(model: dict[str, Any]) -> str:
    time = f"about {format_duration(model['cpu_seconds'])} a question on the CPU"
    costs = [format_bytes(model["ram_bytes"]) + (" of the GPU's memory" if model["on_gpu"] else " of RAM")]
    costs += [f"faster than the {time.removeprefix('about ')}" if model["on_gpu"] else time]
    costs += [f"a download of {format_bytes(model['download_bytes'])}"] if model["download_bytes"] else []
    lines = [f"The best model for this machine is {model['name']}: {', '.join(costs)}."]
    if not model["tested"]:
        lines.append("These are estimates: it has not been tested on real weights. `vlmcli doctor --test` tries it.")
    lines.append(f"To get it and make it the default:\n    {model['command']}" if model["command"] else "It is set.")
    return "\n".join(lines)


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
    return f"{model['name']} fits in {format_bytes(model['ram_bytes'])}, if time does not matter{untested}"
