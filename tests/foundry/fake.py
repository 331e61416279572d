"""A stateful Foundry project on loopback, as awkward as the real one is known or allowed to be.

    with FakeFoundry() as fake:
        ek.evaluate(rows, ["relevance"], backend=ek.Foundry(client=fake.client(), deployment="judge"))

For another process, start `FakeFoundry(tls_in=folder)` and add `fake.environment()` to its environment.
"""

import contextlib
import json
import random
import re
import ssl
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.foundry import access, scoring

PROJECT = "/api/projects/shop"
SIGNATURE = "made-up-signature"
SUBSCRIPTION = "11111111-2222-3333-4444-555555555555"
NO_ERROR = {"code": None, "message": None, "correlation_id": None, "inner_error": None}
ROUTES = {
    "begin_upload": r"POST /datasets/([^/]+)/versions/([^/]+)/startPendingUpload",
    "put_blob": r"PUT /blobs/(.+)",
    "commit_dataset": r"PATCH /datasets/([^/]+)/versions/([^/]+)",
    "get_dataset": r"GET /datasets/([^/]+)/versions/([^/]+)",
    "list_evaluators": r"GET /evaluators",
    "get_evaluator": r"GET /evaluators/([^/]+)/versions/([^/]+)",
    "create_evaluator": r"POST /evaluators/([^/]+)/versions",
    "list_deployments": r"GET /deployments",
    "get_agent": r"GET /agents/([^/]+)",
    "create_eval": r"POST /openai/v1/evals",
    "list_evals": r"GET /openai/v1/evals",
    "get_eval": r"GET /openai/v1/evals/([^/]+)",
    "create_run": r"POST /openai/v1/evals/([^/]+)/runs",
    "list_runs": r"GET /openai/v1/evals/([^/]+)/runs",
    "get_run": r"GET /openai/v1/evals/[^/]+/runs/([^/]+)",
    "cancel_run": r"POST /openai/v1/evals/[^/]+/runs/([^/]+)/cancel",
    "list_items": r"GET /openai/v1/evals/[^/]+/runs/([^/]+)/output_items",
}


def refusal(status, message, inner=None):
    error = {"code": "UserError", "message": message, "details": [], "innerError": inner and {"code": inner}}
    return status, {"error": error, "correlation": {"request": "0"}}


@dataclass
class Fault:
    route: str
    reply: tuple | None  # status and body; None drops the connection
    times: int
    after: bool  # the request takes effect first
    headers: dict
    then: object


class FakeFoundry:
    def __init__(self, tls_in=None):
        self.judge = scoring.judge  # (criterion, inputs) to a score, an Exception, or None for not applicable
        self.answer = scoring.answer  # (target, messages) to text, a dict of sample fields, or an Exception
        self.tamper = lambda items: items  # the last word on a run's output items
        self.polls = 1  # that a run stays unfinished for
        self.lag = 0  # listings that leave out a new eval, run or evaluator
        self.lenient = False  # score a run that would not pass validation
        self.run_error = None  # new runs fail with this
        self.catalogue = scoring.catalogue()
        self.model_version = "1"  # behind every deployment
        self.versions = {}  # but for these
        self.publishers = {"judge": "OpenAI"}  # by deployment
        self.agents = {}  # name to newest version
        self.blobs, self.datasets, self.evals, self.runs, self.items = {}, {}, {}, {}, {}
        self.judged, self.answered, self.requests = [], [], []  # what was paid for; (route, headers)
        self._faults, self._hidden, self._polled, self._lock = [], Counter(), Counter(), threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"fake": self}))
        self._tls_in = tls_in
        if tls_in:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*access.write_certificate(tls_in))
            self._server.socket = context.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        self.address = f"http{'s' if tls_in else ''}://127.0.0.1:{self._server.server_port}"
        self.endpoint = self.address + PROJECT

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def client(self, credential=None):
        return access.client(self.endpoint, credential)

    def environment(self):
        return access.environment(self.endpoint, self._tls_in)

    def fail(self, route, reply=None, *, times=1, after=False, headers=None, then=None):
        """Answer the route's next requests with `reply`, or with none. `then` is called just before."""
        assert route in ROUTES
        self._faults.append(Fault(route, reply, times, after, headers or {}, then))

    def rows_of(self, run):
        source = run["data_source"]["source"]
        if source["type"] == "file_content":
            return [entry["item"] for entry in source["content"]]
        uri = next(dataset["dataUri"] for dataset in self.datasets.values() if dataset["id"] == source["id"])
        return [json.loads(line) for line in self.blobs[uri.partition("/blobs/")[2]].decode().splitlines()]

    def serve(self, method, target, headers, content):
        url = urlsplit(target)
        query, line = dict(parse_qsl(url.query)), f"{method} {url.path.removeprefix(PROJECT)}"
        route, match = next(((k, m) for k, rule in ROUTES.items() if (m := re.fullmatch(rule, line))), (None, None))
        self.requests.append((route, headers))
        if route is None:
            return *refusal(404, "Resource not found"), {}
        if route == "put_blob":
            allowed, body = query.get("sig") == SIGNATURE and "authorization" not in headers, (content, headers)
        else:
            allowed, body = headers.get("authorization") == f"Bearer {access.TOKEN}", json.loads(content or "{}")
            if ("api-version" in query) == ("/openai/" in line):
                return *refusal(400, "api-version belongs on project routes alone"), {}
        if not allowed:
            return *refusal(401, "The token is not valid"), {}
        with self._lock:
            fault = next((fault for fault in self._faults if fault.route == route and fault.times), None)
            if not fault or fault.after:
                try:
                    reply = getattr(self, f"_{route}")(query if method == "GET" else body, *match.groups())
                except KeyError as error:
                    reply = refusal(404, f"{error} was not found")
            if not fault:
                return *reply, {}
            fault.times -= 1
        if fault.then:
            fault.then()
        return fault.reply and (*fault.reply, fault.headers)

    def _begin_upload(self, _, name, version):
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,255}", name):
            return refusal(400, "The name is not valid")
        if (name, version) in self.datasets:
            return refusal(409, "The asset exists", "TemporaryDataReferencesForExistingAsset")
        uri = f"{self.address}/blobs/{name}-{version}"
        reference = {"blobUri": uri, "credential": {"type": "SAS", "sasUri": f"{uri}?sr=c&sig={SIGNATURE}"}}
        return 200, {"blobReference": reference, "pendingUploadType": "BlobReference", "version": version}

    def _put_blob(self, sent, path):
        if path in self.blobs and sent[1].get("if-none-match") == "*":
            return refusal(409, "BlobAlreadyExists")
        self.blobs[path] = sent[0]
        return 201, None

    def _commit_dataset(self, body, name, version):
        asset = f"azureai://accounts/example/projects/shop/data/{name}/versions/{version}"
        self.datasets[name, version] = body | {"id": asset, "name": name, "version": version}
        return 200, self.datasets[name, version]

    def _get_dataset(self, _, name, version):
        return 200, self.datasets[name, version]

    def _list_evaluators(self, query):
        kind = [e for e in self.catalogue if e["name"].startswith("builtin.") == (query["type"] == "builtin")]
        start = int(query.get("from", 0))
        more = {"nextLink": f"{self.endpoint}/evaluators?type={query['type']}&from={start + 20}"}
        return 200, {"value": self._visible(kind[start : start + 20])} | (more if kind[start + 20 :] else {})

    def _get_evaluator(self, _, name, version):
        return 200, next(entry for entry in self.catalogue if (entry["name"], entry["version"]) == (name, version))

    def _create_evaluator(self, body, name):
        version = str(1 + sum(entry["name"] == name for entry in self.catalogue))
        self.catalogue.insert(0, self._new(f"{name}_", body | {"version": version}))
        return 201, self.catalogue[0]

    def _list_deployments(self, _):
        def deployment(name, publisher):
            model = {"modelName": "gpt-4.1-mini", "modelVersion": self.versions.get(name, self.model_version)}
            connection, _, name = name.rpartition("/")
            model |= {"connectionName": connection} if connection else {}
            return {"type": "ModelDeployment", "name": name, "modelPublisher": publisher, **model}

        return 200, {"value": [deployment(*named) for named in self.publishers.items()]}

    def _get_agent(self, _, name):
        return 200, {"name": name, "versions": {"latest": {"name": name, "version": self.agents[name]}}}

    def _create_eval(self, body):
        if problem := scoring.eval_problem(body, self.catalogue):
            return refusal(400, problem)
        config = body["data_source_config"]
        stored = self._new("eval_", {"object": "eval", "metadata": {}} | body)
        stored["data_source_config"] = config | {"item_schema": {}, "schema": {"item": config["item_schema"]}}
        stored["testing_criteria"] = [
            {"id": uuid.uuid4().hex, "evaluator_version": ""} | c for c in body["testing_criteria"]
        ]
        self.evals[stored["id"]] = stored
        return 201, stored

    def _list_evals(self, query):
        return _page(self._visible(self.evals.values()), query)

    def _get_eval(self, _, eval_id):
        return 200, self.evals[eval_id]

    def _create_run(self, body, eval_id):
        definition, rows = self.evals[eval_id], self.rows_of(body)
        level = body.get("evaluation_level", "turn")
        fresh = {"object": "eval.run", "eval_id": eval_id, "status": "queued", "report_url": None, "error": NO_ERROR}
        run = self._new("evalrun_", body | fresh | {"result_counts": {"total": 0, "passed": 0, "failed": 0}})
        run["metadata"] = body.get("metadata", {}) | {"trigger_type": "oneoff"}
        problem = None if self.lenient else scoring.run_problem(definition, rows, self.catalogue, level)
        if error := self.run_error or problem:
            ending, items = {"status": "failed", "error": error}, []
        else:
            items = [scoring.item(self, definition, body["data_source"], at, row) for at, row in enumerate(rows)]
            random.Random(0).shuffle(items)
            items = self.tamper(items)
            ending = {"status": "completed", "error": None} | scoring.totals(items)
        self.runs[run["id"]], self.items[run["id"]] = run, (items, ending)
        return 201, run

    def _list_runs(self, query, eval_id):
        return _page(self._visible(run for run in self.runs.values() if run["eval_id"] == eval_id), query)

    def _get_run(self, _, run_id):
        run = self.runs[run_id]
        self._polled[run_id] += 1
        run["report_url"] = f"https://ai.azure.com/nextgen/r/{SUBSCRIPTION},shop/run/{run_id}"
        if run["status"] in ("queued", "in_progress"):
            run |= self.items[run_id][1] if self._polled[run_id] > self.polls else {"status": "in_progress"}
        return 200, run

    def _cancel_run(self, _, run_id):
        if self.runs[run_id]["status"] in ("queued", "in_progress"):
            self.runs[run_id] |= {"status": "canceled", "error": None}
        return 200, self.runs[run_id]

    def _list_items(self, query, run_id):
        return _page(self.items[run_id][0] if self.runs[run_id]["status"] == "completed" else [], query)

    def _new(self, prefix, body):
        made = body | {"id": prefix + uuid.uuid4().hex, "created_at": int(time.time())}
        self._hidden[made["id"]] = self.lag
        return made

    def _visible(self, objects):
        objects = list(objects)
        self._hidden.subtract(found.get("id") for found in objects)
        return [found for found in objects if self._hidden[found.get("id")] < 0]


def _page(objects, query):
    start = 1 + max((at for at, found in enumerate(objects) if found["id"] == query.get("after")), default=-1)
    end = start + min(int(query.get("limit", 20)), 100)
    return 200, {"object": "list", "data": objects[start:end], "has_more": end < len(objects)}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    fake: FakeFoundry

    def handle(self):
        with contextlib.suppress(OSError):  # a killed client is ordinary here
            super().handle()

    def handle_request(self):
        content = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        reply = self.fake.serve(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, content)
        if reply is None:
            self.close_connection = True
            return
        status, body, headers = reply
        is_text = isinstance(body, str)
        content = (body if is_text else "" if body is None else json.dumps(body)).encode()
        self.send_response(status)
        kind = "text/html" if is_text else "application/json"
        for name, value in {"Content-Type": kind, "Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = handle_request

    def log_message(self, *_):
        pass
