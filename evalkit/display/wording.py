"""Findings are computed as records, and put into words here."""

import difflib
import string
from collections.abc import Iterable, Sequence
from typing import Any

MOST_LISTED = 20
SENTENCES = {
    # What a change is about.
    "overall": "{evaluator}",
    "in_slice": '{evaluator} where {column} is "{value}"',
    # The clauses of a decision, which are joined as they stand.
    "fell": "the pass rate of {subject} fell from {change.baseline:.0%} to {change.candidate:.0%}",
    "more_than_chance": ", which is more than chance ({change.lost:row} got worse and {change.gained:,} better)",
    "rose_overall": ", although overall it rose from {change.baseline:.0%} to {change.candidate:.0%}",
    "also_worse": "; also worse: {subjects:first 3}",
    "one_sided": ", but only one run has that column; if it describes the questions and not the answers, name it "
    "with by= (--by) to make this a hold",
    "unproven": "{evaluator} could be as much as {points:.1f} points worse, beyond the margin of {margin:points}",
    "score_first": "; first score the {rows:row} without a result in both runs",
    "all_skipped": "; both runs skipped every row",
    "probably_worse": "; the fall seen so far is itself about that large, so more rows would probably confirm it",
    "more_rows": "; about {rows:,} rows like these would settle it",
    "more_clusters": "; about {rows:,} rows like these, in new clusters of the same size, would settle it",
    "too_few_pass": "too few of the baseline's rows pass {evaluator} for a fall to show",
    "scores_fell": "the scores of {evaluator} got worse by over {margin:.0%} of their scale, though no pass rate "
    "clearly fell",
    "scores_may_have_fallen": "the scores of {evaluator} may have got worse by over {margin:.0%} of their scale, "
    "though no pass rate clearly fell",
    "move_threshold": "; choose a threshold that tells good answers from bad, which costs no call",
    "at_risk": "rows without a result in both runs could hide a fall in {subject}; score them and compare again",
    "ruled_out": "a fall of {margin:points} or more is ruled out for every pass rate",
    "slices_held": ", and no slice got clearly worse",
    "no_slices": ", and there was no column of categories to check",
    "improved": "; {evaluators:first 20} improved",
    "unseen": " ({notes:clauses})",
    # Notes on a comparison, each of which gets a full stop.
    "in_one_run": "{evaluator} is in run {run} only, so it is not compared",
    "both_skipped": "Both runs skipped {rows:row} on {evaluator}",
    "repeated_questions": "Rows that repeat a question count as one unit. An id column would pair them one by one",
    "groups_differ": "The runs differ in {column} on {rows:row}, left out of its slices",
    "questions_differ": "The question or reference answer differs between the runs in {rows:row} ({ids:first 5}). "
    "Such a row counts as missing",
    "extra_rows": "Run {run} has {rows:row} that the other lacks. Such a row counts as missing",
    "mean_fell": "The mean score of {evaluator} got worse ({change:+.2f}). The decision rests on pass rates",
    "low_power": "{evaluator} has too few rows to detect a change of 10 points",
    "threshold_moved": "The baseline's {evaluator} scores are held to this run's threshold, {threshold}",
    # The sentences of a gate rule's result.
    "pass_rate": "The pass rate is {value:.1%} on {rows:,} rows ({level:.0%} interval {low:.1%} to {high:.1%}).",
    "mean": "The mean is {value:.2f} on {rows:,} rows ({level:.0%} interval {low:.2f} to {high:.2f}).",
    "unbounded_mean": "The mean is {value:.2f} on {rows:,} rows.",
    "unknown_mean": "The mean is unknown on {rows:,} rows.",
    "error": "{count:,} of {rows:,} rows errored",
    "missing": "{count:,} of {rows:,} rows are missing",
    "incomplete": "The run is incomplete: {causes:and}, and they count as the worst value.",
    "no_interval": "The scale is not known, so there is no interval to test.",
    "spans_bar": "The interval spans the bar.",
    "retry_lost": "They could change the outcome: run again to retry them.",
    "skipped": "Skipped: {count:,} of {rows:,} rows.",
    "too_many_skipped": "That is over the {max_skipped:.0%} that max_skipped allows.",
    "every_row_skipped": "Every row was skipped.",
    # A report's sentences.
    "margin": "The margin, the largest fall in a pass rate that may ship, is {margin:points}.",
    "unscored": "No row has a score for {evaluators:first 20}.",
    "against": "Against {run} ({data}), {decision}",
    "all_bars_met": "Quality bars met: {rules} of {rules}.",
    "bars_unmet": "Quality bars met: {met} of {rules}. Not met: {unmet:first 4}.",
    "answers_passed": "{count:,} of {rows:answer} passed every check that applied.",
    "unchecked": "Every evaluator skipped {rows:row}.",
    "lost": "A result is errored or missing in {rows:row}.",
}


class Finding:
    """One thing found: its `kind`, a key of SENTENCES, and its `facts`. `str` puts it into words."""

    def __init__(self, kind: str, /, **facts: Any) -> None:
        self.kind, self.facts = kind, facts

    def __str__(self) -> str:
        return _Formatter().format(SENTENCES[self.kind], **self.facts)


class _Formatter(string.Formatter):
    """Python's formats, and those for counts, points and lists that SENTENCES uses."""

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split():
            case ["row" | "answer" as noun]:
                return counted(value, noun)
            case ["points"]:
                return f"{value * 100:g} points"
            case ["first", most]:
                return listed(value, int(most))
            case ["clauses"]:
                return "; ".join(map(str, value))
            case ["and"]:
                return " and ".join(map(str, value))
        return format(value, format_spec)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence (with a leading space) that offers the nearest known name, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def listed(items: Sequence[object], most: int = MOST_LISTED) -> str:
    """The first few items, then a count of the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
