"""People's labels: how they are read, and how those given in the form are kept."""

from collections.abc import Iterable, Mapping
from typing import Any

from evalkit.dataset.strict import digest
from evalkit.dataset.values import is_blank, text
from evalkit.display.wording import listed
from evalkit.errors import InputError
from evalkit.store.folder import LABELS, RunFolder
from evalkit.store.records import Measure

WORDS = dict.fromkeys(["pass", "true", "yes", "y", "good", "ok", "correct", "合格", "○", "〇"], True) | dict.fromkeys(
    ["fail", "false", "no", "n", "bad", "ng", "wrong", "incorrect", "不合格", "×"], False
)


def read_labels(given: Mapping[str, Any], measure: Measure) -> dict[str, tuple[bool, float | None]]:
    """By row id: whether the label is a pass, and its score if it is one. Blank labels are left out."""
    verdicts, scores, unreadable = {}, {}, []
    for row_id, value in given.items():
        word = text(value).strip().casefold()
        if word in WORDS:
            verdicts[row_id] = WORDS[word]
        elif not is_blank(value):
            try:
                scores[row_id] = float(word)
            except ValueError:
                unreadable.append(row_id)
    if scores and set(scores.values()) <= {0, 1} and (measure.low, measure.high) != (0, 1):
        if measure.low != 1 or 0 not in scores.values():
            raise InputError(
                f"The labels for {measure.name} are all 0 or 1, which could be scores or verdicts. Write pass and fail."
            )
        verdicts |= {row_id: bool(score) for row_id, score in scores.items()}
        scores = {}
    known = measure.low is not None and measure.high is not None and measure.threshold is not None
    unreadable += [row_id for row_id, score in scores.items() if not (known and measure.low <= score <= measure.high)]  # type: ignore[operator]
    if unreadable:
        scale = f", or a score from {measure.low:g} to {measure.high:g}" if known else ""
        found = listed([f"{given[row_id]!r:.40} (row {row_id})" for row_id in unreadable], 5)
        raise InputError(f"Cannot read the labels {found}. Write pass or fail{scale}.")
    labels: dict[str, tuple[bool, float | None]] = {row_id: (passed, None) for row_id, passed in verdicts.items()}
    return labels | {row_id: (measure.passes(score), score) for row_id, score in scores.items()}


def save_label(
    folder: RunFolder, row_id: str, row: Mapping[str, Any], evaluator: str, label: str | None, drawn: bool = False
) -> None:
    """None takes a label back. `drawn` says that the row came from the random sample."""
    entry = {"row_id": row_id, "row_hash": _row_hash(row), "evaluator": evaluator, "label": label, "drawn": drawn}
    folder.append(LABELS, [entry])


def saved_labels(folder: RunFolder, rows: Mapping[str, Mapping[str, Any]], evaluator: str) -> dict[str, dict[str, Any]]:
    """The latest for each row. A row that was drawn stays in the random sample, wherever its label is changed."""
    latest: dict[str, dict[str, Any]] = {}
    for entry in folder.read(LABELS):
        row_id = entry["row_id"]
        if entry["evaluator"] == evaluator and _fits(entry, rows):
            latest[row_id] = entry | {"drawn": entry["drawn"] or latest.get(row_id, entry)["drawn"]}
    return {row_id: entry for row_id, entry in latest.items() if entry["label"]}


def carry_labels_over(folder: RunFolder, rows: Mapping[str, Mapping[str, Any]], others: Iterable[RunFolder]) -> None:
    """Give a whole run the labels that other runs hold for the very same rows, where it has none of its own."""
    if folder.existing_manifest().sample is not None:
        return
    offers = [_fitting(other, rows) for other in others if (other.path / LABELS).exists()]
    held = set(map(_subject, folder.read(LABELS)))
    for entries in sorted(offers, key=lambda entries: not any(entry["drawn"] for entry in entries)):
        if new := [entry for entry in entries if _subject(entry) not in held]:
            folder.append(LABELS, new)
            held |= set(map(_subject, new))


def _fitting(other: RunFolder, rows: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Its labels of these rows. Part of a random sample, or one drawn from other rows, is no random sample of them."""
    entries = list(other.read(LABELS))
    fitting = [entry for entry in entries if _fits(entry, rows)]
    drawn = {entry["row_id"] for entry in entries if entry["drawn"]}
    is_random = drawn <= {entry["row_id"] for entry in fitting} and other.existing_manifest().row_count == len(rows)
    return [entry | {"drawn": entry["drawn"] and is_random} for entry in fitting]


def _row_hash(row: Mapping[str, Any] | None) -> str:
    """It keeps a label from passing to another answer, as after an overwrite."""
    return digest(row)[:16]


def _fits(entry: Mapping[str, Any], rows: Mapping[str, Mapping[str, Any]]) -> bool:
    return entry["row_hash"] == _row_hash(rows.get(entry["row_id"]))


def _subject(entry: Mapping[str, Any]) -> tuple[str, str, str]:
    return entry["row_id"], entry["row_hash"], entry["evaluator"]
