"""The calls to one Foundry project, in plain JSON."""

import contextlib
import functools
import hashlib
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evalkit.backends.foundry.failures import ENDPOINT_FORM, RequestError, explained
from evalkit.chat.client import isolated
from evalkit.chat.signin import cloud_of, default_credential
from evalkit.dataset.strict import digest
from evalkit.display.wording import advised, sentences
from evalkit.errors import InputError, ServiceError
from evalkit.settings import exported, setting

Json = dict[str, Any]
TAG = "evalkit"  # the metadata key by which our evals and runs are found again
MOST_EVALS_SEARCHED = 1000
LONGEST_REQUEST = 120.0  # seconds


class Project:
    def __init__(self, endpoint: str | None, client: Any, credential: Any) -> None:
        self._endpoint = (
            (endpoint or setting("AZURE_AI_PROJECT_ENDPOINT", "FOUNDRY_PROJECT_ENDPOINT") or "").strip().rstrip("/")
        )
        self._client, self._credential = client, credential
        self._evals: dict[str, str] = {}
        if client is None and not re.fullmatch(r"https://[^/\s]+/api/projects/[^/\s?]+", self._endpoint):
            found = f"{self._endpoint.partition('?')[0]!r} is not one" if self._endpoint else "none is set"
            advice = advised("copy_the_endpoint", example=ENDPOINT_FORM)
            raise InputError(sentences(f"Foundry needs a project endpoint, and {found}.", advice))

    @functools.cached_property
    def sdk(self) -> Any:
        if self._client is not None:
            return self._client
        from azure.ai.projects import AIProjectClient

        self._credential = self._credential or default_credential(cloud_of(self._endpoint))
        return AIProjectClient(self._endpoint, self._credential, credential_scopes=[self._scope])

    @functools.cached_property
    def _openai(self) -> Any:
        import openai
        from azure.identity import get_bearer_token_provider

        # The transport that the SDK would supply ignores proxy settings.
        with exported():
            sdk, options = self.sdk, {"http_client": openai.DefaultHttpxClient(), "timeout": LONGEST_REQUEST}
        if self._client is None:  # the SDK would ask for the public cloud's token
            options["api_key"] = get_bearer_token_provider(self._credential, self._scope)
        client = sdk.get_openai_client(**options)
        return isolated(client, client.default_headers["User-Agent"])  # the project's SDK sets that one itself

    @property
    def _scope(self) -> str:
        domain = re.search(r"\.azure\.(us|cn)/", self._endpoint)
        return f"https://ai.azure.{domain[1] if domain else 'com'}/.default"

    @functools.cached_property
    def identity(self) -> str:
        return digest(str(self._openai.base_url).lower())[:16]

    def upload(self, lines: Sequence[bytes]) -> str:
        """The id of a dataset that holds these lines. It is named by content, so one that exists is reused."""
        from azure.core.exceptions import ResourceExistsError, ResourceNotFoundError

        content = b"".join(lines)
        name = f"evalkit-{hashlib.sha256(content).hexdigest()[:32]}"
        with tempfile.TemporaryDirectory() as scratch, explained("upload the rows"):
            datasets, path = self.sdk.datasets, Path(scratch, "rows.jsonl")
            path.write_bytes(content)
            for version in "12345":  # an upload that was cut short can leave a version taken but unreadable
                try:
                    return datasets.upload_file(name=name, version=version, file_path=str(path), overwrite=True).id
                except ResourceExistsError:
                    with contextlib.suppress(ResourceNotFoundError):
                        return datasets.get(name, version).id
        raise ServiceError(f"Foundry neither takes nor returns the dataset {name}. Delete it in the portal.")

    def ensure_eval(self, body: Json) -> str:
        """The id of the eval with this body, which is created only if the project has none."""
        tag = digest(body)[:32]
        if tag in self._evals:  # a listing may not show it yet
            with absent_is_fine():
                return self.eval(self._evals[tag])["id"]
        listed = itertools.islice(self._pages("list the evals", "/evals", order="desc"), MOST_EVALS_SEARCHED)
        found = _tagged(listed, tag) or self._post("create the eval", "/evals", body | {"metadata": {TAG: tag}})
        self._evals[tag] = found["id"]
        return found["id"]

    def eval(self, eval_id: str) -> Json:
        return self._get("read the eval", _path(eval_id))

    def create_run(self, eval_id: str, tag: str, body: Json) -> Json:
        """Sent once only: the route has no idempotency key, so the client's own retry could buy a second run."""
        return self._post("start the run", _path(eval_id, "runs"), body | {"metadata": {TAG: tag}}, max_retries=0)

    def find_run(self, eval_id: str, tag: str) -> Json | None:
        with absent_is_fine():
            return _tagged(self._pages("list the runs", _path(eval_id, "runs"), order="desc"), tag)
        return None

    def run(self, eval_id: str, run_id: str) -> Json:
        return self._get("read the run", _path(eval_id, "runs", run_id))

    def cancel(self, eval_id: str, run_id: str) -> None:
        self._post("cancel the run", _path(eval_id, "runs", run_id, "cancel"), None)

    def items(self, eval_id: str, run_id: str) -> Iterator[Json]:
        return self._pages("fetch the results", _path(eval_id, "runs", run_id, "output_items"))

    def evaluators(self, *kinds: str) -> dict[str, Json]:
        """The newest version of each evaluator of these kinds, builtin or custom."""
        entries: list[Json] = []
        for kind in kinds:
            page: Json = {"nextLink": f"/evaluators?type={kind}"}
            while page.get("nextLink"):
                page = self._send("list the evaluators", "GET", page["nextLink"])
                entries += page.get("value") or ()
        return {entry["name"]: entry for entry in sorted(entries, key=lambda e: str(e.get("version")).zfill(12))}

    def evaluator(self, name: str, version: str) -> Json:
        address = f"/evaluators/{quote(name, safe='')}/versions/{quote(version, safe='')}"
        return self._send(f"read version {version} of {name}", "GET", address)

    def add_evaluator(self, body: Json) -> None:
        self._send("register the evaluator", "POST", f"/evaluators/{body['name']}/versions", body)

    def deployments(self) -> list[Any]:
        with explained("list the deployments"):
            return list(self.sdk.deployments.list())

    def deployed_models(self) -> dict[str, str]:
        """The model and its version behind each deployment. Empty if the user may not list them."""
        models: dict[str, str] = {}
        with contextlib.suppress(RequestError):
            for one in self.deployments():
                model = f"{one.get('modelName')} {one.get('modelVersion')}"
                if connection := one.get("connectionName"):  # a gateway's model goes by CONNECTION/DEPLOYMENT
                    models[f"{connection}/{one['name']}"] = model
                if not connection or one["name"] not in models:
                    models[one["name"]] = model
        return models

    def _send(self, doing: str, method: str, address: str, body: Json | None = None) -> Json:
        """A plain request, since the SDK's methods for evaluators have moved between its versions."""
        from azure.core.rest import HttpRequest

        preview = {"Foundry-Features": "Evaluations=V1Preview"}
        request = HttpRequest(method, address, params={"api-version": "v1"}, headers=preview, json=body)
        with explained(doing):
            reply = self.sdk.send_request(request)
            reply.raise_for_status()
            return _object(reply.json())

    def _get(self, doing: str, path: str, **params: Any) -> Json:
        with explained(doing):
            return _object(self._openai.get(path, cast_to=object, options={"params": params}))

    def _post(self, doing: str, path: str, body: Json | None, **options: Any) -> Json:
        with explained(doing):
            return _object(self._openai.post(path, cast_to=object, body=body, options=options))

    def _pages(self, doing: str, path: str, **params: Any) -> Iterator[Json]:
        cursors = set()
        while True:
            page = self._get(doing, path, limit=100, **params)
            yield from page.get("data") or ()
            if not page.get("has_more") or not page.get("data"):
                return
            params["after"] = page["data"][-1]["id"]
            if params["after"] in cursors:
                raise ServiceError(f"Could not {doing}: Foundry keeps sending the same page. Repeat the call later.")
            cursors.add(params["after"])


@contextlib.contextmanager
def absent_is_fine() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.status != 404:
            raise


def _path(*parts: str) -> str:
    return "/evals/" + "/".join(quote(part.strip(), safe="") for part in parts)


def _object(reply: Any) -> Json:
    if not isinstance(reply, dict):
        raise ValueError("it is not a JSON object")
    return reply


def _tagged(objects: Iterator[Json], tag: str) -> Json | None:
    return next((found for found in objects if (found.get("metadata") or {}).get(TAG) == tag), None)
