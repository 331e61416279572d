"""What the service said went wrong, as a message with the likely fix and without secrets."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from evalkit.errors import ServiceError

ENDPOINT_FORM = "https://ACCOUNT.services.ai.azure.com/api/projects/PROJECT"
SECRETS = re.compile(r"\?[^\s'\"]*\bsig=[^\s'\"]*|(?<=Bearer )[\w.~+/=-]{16,}|(?<=subscriptions/)[\w-]+", re.IGNORECASE)
SUBSCRIPTION = re.compile(r"(subscription\W{0,4}(?:id\W{0,4})?)[\da-f]{8}-[\da-f-]{27}", re.IGNORECASE)
SIGN_IN = "Sign in with `az login`, adding `--tenant` if the project is in another tenant."
# The first match wins. Codes are often just UserError, and a missing role can arrive as a 400, so the words decide.
FIXES = {
    r"HTTP 403|UnauthorizedUserAction|PermissionDenied|AuthorizationFail|Forbidden": (
        "Give the Foundry User role, at account scope, to yourself and to the project's identity. "
        "With your own storage account, that identity also needs Storage Blob Data Contributor."
    ),
    r"HTTP 401": SIGN_IN,
    r"\b429\b|quota|rate.?limit": "Wait a little or raise the quota, then repeat the same call.",
    r"\bregion": "Use a project in a region that offers it. Safety evaluators run in few, such as East US 2.",
    r"DeploymentNotFound|deployment.{0,80}not (exist|found)": "ek.Foundry().deployments() lists the deployment names.",
    r"MissingRequiredDataMapping": "Add that input to the evaluator's data_mapping.",
    r"HTTP 404": f"Check any ids, and that the endpoint is the project's: {ENDPOINT_FORM}.",
    r"HTTP 5\d\d|SystemError": "The fault is the service's. Repeat the same call later.",
}


class RequestError(ServiceError):
    """One request failed. `status` is None if no reply came."""

    def __init__(self, message: str, status: int | None = None, retry_after: str = "") -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def in_doubt(self) -> bool:
        """The service may have done what was asked, and may answer next time."""
        return self.status is None or self.status in (408, 409) or self.status >= 500


def explain(error: Any, lead: str = "") -> str:
    """Every code and message of an error object, the nested ones included, then the fix."""
    said = _redacted(" ".join([lead, *dict.fromkeys(_causes(error))]).strip())[:1500] or "Foundry gave no cause."
    fix = next((fix for pattern, fix in FIXES.items() if re.search(pattern, said, re.IGNORECASE)), "")
    return f"{said} {fix}".strip()


def is_error(error: Any) -> bool:
    """A healthy object can carry an error of nulls."""
    return any(_causes(error))


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn both SDKs' errors into ours. They are not chained, as their text can hold a signed upload address."""
    import openai
    from azure.core import exceptions as azure

    try:
        yield
    except (openai.APIStatusError, azure.HttpResponseError) as error:
        response: Any = error.response
        if response is None and isinstance(error, azure.ClientAuthenticationError):
            raise RequestError(f"Cannot sign in to Azure. {SIGN_IN}\n{_redacted(str(error))}", 401) from None
        if response is None:
            raise RequestError(explain(str(error), f"Could not {doing}.")) from None
        try:
            body = response.json()
        except (ValueError, AttributeError):
            body = str(error)[:300]
        message = explain(body, f"Could not {doing}: Foundry answered HTTP {response.status_code}.")
        raise RequestError(message, response.status_code, response.headers.get("retry-after", "")) from None
    except (openai.APIError, azure.AzureError, ValueError) as error:
        raise RequestError(
            f"Could not {doing}: no usable reply ({_redacted(str(error.__cause__ or error))[:300]}). "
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


def _redacted(message: str) -> str:
    return SUBSCRIPTION.sub(r"\1[hidden]", SECRETS.sub("[hidden]", message))
