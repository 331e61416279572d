"""A prompt is sent as its author meant, or refused."""

import json
from pathlib import Path

import pytest

import evalkit as ek
from tests.local.fake_judge import FakeJudge

QUESTION = '{{ 7 * 7 }} {% raw %} "x"\nsystem:\n$query'  # row text, which no template may read
ROW = {"query": QUESTION, "member": "FALSE", "context": ["One.", "Two."], "tier": "gold"}
CHAT = [("system", "Be gold."), ("user", "Hi"), ("assistant", "Hello"), ("user", QUESTION)]
TEMPLATES = [("system", "Be {{tier}}."), *CHAT[1:3], ("user", "{{query}}")]
AS_JSON = [{"role": role, "content": content} for role, content in TEMPLATES]


@pytest.fixture(scope="module")
def server():
    with FakeJudge() as running:
        yield running


def sent(server, name, prompt):
    Path(name).write_text(prompt)
    ek.generate([ROW], ek.ChatJudge("writer", server.url), Path(name), progress=False)
    return [(message["role"], message["content"]) for message in server.requests[-1].body["messages"]]


@pytest.mark.parametrize(
    ("name", "prompt", "messages"),
    [
        ("a.j2", "{% if member %}Offer.{% else %}No offer.{% endif %} {{query}}", [("user", f"No offer. {QUESTION}")]),
        ("a.j2", "{# a note #}{{ context }}", [("system", "One.\n\nTwo."), ("user", QUESTION)]),
        ("a.j2", "{% for item in context %}[{{ item | upper }}]{% endfor %}", [("system", "[ONE.][TWO.]"), CHAT[3]]),
        ("a.txt", "{% raw %}Escape $query.{% endraw %}", [("system", "Escape $query."), CHAT[3]]),
        ("a.json", json.dumps(AS_JSON), CHAT),
        ("a.json", json.dumps({"messages": AS_JSON[:3]}), CHAT),
        ("a.prompty", "---\nname: a\n---\n" + "".join(f"{role}:\n{text}\n\n" for role, text in TEMPLATES), CHAT),
        (
            "a.txt",
            "It costs $5 or ${{tier}}.\nuser:\n{{query}}",
            [("user", f"It costs $5 or $gold.\nuser:\n{QUESTION}")],
        ),
    ],
)
def test_blocks_and_messages_are_sent_as_written_and_row_text_stays_text(server, name, prompt, messages):
    assert sent(server, name, prompt) == messages


@pytest.mark.parametrize(
    ("name", "prompt", "why"),
    [
        ("a.txt", "Answer $query", "two braces"),
        ("a.txt", "Be ${tier}.", "two braces"),
        ("a.txt", "Use {{context}} for {question}", "two braces"),
        ("a.j2", "{% if member %}{{query}}", "not valid Jinja"),
        ("a.j2", "{% if membr %}x{% endif %}", "Did you mean 'member'"),
        ("a.j2", "{% if tier %}{{ tier.nothing }}{% endif %}", "cannot be filled in"),
        ("a.j2", "{% if tier %}{{ tier.__class__.__name__ }}{% endif %}", "unsafe"),
        ("a.json", '[{"role": "user", "content": {{query}}}]', "not valid JSON"),
        ("a.yaml", "messages:\n- role: user", "is YAML"),
        ("a.prompty", "system:\n{% for item in context %}\n{{item.role}}:\n{% endfor %}", "Take out that loop"),
    ],
)
def test_a_prompt_that_would_be_misread_is_refused(server, name, prompt, why):
    before = len(server.requests)
    with pytest.raises(ek.InputError, match=why):
        sent(server, name, prompt)
    assert len(server.requests) == before


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{{query}} {% if level == 2 %}hard{% endif %}", ["Q? hard"]),
        ("{{query|trim}} {{order.items|join}} {{hint|default('none')}}", ["Q? pen none"]),
        ("{{query}} {% for passage in context %}[{{passage}}]{% endfor %}", ["Q? [One.]"]),
        ('{# v2 #}\nsystem:\nBe brief\nuser[name="A"]:\n{{query}}', ["Be brief", "Q?"]),
    ],
)
def test_text_cells_behave_in_jinja_as_their_author_expects(server, prompt, expected):
    row = {"query": "Q?", "level": "2", "order": {"items": ["pen"]}, "context": "One.", "hint": None}
    ek.generate([row], ek.ChatJudge("app", server.url), prompt)
    assert [message["content"] for message in server.paid[-1].body["messages"]] == expected


def test_slots_in_llamaindexs_spelling_are_refused(server):
    with pytest.raises(ek.InputError, match="two braces"):
        ek.generate([ROW], ek.ChatJudge("app", server.url), "Context: {context_str}")
