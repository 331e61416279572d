import asyncio
import functools
import os
import random
import re
import sqlite3
import subprocess
import sys
import threading
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import evalkit as ek
from tests.local.helpers import outcomes, rows, scores

CELL = """
import collections, dataclasses, datetime, functools, logging, re, threading
import evalkit as ek

LIMIT, WORDS, PRICE = 10, {"a", "b", "c", "d"}, re.compile("x+")
WEIGHTS = collections.defaultdict(lambda: 0.5, {"k": [1, 2]})
SINCE, LOG, LOCK = datetime.date(2020, 1, 1), logging.getLogger("mine"), threading.Lock()
UNUSED = 100

@functools.cache
def helper(text):
    return len(text) * 3 if text else helper("again")

@dataclasses.dataclass
class Rule:
    least: int
    def holds(self, text):
        return len(text) > self.least

RULE = Rule(7)

def make(margin):
    @ek.evaluator
    def check(response, strict=True):
        with LOCK:
            LOG.debug("%s %s", SINCE, WEIGHTS)
        found = [word for word in response.split() if word in WORDS or word in {"p", "q", "r"}]
        return helper(response) < LIMIT + margin and RULE.holds(response) and PRICE.search(found[0])
    return check

check = make(40)
"""


def version_of(cell):
    exec(cell, space := {"__name__": "__main__"})
    return space["check"].version


@pytest.mark.parametrize(
    "edit",
    [
        ("= 10,", "= 11,"),
        ('"d"}', '"e"}'),
        ('"r"}', '"s"}'),
        ("x+", "x*"),
        ("0.5", "0.6"),
        ("[1, 2]", "[1, 3]"),
        ("2020", "2021"),
        ("* 3", "* 4"),
        ("> self", ">= self"),
        ("Rule(7)", "Rule(8)"),
        ("make(40)", "make(41)"),
        ("strict=True", "strict=False"),
        ("< LIMIT", "> LIMIT"),
        ("@ek.evaluator", "@ek.evaluator(version=2)"),
    ],
)
def test_the_version_changes_with_anything_that_the_function_refers_to(edit):
    assert version_of(CELL.replace(*edit)) != version_of(CELL)


def test_the_version_ignores_comments_and_what_the_function_does_not_use():
    assert version_of("# A note\n\n" + CELL.replace("100", "200")) == version_of(CELL)


def test_the_version_is_the_same_in_every_process():
    command = [sys.executable, "-c", CELL + "print(check.version)"]
    found = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(found) == 1


@pytest.mark.parametrize("options", ["", "version=1"])
@pytest.mark.parametrize(
    "made",
    [
        "from random import uniform as held",
        "import random; held = random.Random()",
        "import numpy; held = numpy.random.default_rng()",
        "import time; held = time.time()",
        "import datetime; held = datetime.datetime.now()",
        "import time; held = time.monotonic(), time.time_ns()",
        "import requests; held = requests.Session(); held.headers['Authorization'] = os.environ['ROTATED']",
        "import openai; held = openai.OpenAI(api_key=os.environ['ROTATED'], base_url='http://127.0.0.1:9')",
        "held = os.environ['SEARCH_API_KEY']",
        "held = {'Authorization': 'Bearer ' + os.environ['ROTATED']}",
        "held = type('App', (), {})(); held.api_key = os.environ['ROTATED']",
    ],
)
def test_the_version_ignores_generators_clocks_clients_and_keys(made, options, monkeypatch):
    cell = f"import os, evalkit as ek\n{made}\ncheck = ek.evaluator(lambda response: bool(held), {options})"
    versions = set()
    for key in ("first-key-0123456789", "second-key-9876543210"):
        monkeypatch.setenv("ROTATED", key.upper())
        monkeypatch.setenv("SEARCH_API_KEY", key)
        random.seed()
        versions.add(version_of(cell))
    assert len(versions) == 1


@pytest.mark.parametrize(
    ("made", "one", "other"),
    [
        ("import pandas; held = pandas.DataFrame({'word': [%r]})", "refund", "guarantee"),
        (
            "import datetime; held = datetime.datetime.fromisoformat(%r)",
            "2024-01-01T10:00:00.123",
            "2025-01-01T10:00:00.123",
        ),
        ("held = {'prior_authorization': %r}", "required", "not required"),
        ("held = {'key': %r}", "support_prompt_v1", "support_prompt_v2"),
        ("held = {'stop_token': %r}", "<|reserved_special_token_0|>", "<|reserved_special_token_1|>"),
        ("held = {'ANSWER_KEY': %r}", "1A-2B-3C-4D-5A-6B-7C-8D", "1A-2B-3C-4D-5A-6B-7C-8A"),
        ("import ipaddress; held = ipaddress.ip_network(%r)", "192.0.2.0/24", "198.51.100.0/24"),
        ("held = ek.ChatJudge('m', parameters={'temperature': %r})", 0, 1),
        ("import jinja2; held = jinja2.Template(%r)", "Is {{ x }} kind?", "Is {{ x }} true?"),
        ("import pydantic\nclass held(pydantic.BaseModel): n: int = pydantic.Field(le=%r)", 5, 6),
    ],
)
def test_the_version_follows_data_in_a_librarys_object(made, one, other):
    cell = f"import evalkit as ek\n{made}\ncheck = ek.evaluator(lambda response: bool(held), version=1)"
    assert version_of(cell % one) == version_of(cell % one) != version_of(cell % other)


@pytest.mark.parametrize(
    "client",
    [
        "openai.OpenAI(api_key='k', base_url=URL)",
        "openai.AsyncOpenAI(api_key='k', base_url=URL).chat.completions.create",
        "openai.AzureOpenAI(api_key='k', api_version='1', azure_endpoint=URL)",
        "openai.DefaultHttpxClient(base_url=URL)",
        "azure.ai.projects.AIProjectClient(URL, object())",
        "http.client.HTTPConnection(URL.split('/')[2].split('@')[-1])",
    ],
)
def test_the_version_follows_a_clients_server_and_not_its_password(client):
    def at(url):
        made = f"import azure.ai.projects, http.client, openai, evalkit as ek\nURL = {url!r}\nheld = {client}\n"
        return version_of(made + "check = ek.evaluator(lambda response: bool(held), version=1)")

    assert len({at("https://localhost:1/v1"), at("https://localhost:2/v1"), at("https://127.0.0.1:1/v1")}) == 3
    assert at("https://me:one@localhost:1/v1?key=one") == at("https://me:two@localhost:1/v1?key=two")


def test_a_vendors_own_server_adds_nothing_to_the_version_so_stored_work_stands():
    made = "import openai, evalkit as ek\nheld = %s\ncheck = ek.evaluator(lambda response: bool(held), version=1)"
    without_address = "openai.OpenAI.__new__(openai.OpenAI)"
    assert version_of(made % "openai.OpenAI(api_key='k')") == version_of(made % without_address)


def test_a_parameter_that_reads_no_column_is_named_and_refused_if_it_leaves_nothing_to_check():
    def clean(response: str, forbidden: str = "", longest=100):
        return len(response) <= longest and not (forbidden and forbidden in response)

    data = [{"response": "The secret", "forbidden_word": "secret"}]
    with pytest.raises(ek.InputError, match=r"no column as 'forbidden'.*Did you mean 'forbidden_word'"):
        ek.evaluate(data, [clean])
    mapped = ek.define(data, [clean], mapping={"forbidden": "forbidden_word"})
    assert outcomes(ek.evaluate(data, mapped)) == {"fail": 1}
    assert re.findall(r"no column as '(\w+)'", repr(mapped.check(data))) == ["longest"]
    assert outcomes(ek.evaluate(data, [functools.partial(clean, forbidden="")])) == {"pass": 1}
    assert outcomes(ek.evaluate([{"response": "The secret", "topic": "keys"}], [clean])) == {"pass": 1}


def test_a_declared_version_does_not_hide_an_edited_constant():
    versioned = CELL.replace("@ek.evaluator", "@ek.evaluator(version=1)")
    assert version_of(versioned.replace("= 10,", "= 11,")) != version_of(versioned)


def test_the_version_follows_an_array():
    def near(weights):
        return ek.evaluator(lambda response: weights[2000]).version

    changed = np.zeros(5000)
    changed[2000] = 1
    assert near(np.zeros(5000)) == near(np.zeros(5000)) != near(changed)


@pytest.mark.parametrize("source", ["import {0}\ndef f(response):\n", "def f(response):\n    import {0}\n"])
def test_a_module_in_the_current_folder_is_imported_and_its_helpers_count(source, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_checks.py").write_text(source.format("my_limits") + "    return my_limits.SHORT > len(response)\n")
    found = []
    for limit in (1, 100):
        Path("my_limits.py").write_text(f"SHORT = {limit}\n")
        found += scores(ek.evaluate(rows(1), ["my_checks:f"]))
        del sys.modules["my_checks"], sys.modules["my_limits"]
    assert found == [0, 1]
    with pytest.raises(ek.InputError, match="Cannot import the evaluator 'absent:f'"):
        ek.evaluate(rows(1), ["absent:f"])


def test_a_function_is_not_called_twice_even_if_it_keeps_count():
    seen = []

    @ek.evaluator(version=1)
    def counts(response):
        seen.append(response)
        return 1 / (len(seen) != 2)

    assert outcomes(ek.evaluate(rows(4), [counts], "run")) == {"pass": 3, "error": 1}
    assert outcomes(ek.evaluate(rows(4), [counts], "run")) == {"pass": 4}
    assert all(result.reused for result in ek.evaluate(rows(4), [counts], "other").results)
    assert len(seen) == 5


def test_async_functions_overlap_and_plain_ones_do_when_asked():
    sixteen, four, threads = asyncio.Barrier(16), threading.Barrier(4, timeout=20), set()

    async def waits(response):
        return await asyncio.wait_for(sixteen.wait(), 20) < 16

    def alone(response):
        threads.add(threading.current_thread())
        return True

    blocks = ek.evaluator(lambda response: four.wait() < 4, concurrency=4)
    assert outcomes(ek.evaluate(rows(16), [waits, blocks, alone])) == {"pass": 48}
    assert threads == {threading.current_thread()}


def test_stopping_keeps_the_calls_that_a_function_has_begun():
    stop, begun = threading.Event(), []

    @ek.evaluator(concurrency=4)
    def slow(response):
        begun.append(response)
        stop.set()
        time.sleep(0.3)
        return True

    assert outcomes(ek.evaluate(rows(40), [slow], stop=stop))["pass"] == len(begun) < 40


def test_an_interrupt_keeps_what_is_done():
    seen = []

    def interrupted(response):
        seen.append(response)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        ek.evaluate(rows(9), [interrupted], "run")
    assert outcomes(ek.load_run("run")) == {"pass": 3, "missing": 6}


@pytest.mark.parametrize(
    ("returned", "outcome", "score"),
    [
        (True, "pass", 5),
        (np.False_, "fail", 1),
        (3, "pass", 3),
        (np.float32(2.5), "fail", 2.5),
        (Decimal(4), "pass", 4),
        (ek.Verdict(2, passed=np.True_, details={"found": ["a"]}), "pass", 2),
        *[(bad, "error", None) for bad in (None, "4", {"score": 4}, 6, float("nan"), np.ones(2), ek.Verdict())],
        *[(ek.Verdict(4, details=bad), "error", None) for bad in ({"x": float("inf")}, {"x": {1}}, 3)],
        (ek.Verdict(passed="no"), "error", None),
    ],
)
def test_what_a_function_may_return(returned, outcome, score):
    [result] = ek.evaluate(rows(1), [ek.evaluator(lambda response: returned, scale=(1, 5))]).results
    assert (result.outcome, result.score) == (outcome, score)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: Path("/no such/folder/rules.txt").read_text(), "FileNotFoundError: .*: 'rules.txt'"),
        (lambda: sys.exit("See /home/me/app/log.txt\nTraceback"), "SystemExit: See log.txt"),
        (lambda: sys.exit(r"See C:\Users\me\log.txt for 1/2/3"), "SystemExit: See log.txt for 1/2/3"),
    ],
)
def test_an_exception_is_an_errored_row_without_traceback_or_folder(fault, reason):
    [result] = ek.evaluate(rows(1), [lambda response: fault()]).results
    assert result.outcome == "error"
    assert re.fullmatch(reason, result.reason)


def test_lower_may_be_better():
    @ek.evaluator(name="errors", scale=(0, 10), threshold=1, higher_is_better=False)
    def count(id):
        return id

    assert [result.outcome for result in ek.evaluate(rows(3), [count]).results] == ["pass", "pass", "fail"]
    assert count(7) == 7


def test_async_functions_partials_and_thread_bound_objects_work():
    database = sqlite3.connect(":memory:")

    async def awaited(response, **rest):
        return True

    def longer(response, than):
        return database.execute("SELECT length(?) > ?", [response, than]).fetchone()[0]

    assert scores(ek.evaluate(rows(1), [awaited, functools.partial(longer, than=99)])) == [1, 0]


def test_a_function_gets_its_own_copy_and_text_where_it_asks_for_text():
    def empties(context):
        return bool(context.pop())

    def reads(response: str, context):
        return (response, context) == ("Hello", ["one"])

    data = [{"response": [{"role": "assistant", "content": "Hello"}], "context": ["one"]}]
    assert scores(ek.evaluate(data, [empties, reads])) == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 1}, "Did you mean 'threshold'"),
        ({"scale": (5, 1)}, "lowest and highest"),
        ({"scale": (0, float("inf"))}, "lowest and highest"),
        ({"threshold": 3}, "not a number on its scale"),
        ({"concurrency": 0}, "1 or more"),
        ({"higher_is_better": "no"}, "True or False"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ek.InputError, match=message):
        ek.evaluator(**options)(lambda response: True)


def test_a_function_named_by_its_module_is_run_as_last_saved():
    passed = []
    for verdict in ("True", "False"):
        Path("edited_checks.py").write_text(f"def check(response):\n    return {verdict}")
        passed.append(ek.evaluate([{"response": "A."}], ["edited_checks:check"]).results[0].outcome)
    assert passed == ["pass", "fail"]
