"""Two texts, with their differences marked."""

import difflib
from html import escape

import regex

from evalkit.display.wording import UNSPACED

WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|\s+|.", regex.DOTALL)


def word_diff(old: str, new: str) -> tuple[str, str]:
    """Both texts as HTML, with the words that only one has marked. Japanese is compared by character."""
    old_words, new_words = WORD.findall(old), WORD.findall(new)
    old_page = new_page = ""
    matcher = difflib.SequenceMatcher(None, old_words, new_words, autojunk=len(new_words) > 2000)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = escape("".join(old_words[old_start:old_end])), escape("".join(new_words[new_start:new_end]))
        old_page += f"<del>{removed}</del>" if removed and change != "equal" else removed
        new_page += f"<ins>{added}</ins>" if added and change != "equal" else added
    return old_page, new_page
