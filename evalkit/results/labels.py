"""People's labels. One belongs to an answer, wherever it was given, and counts in any run that holds that answer."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from evalkit.dataset import Dataset, load
from evalkit.dataset.fields import Row
from evalkit.dataset.strict import digest
from evalkit.dataset.values import id_text, is_blank, text
from evalkit.dataset.verdicts import read_verdict
from evalkit.display.wording import Finding, listed
from evalkit.errors import InputError
from evalkit.files import user_path
from evalkit.results.answer_texts import Answered, Texts, fields_shown, gist, plain, texts_of
from evalkit.results.summary import measure_named
from evalkit.store.folder import LABELS, RunFolder
from evalkit.store.records import Measure

# How a labelled answer was chosen: by a person, among a comparison's disputed questions, or among all of a run's rows.
PICKED, IN_PAIRS, AT_RANDOM = range(3)


class Label(NamedTuple):
    passed: bool
    score: float | None = None
    chosen: int = AT_RANDOM
    is_by_id: bool = False  # its source did not show the answer, so it may be about an earlier one


class Reading(NamedTuple):
    """How `calibrate` was told to read a source."""

    column: str | None = None
    id_column: str | None = None
    passing: Collection[Any] | None = None
    is_alone: bool = False  # the form's labels are left out, and those of other answers are refused


class Labels:
    """Those that the runs' folders hold, and those `given` by evaluator. Labels by row id are about the last run."""

    def __init__(self, runs: Sequence[Answered], given: Any = None, reading: Reading | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError(f'labels go by evaluator, as in {{"groundedness": "labels.xlsx"}}; found {given!r:.60}.')
        self._runs, self._reading = runs, reading or Reading()
        self._votes: dict[str, dict[str, list[Label]]] = defaultdict(lambda: defaultdict(list))  # by evaluator and key
        self._left_out: dict[str, int] = defaultdict(int)
        self.columns: list[str] = []  # of the data; they grade the answers, and so are no slices
        for name, sources in (given or {}).items():
            measure = measure_named(name, runs[-1].measures)
            is_several = isinstance(sources, list | tuple) and not any(isinstance(one, Mapping) for one in sources)
            for source in sources if is_several else [sources]:
                for key, label in self._read(source, measure):
                    self._votes[name][key].append(label)
        for name in () if self._reading.is_alone else runs[-1].measures:
            saved = {key: label for run in runs for key, label in saved_labels(run, name).items()}
            for (key, _), label in saved.items():
                self._votes[name][key].append(label)

    @classmethod
    def of(cls, runs: Sequence[Answered], given: Any) -> "Labels":
        return given if isinstance(given, Labels) else cls(runs, given)

    def on(self, run: Answered, evaluator: str) -> dict[str, Label]:
        """By row id. Several labels of one answer become one by majority, and a tie is no label."""
        if not (votes := self._votes.get(evaluator)):
            return {}
        found = {row_id: _majority(votes[key]) for row_id, key in answer_keys(run, evaluator).items() if key in votes}
        return {row_id: label for row_id, label in found.items() if label}

    def columns_for(self, run: Answered, title: str = "label") -> dict[str, dict[str, str]]:
        """For an export, a column of pass or fail by row id for each evaluator that has labels."""
        return {
            f"{name}.{title}": {row_id: "pass" if label.passed else "fail" for row_id, label in found.items()}
            for name in run.measures
            if (found := self.on(run, name))
        }

    def notes(self, evaluator: str) -> Iterator[Finding]:
        if several := [votes for votes in self._votes.get(evaluator, {}).values() if len(votes) > 1]:
            unanimous = sum(len({vote.passed for vote in votes}) == 1 for votes in several)
            ties = sum(_majority(votes) is None for votes in several)
            yield Finding("raters", answers=len(several), share=unanimous / len(several), ties=ties)
        if self._left_out[evaluator]:
            yield Finding("labels_of_other_answers", rows=self._left_out[evaluator])

    def _read(self, source: Any, measure: Measure) -> Iterator[tuple[str, Label]]:
        if not (isinstance(source, str) and _names_a_column(source, self._runs)):
            yield from self._read_table(source, measure)
            return
        self.columns.append(source)
        for run in [run for run in self._runs if run.data.find_field(source)] or self._runs[-1:]:
            field = run.data.field(source)
            refuse_older_labels(run.data, field, run.manifest.variant)
            keys, lines = list(answer_keys(run, measure.name).values()), list(run.rows)
            labels = read_labels(list(run.data.values(field)), lines, measure, self._reading.passing)
            yield from ((keys[at], label) for at, label in labels.items())

    def _read_table(self, source: Any, measure: Measure) -> Iterator[tuple[str, Label]]:
        if isinstance(source, Mapping):
            name, values, lines = "The labels", list(source.values()), [{"row_id": id_text(key)} for key in source]
        else:
            table = load(source)
            name, (values, lines) = table.name, self._lines_of(table, measure)
        places = [line.get("row_id") or f"{at + 1:,}" for at, line in enumerate(lines)]
        labels = read_labels(values, places, measure, self._reading.passing)
        keys = self._keys_of(lines, measure.name)
        # The other answer in a comparison's sheet is no stranger, as long as its question has one of ours too.
        questions = [line.get("row_id") or line.get("query") for line in lines]
        ours = {question for question, its_keys in zip(questions, keys, strict=True) if its_keys}
        strangers = {places[at] for at in labels if questions[at] not in ours}
        if strangers and (self._reading.is_alone or not any(keys)):
            raise InputError(
                f"{name} is about different answers, questions or contexts than were scored (rows "
                f"{listed(sorted(strangers), 5)}). Label the present ones: ek.sample_to_label draws them."
            )
        self._left_out[measure.name] += sum(not keys[at] for at in labels) if self._runs[1:] else len(strangers)
        answers = defaultdict(set)
        for question, line in zip(questions, lines, strict=True):
            answers[question].add(line.get("response"))
        chosen = IN_PAIRS if any(len(given) > 1 for given in answers.values()) else AT_RANDOM
        for at, label in labels.items():  # what is left of a random sample is the answers that did not change
            label = label._replace(chosen=PICKED if strangers else chosen, is_by_id="response" not in lines[at])
            yield from ((key, label) for key in keys[at])

    def _lines_of(self, table: Dataset, measure: Measure) -> tuple[list[Any], list[Texts]]:
        """Each line's label, and what the line says of its row."""
        run, names = self._runs[-1], [self._reading.column] if self._reading.column else ["label", measure.name]
        label = table.field(next(filter(table.find_field, names), names[0]), "Name the right one with column=.")
        refuse_older_labels(table, label, run.manifest.variant)
        columns = {}
        for name, field in {"earlier_turns": "earlier_turns", **fields_shown(run, measure.name)}.items():
            found = table.find_field(name) or table.find_field(field) or table.roles.get(name)
            if found and found != label:
                columns[name] = found
        usual_id = table.find_field("row_id") or table.roles.get("id")
        if self._reading.id_column or usual_id or not columns.keys() >= {"query", "response"}:
            columns["row_id"] = table.field(
                self._reading.id_column or usual_id or "row_id", "Name the right one with id_column=."
            )
        if "response" not in columns and set(table.columns) <= {label, *columns.values()}:
            _refuse_half_a_sheet(table, columns["row_id"])
        lines = [{name: table.value(at, field) for name, field in columns.items()} for at in range(len(table))]
        return list(table.values(label)), [
            {name: id_text(cell) if name == "row_id" else gist(plain(name, cell)) for name, cell in line.items()}
            for line in lines
        ]

    def _keys_of(self, lines: list[Texts], evaluator: str) -> list[set[str]]:
        """The answers that each line is about. One that shows its question and all else needs no id to match."""
        said = set(lines[0]) if lines else set()
        runs = self._runs if "response" in said else self._runs[-1:]
        if "response" not in said and len(self._runs) > 2:
            raise InputError("Labels by row id do not say whose answers they are about. Give them a response column.")
        if unknown := [
            line["row_id"] for line in lines if "response" not in said and line["row_id"] not in runs[0].rows
        ]:
            raise InputError(f"The labels name rows that the run does not have: {listed(unknown, 5)}. Check the ids.")
        if said >= {"query", *fields_shown(runs[-1], evaluator)}:
            said.discard("row_id")
        keys = defaultdict(set)
        for run in runs:
            for row_id, texts in _gists(run, evaluator).items():
                keys[tuple((texts | {"row_id": row_id}).get(name, "") for name in said)].add(digest(texts))
        return [keys[tuple(line[name] for name in said)] for line in lines]


def answer_keys(run: Answered, evaluator: str) -> dict[str, str]:
    """By row id, a hash that is equal for the same answer to the same question."""
    gists = _gists(run, evaluator)
    return run.data.once(("answers", evaluator), lambda: {row_id: digest(texts) for row_id, texts in gists.items()})


def _gists(run: Answered, evaluator: str) -> dict[str, Texts]:
    fields = fields_shown(run, evaluator)

    def of_row(row_id: str, row: Row) -> Texts:
        texts = {name: gist(shown) for name, shown in texts_of(row, fields, run.manifest.roles).items() if shown}
        if not fields.keys() >= {"query", "response"}:  # the texts alone do not tell rows apart
            texts["row"] = digest(row_id, row if "response" not in fields else None)
        return texts

    return run.data.once(("gists", *fields), lambda: {row_id: of_row(row_id, row) for row_id, row in run.rows.items()})


def _majority(votes: Sequence[Label]) -> Label | None:
    passes = sum(vote.passed for vote in votes)
    if 2 * passes == len(votes):
        return None
    passed = 2 * passes > len(votes)
    scores = [vote.score for vote in votes if vote.passed == passed and vote.score is not None]
    chosen, is_by_id = max(vote.chosen for vote in votes), all(vote.is_by_id for vote in votes)
    return Label(passed, statistics.median(scores) if scores else None, chosen, is_by_id)


def _refuse_half_a_sheet(table: Dataset, ids: str) -> None:
    if set(Counter(map(id_text, table.values(ids))).values()) == {2}:
        raise InputError(
            f"{table.name} has two labels for each row, and does not say which answer each is about. "
            "Keep the sheet's response column or, if they are two raters', add a column that names the rater."
        )


def _names_a_column(source: str, runs: Sequence[Answered]) -> bool:
    is_a_column = any(run.data.find_field(source) for run in runs)
    return not user_path(source).is_file() and (is_a_column or "." not in source)  # a file's name has an extension


def refuse_older_labels(data: Dataset, field: str, variant: Mapping[str, Any]) -> None:
    """A column stays in its row when a `variant` replaces the answer, and then labels an answer that is gone."""
    if data.is_older(field):
        raise InputError(
            f"The labels in {field!r} are not about the answers of {variant.get('model') or data.name}: the column "
            "was filled in before those were generated. Label the new answers in a new column or a file."
        )


def read_labels(
    values: Sequence[Any], places: Sequence[str], measure: Measure, passing: Collection[Any] | None
) -> dict[int, Label]:
    """By position, without the blank ones. `places` name them in an error."""
    labels, scores, unreadable = {}, {}, []
    for at, value in enumerate(values):
        if is_blank(value):
            continue
        if (passed := read_verdict(value, measure.higher_is_better, passing)) is not None:
            labels[at] = Label(passed)
            continue
        try:
            scores[at] = float(text(value))
        except ValueError:
            unreadable.append(at)
    if scores and set(scores.values()) <= {0, 1} and (measure.low, measure.high) != (0, 1):
        if measure.low != 1 or 0 not in scores.values():
            raise InputError(
                f"The labels for {measure.name} are all 0 or 1, which could be scores or verdicts. Write pass and fail."
            )
        labels |= {at: Label(bool(score) == measure.higher_is_better) for at, score in scores.items()}
        scores = {}
    known = measure.low is not None and measure.high is not None and measure.threshold is not None
    unreadable += [at for at, score in scores.items() if not (known and measure.low <= score <= measure.high)]  # type: ignore[operator]
    if unreadable:
        scale = f", or a score from {measure.low:g} to {measure.high:g}" if known else ""
        found = listed([f"{values[at]!r:.40} (row {places[at]})" for at in unreadable], 5)
        raise InputError(f"Cannot read the labels {found}. Write pass or fail{scale}.")
    return labels | {at: Label(measure.passes(score), score) for at, score in scores.items()}


def save_label(
    run: Answered, row_id: str, evaluator: str, passed: bool | None, chosen: int = PICKED, rater: str = ""
) -> None:
    """Keep it in the run's folder. None takes a label back. The `rater` is a file that was uploaded, if any."""
    label = {True: "pass", False: "fail", None: None}[passed]
    entry = {"row_id": row_id, "answer": answer_keys(run, evaluator)[row_id], "evaluator": evaluator, "label": label}
    RunFolder(run.path).drop_outputs()
    RunFolder(run.path).append(
        LABELS, [entry | {"drawn": chosen == AT_RANDOM, "in_pairs": chosen == IN_PAIRS, "rater": rater}]
    )


def saved_labels(run: Answered, evaluator: str) -> dict[tuple[str, str], Label]:
    """By answer and rater, the latest. One that was drawn stays in its sample, wherever its label is changed."""
    latest: dict[tuple[str, str], Label | None] = {}
    chosen: dict[tuple[str, str], int] = defaultdict(int)
    for entry in _fitting(RunFolder(run.path), run, evaluator):
        key = entry["answer"], entry.get("rater", "")
        chosen[key] = max(chosen[key], AT_RANDOM * entry["drawn"], IN_PAIRS * entry.get("in_pairs", False))
        latest[key] = entry["label"] and Label(entry["label"] == "pass", None, chosen[key])
    return {key: label for key, label in latest.items() if label}


def carry_labels_over(run: Answered, others: Iterable[RunFolder]) -> None:
    """Give a whole run the labels that other folders hold for its answers, where it has none of its own."""
    labelled = [other for other in others if (other.path / LABELS).exists() and run.manifest.sample is None]
    for evaluator in run.measures:
        held = {entry["answer"] for entry in _fitting(RunFolder(run.path), run, evaluator)}
        offers = [_fitting(other, run, evaluator) for other in labelled]
        for entries in sorted(offers, key=lambda entries: not any(entry["drawn"] for entry in entries)):
            if new := [entry for entry in entries if entry["answer"] not in held]:
                RunFolder(run.path).append(LABELS, new)
                held |= {entry["answer"] for entry in new}


def _fitting(folder: RunFolder, run: Answered, evaluator: str) -> list[dict[str, Any]]:
    """Its labels of the run's answers. Part of a random sample, or one drawn from other rows, is no sample of them."""
    entries = [entry for entry in folder.read(LABELS) if entry["evaluator"] == evaluator]
    if not entries:
        return []
    keys = answer_keys(run, evaluator)
    for entry in entries:
        if entry.get("row_hash") == digest(run.rows.get(entry["row_id"]))[:16]:  # as format 2 knew an answer
            entry["answer"] = keys[entry["row_id"]]
    ours = set(keys.values())
    fitting = [entry for entry in entries if entry.get("answer") in ours]
    is_whole = {entry["row_id"] for entry in entries if entry["drawn"]} <= {entry["row_id"] for entry in fitting}
    is_random = is_whole and folder.existing_manifest().row_count == run.manifest.row_count
    return [entry | {"drawn": entry["drawn"] and is_random} for entry in fitting]
