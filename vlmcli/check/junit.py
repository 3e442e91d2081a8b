"""Verdicts as JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from vlmcli.check.suite import Suite
from vlmcli.check.verdict import Verdict
from vlmcli.errors import UsageError
from vlmcli.system.outputs import drafting, explain_write_errors, keep_copy
from vlmcli.system.textfiles import printable

_NONCHARACTERS = re.compile("[\ufffe\uffff]")  # XML forbids these too.


def write_junit(path: Path, suite: Suite, model: str, verdicts: Sequence[Verdict]) -> None:
    """A case without a verdict is an error, so the file of a run that was cut short is never green."""
    root = Element("testsuites")
    parent = _add(root, "testsuite", name=suite.path.stem)
    _add(_add(parent, "properties"), "property", name="model", value=model)
    for verdict in verdicts:
        _add_verdict(parent, suite, verdict)
    judged = {verdict.case for verdict in verdicts}
    for case in suite.cases:
        if case.name not in judged:
            element = _add(parent, "testcase", name=case.name, classname=suite.path.stem, time="0")
            _add(element, "error", type="not_run", message="The run ended before this case.")
    for element in (root, parent):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(sum(1 for _ in root.iter(tag))))
        element.set("time", f"{sum(verdict.seconds for verdict in verdicts):.3f}")
    ElementTree.indent(root)
    data = ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            path.write_bytes(data)
            return
        with drafting(path) as draft:
            draft.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give --junit another file.") from None


def clear_for_junit(path: Path) -> str | None:
    """A report may be replaced. Other XML is copied first, and the copy's name returned; the rest is refused."""
    if not (path.is_file() and path.stat().st_size):
        return None
    with explain_write_errors(path), path.open("rb") as file:
        if b"<testsuite" in file.read(200):
            return None
    if path.suffix.lower() != ".xml":
        raise UsageError(f"{path} exists, and is no JUnit report. Give --junit another file.")
    return keep_copy(path, "old")


def _add_verdict(parent: Element, suite: Suite, verdict: Verdict) -> None:
    record = verdict.record
    element = _add(parent, "testcase", name=verdict.name, classname=suite.path.stem, time=f"{verdict.seconds:.3f}")
    if record.error:
        _add(element, "error", type=record.error.kind, message=record.error.message)
    elif verdict.failures:
        first = verdict.failures[0]
        detail = "\n".join(f"expected: {one.expected}\nactual:   {one.actual}" for one in verdict.failures)
        _add(element, "failure", detail, type=first.assertion, message=f"Expected {first.expected}, got {first.actual}")
    if record.text:
        _add(element, "system-out", record.text)
    if record.notices:
        _add(element, "system-err", "\n".join(record.notices))


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = ElementTree.SubElement(parent, tag, {name: _legal(value) for name, value in attributes.items()})
    element.text = _legal(text)
    return element


def _legal(text: str) -> str:
    return _NONCHARACTERS.sub(lambda match: ascii(match[0])[1:-1], printable(text))
