"""Errors name the cause and the fix, and nothing private goes where it should not."""

import traceback

import pytest

import evalkit as ek
from tests.foundry import access
from tests.foundry.fake import SIGNATURE, SUBSCRIPTION, refusal
from tests.foundry.samples import outcomes, rows


@pytest.mark.parametrize(
    ("route", "reply", "message"),
    [
        ("begin_upload", refusal(401, "Expired"), "az login"),
        ("begin_upload", refusal(403, "No"), "Foundry User role"),
        ("begin_upload", refusal(404, "Resource not found"), "api/projects/PROJECT"),
        ("begin_upload", (200, "<html>Sign in</html>"), "upload the rows"),
        ("put_blob", (403, f"Refused /c/rows.jsonl?sr=c&sig={SIGNATURE}"), "Storage Blob Data Contributor"),
        ("create_eval", refusal(400, "Refused", "UnauthorizedUserAction"), "Foundry User role"),
        ("create_eval", refusal(400, "This region lacks content harm"), "East US 2"),
        ("create_run", refusal(429, "Too many runs"), "quota"),
        ("create_run", refusal(413, f"Too large for /subscriptions/{SUBSCRIPTION}/groups"), "Too large"),
        ("create_run", refusal(413, f"Subscription {SUBSCRIPTION} sent too much"), "too much"),
        ("list_evals", (200, "<html>Sign in</html>"), "endpoint"),
        ("list_items", (200, {"data": [{"id": "1"}], "has_more": True}), "same page"),
    ],
)
def test_a_refusal_says_what_to_do_and_holds_no_secret(fake, evaluate, route, reply, message):
    fake.fail(route, reply, times=99)

    with pytest.raises(ek.ServiceError, match=message) as raised:
        evaluate(rows(1))

    shown = "".join(traceback.format_exception(raised.value))
    assert SIGNATURE not in shown and SUBSCRIPTION not in shown


def test_a_long_retry_after_raises_at_once(fake, evaluate):
    fake.fail("create_run", refusal(429, "Too many runs"), headers={"retry-after": 600})

    with pytest.raises(ek.ServiceError, match="quota"):
        evaluate(rows(1))
    assert outcomes(evaluate(rows(1))) == ["pass"]


def test_a_failed_run_raises_its_real_cause_and_can_be_repeated(fake, foundry, evaluate):
    cause = {"code": "MissingRequiredDataMapping", "message": "tool_definitions is not mapped."}
    fake.run_error = {"code": "EvalValidationFailed", "message": "Validation failed.", "details": [cause]}

    with pytest.raises(ek.ServiceError, match=r"tool_definitions is not mapped\. Add that input"):
        evaluate(rows(1))
    with pytest.raises(ek.ServiceError, match="tool_definitions is not mapped"):
        foundry().import_run(*fake.evals, *fake.runs)
    fake.run_error = None
    assert outcomes(evaluate(rows(1))) == ["pass"]


def test_one_failed_run_does_not_cost_the_results_of_another(fake, evaluate):
    fake.tamper = lambda items: setattr(fake, "run_error", {"code": "SystemError"}) or items

    with pytest.raises(ek.ServiceError, match="SystemError"):
        evaluate(rows(3, r2={"context": None}), ["relevance", "groundedness"])
    assert outcomes(ek.load_run("run")) == ["pass", "pass", "missing"]


def test_not_being_signed_in_says_how_to_sign_in(fake, foundry, evaluate):
    from azure.identity import CredentialUnavailableError

    class SignedOut:
        def get_token(self, *scopes, **options):
            raise CredentialUnavailableError("No account was found.")

    backend = foundry(client=fake.client(SignedOut()))
    for call in (lambda: evaluate(rows(1), backend=backend), lambda: backend.import_run("eval_1", "evalrun_1")):
        with pytest.raises(ek.ServiceError, match=r"(?s)az login.*No account"):
            call()


@pytest.mark.parametrize("endpoint", [None, "https://shop.openai.azure.com/", "http://shop/api/projects/shop"])
def test_an_endpoint_that_is_not_a_projects_is_refused(endpoint):
    with pytest.raises(ek.InputError, match="AZURE_AI_PROJECT_ENDPOINT"):
        ek.Foundry(endpoint, credential=access.Credential())


def test_nothing_meant_for_openai_goes_to_foundry(fake, evaluate, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: for-openai\nAuthorization: Bearer for-openai")

    assert outcomes(evaluate(rows(1))) == ["pass"]
    assert "for-openai" not in str(fake.requests)


def test_every_route_obeys_the_proxy_settings(fake, foundry, evaluate, monkeypatch):
    """The fake also plays the proxy, and the project's own port is one that refuses connections."""
    import socket

    for name in ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", fake.address)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = access.client(f"http://127.0.0.1:{closed.getsockname()[1]}/api/projects/shop")

        assert outcomes(evaluate(rows(1), backend=foundry(client=client))) == ["pass"]
        monkeypatch.delenv("http_proxy")
        with pytest.raises(ek.ServiceError, match="Check the network"):
            evaluate(rows(1), out="direct", backend=foundry(client=client))
