"""Open the runs that are to be compared, each under a name of its own and all at the same thresholds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalkit.errors import InputError
from evalkit.files import AnyPath, user_path
from evalkit.results.run import Run, load_run
from evalkit.store.experiment import members_of, run_folders


def aligned(subject: Run | AnyPath, baseline: Run | AnyPath | None, rivals: Sequence[AnyPath] = ()) -> dict[str, Run]:
    """The baseline, the subject's runs and the rivals, all held to the subject's thresholds."""
    named = [source for source in (baseline, subject) if source]
    taken = {folder.resolve() for source in named if not isinstance(source, Run) for folder in run_folders(source)}
    runs = opened([*named, *(rival for rival in rivals if user_path(rival).resolve() not in taken)])
    first = subject if isinstance(subject, Run) else load_run(run_folders(subject)[0])
    marks = {name: measure.threshold for name, measure in first.measures.items() if measure.threshold is not None}
    for name, run in runs.items():
        differing = [m.name for m in run.measures.values() if m.threshold != marks.get(m.name, m.threshold)]
        runs[name] = run.with_thresholds({evaluator: marks[evaluator] for evaluator in differing})
    return runs


def opened(sources: Iterable[Run | AnyPath]) -> dict[str, Run]:
    named: list[tuple[str, Run]] = []
    for source in sources:
        if isinstance(source, Run) or not (members := members_of(source)):
            run = load_run(source)
            named.append((_variant_name(run), run))
        elif not members.finished:
            raise InputError(f"The experiment in {source} is not finished. Repeat its call, which goes on from there.")
        else:
            taken = {run.path.resolve() for _, run in named}  # one of its runs may have been named as the baseline
            folders = zip(members.folders, run_folders(source), strict=True)
            named += [(name, load_run(folder)) for name, folder in folders if folder.resolve() not in taken]
    return by_name(named)


def _variant_name(run: Run) -> str:
    """The one that it has in its experiment, or else its folder's."""
    members = members_of(run.path.resolve().parent)
    return next((name for name, folder in (members.folders if members else {}).items() if folder == run.name), run.name)


def by_name(named: list[tuple[str, Run]]) -> dict[str, Run]:
    """Runs that share a name take longer ones, from their paths."""
    if not named:
        raise InputError("There are no runs to rank.")
    folders, names = Counter(run.path.resolve() for _, run in named), Counter(name for name, _ in named)
    if twice := [folder.name for folder, count in folders.items() if count > 1]:
        raise InputError(f"The run {twice[0]} is given twice. Name each once; the first is the baseline.")
    longer = distinct([run.path.resolve().parent / name for name, run in named])
    return {name if names[name] == 1 else long: run for (name, run), long in zip(named, longer, strict=True)}


def distinct(paths: Sequence[Path]) -> list[str]:
    """The shortest end of each path that tells it from the others."""

    def ending(path: Path) -> str:
        others = [other for other in paths if other != path]
        depths = (n for n in range(1, len(path.parts)) if all(other.parts[-n:] != path.parts[-n:] for other in others))
        return "-".join(path.parts[-next(depths, 1) :])

    return list(map(ending, paths))
