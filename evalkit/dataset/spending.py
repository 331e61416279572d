"""The columns in which a file records what each answer took."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.fields import CUT, ROLES, spelling
from evalkit.display.wording import advised, listed, sentences

FIGURES = ("latency_s", "latency_ms", "prompt_tokens", "completion_tokens", "tokens", "cost")  # a mapping may name them
UNITLESS = "latency"


def figure_in(field: str) -> str | None:
    """Which figure a field of this name holds."""
    name = re.sub(r"[ ()\[\]]", "", spelling(field))
    return next((figure for figure, pattern in ROLES["spending"].items() if re.fullmatch(pattern, name)), None)


def spending_fields(data: Dataset, roles: Mapping[str, str]) -> dict[str, list[str]]:
    """For each figure, the fields that could hold it. A mapping settles that."""
    found = defaultdict(list)
    for field in data.fields:
        if field not in roles.values() and (figure := figure_in(field)):
            found[figure].append(field)
    if found.keys() >= {"latency_s", "latency_ms"}:  # they are rivals, whatever their units
        found["latency_ms"] += found.pop("latency_s")
    mapped = {figure: [roles[figure]] for figure in FIGURES if figure in roles}
    is_timed = mapped.keys() & {"latency_s", "latency_ms"}
    return {figure: fields for figure, fields in found.items() if not (is_timed and "latency" in figure)} | mapped


def recorded_spending(data: Dataset, roles: Mapping[str, str], was_cut: bool) -> dict[str, list[object]]:
    """Each row's cell for the figures that one field holds. A conversation that `was_cut` into turns pays once."""
    fields = spending_fields(data, roles)
    cells = {figure: list(data.values(found[0])) for figure, found in fields.items() if len(found) == 1}
    later_turns = [at for at, row in enumerate(data.rows) if was_cut and row.get(CUT) == "each" and row["turn"] > 1]
    for figure, at in itertools.product(cells, later_turns):
        if cells[figure][at] is not None:
            cells[figure][at] = None if "latency" in figure else 0
    return cells


def spending_question(data: Dataset, roles: Mapping[str, str], quantity: str) -> str:
    """What to ask before a rule on latency, tokens or cost can be tested. Empty if nothing is in doubt."""
    fields = {figure: found for figure, found in spending_fields(data, roles).items() if quantity in figure}
    if fields.keys() == {UNITLESS}:
        column = fields[UNITLESS][0]
        return sentences(f"Is {column!r} in seconds or in milliseconds?", advised("give_the_unit", column=column))
    for figure, found in fields.items():
        if len(found) > 1 and figure != UNITLESS:
            fault = f"Which column holds the answers' {quantity}: {listed(found)}?"
            return sentences(fault, advised("map_a_column", role=figure, column=found[0]))
    return ""
