"""The answering stage: where a generated answer comes from, whether a function, a chat model or a Foundry target."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalkit.answers.questions import Questions
from evalkit.answers.sources import AnswerJob, ChatSource, FunctionSource, Question, Reply, Source
from evalkit.answers.variant import Variant
from evalkit.chat.model import ChatJudge
from evalkit.display.progress import Progress, Watcher
from evalkit.errors import ServiceError
from evalkit.pipeline.call import Call
from evalkit.pipeline.reuse import Lookup, needed_answers
from evalkit.planning.plan import Backend
from evalkit.store.cache import Cache
from evalkit.store.records import Answer, Usage
from evalkit.store.state import RunState


class Waste:
    """Paid replies that gave no answer. They wait in the cache for their question's answer, and then go with it."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._waiting: dict[str, list[dict[str, int]]] = {}

    def add(self, key: str, usage: Usage) -> None:
        self._waiting[key] = [*self._of(key), usage.counts]
        self._cache.put({f"waste {key}": self._waiting[key]})

    def handed_over(self, key: str) -> dict[str, Any]:
        """As a part of what the answer `spent`."""
        if not (wasted := self._of(key)):
            return {}
        self._waiting[key] = []
        self._cache.put({f"waste {key}": []})
        return {"wasted": wasted}

    def _of(self, key: str) -> list[dict[str, int]]:
        return self._waiting.get(key) or self._cache.get(f"waste {key}") or []


def source_of(variant: Variant, backend: Backend) -> Source:
    """What a variant's answers come from. A name means what the backend takes it to mean."""
    given = backend.source(variant.source) if isinstance(variant.source, str | Mapping) else variant.source
    if isinstance(given, Source):
        given.concurrency = variant.concurrency or given.concurrency
        return given
    if isinstance(given, ChatJudge):
        return ChatSource(given.apart_from(backend.judge), variant.declared_version, variant.concurrency)
    return FunctionSource(given, variant.model, variant.declared_version, variant.concurrency)


def answer(questions: Questions, ids: Sequence[str], state: RunState, call: Call, cache: Cache) -> dict[str, str]:
    """Give these rows their answers in `state`: a stored one where it stands, and otherwise a new one.

    Returns the rows that the source failed on, each with the reason.
    """
    source, needs = questions.source, needed_answers(questions, ids, state, cache)
    row_of = {need.subject.key: row_id for row_id, need in needs.items()}
    progress = Progress(len(ids), len(state.answers.keys() & needs), label=f"Generating {call.label}".strip())
    watcher = Watcher(progress, call.progress)

    def save(answers: Mapping[str, Answer]) -> None:
        watcher.advance(count=sum(row_id not in state.answers for row_id in answers))
        state.record_answers(answers)

    lookup = Lookup(needs, state.answers, save, state.forget_answers, call.models)
    listed_model = source.listed_model() if lookup.open_names() else None
    earlier, timed_again = set(state.answers), set()
    waste = Waste(cache)

    def keep(key: str, reply: Reply) -> None:
        if key not in row_of:  # a cloud run that an earlier call started may have been asked other questions
            return
        reply["spent"] |= waste.handed_over(key)
        new = questions.answer(row_of[key], reply)
        if lookup.accepts(row_of[key], new):
            if new.model or listed_model is None:  # see reuse.is_worth_caching
                cache.put({key: reply})
            state.new_answers += 1
            save({row_of[key]: new})
        elif "latency" in new.spent:
            # The stored answer stands, and this call has shown how long it takes today.
            lookup.standing(row_of[key]).spent.update(latency=new.spent["latency"], from_cache=False)
            timed_again.add(row_of[key])

    def spend(usage: Usage) -> None:
        state.spend(usage.at(questions.variant["prices"]))
        if usage.wasted_on:
            waste.add(questions.by_id[usage.wasted_on].key, usage)

    def buy(wanted: list[Question]) -> None:
        to_ask = [question for question in wanted if question.key not in call.unanswered]
        how = call.job_terms(state.folder, watcher, has_worked=any(need.stored for need in needs.values()))
        source.ask(
            AnswerJob(
                **how,
                questions=to_ask,
                keep=keep,
                fail=call.unanswered.__setitem__,
                spend=spend,
                model=listed_model or "",
            )
        )

    try:
        lookup.fill({} if listed_model is None else {source.stamp: listed_model}, buy, call.stop)
    except ServiceError as error:
        raise ServiceError(f"{questions.variant['model']} could not answer. {error} What was done is kept.") from None
    finally:
        watcher.close()
    if earlier & timed_again:
        state.mark_as_cached(earlier - timed_again)
    state.record_answers(questions.completed(state.answers))
    return {
        row_of[key]: why for key, why in call.unanswered.items() if key in row_of and row_of[key] not in state.answers
    }
