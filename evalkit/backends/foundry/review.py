"""What can be foreseen about cloud runs without a request: rows that would fail, and the cost."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import regex

from evalkit.backends.foundry.batches import Batch, rows_of, too_large
from evalkit.dataset.fields import role_of
from evalkit.dataset.inputs import references
from evalkit.dataset.values import text
from evalkit.display.wording import UNSPACED, counted, listed
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Review, Task
from evalkit.store.records import Usage

PROMPT_TOKENS, REPLY_TOKENS = 2200, 150  # assumed for each judge call: the service's prompts are its own
LISTS_ONLY = ("messages", "tool_definitions", "tool_calls", "expected_actions", "retrieved_documents")
UNSPLIT_WORDS = regex.compile(rf"[{UNSPACED}]{{6}}")


def estimate(tasks: Sequence[Task], deployment_of: Callable[[Criterion], str | None]) -> list[Usage]:
    calls, size = Counter[str](), Counter[str]()
    for task in tasks:
        if deployment := deployment_of(task.step.criterion):
            calls[deployment] += 1
            size[deployment] += sum(len(text(value).encode()) for value in task.inputs.values())
    return [Usage(name, n, n * PROMPT_TOKENS + size[name] // 4, n * REPLY_TOKENS) for name, n in calls.items()]


def review(batches: Sequence[Batch]) -> Review:
    found = Review([problem for batch in batches for problem in _refused_rows(batch)])
    scored, unspaced = Counter[str](), dict[str, list[str]]()
    for task in (task for batch in batches for row in batch.rows for task in row):
        if task.step.criterion.spec.counts_words:
            scored[task.step.measure.name] += 1
            if UNSPLIT_WORDS.search(text(task.inputs["ground_truth"])):
                unspaced.setdefault(task.step.measure.name, []).append(task.where)
    for name, places in unspaced.items():
        on_most_rows = 2 * len(places) > scored[name]
        (found.problems if on_most_rows else found.notes).append(
            f"Foundry's {name} does not split Japanese or Chinese into words, so its score means nothing on "
            f"{counted(len(places), 'row')} ({listed(places, 3)}). Run it locally, or use similarity."
        )
    if len(batches) > 1:
        found.notes.append(f"This takes {len(batches)} cloud runs, as rows differ in their inputs or are too many.")
    return found


def _refused_rows(batch: Batch) -> Iterator[str]:
    places = [row[0].where for row in batch.rows]
    yield from too_large(dict(zip(places, rows_of(batch.columns), strict=True)))
    for task in (task for row in batch.rows for task in row if not task.step.criterion.spec.asks_a_model):
        if any(len(references(value)) > 1 for name, value in task.inputs.items() if role_of(name) == "ground_truth"):
            yield f"Foundry's {task.step.measure.name} takes one reference; {task.where} has several. Run it locally."
            break
    for step, sources in zip(batch.steps, batch.sources, strict=True):
        for name in [name for name in LISTS_ONLY if name in sources]:
            values = batch.columns[sources[name].removeprefix("item.")]
            plain = [place for place, value in zip(places, values, strict=True) if isinstance(value, str)]
            if plain and name in step.criterion.spec.takes_lists:
                yield f"Column {step.fields[name]!r} must hold a JSON list, but holds other text at {listed(plain)}."
