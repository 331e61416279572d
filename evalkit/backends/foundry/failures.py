"""What the service said went wrong, as a message with the likely fix and without secrets."""

import contextlib
import re
from collections.abc import Container, Iterator
from typing import Any

from evalkit.chat.pacing import retry_after
from evalkit.errors import ServiceError
from evalkit.privacy import redacted
from evalkit.settings import exported

ENDPOINT_FORM = "https://ACCOUNT.services.ai.azure.com/api/projects/PROJECT"
SIGN_IN = "Sign in with `az login`, adding `--tenant` if the project is in another tenant."
# HTTP statuses, words of the service's, and the fix for either. The first match wins. A status alone is not enough:
# a failed run has none, and a missing role can arrive as a 400.
FIXES: list[tuple[Container[int | None], str | None, str]] = [
    (
        [403],
        r"UnauthorizedUserAction|PermissionDenied|AuthorizationFail|Forbidden",
        "Give the Foundry User role, at account scope, to yourself and to the project's identity. "
        "With your own storage account, that identity also needs Storage Blob Data Contributor.",
    ),
    ([401], None, SIGN_IN),
    ([429], r"\b429\b|quota|rate.?limit", "Wait a little or raise the quota, then repeat the same call."),
    ([], r"\bregion", "Use a project in a region that offers it. Safety evaluators run in few, such as East US 2."),
    ([], r"DeploymentNotFound|deployment.{0,80}not (exist|found)", "ek.Foundry().deployments() lists their names."),
    ([], r"MissingRequiredDataMapping", "Add that input to the evaluator's data_mapping."),
    ([404], None, f"Check any ids, and that the endpoint is the project's: {ENDPOINT_FORM}."),
    (range(500, 600), r"SystemError", "The fault is the service's. Repeat the same call later."),
]


class RequestError(ServiceError):
    """One request failed. `status` is None if no reply came, and `wait` is the seconds that the service asks for."""

    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message)
        self.status, self.wait = status, wait

    @property
    def in_doubt(self) -> bool:
        """The service may have done what was asked, and may answer next time."""
        return self.status is None or self.status in (408, 409) or self.status >= 500


def explain(error: Any, lead: str = "", status: int | None = None) -> str:
    """Every code and message of an error object, the nested ones included, then the fix."""
    causes = redacted(" ".join(dict.fromkeys(_causes(error))))[:1500]
    said = f"{lead} {causes}".strip() or "Foundry gave no cause."
    for statuses, words, fix in FIXES:
        if status in statuses or (words and re.search(words, causes, re.IGNORECASE)):
            return f"{said} {fix}"
    return said


def is_error(error: Any) -> bool:
    """A healthy object can carry an error of nulls."""
    return any(_causes(error))


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn both SDKs' errors into ours. They are not chained, as their text can hold a signed upload address."""
    import openai
    from azure.core import exceptions as azure

    try:
        with exported():
            yield
    except (openai.APIStatusError, azure.HttpResponseError) as error:
        response: Any = error.response
        if response is None and isinstance(error, azure.ClientAuthenticationError):
            raise RequestError(f"Cannot sign in to Azure. {SIGN_IN}\n{redacted(str(error))}", 401) from None
        if response is None:
            raise RequestError(explain(str(error), f"Could not {doing}.")) from None
        try:
            body = response.json()
        except (ValueError, AttributeError):
            body = str(error)[:300]
        status = response.status_code
        message = explain(body, f"Could not {doing}: Foundry answered HTTP {status}.", status)
        raise RequestError(message, status, retry_after(response.headers)) from None
    except (openai.APIError, azure.AzureError, ValueError) as error:
        raise RequestError(
            f"Could not {doing}: no usable reply ({redacted(str(error.__cause__ or error))[:300]}). "
            f"Check the network, HTTPS_PROXY and the endpoint, which should read {ENDPOINT_FORM}."
        ) from None


def _causes(error: Any) -> Iterator[str]:
    if isinstance(error, dict):
        if said := ": ".join(str(error[key]) for key in ("code", "message") if error.get(key)):
            yield said.rstrip(".") + "."
        error = [error.get(key) for key in ("error", "details", "innerError", "inner_error", "innererror")]
    if isinstance(error, list):
        for inner in error:
            yield from _causes(inner)
    elif error:
        yield str(error)
