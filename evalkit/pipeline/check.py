"""The check: every problem of a run, before any work."""

from collections.abc import Mapping
from typing import Any

from evalkit.files import AnyPath
from evalkit.pipeline.define import Evaluators
from evalkit.pipeline.foresee import foresee
from evalkit.pipeline.plan import RunPlan
from evalkit.pipeline.variant import Variant
from evalkit.planning.plan import Backend


def plan_run(
    data: Any,
    definition: Evaluators,
    out: AnyPath | None,
    backend: Backend,
    variant: Variant | None = None,
    repeats: int = 1,
    sample: int | None = None,
    mapping: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> RunPlan:
    return RunPlan(foresee(data, definition, backend, variant, repeats, sample, mapping, thresholds), out)
