"""One call of `evaluate`, `experiment` or `generate`: how it was asked to work, and what it has learnt so far."""

import contextlib
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from evalkit.answers.sources import Job
from evalkit.display.progress import Watch, Watcher
from evalkit.display.wording import listed
from evalkit.errors import ServiceError
from evalkit.pipeline.reuse import Models
from evalkit.store.cache import Cache
from evalkit.store.folder import RunFolder
from evalkit.store.state import Pair


@dataclass(frozen=True)
class Call:
    """Its copies, such as the one for each variant of an experiment, share what is learnt."""

    cache: Cache
    models: Models
    progress: Watch
    stop: Event
    wait: bool = True  # for a cloud run
    comes_back: bool = False  # it does not wait now, but soon will
    label: str = ""  # beside the progress bar
    # What has failed is left for the next call to retry.
    unanswered: dict[str, str] = field(default_factory=dict)  # why, by key
    errored: set[tuple[str, Pair]] = field(default_factory=set)  # each with its variant's label
    sent_by: dict[str, str] = field(default_factory=dict)  # by key, the variant whose cloud run is scoring it

    def job_terms(self, folder: RunFolder | None, watcher: Watcher, has_worked: bool) -> dict[str, Any]:
        """The fields of a `Job`."""
        return vars(Job(folder, watcher.status, self.stop, self.wait, self.comes_back, has_worked))


@contextlib.contextmanager
def calling(
    cache: bool, overwrite: bool, progress: Watch, stop: Event | None, wait: bool, unversioned: Collection[str]
) -> Iterator[Call]:
    """A call that, if it is cut short, says how to keep the work of the functions that are `unversioned`."""
    advice = (
        f"{listed(sorted(unversioned))} will start afresh, having no version. To keep the work so far, repeat the "
        "call with resume=True (--resume). Give a function a version to have its work reused unasked."
    )
    stop, is_cut_short = stop or Event(), not wait
    with contextlib.closing(Cache(cache)) as opened:
        try:
            yield Call(opened, Models(checks_finished_work=overwrite), progress, stop, wait)
            is_cut_short |= stop.is_set()
        except ServiceError as error:
            raise ServiceError(f"{error} {advice}") if unversioned else error from None
        except KeyboardInterrupt:
            stop.set()  # for any work on other threads
            is_cut_short = True
            raise
        finally:
            if unversioned and is_cut_short and not callable(progress):
                print(advice, file=sys.stderr)
