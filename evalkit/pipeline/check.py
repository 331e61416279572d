"""The check: find every problem of a run before any work, or say what it will do and cost."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from evalkit.answers.questions import Questions
from evalkit.answers.rows import RETRIEVED
from evalkit.answers.sources import Question
from evalkit.answers.variant import Variant
from evalkit.dataset import Dataset
from evalkit.dataset.fields import JOIN
from evalkit.dataset.repeats import first_questions, questions_of, repeated
from evalkit.dataset.rivals import unread_prose
from evalkit.dataset.turns import OF_THE_LAST_QUESTION, arranged
from evalkit.display import blocks
from evalkit.display.wording import listed, restated, say
from evalkit.errors import InputError
from evalkit.pipeline import reuse
from evalkit.pipeline.answer import source_of
from evalkit.pipeline.score import one_for_each_key
from evalkit.pipeline.stand_ins import on_stand_ins
from evalkit.planning.check import Drafted, Work, check_body, columns_in, on_real_answers
from evalkit.planning.columns import RECORDED_ROLES
from evalkit.planning.plan import Backend, Task
from evalkit.store.cache import Cache
from evalkit.store.records import Answer, Usage, added_up
from evalkit.store.state import RunState

NOTHING_TO_REPEAT = "repeats needs a model or a function to answer. A file's answers do not vary."
Draft = Callable[[Dataset, bool], Drafted]  # the definition for some data, and whether that must have its answers


@dataclass(repr=False, kw_only=True)
class Check(Work):
    """What a run would do. Where a variant answers, `data` has empty answers and `tasks` are on stand-ins."""

    backend: Backend | None  # None where only the data was checked
    questions: Questions | None = None
    awaits_answers: bool = False  # the data has none, and nothing has been chosen to give them
    sample: list[str] | None = None  # the ids to try, if not all
    keys: set[str] = field(default_factory=set)  # of the answers and scores that it is known to lack
    estimate: list[Usage] = field(default_factory=list)  # the calls and tokens of each model, to answer or to judge
    advice: list[str] = field(default_factory=list)  # shown by the check only
    cached_answers: int = 0
    cached_scores: int = 0

    @property
    def savings(self) -> list[str]:
        """How much the cache will supply."""
        counts = [say("{count:answer}", count=self.cached_answers)] if self.cached_answers else []
        counts += [say("{count:score}", count=self.cached_scores)] if self.cached_scores else []
        return [say("{some} will come from the cache, at no cost.", some=some) for some in counts]

    @property
    def variant(self) -> dict[str, Any]:
        """What answers, as the run records it."""
        described = self.data.generation.variant if self.data.generation else {}
        return described | {"identity": self.questions.identity} if self.questions else described

    @property
    def unversioned(self) -> set[str]:
        """The names of its functions that have no version."""
        source = self.questions and self.questions.source
        return reuse.unversioned(self.steps) | ({source.name} if source and not source.is_versioned else set())

    def first_rows(self, size: int | None) -> list[str] | None:
        """The ids of a sample of that many questions. None if that is all of them."""
        if size is not None and (not isinstance(size, int) or size < 1):
            raise InputError(f"sample must be a number of rows, 1 or more; found {size!r}.")
        questions = questions_of(self.data, self.ids)
        if not size or size >= len(set(questions)):
            return None
        first = first_questions(questions, size)
        return sorted(row_id for row_id, question in zip(self.ids, questions, strict=True) if question in first)

    def on_answers(self, answers: Mapping[str, Answer]) -> Work:
        """The scoring of the rows that have these answers."""
        assert self.questions
        if not answers:
            return replace(self, tasks=[], decided=[])
        return on_real_answers(
            self, self.questions.with_answers({key: answers[key] for key in self.ids if key in answers})
        )

    def answer_cache(self, cache: Cache) -> Cache:
        """A function with no version has its answers in its run's folder alone."""
        return cache if self.questions and self.questions.source.is_versioned else Cache(enabled=False)

    def remarks(self) -> list[str]:
        """What a user should know first, apart from the estimate."""
        judges = [f"{step.measure.name}: {restated(step.measure.note)}" for step in self.steps if step.measure.note]
        return [*self._on_inputs(), *self.advice, *self.savings, *self.notes, *self._unread(), *judges]

    def _asked_with(self) -> list[str]:
        names = self.questions.source.reads(self.variant["prompt"]) if self.questions else []
        return [self.data.find_field(self.roles.get(name, name)) or name for name in names]

    def _on_inputs(self) -> Iterator[str]:
        """Where an evaluator will read something else than the user may think."""
        read = {role: found for step in self.steps for role, found in step.fields.items()}
        if self.awaits_answers:
            yield say("The data has no answers yet: when you run it, choose a model or a function to give them.")
            if brought := [role for role in RETRIEVED if read.get(role) in self.data.answer_columns]:
                yield say(
                    "It has no {roles:and} either, which a function can return but a model cannot.", roles=brought
                )
        if self.questions and self.questions.source.kind == "model" and "context" in read:
            sent = {part for found in [*self._asked_with(), read.get("query", "")] for part in found.split(JOIN)}
            if not sent.issuperset(read["context"].split(JOIN)):
                yield say(
                    "The model is not sent the context that it is judged against. Put {slot} in the prompt to send it.",
                    slot="{{context}}",
                )
        if self.data.turns == "each" and (of_one := [read[role] for role in OF_THE_LAST_QUESTION if role in read]):
            yield say("A conversation's own {columns:and} counts for its last question only.", columns=of_one)

    def _unread(self) -> list[str]:
        read = [*self._asked_with(), *(self.roles.get(name, name) for name in RECORDED_ROLES)]
        read += [found for step in self.steps for found in step.fields.values()]
        columns = list(map(repr, unread_prose(self.data.rows, read)))
        return [say("No evaluator or model sees the text in {columns}.", columns=listed(columns))] if columns else []

    def _table(self) -> list[dict[str, Any]]:
        tried = set(self.sample or self.ids)
        to_score = Counter(task.step.measure.name for task in self.tasks if task.row_id in tried)
        decided = Counter((result.evaluator, result.outcome) for result in self.decided if result.row_id in tried)
        lines = []
        for step in self.steps:
            name = step.measure.name
            lines.append(
                {
                    say("evaluator"): name,
                    say("to score"): to_score[name],
                    say("skipped"): decided[name, "skipped"],
                    say("empty"): decided[name, "fail"],
                    say("judge"): say(step.measure.judge) if self.backend else say("chosen at the run"),
                    say("reads"): ", ".join(self._origin(role, found) for role, found in step.fields.items()),
                }
            )
        return lines

    def _origin(self, role: str, column: str) -> str:
        if self.questions and column in self.data.answer_columns:
            return say("{role} as {model} gives it", role=role, model=self.variant["model"])
        return role if role.endswith(column) else say("{role} from {column}", role=role, column=column)

    def _headline(self) -> str:
        rows = say("{count:row}", count=len(self.data))
        if self.sample is not None:
            rows = say("{some:,} of {rows}", some=len(self.sample), rows=rows)
        count = len(self.steps)
        evaluators = say("{count} evaluator" if count == 1 else "{count} evaluators", count=count)
        return say("Ready: {rows} of {data}, {evaluators}.", rows=rows, data=self.data.name, evaluators=evaluators)

    def _lines(self) -> list[str]:
        return [*map(estimated, self.estimate), *self.remarks()]

    def __repr__(self) -> str:
        line = "  {}: {:,} to score, {:,} skipped, {:,} empty; judge: {}; reads {}"
        return "\n".join([self._headline(), *(line.format(*row.values()) for row in self._table()), *self._lines()])

    def _repr_html_(self) -> str:
        return blocks.card(self._headline(), [blocks.table(self._table())], map(blocks.private, self._lines())).html


def check_run(
    data: Dataset, draft: Draft, backend: Backend, variant: Variant | None, repeats: int, sample: int | None
) -> Check:
    """Raises InputError with every problem."""
    if not isinstance(variant, Variant | None):
        raise InputError(f'A variant is like ek.Variant("gpt-6-luna", "Be brief."); found {variant!r:.80}.')
    if variant and backend.variant:
        raise InputError("The backend has a target, so it takes no variant. Name the target in ek.Variant instead.")
    if variant := variant or backend.variant:
        check = _with_a_variant(data, draft, backend, variant, repeats)
    elif repeats != 1:
        raise InputError(NOTHING_TO_REPEAT)
    else:
        check = Check(**vars(check_body(draft(data, True), data, backend)), backend=backend)
    check.sample = check.first_rows(sample)

    with closing(Cache(backend.cache)) as cache:
        left = unpaid(check, RunState(), cache)
    review = backend.review(left.all_tasks, left.tasks)
    if problems := list(dict.fromkeys(check.problems + review.problems)):
        raise InputError(*problems)
    check.keys = {question.key for question in left.questions} | {task.key for task in left.tasks}
    check.advice, check.estimate = review.notes, estimate_of(check, left, set())
    check.cached_answers, check.cached_scores = left.cached_answers, left.cached_scores
    return check


def _with_a_variant(data: Dataset, draft: Draft, backend: Backend, variant: Variant, repeats: int) -> Check:
    columns = columns_in(draft(data, False))
    data = repeated(arranged(data, columns), columns, repeats)
    questions = Questions(replace(data, ids=data.row_ids(columns)), columns, variant, source_of(variant, backend))

    def check(answered: Dataset) -> Work:
        return check_body(draft(answered, True), answered, backend, has_stand_ins=True)

    mark = str(int(questions.identity[:8], 16))
    work = on_stand_ins(questions.data, questions.roles, questions.source.kind, mark, check)
    read = [column for step in work.steps for column in step.fields.values() if column in work.data.answer_columns]
    questions.expect([column for column in read if column not in questions.data.answer_columns])
    return Check(**vars(replace(work, data=questions.data)), backend=backend, questions=questions)


class Unpaid(NamedTuple):
    """What a run has yet to pay for."""

    questions: list[Question]
    tasks: list[Task]
    all_tasks: list[Task]  # the paid ones too
    to_confirm: list[Task]  # a cached one for each chat judge that has nothing new, to see which model replies
    cached_answers: int
    cached_scores: int


def unpaid(check: Check, state: RunState, cache: Cache) -> Unpaid:
    ids = check.sample or check.ids
    tried, questions, cached_answers = set(ids), [], 0
    tasks = [task for task in check.tasks if task.row_id in tried]
    if check.questions:
        answers = reuse.needed_answers(check.questions, ids, state, check.answer_cache(cache))
        questions = [need.subject for need in answers.values() if not need.stored]
        known = {row_id: need.stored[0] for row_id, need in answers.items() if need.stored}
        if known and not check.problems:  # these show which scores are stored too
            real = check.on_answers(known)
            steps = dict(zip(check.steps, real.steps, strict=True))
            tasks = real.tasks + [replace(task, step=steps[task.step]) for task in tasks if task.row_id not in known]
            cached_answers = len(known)

    stored = {pair: need for pair, need in reuse.needed_scores(tasks, state, cache).items() if need.stored}
    new = [task for task in tasks if task.pair not in stored]
    asked_anyway = {reuse.asked_of(step) for step in {task.step for task in new}}
    cached = [need for pair, need in stored.items() if pair not in state.results and need.stored[0].model]
    to_confirm = {need.asked_of: need.subject for need in cached if need.asked_of not in asked_anyway}
    asked_here = [task for task in to_confirm.values() if task.step.evaluator]
    return Unpaid(questions, new, tasks, asked_here, cached_answers, len(stored))


def estimate_of(check: Check, left: Unpaid, counted_keys: set[str]) -> list[Usage]:
    """`counted_keys` are the scores that other variants pay for, and it gains this one's."""
    assert check.backend
    new = one_for_each_key((task for task in left.tasks if task.key and task.key not in counted_keys), check.backend)
    if check.backend.cache:
        counted_keys.update(task.key for task in new)
    answering = [check.questions.source.estimate(left.questions).at(check.variant["prices"])] if check.questions else []
    return added_up([*answering, *check.backend.estimate([*new, *left.to_confirm])])


def estimated(usage: Usage) -> str:
    said = say(
        "Estimate for {model}: {calls:,} call" if usage.calls == 1 else "Estimate for {model}: {calls:,} calls",
        **vars(usage),
    )
    if usage.prompt_tokens:
        said += say(", about {prompt_tokens:,} prompt and {completion_tokens:,} reply tokens", **vars(usage))
    if usage.cost is not None:
        said += say(", costing about {cost:,.4g} at the prices given", cost=usage.cost)
    said = say("{estimate}.", estimate=said)
    if usage.cached_tokens:
        said += say(
            " The provider's cache can supply {share:.0%} of the prompt tokens, at the price of cached tokens.",
            share=usage.cached_tokens / usage.prompt_tokens,
        )
    return said
