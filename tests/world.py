"""Every source of answers and both backends, with models that can be replaced and a record of what was paid for.

An answer depends on the model and the question alone, and a score on the judge's model and the answer.
"""

import contextlib
import json
import threading
import urllib.request
import zlib
from collections import Counter

import evalkit as ek
from tests.foundry.fake import FakeFoundry
from tests.local.fake_judge import FakeJudge, completion

SOURCES = ("file", "function", "unversioned", "chat", "target")
CROSSINGS = [(source, backend) for source in SOURCES for backend in ("local", "foundry")]
CROSSINGS.remove(("target", "local"))
PROMPT = "Be brief."


def answer_to(query, model):
    return f"<{query} by {model}>"


def score_of(answer, model):
    return 1 + zlib.crc32(f"{answer} {model}".encode()) % 5


class World(contextlib.ExitStack):
    def __init__(self, source, backend, questions=12):
        super().__init__()
        self.source, self.place = source, backend
        self.queries = {f"q{n}": f"Question {n}?" for n in range(questions)}
        self.threshold, self.answerer, self.judge = 3, 1, 1
        self.answered, self.judged = Counter(), Counter()  # by what was asked, and of which model
        self.stop, self._calls_left = threading.Event(), None
        self.answers = self.enter_context(FakeJudge(self._chat_answer))
        self.grades = self.enter_context(FakeJudge(self._chat_grade))
        self.project = self.enter_context(FakeFoundry())
        self.project.polls, self.project.publishers = 0, {"judge": "OpenAI", "app": "OpenAI"}
        self.project.answer = lambda _, messages: self._answer(messages[-1])
        self.project.judge = lambda _, inputs: self._grade(inputs["response"])
        self._client = self.project.client()
        self.replace_models()

    def replace_models(self, answerer=0, judge=0):
        self.answerer, self.judge = self.answerer + answerer, self.judge + judge
        self.answers.model, self.grades.model = f"app-{self.answerer}", f"judge-{self.judge}"
        self.project.versions = {"app": str(self.answerer), "judge": str(self.judge)}

    def evaluate(self, out="run", stop_after=None, data=None, **options):
        """`stop_after` interrupts it once that many calls have been paid for."""
        self.stop, self._calls_left = threading.Event(), stop_after
        options = {"variant": self.variant(), "thresholds": {"relevance": self.threshold}} | options
        return ek.evaluate(
            data or self.rows(), ["relevance"], out, backend=self.backend(), stop=self.stop, progress=False, **options
        )

    def rows(self):
        """Where something else answers, the file's own answer is an old one."""
        by = self.answerer if self.source == "file" else "the old app"
        return [{"id": key, "query": query, "response": answer_to(query, by)} for key, query in self.queries.items()]

    def variant(self):
        return {
            "file": None,
            "function": ek.Variant(_app_at(self.answers.url), version=self.answerer),
            "unversioned": ek.Variant(_app_at(self.answers.url)),
            "chat": ek.Variant(ek.ChatJudge("app", self.answers.url), PROMPT),
            "target": ek.Variant("app", PROMPT),
        }[self.source]

    def backend(self):
        if self.place == "foundry":
            return ek.Foundry(client=self._client, deployment="judge")
        return ek.Local(ek.ChatJudge("judge", self.grades.url))

    def right(self):
        """What a fresh run gives today, as `shown` lays it out."""
        answers = {key: answer_to(query, self.answerer) for key, query in self.queries.items()}
        scores = {key: score_of(answer, self.judge) for key, answer in answers.items()}
        return {
            key: (answers[key], scores[key], "pass" if scores[key] >= self.threshold else "fail") for key in answers
        }

    def paid(self):
        return self.answered.total(), self.judged.total()

    def _answer(self, query):
        self._pay(self.answered, query, self.answerer)
        return answer_to(query, self.answerer)

    def _grade(self, answer):
        self._pay(self.judged, answer, self.judge)
        return score_of(answer, self.judge)

    def _pay(self, bill, asked, model):
        bill[asked, model] += 1
        if self._calls_left is not None:
            self._calls_left -= 1
            if self._calls_left <= 0:
                self.stop.set()

    def _chat_answer(self, request):
        return completion(self._answer(request.text))

    def _chat_grade(self, request):
        answer = next(line for line in request.text.splitlines() if " by " in line)
        return completion(json.dumps({"reason": "As it is.", "score": self._grade(answer)}))


def _app_at(url):
    """An app that asks the model, and does not say which one replied."""

    def app(query):
        body = json.dumps({"messages": [{"role": "user", "content": query}]}).encode()
        with urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    return app


def shown(run):
    answers = run.values("response")
    return {result.row_id: (answers[result.row_id], result.score, result.outcome) for result in run.results}
