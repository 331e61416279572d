"""Every message that a report can hold, gathered from the source."""

import ast
import functools
import json
import re
from pathlib import Path

from evalkit.display import stored, tables, wording
from evalkit.evaluators.catalogue import builtins
from evalkit.report import rows, variants
from evalkit.results import complaints, themes

ROOT = Path(__file__).parents[1]
# Those that reach `say` in a variable.
WORDS = """pass|fail|error|missing|skipped|ship|hold|inconclusive|better|worse|no clear change|weak|no clear gap
|baseline|code|function|local|embedded judge|recorded in the data|the labels|judge alone
|labels alone|judge corrected by labels
|(baseline)|(no answer)|before this|reasoning|called|last said|call|result|user|assistant|media|system prompt
|Reasons alike|; | | and """
NOUNS = ["row", "answer", "variant", "question", "score", "label"]


def said_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "say":
            first = node.args[0]
            choices = [first.body, first.orelse] if isinstance(first, ast.IfExp) else [first]
            yield from (choice.value for choice in choices if isinstance(choice, ast.Constant))


def notebook_prose():
    for cell in json.loads((ROOT / "notebooks/03_analyze.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "markdown" and not cell["metadata"].get("tags"):
            yield from filter(None, (line.strip("# \n") for line in cell["source"]))


@functools.cache
def messages():
    found = [*notebook_prose(), *wording.SENTENCES.values(), *WORDS.replace("\n", "").split("|")]
    found += [f"{{count:,}} {noun}{ending}" for noun in NOUNS for ending in ("", "s")]
    for path in sorted((ROOT / "evalkit").rglob("*.py")):
        found += said_in(path.read_text(encoding="utf-8"))
    found += re.findall(r'say\("([^"]+)"\)', (ROOT / "evalkit/display/templates/report.js").read_text(encoding="utf-8"))
    found += [*tables.COUNTS, *tables.SPENDING.values(), *rows.LABELS.values(), *variants.AXES]
    found += [*stored.TEMPLATES["faults"].values(), *complaints.WRITTEN["kinds"], *complaints.BROAD]
    found += [themes.BY_ANSWERS, themes.OTHER, *(message for part in stored.TEMPLATES.values() for message in part)]
    found += [spec.about for spec in builtins().values()]
    return [
        message for message in dict.fromkeys(found) if not re.fullmatch(r"\{[\w:]+\}|\{ids:ids 5\}: \{cause\}", message)
    ]
