"""Where the report on runs that were ranked together goes, so that it replaces none of their own."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from evalkit.files import AnyPath, user_path
from evalkit.store.experiment import members_of


def ranking_folder(sources: Sequence[AnyPath]) -> Path:
    """Beside the first, and never inside an experiment. The same runs in any order get the same name."""
    folders = sorted({str(user_path(source).resolve()) for source in sources})
    mark = hashlib.sha256("\n".join(folders).encode()).hexdigest()[:8]
    parent = user_path(sources[0]).parent
    return (parent.parent if members_of(parent) else parent) / f"ranking-{mark}"


def analysis_folder(run_dir: Path, baseline: AnyPath | None, rivals: Sequence[AnyPath]) -> Path:
    """Where the verdict on a run or an experiment goes: in its own folder, unless it is ranked among other runs."""
    return ranking_folder([run_dir, *filter(None, [baseline]), *rivals]) if rivals else run_dir
