"""What CI systems read: JUnit XML and a Markdown summary. Neither holds row text."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

COUNTS = "{passed} passed, {failed} failed, {errored} errored, {skipped} skipped, {missing} missing"
NO_ROW_TEXT = "EVALKIT_NO_ROW_TEXT"  # set by --no-row-text, for the notebook that writes these files
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Case(NamedTuple):
    group: str
    name: str
    status: str  # "" for a pass, else JUnit's "failure" or "error"
    message: str


def junit(suite: str, cases: Sequence[Case]) -> str:
    statuses = Counter(case.status for case in cases)
    totals = {"tests": str(len(cases)), "failures": str(statuses["failure"]), "errors": str(statuses["error"])}
    root = ElementTree.Element("testsuites", totals)
    parent = ElementTree.SubElement(root, "testsuite", {"name": suite} | totals)
    for case in cases:
        element = ElementTree.SubElement(parent, "testcase", classname=f"evalkit.{case.group}", name=case.name)
        attributes = {"message": case.message} if case.status else {}
        ElementTree.SubElement(element, case.status or "system-out", attributes).text = case.message
    ElementTree.indent(root)
    document = NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{document}\n'


def markdown(
    headline: str, reasons: Sequence[str], tables: Mapping[str, Sequence[Mapping[str, Any]]], notes: Sequence[str]
) -> str:
    blocks = [f"## {_literal(headline)}", *map(_literal, reasons)]
    for title, lines in tables.items():
        if lines:
            columns = [column for column in lines[0] if column]  # the unnamed column is a drawn bar
            cells = [[_literal(line[column]) for column in columns] for line in lines]
            rows = [list(map(_literal, columns)), ["---"] * len(columns), *cells]
            blocks += [f"### {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join([*blocks, "\n".join(f"- {_literal(note)}" for note in notes)]).rstrip() + "\n"


def _literal(value: object) -> str:
    """Text that Markdown shows as it is, and that mentions nobody."""
    escaped = re.sub(r"[\\`*\[\]<>|#$&~!]|(?<!\w)_|_(?!\w)|(?<=_)_|_(?=_)", r"\\\g<0>", " ".join(str(value).split()))
    return escaped.replace("@", "@<!-- -->")
