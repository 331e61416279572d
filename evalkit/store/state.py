"""A run's answers and results while a call works on them: read once, kept in memory, and saved at every change."""

from collections.abc import Collection, Iterable, Mapping

from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST, Answer, Result, Usage

Pair = tuple[str, str]  # a row's id and an evaluator


class RunState:
    """Without a `folder` nothing is saved, as for an estimate or for `generate`."""

    def __init__(
        self,
        results: Iterable[Result] = (),
        answers: Mapping[str, Answer] | None = None,
        folder: RunFolder | None = None,
    ) -> None:
        self.folder, self.answers = folder, dict(answers or {})
        self.results: dict[Pair, Result] = {}
        self.by_key: dict[tuple[str, str], Result] = {}  # by key and evaluator; these outlast forgetting
        self.spent: list[Usage] = []  # on this call's answers
        self.new_answers = 0  # that this call was given, and did not find stored
        self._remember(results)
        self._has_changed = False

    def record(self, results: Collection[Result]) -> None:
        if results and (folder := self._changing()):
            folder.record(results)
        self._remember(results)

    def record_answers(self, answers: Mapping[str, Answer]) -> None:
        self.forget_answers(answers.keys() & self.answers.keys())
        if answers and (folder := self._changing()):
            folder.record_generated(answers)
        self.answers |= answers

    def mark_as_cached(self, ids: Collection[str]) -> None:
        """Their timings are older than the other answers', which are saved as they now stand."""
        for row_id in self.answers.keys() & ids:
            self.answers[row_id].spent["from_cache"] = True
        if folder := self._changing():
            folder.record_generated(self.answers)

    def spend(self, usage: Usage) -> None:
        self.spent.append(usage)
        if self.folder:
            self.folder.spend(usage)

    def forget(self, pairs: Collection[Pair]) -> None:
        if pairs and (folder := self._changing()):
            folder.forget(pairs)
        for pair in pairs:
            self.results.pop(pair, None)

    def forget_answers(self, ids: Collection[str]) -> None:
        """Their results go first, since those must never outlast them."""
        if ids:
            self.forget({(row_id, name) for row_id, name in self.results if row_id in ids})
            if folder := self._changing():
                folder.forget_answers(ids)
        for row_id in ids:
            self.answers.pop(row_id, None)

    def _remember(self, results: Iterable[Result]) -> None:
        for result in results:
            self.results[result.row_id, result.evaluator] = result
            if result.key and result.outcome not in LOST:
                self.by_key[result.key, result.evaluator] = result

    def _changing(self) -> RunFolder | None:
        """The folder, without any report or verdict on what it held."""
        if self.folder and not self._has_changed:
            self.folder.drop_outputs()
        self._has_changed = True
        return self.folder
