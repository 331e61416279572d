"""What the run form shows of a run, while it goes on and once it has ended."""

from html import escape

from evalkit.comparison.ranking import Ranking
from evalkit.display import blocks
from evalkit.display.progress import Progress
from evalkit.display.wording import Names
from evalkit.report import rows, variants
from evalkit.report.row_index import RowIndex
from evalkit.results.run import Run

TRIAL_ROWS = 5


def so_far(progress: Progress) -> str:
    lines = []
    for name, n in list(progress.outcomes.items()):
        scored = n["pass"] + n["fail"]
        rate = f"{n['pass'] / scored:.1%}" if scored else ""
        counts = {"passed": n["pass"], "failed": n["fail"], "errored": n["error"], "skipped": n["skipped"]}
        lines.append({"evaluator": name, "pass rate so far": rate, **counts})
    title = f"{progress.label}: {progress.done:,} of {progress.total:,}. {progress.status}"
    return blocks.card(title, [blocks.table(lines)]).html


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
        shown += f"<a {link}>Open it in the Foundry portal</a>"
    return shown
