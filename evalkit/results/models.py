"""What the replies showed about the models behind a run, where that bears on a verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from evalkit.display.wording import Finding
from evalkit.results.run import Run
from evalkit.store.records import SAMPLED


def model_cautions(runs: Iterable[Run]) -> Iterator[Finding]:
    """Names that one model answered, and judges that would not take a temperature of 0."""
    names_of: dict[str, set[str]] = defaultdict(set)
    sampled: set[str] = set()
    for run in runs:
        replied = {spent["model"] for spent in run.answered.values() if spent.get("model")}
        if len(replied) == 1 and run.manifest.variant.get("is_model"):  # a router's name stands for several
            names_of[replied.pop()].add(run.manifest.variant["model"])
        sampled |= {result.evaluator for result in run.results if SAMPLED in result.details}
    for model, names in names_of.items():
        if len(names) > 1:
            yield Finding("one_model", model=model, names=sorted(names))
    if sampled:
        yield Finding("judge_sampled", evaluators=sorted(sampled))
