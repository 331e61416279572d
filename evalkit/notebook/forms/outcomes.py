"""What the forms show of a run: its prompts, its progress and its outcome."""

from collections.abc import Mapping
from html import escape
from typing import Any

from evalkit.comparison.ranking import Ranking
from evalkit.display import blocks
from evalkit.display.progress import Progress
from evalkit.display.wording import Names, restated
from evalkit.notebook.forms.controls import say, worded
from evalkit.report import rows, variants
from evalkit.report.row_index import RowIndex
from evalkit.results.run import Run

TRIAL_ROWS = 5


@worded()
def prompts_of(variants: Mapping[str, Mapping[str, Any]]) -> str:
    lines = [
        {say("variant"): name or variant["model"], say("prompt"): variant["prompt"]}
        for name, variant in variants.items()
        if variant.get("prompt")
    ]
    return blocks.card(parts=[blocks.table(lines, kind="ek-peek")]).html if lines else ""


@worded()
def so_far(progress: Progress) -> str:
    lines = []
    for name, n in list(progress.outcomes.items()):
        scored = n["pass"] + n["fail"]
        rate = f"{n['pass'] / scored:.1%}" if scored else ""
        counts = {
            say("passed"): n["pass"],
            say("failed"): n["fail"],
            say("errored"): n["error"],
            say("skipped"): n["skipped"],
        }
        lines.append({say("evaluator"): name, say("pass rate so far"): rate, **counts})
    title = f"{progress.label}: {progress.done:,} / {progress.total:,}. {restated(progress.status)}"
    return blocks.card(title, [blocks.table(lines)]).html


@worded()
def outcome(run: Run | Ranking, with_rows: bool) -> str:
    shown = run._repr_html_()
    if isinstance(run, Ranking):
        return shown + (variants.side_by_side(run, Names()).html if with_rows else "")
    if with_rows:
        index = RowIndex(run)
        views = [index.view(row_id) for row_id in index.worst_first[:TRIAL_ROWS]]
        shown += rows.fitted(views, rows.row_table, 200_000).html
    if run.report_url:
        link = f'href="{escape(run.report_url)}" target="_blank" rel="noreferrer"'
        shown += f"<a {link}>{say('Open it in the Foundry portal')}</a>"
    return shown
