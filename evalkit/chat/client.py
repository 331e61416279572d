"""One chat completion over HTTP, and what each way of failing means.

It uses aiohttp directly: the OpenAI SDK takes over a second to import, and adds headers from the environment.
"""

import asyncio
import json
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp
import truststore

from evalkit.chat.model import OPENAI, ChatJudge
from evalkit.chat.pacing import Busy, Failure, Malformed, Rejected, TimedOut, Transient, retry_after
from evalkit.errors import ServiceError
from evalkit.privacy import describe
from evalkit.settings import setting
from evalkit.store.records import Usage

SCOPE = "https://ai.azure.com/.default"
FILTERED = re.compile(r"content_filter|content_policy|ResponsibleAIPolicy|invalid_prompt", re.I)
TOO_LONG = re.compile(r"context[_ ](length|size|window)|too (long|large)|string_above_max", re.I)
NO_MODEL = re.compile(r"(invalid|unknown|unavailable)[_ ]model|model.{0,80}(not[_ ]found|not exist)", re.I)


class Client:
    def __init__(self, judge: ChatJudge, spend: Callable[[Usage], None]) -> None:
        self.judge, self.spend, self.host = judge, spend, urlsplit(judge.url).netloc
        self._secret, self._expires, self._credential = judge.key(), 0.0, judge.credential
        self._signing_in = asyncio.Lock()
        self._reached = self._served = False
        self._takes_schema = True

    async def __aenter__(self) -> Self:
        url = urlsplit(self.judge.url)
        direct = url.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)),
            proxy=None if direct else urllib.request.getproxies().get(url.scheme),
            timeout=aiohttp.ClientTimeout(total=self.judge.timeout, sock_connect=15),
        )
        for name, header in (("OPENAI_ORG_ID", "OpenAI-Organization"), ("OPENAI_PROJECT_ID", "OpenAI-Project")):
            if self.judge.url == OPENAI and (value := setting(name)):
                self._session.headers[header] = value
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def complete(self, messages: list[dict[str, Any]], reply_format: dict[str, Any] | None = None) -> str:
        """The reply's text. Raises a Failure for this request, or ServiceError if no request can succeed."""
        body = {"model": self.judge.model, "messages": messages, **self.judge.parameters}
        with_schema = reply_format and self._takes_schema
        status, headers, content = await self._post(body | ({"response_format": reply_format} if with_schema else {}))
        if with_schema and status in (400, 422) and re.search("response_format|json_schema", content):
            self._takes_schema = False  # the prompt describes the format too, and the reply is checked either way
            status, headers, content = await self._post(body)
        if status != 200:
            raise self._failure(status, headers, content)
        try:
            reply = json.loads(content)
            used = reply.get("usage") or {}
            self.spend(
                self.judge.usage(1, *(int(used.get(f"{side}_tokens") or 0) for side in ("prompt", "completion")))
            )
            choice = reply["choices"][0]
            ending, message = choice.get("finish_reason"), choice.get("message") or {}
            text, refusal = message.get("content"), message.get("refusal")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Malformed("The server's reply is not a chat completion. Check the URL.") from None
        self._served = True
        if ending == "content_filter" or refusal:
            raise Failure("The model's content filter blocked this row.")
        if ending == "length":
            raise Malformed("The reply was cut short at the model's token limit.")
        if not isinstance(text, str):
            raise Malformed("The reply holds no text.")
        return text.replace(self._secret, "***") if self._secret and len(self._secret) > 11 else text

    async def _post(self, body: dict[str, Any]) -> tuple[int, Mapping[str, str], str]:
        for pause in (0.5, 0):
            try:
                request = self._session.post(
                    self.judge.url, json=body, headers=await self._authorization(), allow_redirects=False
                )
                async with request as response:
                    self._reached = True
                    return response.status, response.headers, await response.text("utf-8", errors="replace")
            except (aiohttp.ClientError, TimeoutError) as error:
                unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                if isinstance(error, TimeoutError) and not unreachable:
                    raise TimedOut(f"No reply came within the timeout of {self.judge.timeout:g} s.") from None
                if self._reached or not unreachable:
                    raise Transient(f"The connection to the model failed ({type(error).__name__}).") from None
                cause = getattr(error, "strerror", None) or type(error).__name__
            await asyncio.sleep(pause)
        raise ServiceError(f"Cannot reach {self.host}: {cause}. Check the URL, and that the server is running.")

    async def _authorization(self) -> dict[str, str]:
        if self._credential or (self.judge.on_azure and not self._secret):
            async with self._signing_in:
                if time.time() > self._expires - 120:
                    self._secret, self._expires = await asyncio.to_thread(self._token)
        return {"Authorization": f"Bearer {self._secret}"} if self._secret else {}

    def _token(self) -> tuple[str, float]:
        if not self._credential:
            from azure.identity import DefaultAzureCredential

            self._credential = DefaultAzureCredential()
        try:
            token = self._credential.get_token(SCOPE)
        except Exception as error:  # each kind of credential has its own
            raise ServiceError(
                f"Could not sign in with Entra ID ({describe(error)}). Run `az login`, or set EVALKIT_JUDGE_API_KEY."
            ) from None
        return token.token, token.expires_on

    def _failure(self, status: int, headers: Mapping[str, str], content: str) -> Exception:
        said = f"The server answered {status}{self._explanation(content)}."
        if status == 402 or "insufficient_quota" in content:
            return ServiceError(
                f"The account has no credit left. {said} Add some, then repeat the same call to resume."
            )
        if status == 401 or (status == 403 and not self._served):
            fix = "the role of your Entra ID identity" if self._credential else f"{self.judge.key_setting} or api_key"
            return ServiceError(f"{self.host} refused access. {said} Check {fix}.")
        if status < 500 and FILTERED.search(content):
            return Failure("The model's content filter blocked this row.")
        if status == 413 or (status != 404 and TOO_LONG.search(content) and status < 500):
            return Failure(f"The row is too long for the model. {said}")
        if status in (429, 529) or (status == 503 and retry_after(headers)):
            return Busy(said, retry_after(headers))
        if status >= 500 or status in (408, 409):
            return Transient(said, retry_after(headers))
        if status < 400 or status in (404, 405) or NO_MODEL.search(content):
            return ServiceError(
                f"{self.host} does not serve {self.judge.model!r} at {urlsplit(self.judge.url).path}. {said} "
                "Check the URL and the name of the model (on Azure, of the deployment)."
            )
        return Rejected(said)

    def _explanation(self, content: str) -> str:
        """The server's own words, without keys, account ids and addresses, which servers like to echo."""
        try:
            error = json.loads(content)
            error = error.get("error") or error.get("detail") or error
            words = str(error["message"] if isinstance(error, dict) else error)
        except (ValueError, LookupError, AttributeError):
            return ""
        for private in filter(None, (self._secret, self.host)):
            words = words.replace(private, "***")
        words = re.sub(r"\S*\*{3}\S*|\b(?:sk|org)-\S+|https?://\S+", "***", " ".join(words[:400].split()))
        return f": {words.rstrip('.')}"
