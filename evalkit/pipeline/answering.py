"""A run whose answers are generated from this machine, into its own folder."""

import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.chat.model import ChatJudge
from evalkit.dataset.conversation import has_tool_results
from evalkit.dataset.fields import field_value, role_of
from evalkit.dataset.strict import digest
from evalkit.dataset.values import is_blank
from evalkit.errors import InputError, ServiceError
from evalkit.pipeline.asking import Asking, Given
from evalkit.pipeline.manner import Manner
from evalkit.pipeline.staleness import answered_by_others
from evalkit.pipeline.variant import Source
from evalkit.planning.answers import answered, columns_of
from evalkit.planning.check import Check, with_real_answers
from evalkit.planning.prompts import Request
from evalkit.store.cache import Cache
from evalkit.store.folder import RunFolder
from evalkit.store.records import Answer, Usage

FIRST_ANSWERS = 8  # that show whether a function hands back the columns that the evaluators need


@dataclass(repr=False, kw_only=True)
class Answering(Check):
    """The check of a variant that is asked from this machine. Its `data` has empty answers."""

    source: Source
    is_repeatable: bool  # whether it is known to be the same source next time
    requests: dict[str, tuple[str, Request]]  # by row id: the key in the cache, and what to ask
    places: Mapping[str, str]  # the column for each role
    made: list[str]  # the columns that an answer fills in
    awaited: list[str] = field(default_factory=list)  # those that an evaluator needs and only the function can give

    def answered(self, folder: RunFolder, manner: Manner) -> Check:
        """Generate the answers that the folder lacks, and return the scoring that they call for."""
        ids, held = self.sample or self.ids, folder.generated()
        failures = manner.failures.setdefault(manner.label, {})
        if self.awaited and not held:
            self._ask(sorted(ids, key=digest)[:FIRST_ANSWERS], folder, manner)
            self._refuse_unless_given((held := folder.generated()).values())
        lacking = [row_id for row_id in ids if row_id not in held and row_id not in failures]
        # With nothing new to ask, one call shows whether the same model still stands behind the name.
        witness = list(held)[:1] if manner.overwrite and isinstance(self.source, ChatJudge) else []
        serving = self._ask(lacking or witness, folder, manner, held)
        if replaced := answered_by_others(held, serving):
            folder.forget_answers(replaced)
            self._ask([row_id for row_id in ids if row_id in replaced], folder, manner)

        answers = self._with_the_same_columns(folder)
        work = self.work_on({row_id: answers[row_id].columns for row_id in ids if row_id in answers})
        for row_id in [row_id for row_id in ids if row_id in failures and row_id not in answers]:
            reason = f"There is no answer. {failures[row_id]}"
            work.decided += [step.result(row_id, "error", reason=reason) for step in self.steps]
        return work

    def work_on(self, answers: Mapping[str, Mapping[str, Any]]) -> Check:
        """The scoring of these rows, given the columns of each one's answer."""
        if not answers:
            return Check(
                self.definition, self.backend, self.data, [], None, self.roles, self.steps, [], [], [], self.review
            )
        indexes = [at for at, row_id in enumerate(self.ids) if row_id in answers]
        rows = [self.data.rows[at] | dict(answers[self.ids[at]]) for at in indexes]
        return with_real_answers(self, replace(self.data.only(indexes), rows=rows), self.made)

    def changes(self, row_id: str, given: Given) -> dict[str, Any]:
        """The cells of that row which the answer gives or changes."""
        row, columns = self._rows[row_id], columns_of(given["answer"], self.places)
        new = answered(row, self.places, columns)
        return {column: value for column, value in new.items() if column in columns or value != row.get(column)}

    def cache(self) -> Cache:
        return Cache(self.is_repeatable and getattr(self.backend, "cache", True))

    @functools.cached_property
    def _rows(self) -> dict[str, dict[str, Any]]:
        return dict(zip(self.ids, self.data.rows, strict=True))

    def _with_the_same_columns(self, folder: RunFolder) -> dict[str, Answer]:
        """The folder's answers. Where some bring a column, such as a context, the data's own is an old answer's."""
        answers = folder.generated()
        made = {column for answer in answers.values() for column in answer.columns} - {"messages", "conversation"}
        mended = {}
        for row_id, answer in answers.items():
            if old := [
                name for name in made - answer.columns.keys() if not is_blank(field_value(self._rows[row_id], name))
            ]:
                mended[row_id] = answer._replace(columns=answer.columns | dict.fromkeys(old, ""))
        if mended:
            folder.forget_scoring(mended)
            folder.record_generated(mended)
        return answers | mended

    def _ask(self, ids: Sequence[str], folder: RunFolder, manner: Manner, held: Collection[str] = ()) -> set[str]:
        """Returns the models that replied. The answers that are `held` stay as they are."""
        if not ids or manner.stop.is_set():
            return set()
        id_of = {self.requests[row_id][0]: row_id for row_id in ids}

        def keep(answers: Mapping[str, Given]) -> None:
            new = {id_of[key]: given for key, given in answers.items() if id_of[key] not in held}
            folder.record_generated({key: Answer(self.changes(key, one), one["spent"]) for key, one in new.items()})

        def spend(usage: Usage) -> None:
            folder.spend(usage.at(self.variant["prices"]))

        folder.drop_outputs()
        with closing(self.cache()) as cache:
            asking = Asking(self.source, dict(map(self.requests.__getitem__, ids)), cache, keep, spend)
            try:
                asking.run(manner.stop, manner.progress, f"Generating {manner.label}".strip())
            except ServiceError as error:
                raise ServiceError(
                    f"{self.variant['model']} could not answer. {error} What was done is kept."
                ) from None
        manner.failures[manner.label] |= {id_of[key]: reason for key, reason in asking.failures.items()}
        return asking.serving

    def _refuse_unless_given(self, answers: Collection[Answer]) -> None:
        for column in self.awaited if answers else ():
            is_evidence = role_of(column) == "context"  # for which an agent's tool results serve
            given = [answer.columns for answer in answers]
            if not any(
                column in cells or (is_evidence and any(map(has_tool_results, cells.values()))) for cells in given
            ):
                raise InputError(
                    f"The evaluators need {column!r}, which is neither in {self.data.name} nor in the first answers of "
                    f'{self.variant["model"]}. Map a column, or return it, as in {{"response": ..., "{column}": ...}}.'
                )
