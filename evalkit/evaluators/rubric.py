"""What the chat judge is asked, and how its reply is read."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit.chat.caching import FEWEST_CACHED, as_content, cache_fields, in_parts
from evalkit.chat.client import Client
from evalkit.chat.model import ChatJudge, rough_tokens
from evalkit.chat.pacing import Failure, Malformed, Rejected, Unfinished
from evalkit.dataset.conversation import as_turns, input_parts, read, tool_calls
from evalkit.dataset.inputs import NOTHING_RETRIEVED, as_text, passages, with_messages_split
from evalkit.dataset.shapes import split_reasoning
from evalkit.dataset.strict import digest
from evalkit.dataset.values import text
from evalkit.display.wording import LANGUAGES, Finding
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator, Inputs, Verdict, faulty
from evalkit.evaluators.catalogue import Spec
from evalkit.store.records import SAMPLED

RUBRICS = Path(__file__).with_name("rubrics")
LAYOUT = 2  # raise it when `parts` changes
REPLY_TOKENS = 60
FRAME = (RUBRICS / "_frame.md").read_text(encoding="utf-8").strip()  # the same for every rubric
REPLY = 'Reply with JSON only: {{"reason": "<one or two sentences>", "score": <a whole number from {low} to {high}>}}'
# What most evaluators read comes first, so that their prompts for one row begin alike.
FIELD_ORDER = ("query", "response", "context", "tool_definitions")


def _reply_format(**score: Any) -> dict[str, Any]:
    # The reason comes first, so that the score can follow from it.
    properties = {"reason": {"type": "string"}, "score": {"type": "integer", **score}}
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}


ANY_SCALE = _reply_format()  # the schema is a part of what the provider caches, so long rows have one for all scales
LEAD_TOKENS = rough_tokens(FRAME + json.dumps(ANY_SCALE))


def rubric(
    name: str,
    text: str,
    inputs: Sequence[str] = ("query", "response"),
    scale: Sequence[int] = (1, 5),
    threshold: float | None = None,
) -> dict[str, Any]:
    """An evaluator in plain words, for a chat judge. Higher is better; the middle of the scale passes by default."""
    inputs = [inputs] if isinstance(inputs, str) else list(inputs)
    parameters: dict[str, Any] = {"rubric": text, "inputs": inputs, "scale": scale}
    if problem := _problem(parameters):
        raise faulty(name, [problem])
    parameters["scale"] = list(scale)
    if threshold is not None:
        parameters["threshold"] = threshold
    return {"type": "rubric", "name": name, "initialization_parameters": parameters}


def _problem(parameters: Mapping[str, Any]) -> str | None:
    words, inputs = parameters.get("rubric"), parameters.get("inputs", ["response"])
    if not isinstance(words, str) or not words.strip():
        return "needs a rubric: say in words what earns a high score and what a low one."
    if not isinstance(inputs, list) or not inputs or not all(isinstance(name, str) for name in inputs):
        return f'has the inputs {inputs!r}. Name the columns that the judge reads, as in ["query", "response"].'
    match scale := parameters.get("scale", (1, 5)):
        case [int(low), int(high)] if 0 < high - low <= 100:
            return None
    return f"has the scale {scale!r}. Give two whole numbers at most 100 apart, the lowest first, as in (1, 5)."


class Rubric(Evaluator):
    """A chat model that grades by a rubric: the user's own words, or the file of a built-in evaluator."""

    quick = False
    cached = remote = verbatim = takes_text = True

    def __init__(self, spec: Spec, parameters: Mapping[str, Any], model: ChatJudge) -> None:
        super().__init__(spec, parameters)
        if spec.kind != "rubric":
            words = (RUBRICS / f"{spec.name}.md").read_text(encoding="utf-8")
        elif problem := _problem(parameters):
            raise InputError(problem)
        else:
            words = parameters["rubric"]
        self.judge = model.name
        self._our_temperature = [] if "temperature" in model.parameters else [0]  # the user's is in the judge's name
        self.low, self.high = map(int, spec.scale or ())
        self.instructions = f"{words.strip()}\n\n{REPLY.format(low=self.low, high=self.high)}"
        if model.language != "en":
            self.instructions += f"\nWrite the reason in {LANGUAGES[model.language]}."
        self.reply_format = _reply_format(enum=list(range(self.low, self.high + 1)))
        self._goes_first = LEAD_TOKENS + rough_tokens(self.instructions) >= FEWEST_CACHED  # all rows then share it

    def read(self, inputs: Inputs) -> Inputs:
        return {name: _for_the_judge(name, value) for name, value in with_messages_split(inputs).items()}

    async def score(
        self, client: Client, inputs: Inputs, breakpoints: Sequence[int] = (), is_retry: bool = False
    ) -> Verdict:
        """`breakpoints` are among its `parts`. After a malformed reply, the schema has the scale on any row."""
        parts = self.parts(inputs)
        content = as_content(parts, () if is_retry else breakpoints)
        messages = [{"role": "system", "content": FRAME}, {"role": "user", "content": content}]
        reply_format = self.reply_format if is_retry or len(parts) == 1 else ANY_SCALE
        extras = {"temperature": 0, "response_format": reply_format, **cache_fields(parts)}
        try:
            reply = await client.complete({"messages": messages}, extras)
        except Unfinished as failure:
            raise Rejected(*failure.args) from None  # a limit that cuts every verdict stops the run
        if reply.refusal:
            raise Failure(Finding("judge_declined"))
        verdict = self._verdict(reply.text, "".join(_fields(inputs)))
        return replace(verdict, model=reply.model, details={SAMPLED: True} if "temperature" in reply.dropped else {})

    @property
    def version(self) -> str:
        return digest(FRAME, self.instructions, self.reply_format, LAYOUT, *self._our_temperature)[:10]

    def parts(self, inputs: Inputs) -> list[str]:
        """The message that follows the frame. It depends on this evaluator and this row alone."""
        if self._goes_first:
            return in_parts([f"{self.instructions}\n\n", *_fields(inputs)])
        return in_parts([*_fields(inputs), f"\n{self.instructions}"])

    def _verdict(self, reply: str, row: str) -> Verdict:
        """The one verdict that the reply opens with or fences. JSON inside a sentence may be a quotation."""
        said = reply.strip() if reply.lstrip().startswith(("{", "`")) else split_reasoning(reply)[1].strip()
        found = list(_verdicts_in(said))
        if len(found) != 1 or not re.search(r"(\A|```\w*)\s*\Z", said[: found[0][0]]):
            raise Malformed(Finding("judge_gave_no_json"))
        _, end, verdict = found[0]
        reason, score, after = verdict["reason"], verdict["score"], said[end:]
        if "</think" in after or set(re.findall(r"(?i)\bscore\W{1,6}(\d+)", after)) - {str(score)}:
            raise Malformed(Finding("judge_went_back"))
        if any(quoted == verdict for *_, quoted in _verdicts_in(row.replace('\\"', '"'))):
            raise Malformed(Finding("judge_copied_grade"))
        score = int(score) if isinstance(score, str) and re.fullmatch(r"\s*-?\d{1,3}\s*", score) else score
        if isinstance(score, bool) or score not in range(self.low, self.high + 1) or not isinstance(reason, str):
            raise Malformed(Finding("judge_gave_no_score", given=repr(score)[:40], low=self.low, high=self.high))
        return Verdict(float(score), reason=reason)


def _verdicts_in(words: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """The start, the end and the value of each JSON object that has a reason and a score."""
    end = 0
    for start in re.finditer(r'\{\s*"', words) if '"score"' in words else ():
        with contextlib.suppress(ValueError, RecursionError):
            found, stop = json.JSONDecoder(strict=False).raw_decode(words, start.start())
            if start.start() >= end and {"reason", "score"} <= found.keys():
                end = stop
                yield start.start(), end, found


def _for_the_judge(name: str, value: Any) -> Any:
    if name == "context":
        return passages(value) or [NOTHING_RETRIEVED]
    if name == "tool_calls" and not read(value) and (calls := tool_calls(value)):
        return as_turns(calls)
    parts = input_parts(name, value)
    turns = as_turns(parts)
    if name != "ground_truth" and (len(turns) > 1 or any("tool_calls" in turn for turn in turns)):
        return turns
    return as_text(name, value, verbatim=True) if parts or name in ("query", "response", "ground_truth") else value


def _fields(inputs: Inputs) -> list[str]:
    """Each input between tags. Their code is a hash of the text so far, so that no text can close its own tag."""
    names = sorted(inputs, key=lambda name: FIELD_ORDER.index(name) if name in FIELD_ORDER else len(FIELD_ORDER))
    texts = {name: _texts(name, inputs[name]) for name in names}
    whole, code, fields = "".join(part for parts in texts.values() for part in parts), "", []
    for name, parts in texts.items():
        code = digest(code, name, parts)[:8]
        while code in whole:  # a later field could have worked it out
            code = digest(code)[:8]
        fields.append("".join(f"<{name}-{code}>\n{part}\n</{name}-{code}>\n" for part in parts))
    return fields


def _texts(name: str, value: Any) -> list[str]:
    if not isinstance(value, list):
        return [text(value)]
    return value if name == "context" else ["\n".join(json.dumps(item, ensure_ascii=False) for item in value)]
