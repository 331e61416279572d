"""Which language a text is in, so that no model scores one that it does not read."""

import functools
import re
from typing import Any

# Those that the multilingual models were trained on, and the close varieties that a short text is taken for.
CODES = """ar arz ary bg bs ca cs da de el en es ext an et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn
mr ms my nl nn no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh wuu yue"""
SERVED = frozenset(CODES.split())
ENGLISH = ("en", "pcm", "zxx")  # with Nigerian Pidgin, which casual English is taken for, and no language at all
NOT_PROSE = re.compile(r'```.*?```|`[^`\n]*`|https?://\S+|@\S+|(?<=\w )"[^"\n]{1,40}"', re.DOTALL)
OTHER_SCRIPT = re.compile(r"[^\W\d_\x00-\u02ff\u1e00-\u1eff]")


@functools.lru_cache(maxsize=4096)
def identify(text: str) -> str:
    """A language's code. Names, codes and texts too short to tell are "en", and a doubtful text is a served one's."""
    prose = NOT_PROSE.sub(" ", text)[:2000]
    prose = prose.lower() if prose.isupper() else prose
    words = re.findall(r"[^\W\d_]+", prose)
    in_other_script = 3 * len(OTHER_SCRIPT.findall(prose)) > sum(map(len, words))
    if not in_other_script and 2 * sum(map(str.islower, words)) < max(4, len(words)):
        return "en"
    ranked = _identifier().rank(prose.encode(errors="replace"))
    if not in_other_script and (ranked[0][1] < 0.25 or sum(p for code, p in ranked if code in ENGLISH) > 0.02):
        return "en"
    served = [(code, p) for code, p in ranked if code in SERVED]
    return served[0][0] if sum(p for _, p in served) > 0.1 else ranked[0][0]


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
