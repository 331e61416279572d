"""Every message that a report can hold, gathered from the source."""

import ast
import functools
import json
import re
from pathlib import Path

from evalkit.display import tables, wording
from evalkit.evaluators.catalogue import builtins
from evalkit.report import briefing, rows, variants
from evalkit.results import complaints, themes
from evalkit.store.records import LOST

ROOT = Path(__file__).parents[1]
# Those that reach `say` in a variable.
WORDS = """pass|fail|error|missing|skipped|ship|hold|inconclusive|better|worse|no clear change|weak|no clear gap
|baseline|code|function|local|embedded judge|recorded in the data|the labels|judge alone
|labels alone|judge corrected by labels
|(baseline)|(no answer)|before this|reasoning|called|last said|call|result|user|assistant|media|system prompt
|Answers that got worse|All failing answers|Reasons alike|; | | and |, """


@functools.cache
def sources():
    paths = sorted((ROOT / "evalkit").rglob("*.py"))
    return [list(ast.walk(ast.parse(path.read_text(encoding="utf-8")))) for path in paths]


def calls_of(name, nodes):
    return [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == name]


def choices(node):
    return [*choices(node.body), *choices(node.orelse)] if isinstance(node, ast.IfExp) else [node]


def spelt_out(call):
    """What a call's first argument can be, where the source says so in full."""
    return [choice.value for choice in choices(call.args[0]) if isinstance(choice, ast.Constant)]


def kinds_used():
    """The kinds of Finding that the source makes. One that is chosen elsewhere counts if the same file names it."""
    used = {*LOST, "ship", "hold", "inconclusive"}  # these come from other files
    for nodes in sources():
        for call in calls_of("Finding", nodes):
            for choice in choices(call.args[0]):
                if isinstance(choice, ast.Constant):
                    used.add(choice.value)
                elif isinstance(choice, ast.JoinedStr):
                    pattern = "".join(p.value if isinstance(p, ast.Constant) else "[a-z]+" for p in choice.values)
                    used |= {kind for kind in wording.SENTENCES if re.fullmatch(pattern, kind)} or {pattern}
                else:
                    used |= {node.value for node in nodes if isinstance(node, ast.Constant)} & wording.SENTENCES.keys()
    return used


def notebook_prose():
    folders = ("notebooks", "tests/inputs/notebooks-released")  # a team's copy of those has a heading for each section
    books = [json.loads((ROOT / folder / "03_analyze.ipynb").read_bytes()) for folder in folders]
    for cell in (cell for book in books for cell in book["cells"]):
        if cell["cell_type"] == "markdown" and not cell["metadata"].get("tags"):
            yield from filter(None, (line.strip("# \n") for line in cell["source"]))


@functools.cache
def messages():
    found = [*notebook_prose(), *wording.SENTENCES.values(), *WORDS.replace("\n", "").split("|")]
    found += [f"{{count:,}} {noun}{ending}" for noun in wording.NOUNS for ending in ("", "s")]
    found += [message for nodes in sources() for call in calls_of("say", nodes) for message in spelt_out(call)]
    for template in sorted((ROOT / "evalkit/display/templates").iterdir()):
        found += re.findall(r'say\("([^"]+)"', template.read_text(encoding="utf-8"))
    found += [*tables.COUNTS, *tables.SPENDING.values(), *rows.LABELS.values(), *variants.AXES]
    found += [*(fault["theme"] for fault in themes.FAULTS.values()), *complaints.WRITTEN["kinds"], *complaints.BROAD]
    found += [*briefing.CHECKS.values(), *briefing.BOUNDS.values(), *briefing.STATISTICS.values()]
    found += [sentence for entry in briefing.EVERYDAY.values() for sentence in entry.values()]
    found += [themes.BY_ANSWERS, themes.OTHER]
    agreement = json.loads((ROOT / "evalkit/evaluators/embedded/agreement.json").read_bytes())
    found += [measured["set"] for sets in agreement.values() for measured in sets]
    found += [spec.about for spec in builtins().values()]
    return [
        message for message in dict.fromkeys(found) if not re.fullmatch(r"\{[\w:]+\}|\{ids:ids 5\}: \{cause\}", message)
    ]
