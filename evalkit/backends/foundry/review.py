"""What can be foreseen about cloud runs without a request: rows that would fail, and the cost."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import regex

from evalkit.backends.foundry.batches import Batch
from evalkit.chat.model import ANSWER_TOKENS, rough_tokens
from evalkit.dataset.conversation import read
from evalkit.dataset.fields import role_of
from evalkit.dataset.inputs import references
from evalkit.dataset.values import text
from evalkit.display.wording import UNSPACED, counted, listed
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Review
from evalkit.store.records import Usage

MOST_ROW_BYTES = 2_000_000
PROMPT_TOKENS, REPLY_TOKENS = 2200, 150  # assumed for each judge call: the service's prompts are its own
LISTS_ONLY = ("messages", "tool_definitions", "tool_calls", "expected_actions", "retrieved_documents")
UNSPLIT_WORDS = regex.compile(rf"[{UNSPACED}]{{6}}")


def review(batches: Sequence[Batch], deployment_of: Callable[[Criterion], str | None]) -> Review:
    found = Review()
    calls, size, scored = Counter[str](), Counter[str](), Counter[str]()
    unspaced: dict[str, list[str]] = {}
    for batch in batches:
        found.problems += _refused_rows(batch)
        for at, step in enumerate(batch.steps):
            tasks = [row[at] for row in batch.rows]
            if deployment := deployment_of(step.criterion):
                calls[deployment] += len(tasks)
                size[deployment] += sum(len(text(value).encode()) for task in tasks for value in task.inputs.values())
            if step.criterion.spec.counts_words:
                scored[step.measure.name] += len(tasks)
                for task in tasks:
                    if UNSPLIT_WORDS.search(text(task.inputs["ground_truth"])):
                        unspaced.setdefault(step.measure.name, []).append(task.where)
    for name, places in unspaced.items():
        on_most_rows = 2 * len(places) > scored[name]
        (found.problems if on_most_rows else found.notes).append(
            f"Foundry's {name} does not split Japanese or Chinese into words, so its score means nothing on "
            f"{counted(len(places), 'row')} ({listed(places, 3)}). Run it locally, or use similarity."
        )
    for name, n in calls.items():
        found.estimate.append(Usage(name, n, n * PROMPT_TOKENS + size[name] // 4, n * REPLY_TOKENS))
    if len(batches) > 1:
        found.notes.append(f"This takes {len(batches)} cloud runs, as rows differ in their inputs or are too many.")
    for batch in batches:
        if batch.target:
            prompts = sum(rough_tokens(text(row[0].asked or row[0].inputs)) for row in batch.rows)
            name = batch.target.get("model") or batch.target["name"]
            found.answering.append(Usage(name, len(batch.ids), prompts, ANSWER_TOKENS * len(batch.ids)))
    return found


def _refused_rows(batch: Batch) -> Iterator[str]:
    places = [row[0].where for row in batch.rows]
    if large := [place for place, line in zip(places, batch.lines(), strict=True) if len(line) > MOST_ROW_BYTES]:
        yield f"Foundry takes at most 2 MB a row, which is too little for {listed(large)}. Shorten or remove them."
    if "model" in (batch.target or {}) and (
        tooled := [row[0].where for row in batch.rows if "tools" in (row[0].asked or {})]
    ):
        yield (
            f"A model target in Foundry takes no tools, which {listed(tooled, 3)} would need. Ask it from here: "
            "ek.Variant(ek.ChatJudge(DEPLOYMENT, ENDPOINT)) (command line: --target-url ENDPOINT)."
        )
    questions = [(row[0].where, read(row[0].inputs.get("item.query"))) for row in batch.rows if batch.target]
    if long := [place for place, parts in questions if any(part.role == "assistant" for part in parts)]:
        yield (
            f"The target's input_messages take one question, and would lose the earlier turns at {listed(long)}. "
            "Leave them out, and the whole history is sent."
        )
    for task in (task for row in batch.rows for task in row if not task.step.criterion.spec.asks_a_model):
        if task.step in batch.steps and any(
            len(references(value)) > 1 for name, value in task.inputs.items() if role_of(name) == "ground_truth"
        ):
            yield f"Foundry's {task.step.measure.name} takes one reference; {task.where} has several. Run it locally."
            break
    for step, sources in zip(batch.steps, batch.sources, strict=False):
        for name in [name for name in LISTS_ONLY if name in sources and name in step.fields]:
            values = batch.columns[sources[name].removeprefix("item.")]
            plain = [place for place, value in zip(places, values, strict=True) if isinstance(value, str)]
            if plain and name in step.criterion.spec.takes_lists:
                yield f"Column {step.fields[name]!r} must hold a JSON list, but holds other text at {listed(plain)}."
