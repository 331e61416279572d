"""Calls through the openai SDK: how a client is set up, one chat completion, and what each way of failing means."""

import asyncio
import contextlib
import json
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, replace
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from evalkit.chat.loop import finish
from evalkit.chat.model import OPENAI, ChatJudge
from evalkit.chat.pacing import (
    Busy,
    Failure,
    Malformed,
    Overrun,
    Rejected,
    TimedOut,
    Transient,
    Unfinished,
    retry_after,
)
from evalkit.chat.refusals import FILTERED, NEEDS_RESPONSES, NO_MODEL, TOKEN_LIMIT, TOO_LONG, suspects_in, without_echo
from evalkit.chat.replies import tokens_in, why_unfinished
from evalkit.chat.responses import Json, as_choice, as_responses_request
from evalkit.chat.signin import SignIn
from evalkit.chat.truncation import is_at_a_usual_limit, is_surely_cut
from evalkit.dataset.conversation import read, spoken
from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding, sentences
from evalkit.errors import ServiceError
from evalkit.privacy import HIDDEN, redacted, without_folders
from evalkit.settings import exported, setting
from evalkit.store.records import Usage

CONNECT_SECONDS = 15
GATEWAY_TIMEOUTS = (504, 524)


def isolated(client: Any, user_agent: str) -> Any:
    """The SDK client without what it took from the OPENAI_* variables, which is meant for OpenAI alone."""
    client.organization = client.project = client.admin_api_key = None
    client._custom_headers = {"User-Agent": user_agent}
    return client


def chat_client(judge: ChatJudge) -> Any:
    """The SDK's client for this model, on aiohttp. It never retries, since the Pacer does, and follows no redirect."""
    import openai

    url = urlsplit(judge.url)
    with exported():
        direct = url.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc)
        proxy = None if direct else urllib.request.getproxies().get(url.scheme)
        certificates = ssl.create_default_context() if setting("SSL_CERT_FILE", "SSL_CERT_DIR") else True
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # aiohttp keeps them, and copes with odd ones
    transport = openai.DefaultAioHttpClient(
        proxy=proxy, verify=certificates, trust_env=False, follow_redirects=False, cookies=no_cookies
    )
    timeout = openai.Timeout(None, connect=CONNECT_SECONDS)  # the whole call is timed by Client
    sdk = openai.AsyncOpenAI(api_key="-", base_url=judge.url, http_client=transport, timeout=timeout, max_retries=0)
    client = isolated(sdk, sdk.user_agent)  # Client sends the real key with each request, since a token is renewed
    if judge.url == OPENAI:
        client.organization, client.project = setting("OPENAI_ORG_ID"), setting("OPENAI_PROJECT_ID")
    return client


@dataclass(frozen=True)
class Reply:
    text: str
    model: str
    seconds: float  # of the one request that was answered
    tokens: dict[str, int]  # those that the server counts
    tool_calls: list[dict[str, Any]]
    refusal: str  # the model's own words, if it declined
    dropped: frozenset[str] = frozenset()  # the extras that the server does not take


class Client:
    """One model's calls during one run. `spend` is told of each call that is paid for."""

    def __init__(self, judge: ChatJudge, spend: Callable[[Usage], None]) -> None:
        self.judge, self.spend, self.host = judge, spend, urlsplit(judge.url).netloc
        self.sign_in = SignIn(judge.key(), judge.key_setting, judge.headers(), judge.credential, judge.cloud)
        self._reached = self._served = False
        self._name = judge.name
        self._refused: set[str] = set()  # what we would add to a request, but the server does not take
        self._needs_responses: set[bool] = set()  # True for requests with tools, False for those without
        self._waiting: dict[asyncio.Timeout, float] = {}  # each call in flight, and when it began
        self._sdk = chat_client(judge)

    def close(self) -> None:
        finish(self._sdk.close())

    async def complete(
        self, request: Mapping[str, Any], extras: Mapping[str, Any] | None = None, row_id: str = ""
    ) -> Reply:
        """`request` holds the messages and any tools. `extras` join it unless the user sets them or the server objects.

        Raises a Failure for this request, or ServiceError if none can succeed. What that cost is charged to `row_id`.
        """
        bill: list[Mapping[str, int]] = []
        wasted_on = row_id
        try:
            body, content, seconds = await self._accepted(request, extras or {}, bill)
            reply = self._read(content, seconds, bill)
            await self._refuse_if_cut(body, reply.tokens.get("prompt_tokens", 0), bill)
            wasted_on = ""
        except TimedOut:
            bill.append({})  # the server may have gone on, at a cost that nobody was told
            raise
        finally:
            for tokens in bill:
                self.spend(replace(Usage.of_call(self._name, tokens), wasted_on=wasted_on).at(self.judge.prices))
        return replace(reply, dropped=frozenset((extras or {}).keys() - body.keys() - self.judge.parameters.keys()))

    async def _accepted(
        self, request: Mapping[str, Any], extras: Mapping[str, Any], bill: list[Mapping[str, int]]
    ) -> tuple[Json, str, float]:
        """Ask until the refusals show which form the server takes. Returns that body, the reply and its seconds."""
        own = {"model": self.judge.model, **self.judge.parameters, **request}
        added = {name: value for name, value in extras.items() if name not in {*own, *self._refused}}
        has_tools = "tools" in own
        to_responses, refused = has_tools in self._needs_responses, []
        while True:
            body = {name: value for name, value in (own | added).items() if value is not None}
            if "prompt_cache_options" in extras.keys() - body.keys():  # its marks go with it
                body["messages"] = [message | {"content": _text_of(message)} for message in body["messages"]]
            status, headers, content, seconds = await self._post(body, to_responses)
            if status == 200:
                break
            if status in GATEWAY_TIMEOUTS:
                bill.append({})  # the model behind it may have gone on
            objection = content if status == 429 else without_echo(content, body["messages"])
            if status in (400, 404) and not to_responses and NEEDS_RESPONSES.search(objection):
                to_responses = True
            elif suspects := suspects_in(status, objection, added):
                added = {name: value for name, value in added.items() if name not in suspects}
                refused += suspects if status < 500 else []  # a 500 may be chance
            else:
                raise self._failure(status, headers, content, objection)
        self._refused.update(refused)
        if to_responses:
            self._needs_responses.add(has_tools)
        return body, content, seconds

    async def _refuse_if_cut(self, body: Json, tokens_read: int, bill: list[Mapping[str, int]]) -> None:
        """A server may cut a prompt to fit its context, as Ollama does without a word."""
        if self.judge.cloud or self.judge.url == OPENAI or self._needs_responses:  # these refuse one that is too long
            return
        messages = body["messages"]
        is_cut = is_surely_cut("\n".join(map(_text_of, messages)), tokens_read)
        if not is_cut and is_at_a_usual_limit(tokens_read):
            # It may be chance. If a longer prompt is counted as no longer, it is not.
            longer = [*messages[:-1], messages[-1] | {"content": _text_of(messages[-1]) + " 1 2 3 4" * 8}]
            limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
            status, headers, content, _ = await self._post(body | {"messages": longer, limit: 1}, to_responses=False)
            if status in (400, 422):  # the limit only saves money, and some models take none
                status, headers, content, _ = await self._post(body | {"messages": longer}, to_responses=False)
            if status != 200:
                raise self._failure(status, headers, content, content)
            with contextlib.suppress(Unfinished):
                self._read(content, 0, bill)
            is_cut = bill[-1].get("prompt_tokens", 0) < tokens_read + 16
        if is_cut:
            raise Failure(Finding("prompt_cut", tokens=tokens_read))

    def _read(self, content: str, seconds: float, bill: list[Mapping[str, int]]) -> Reply:
        for secret in self.sign_in.secrets:
            content = content.replace(secret, HIDDEN)
        try:
            reply = json.loads(content)
            bill.append(tokens := tokens_in(reply.get("usage")))
            choice = reply["choices"][0] if "choices" in reply else as_choice(reply)
            ending, message = choice.get("finish_reason"), choice.get("message") or {}
            text, refusal, calls = message.get("content"), message.get("refusal"), list(message.get("tool_calls") or ())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Malformed(Finding("not_a_completion")) from None
        self._served = True
        if why := why_unfinished(ending):
            raise Failure(why) if why.kind == "filtered" else Unfinished(why)
        if isinstance(text, list):
            text = spoken(read([{"role": "assistant", "content": text}]))
        if not (message and isinstance(text, str | None)):
            raise Malformed(Finding("reply_without_text"))
        return Reply(
            text or "", _fit_to_share(str(reply.get("model") or "")), seconds, tokens, calls, str(refusal or "")
        )

    async def _post(self, body: Json, to_responses: bool) -> tuple[int, Mapping[str, str], str, float]:
        """The status, headers, text and seconds of the reply. A server that was never reached is tried once more."""
        import openai

        url = self.judge.url
        if to_responses:
            url, body = url.replace("/chat/completions", "/responses"), as_responses_request(body)
        for pause in (0.5, 0):
            headers = {"Authorization": await self.sign_in.authorization() or openai.omit} | self.sign_in.headers
            started = time.perf_counter()
            try:
                async with self._patience():
                    # As bytes, so that only the fields that are read can make a reply malformed.
                    reply = await self._sdk.post(url, body=body, cast_to=bytes, options={"headers": headers})
                self._reached = True
                return 200, {}, reply.decode(errors="replace"), time.perf_counter() - started
            except openai.APIStatusError as error:
                self._reached = True
                return error.status_code, error.response.headers, error.response.text, 0
            except TimeoutError:
                raise TimedOut(Finding("timed_out", seconds=self.judge.timeout)) from None
            except (openai.APIConnectionError, aiohttp.ClientError, UnicodeError) as error:
                cause = _aiohttp_cause(error)
                if self._reached or not isinstance(
                    cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
                ):
                    raise Transient(f"The connection to the model failed ({type(cause).__name__}).") from None
            await asyncio.sleep(pause)
        why = getattr(cause, "strerror", None) or type(cause).__name__
        raise ServiceError(f"Cannot reach {self.host}: {why}. Check the URL, and that the server is running.")

    @contextlib.asynccontextmanager
    async def _patience(self) -> AsyncIterator[None]:
        """The timeout. It starts again when a call ahead is answered, since the server may take one at a time."""
        clock, patience = asyncio.get_running_loop().time, self.judge.timeout
        async with asyncio.timeout(patience) as deadline:
            self._waiting[deadline] = began = clock()
            try:
                yield
            finally:
                del self._waiting[deadline]
        now = clock()
        for other, started in self._waiting.items():
            is_behind = started > began - 1  # calls that begin together arrive in any order
            if is_behind and not other.expired() and (other.when() or 0) < now + 0.95 * patience:
                other.reschedule(now + patience)

    def _failure(self, status: int, headers: Mapping[str, str], content: str, objection: str) -> Exception:
        said = f"The server answered {status}{self._explanation(content)}."
        if status == 402 or "insufficient_quota" in objection:
            return ServiceError(f"The account has no credit left. {said}")
        if status == 401 or (status == 403 and not self._served):
            return ServiceError(f"{self.host} refused access. {said} Check {self.sign_in.what_to_check}.")
        if status < 500 and FILTERED.search(objection):
            return Failure(Finding("filtered"))
        if status == 413 or (status != 404 and TOO_LONG.search(objection) and status < 500):
            if TOKEN_LIMIT.search(objection):  # the limit that the user set may be what is too large, on every row
                return Rejected(said)
            return Failure(sentences(Finding("row_too_long"), said))
        if status == 500 and "Context size has been exceeded" in objection:  # llama-server's slots share one context
            return Overrun(sentences(Finding("row_too_long"), said))
        if status in (429, 529) or (status == 503 and (retry_after(headers) or "loading" in objection.lower())):
            return Busy(said, retry_after(headers))
        if status >= 500 or status in (408, 409):
            return Transient(said, retry_after(headers))
        if status < 400 or status in (404, 405) or NO_MODEL.search(objection):
            return ServiceError(
                f"{self.host} does not serve {self.judge.model!r} at {urlsplit(self.judge.url).path}. {said} "
                "Check the URL and the name of the model (on Azure, of the deployment)."
            )
        return Rejected(said)

    def _explanation(self, content: str) -> str:
        """The server's own words, without keys, account ids and addresses, which servers like to echo."""
        try:
            error = json.loads(content)
            error = error[0] if isinstance(error, list) else error
            error = error.get("error") or error.get("detail") or error
            words = str(error["message"] if isinstance(error, dict) else error)
        except (ValueError, LookupError, AttributeError):
            return ""
        words = redacted(words, self.sign_in.key, *self.sign_in.secrets, self.host, *re.findall(r"https?://\S+", words))
        words = " ".join(words[:400].split())
        return f": {words.rstrip('.')}"


def _fit_to_share(model: str) -> str:
    """A local server may name its model by a path. A hash stands for the folders, which may be all that differs."""
    name = without_folders(model)
    return model if name == model else f"{name} ({digest(model)[:8]})"


def _text_of(message: Mapping[str, Any]) -> str:
    content = message["content"] or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _aiohttp_cause(error: BaseException) -> BaseException:
    """The SDK reports every failure to connect as a timeout. aiohttp's own error, inside it, says what happened."""
    while error.__cause__ and not type(error).__module__.startswith("aiohttp"):
        error = error.__cause__
    return error
