"""A report or an executed notebook as one HTML file that is safe to send: no code, logs, secrets or requests."""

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
from evalkit.display.wording import say, speaking
from evalkit.errors import InputError
from evalkit.files import AnyPath, user_path, write_text
from evalkit.privacy import without_folders, without_secrets

NO_ROW_TEXT = "EVALKIT_NO_ROW_TEXT"  # set by --no-row-text, for the notebook that writes the report
OWN_DISPLAY = "<style data-evalkit>"  # what each of evalkit's own displays starts with
HIDDEN_TAGS = {"notebook-only", "parameters", "injected-parameters", "papermill-error-cell-tag"}
SHOWN_TYPES = ("text/html", "text/markdown", "image/svg+xml", "image/png", "image/jpeg", "text/plain")
ACTIVE = {"script", "link", "iframe", "frame", "object", "embed", "video", "audio", "meta", "base", "form"}
FETCHING = ("src", "srcset", "poster", "background")
SAFE_LINKS = ("#", "http://", "https://", "mailto:", "data:image/")
JAPANESE_CARD = re.compile(r'<div class="ek [^"]*" lang="ja">')
REMOTE_CSS = re.compile(r"@import[^;]*;?|url\(\s*(?!['\"]?(?:#|data:))[^)]*\)", re.IGNORECASE)


def safe_page(content: str, row_text: bool, folder: Path, untitled: str = "") -> str:
    """A whole page, in the present language, around this HTML. `folder` is where that came from."""
    page = BeautifulSoup(content, "html.parser", preserve_whitespace_tags={"pre", "td"})
    _make_inert(page, row_text)
    body = without_secrets(str(page))
    for local in _local_folders(folder):
        body = re.sub(rf"(?<![\w/.]){re.escape(escape(local, quote=False))}(?![\w-])", "…", body)
    script = (blocks.TEMPLATES / "report.js").read_text(encoding="utf-8")
    return blocks.render(
        "report.html",
        title=page.h1.get_text() if page.h1 else untitled,
        body=body,
        row_text=row_text,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        words=json.dumps({word: say(word) for word in re.findall(r'say\("([^"]+)"', script)}),
    )


def save_page(page: str, path: AnyPath) -> Path:
    target = user_path(path)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report must go in an .html file; found {target}.")
    write_text(target, [page])
    return target


def notebook_page(notebook: AnyPath, row_text: bool = True) -> str:
    """With `row_text` off, only evalkit's own displays are kept, since any other output might show the data."""
    import nbformat

    try:
        book = nbformat.read(user_path(notebook), as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        why = getattr(error, "strerror", "it is not a notebook")
        raise InputError(f"Cannot read the notebook {notebook}: {why}.") from error
    if not any(cell.get("outputs") for cell in book.cells):
        raise InputError(f"{notebook} has no outputs. Run it and save it first, in JupyterLab or with papermill.")
    cells = [cell for cell in book.cells if not HIDDEN_TAGS & set(cell.metadata.get("tags", []))]
    in_japanese = any(JAPANESE_CARD.search(page) for cell in cells for page in _pages(cell))
    with speaking("ja" if in_japanese else "en"):
        content = "".join(_cell_html(cell, row_text) for cell in _without_absent_sections(cells))
        return safe_page(content, row_text, user_path(notebook).resolve().parent, untitled=Path(notebook).stem)


def _cell_html(cell: Any, row_text: bool) -> str:
    if cell.cell_type == "markdown":
        return _markdown("\n".join(map(_translated_line, cell.source.split("\n"))), cell.get("attachments"))
    if cell.cell_type == "raw":
        return cell.source if cell.metadata.get("raw_mimetype", "") in ("", "text/html") else ""
    outputs = filter(None, (_output_html(output, row_text) for output in cell.outputs))
    return "".join(f'<div class="output_subarea">{output}</div>' for output in outputs)


def _output_html(output: Any, row_text: bool) -> str:
    """The output in its richest static form. Tracebacks, stderr and widgets have none."""
    from nbconvert.filters import ansi2html

    data = {"text/plain": output.text} if output.get("name") == "stdout" else output.get("data", {})
    kind = next((kind for kind in SHOWN_TYPES if kind in data), None)
    if kind is None or "application/vnd.jupyter.widget-view+json" in data:
        return ""
    if not row_text and not data[kind].startswith(OWN_DISPLAY):
        return ""
    if kind == "text/plain":
        return f"<pre>{ansi2html(without_folders(data[kind]))}</pre>"
    if kind.startswith("image/"):
        encoded = base64.b64encode(data[kind].encode()).decode() if kind == "image/svg+xml" else data[kind]
        width = output.metadata.get(kind, {}).get("width", "")
        return f'<img alt="" width="{escape(str(width))}" src="data:{kind};base64,{escape(encoded)}">'
    return _markdown(data[kind]) if kind == "text/markdown" else data[kind]


def _markdown(source: str, attachments: Any = None) -> str:
    """As Jupyter reads it. nbconvert's whole exporter would parse the page once more, which is slow on large tables."""
    from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

    renderer = IPythonRenderer(escape=False, attachments=attachments, exclude_anchor_links=True)
    return MarkdownWithMath(renderer=renderer).render(source)


def _pages(cell: Any) -> list[str]:
    return [output.get("data", {}).get("text/html", "") for output in cell.get("outputs", ())]


def _translated_line(line: str) -> str:
    """The report's own title and headings are in the catalogue. What a user has added stays as it is."""
    words = line.lstrip("# ")
    return line.removesuffix(words) + say(words)


def _without_absent_sections(cells: list[Any]) -> list[Any]:
    """Drop each cell that shows only that it does not apply, and its heading if that leads nothing else."""
    kept: list[Any] = []
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        pages = _pages(cell)
        is_absent = pages and all(page.startswith(blocks.ABSENT) for page in pages)
        if not is_absent:
            kept.append(cell)
        elif kept and _is_heading(kept[-1]) and (following is None or _is_heading(following)):
            kept.pop()
    return kept


def _is_heading(cell: Any) -> bool:
    return cell.cell_type == "markdown" and cell.source.startswith("## ")


def _make_inert(page: BeautifulSoup, row_text: bool) -> None:
    """Remove what would run or fetch. The page's security policy blocks anything that this misses."""
    for element in page.find_all(True):
        is_card_style = element.name == "style" and element.has_attr("data-evalkit")  # the page has its own copy
        is_row_text = "ek-text" in element.get_attribute_list("class")
        if element.name in ACTIVE or is_card_style or (is_row_text and not row_text):
            element.extract()
        neutral = element.attrs.pop("data-neutral", None)
        if neutral is not None and not row_text:
            element.string = str(neutral)
        if element.name == "style":
            element.string = type(element.string or "")(REMOTE_CSS.sub("", element.string or ""))
        for name, value in list(element.attrs.items()):
            fetches = name in FETCHING or (name.endswith("href") and element.name != "a")
            unsafe_link = name == "href" and not str(value).startswith(SAFE_LINKS)
            if name.startswith("on") or unsafe_link or (fetches and not str(value).startswith(("data:", "#"))):
                del element[name]
            elif name == "style":
                element[name] = REMOTE_CSS.sub("", str(value))


def _local_folders(source: Path) -> list[str]:
    folders = {source.resolve(), Path.cwd(), Path.home(), Path(sys.prefix)}
    return sorted((str(folder) for folder in folders if len(folder.parts) > 2), key=len, reverse=True)
