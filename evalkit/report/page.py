"""An executed notebook as one HTML file that is safe to send: no code, widgets, logs, secrets or requests."""

import base64
import hashlib
import json
import re
import sys
from html import escape
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup

from evalkit.display import blocks
from evalkit.display.language import speaking
from evalkit.display.wording import say
from evalkit.errors import InputError
from evalkit.files import AnyPath, user_path
from evalkit.privacy import without_folders, without_secrets

HIDDEN_TAGS = {"notebook-only", "parameters", "injected-parameters", "papermill-error-cell-tag"}
SHOWN_TYPES = ("text/html", "text/markdown", "image/svg+xml", "image/png", "image/jpeg", "text/plain")
ACTIVE = "script, link, iframe, frame, object, embed, video, audio, meta, base, form, .anchor-link, style[data-evalkit]"
FETCHING = ("src", "srcset", "poster", "background")
SAFE_LINKS = ("#", "http://", "https://", "mailto:", "data:image/")
CARD_LANGUAGE = re.compile(r'<div class="ek [^"]*" lang="(ja)">')
REMOTE_CSS = re.compile(r"@import[^;]*;?|url\(\s*(?!['\"]?(?:#|data:))[^)]*\)", re.IGNORECASE)


def notebook_page(notebook: AnyPath, row_text: bool = True) -> str:
    """With `row_text` off, only evalkit's own displays are kept, since any other output might show the data."""
    import nbconvert
    import nbformat

    try:
        book = nbformat.read(user_path(notebook), as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(
            f"Cannot read the notebook {notebook}: {getattr(error, 'strerror', 'it is not a notebook')}."
        ) from error
    if not any(cell.get("outputs") for cell in book.cells):
        raise InputError(f"{notebook} has no outputs. Run it and save it first, in JupyterLab or with papermill.")
    book.metadata = {}
    book.cells = [cell for cell in book.cells if not HIDDEN_TAGS & set(cell.metadata.get("tags", []))]
    book.cells = _without_absent_sections(book.cells)
    language = next(
        (found[1] for cell in book.cells for found in map(CARD_LANGUAGE.search, _pages(cell)) if found), "en"
    )
    for cell in book.cells:
        if cell.cell_type == "markdown":
            with speaking(language):
                cell.source = "\n".join(map(_translated_line, cell.source.split("\n")))
        if cell.cell_type == "code":
            shown = [_shown(output, row_text) for output in cell.outputs]
            cell.outputs = [nbformat.v4.new_output("display_data", data) for data in shown if data]

    exporter = nbconvert.HTMLExporter(
        template_name="basic", exclude_input=True, exclude_input_prompt=True, exclude_output_prompt=True
    )
    page = BeautifulSoup(exporter.from_notebook_node(book)[0], "html.parser", preserve_whitespace_tags={"pre", "td"})
    _make_inert(page, row_text)
    body = without_secrets(str(page))
    for folder in _local_folders(user_path(notebook)):
        body = re.sub(rf"(?<![\w/.]){re.escape(escape(folder, quote=False))}(?![\w-])", "…", body)

    script = (blocks.TEMPLATES / "report.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    title = page.h1.get_text() if page.h1 else Path(notebook).stem
    with speaking(language):
        left_out = say("The rows' text, and reasons that could quote it, are left out of this report.")
        words = {word: say(word) for word in re.findall(r'say\("([^"]+)"\)', script)}
        parts = {"title": title, "body": body, "left_out": "" if row_text else left_out, "words": json.dumps(words)}
        return blocks.render("report.html", script=script, script_hash=script_hash, **parts)


def _pages(cell: Any) -> list[str]:
    return [output.get("data", {}).get("text/html", "") for output in cell.get("outputs", ())]


def _translated_line(line: str) -> str:
    """The notebook's own prose is in the catalogue. What a user has added stays as it is."""
    words = line.lstrip("# ")
    return line.removesuffix(words) + say(words)


def _without_absent_sections(cells: list[Any]) -> list[Any]:
    """Drop each cell that shows only that it does not apply, and its heading if that leads nothing else."""
    kept: list[Any] = []
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        pages = _pages(cell)
        if not (pages and all(page.startswith(blocks.ABSENT) for page in pages)):
            kept.append(cell)
        elif kept and _is_heading(kept[-1]) and (following is None or _is_heading(following)):
            kept.pop()
    return kept


def _is_heading(cell: Any) -> bool:
    return cell.cell_type == "markdown" and cell.source.startswith("## ")


def _shown(output: Any, row_text: bool) -> dict[str, str] | None:
    """The output in its richest static form, or None. Tracebacks, stderr and widgets have none."""
    data = {"text/plain": output.text} if output.get("name") == "stdout" else output.get("data", {})
    kind = next((kind for kind in SHOWN_TYPES if kind in data), None)
    if kind is None or "application/vnd.jupyter.widget-view+json" in data:
        return None
    if not row_text and not data[kind].startswith("<style data-evalkit>"):
        return None
    content = without_folders(data[kind]) if kind == "text/plain" else data[kind]
    return {kind: content}


def _make_inert(page: BeautifulSoup, row_text: bool) -> None:
    """Remove what would run or fetch. The page's security policy blocks anything that this misses."""
    for element in page.select(ACTIVE if row_text else f"{ACTIVE}, .ek-text"):
        element.extract()
    for element in page.select("[data-neutral]"):
        neutral = str(element.attrs.pop("data-neutral"))
        if not row_text:
            element.string = neutral
    for style in page.select("style"):
        style.string = type(style.string or "")(REMOTE_CSS.sub("", style.string or ""))
    for element in page.find_all(True):
        for name, value in list(element.attrs.items()):
            fetches = name in FETCHING or (name.endswith("href") and element.name != "a")
            unsafe_link = name == "href" and not str(value).startswith(SAFE_LINKS)
            if name.startswith("on") or unsafe_link or (fetches and not str(value).startswith(("data:", "#"))):
                del element[name]
            elif name == "style":
                element[name] = REMOTE_CSS.sub("", str(value))


def _local_folders(notebook: Path) -> list[str]:
    folders = {notebook.resolve().parent, Path.cwd(), Path.home(), Path(sys.prefix)}
    return sorted((str(folder) for folder in folders if len(folder.parts) > 2), key=len, reverse=True)
