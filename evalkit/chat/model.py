"""Which chat model to call, where, and with which key."""

import copy
import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from evalkit.chat.pacing import FLEX_PATIENCE, Limit
from evalkit.chat.signin import cloud_of
from evalkit.dataset.strict import digest
from evalkit.display.wording import refuse_unknown_language
from evalkit.errors import InputError, gathered
from evalkit.privacy import SECRET_HEADER, header_pairs
from evalkit.settings import setting

OPENAI = "https://api.openai.com/v1/chat/completions"
ANSWER_TOKENS = 150  # assumed in an estimate
MEMORY = 30  # seconds for which the capacity that was found is trusted
TIMEOUT = 300  # seconds
# They change what a reply costs and how soon it comes, but not what it says.
PRICE_AND_SPEED = ("service_tier", "prompt_cache_options", "prompt_cache_key", "prompt_cache_retention")


class ChatJudge:
    """A model at OpenAI, Azure OpenAI, Foundry or any OpenAI-compatible server.

    `credential` is an Entra ID credential. `prices` are those of a million prompt, reply and, if known, cached tokens.
    `parameters` join each request, as in {"top_p": 1}, and so do `headers`, with those of EVALKIT_JUDGE_HEADERS.
    `max_concurrency` caps the calls in flight, and `timeout` the seconds that each may take: 300, or 900 on flex.
    `language="ja"` asks a judge for its reasons in Japanese.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        credential: Any = None,
        prices: Sequence[float] | None = None,
        parameters: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        max_concurrency: int = 128,
        timeout: float | None = None,
        language: str = "en",
    ) -> None:
        refuse_unknown_language(language)
        self.language = language
        self.model, self.credential, self.prices = model, credential, prices
        self.parameters, self.max_concurrency, self._timeout = dict(parameters or {}), max_concurrency, timeout
        default = setting("OPENAI_BASE_URL") or OPENAI
        self.url = _endpoint(base_url or default)
        self.cloud = cloud_of(self.url) if self.url.startswith("https:") else None
        self.settings = "EVALKIT_JUDGE"  # how the names of its settings begin
        self._headers = dict(headers or {})
        self._takes_openai_key = self.url in (OPENAI, _endpoint(default))
        self._api_key, self._limit = api_key, Limit(max_concurrency)
        self._refuse_bad_options()

    def __repr__(self) -> str:
        return f"ChatJudge({self.name!r})"

    @property
    def name(self) -> str:
        """For reports: a hash tells servers and settings apart without giving the address away."""
        return self.name_with({name: value for name, value in self.parameters.items() if name not in PRICE_AND_SPEED})

    def name_with(self, parameters: Mapping[str, Any]) -> str:
        routing = {name.lower(): value for name, value in self.headers().items() if not SECRET_HEADER.search(name)}
        if self.url == OPENAI and not parameters and not routing:
            return self.model
        shown = re.split(r"[\\/]", self.model)[-1]  # a local server may name its model by a path
        return f"{shown} ({digest(self.model, self.url, parameters, *filter(None, [routing]))[:8]})"

    @property
    def is_flex(self) -> bool:
        return self.parameters.get("service_tier") == "flex"

    @property
    def timeout(self) -> float:
        usual = FLEX_PATIENCE if self.is_flex else TIMEOUT
        return usual if self._timeout is None else self._timeout

    @property
    def key_setting(self) -> str:
        return "OPENAI_API_KEY" if self._takes_openai_key else f"{self.settings}_API_KEY"

    def headers(self) -> dict[str, str]:
        """Those of the setting are for a gateway, so they go neither to OpenAI nor with a key of the model's own."""
        written = "" if self.url == OPENAI or self._api_key else setting(f"{self.settings}_HEADERS") or ""
        if written and not header_pairs(written):
            raise InputError(f"Cannot read {self.settings}_HEADERS. Write it as in `api-key: VALUE, x-team: search`.")
        headers = dict(header_pairs(written)) | self._headers
        for name, value in headers.items():
            if not (
                re.fullmatch(r"[\w-]+", str(name), re.ASCII)
                and isinstance(value, str)
                and value.isascii()
                and value.isprintable()
            ):
                raise InputError(f"The header {name!r:.40} must be a plain name with one line of ASCII text.")
        return headers

    def key(self) -> str | None:
        """The key to send, if the server takes one."""
        self.headers()  # so that a faulty one is found as early as a faulty key
        key = None if self.credential else (self._api_key or setting(self.key_setting) or "").strip()
        if key and not (key.isascii() and key.isprintable()):
            raise InputError("The judge's key holds a line break or a character outside ASCII. Copy it again.")
        if not key and self.url == OPENAI:
            raise InputError(f"{self.model} at OpenAI needs a key. Set OPENAI_API_KEY, or give another server's URL.")
        return key

    def beside(self, model: str, parameters: Mapping[str, Any] | None = None) -> "ChatJudge":
        """Another model at this server."""
        other = copy.copy(self)
        other.model, other.parameters = model, dict(parameters or {})
        other.prices, other._limit = None, Limit(self.max_concurrency)  # each model has its own
        other._refuse_bad_options()
        return other

    def apart_from(self, judge: "ChatJudge | None") -> "ChatJudge":
        """As the model that answers. The judge's key and headers are for the judge's server alone."""
        if judge is None or urlsplit(judge.url).netloc == urlsplit(self.url).netloc:
            return self
        other = copy.copy(self)
        other.settings = "EVALKIT_TARGET"
        return other

    def limit(self, most: int | None = None) -> Limit:
        """How many calls to have in flight. Work that follows closely on other work goes on from what that found."""
        if time.monotonic() - self._limit.last_reply > MEMORY:
            self._limit = Limit(self.max_concurrency)
        self._limit.most, self._limit.fastest = most or self.max_concurrency, math.inf  # these requests may be longer
        self._limit.is_flex = self.is_flex
        return self._limit

    def _refuse_bad_options(self) -> None:
        problems: list[str] = []
        if not isinstance(self.model, str) or not self.model.strip():
            problems.append(f"ChatJudge needs the name of a model or deployment; found {self.model!r}.")
        with gathered(problems):
            refuse_bad_prices(self.prices)
        if not isinstance(self.max_concurrency, int) or self.max_concurrency < 1:
            problems.append(f"max_concurrency must be 1 or more; found {self.max_concurrency!r}.")
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            problems.append(f"timeout must be a number of seconds; found {self.timeout!r}.")
        if self.credential and not hasattr(self.credential, "get_token"):
            problems.append("credential must be an Entra ID credential. Give a key as api_key.")
        if self.credential and (self._api_key or self.url == OPENAI):
            problems.append("A credential goes with an Azure endpoint as base_url, and without api_key.")
        try:
            json.dumps(self.parameters, allow_nan=False)
        except (TypeError, ValueError) as error:
            problems.append(f"parameters must be plain JSON values ({error}).")
        if taken := {"model", "messages", "stream"} & set(self.parameters):
            problems.append(f"parameters cannot set {', '.join(sorted(taken))}.")
        if problems:
            raise InputError(*problems)


def rough_tokens(prompt: str) -> int:
    """Four characters a token in ASCII, and one in other scripts."""
    in_ascii = len(prompt.encode("ascii", "ignore"))
    return in_ascii // 4 + len(prompt) - in_ascii


def refuse_bad_prices(prices: Any) -> None:
    match prices:
        case None:
            return
        case [_, _] | [_, _, _] if all(isinstance(price, int | float) and price >= 0 for price in prices):
            return
    raise InputError("prices are those of a million prompt, reply and (optionally) cached tokens, as in (2, 10, 0.2).")


def _endpoint(base_url: str) -> str:
    """The address of chat completions, from any of the forms in which servers and portals give theirs."""
    try:
        parts = urlsplit(base_url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        valid = False
    if not valid:  # not quoted, since it may hold a password
        raise InputError("The judge's URL must look like http://localhost:11434/v1, with no user name or password.")
    path, query = re.sub("/(chat/completions|responses)$", "", parts.path.rstrip("/")) or "/v1", parts.query
    if cloud_of(base_url):
        project = re.match(r"/api/projects/[^/]+", path)
        path, query = f"{project[0] if project else ''}/openai/v1", ""
    return f"{parts.scheme}://{parts.netloc.lower()}{path}/chat/completions" + (f"?{query}" if query else "")
