"""What is wrapped round an answer does not matter, its symbols do, and a check has to be able to pass and to fail."""

import json

import pytest

import evalkit as ek

SHORT = ["label_match", "f1_score", "rouge_score"]
SCHEMA = {"type": "object", "required": ["city"]}
CALL = {"name": "dim", "arguments": {"lamp": 1}}
FENCE = "`" * 3


def results(rows, evaluators, **parameters):
    definition = ek.define(rows, evaluators, parameters={evaluators[0]: parameters})
    return ek.evaluate(rows, definition, progress=False).results


def answers(*pairs):
    return [{"id": at, "response": given, "ground_truth": right} for at, (given, right) in enumerate(pairs)]


def test_wrapping_and_width_do_not_matter():
    wrapped = ["**B+**", "`B+`", '"B+".', "“B+”", "「Ｂ＋」", "(B+)", "**[B+]**", "## B+", f"{FENCE}text\nB+\n{FENCE}"]
    rows = answers(*((given, "B+") for given in wrapped), ("ＵＳＢ　２", "USB 2"), ("C)", "(C)"))
    assert {result.score for result in results(rows, [*SHORT, "bleu_score", "gleu_score"])} == {1}


def test_a_symbol_that_carries_the_meaning_does():
    pairs = [("A-", "A+"), ("AB+", "AB"), ("C#", "C++"), ("$5", "€5"), ("5 €", "5 £"), ("$5", "5%"), ("10²", "102")]
    assert {result.score for result in results(answers(*pairs), SHORT)} == {0}
    assert all(result.score < 1 for result in results(answers(("x > y", "x < y")), SHORT))
    assert results(answers(("(0, 1)", "[0, 1]")), ["label_match"])[0].outcome == "fail"


def test_a_figure_without_its_unit_still_overlaps():
    assert {result.score for result in results(answers(("$5", "5"), ("5 €", "€5"), ("5 %", "5%")), SHORT[1:])} == {1}


def test_several_options_are_told_from_several_acceptable_answers():
    rows = answers(("c, a", ["a", "c"]), ("**A** and **C**", ["a", "c"]), ("a", ["a", "c"]), ("a,b,c", ["a", "c"]))

    def passed(rows, **parameters):
        return [result.outcome == "pass" for result in results(rows, ["label_match"], **parameters)]

    assert passed(rows, references="all") == [True, True, False, False]
    assert passed(rows, references="any") == [False, False, True, False]
    assert passed(answers(("NYC", ["New York", "NYC"]))) == [True]
    for unclear in (rows[2:3], answers(("fees, refunds", ["refunds", "fees"]))):
        with pytest.raises(ek.InputError, match="any one of its labels or all"):
            passed(unclear)


def test_json_is_found_beside_and_inside_other_fences():
    value = {"body": f"Type:\n{FENCE}\n1\n{FENCE}"}
    block = f"{FENCE}json\n{json.dumps(value)}\n{FENCE}"
    given = [
        block,
        f"{FENCE}sh\nls\n{FENCE}\n{block}\n{FENCE}\n42\n{FENCE}",
        f"`{FENCE}md\n{block}\n`{FENCE}",
        block * 2,
    ]
    scored = results(answers(*((each, value) for each in given)), ["json_match"])
    assert [result.outcome for result in scored] == ["pass", "pass", "pass", "fail"]


@pytest.mark.parametrize(
    ("evaluator", "parameters", "expected", "why"),
    [
        ("json_match", {"schema": {"name": "trip", "schema": SCHEMA}}, [], "'schema' is no keyword"),
        ("json_match", {"schema": {"type": "object", "require": ["city"]}}, [], "'require' is no keyword"),
        ("json_match", {"schema": {"city": "string"}}, [], "constrains nothing"),
        ("json_match", {"schema": {"title": "Trip", "properties": {}}}, [], "constrains nothing"),
        ("regex_match", {"patterns": ["yes|"]}, [], "matches every answer"),
        ("tool_calls_match", {"only": ["dim", "dimm"]}, [CALL], "'dimm' in only.*Did you mean 'dim'"),
        ("tool_calls_match", {}, [{"name": "dim", "lamp": 2}], "'lamp' in expected_tool_calls"),
        ("tool_calls_match", {}, [{"function": {"name": "dim", "wanted": "lamp 2"}}], "'wanted' in"),
        ("tool_calls_match", {}, [{"name": "dim", "expected_args": {"name": "x"}}], "not a list of calls"),
        ("tool_calls_match", {}, ["dim(lamp=1)"], "not a list of calls"),
    ],
)
def test_a_check_that_cannot_fail_or_cannot_pass_is_refused(evaluator, parameters, expected, why):
    with pytest.raises(ek.InputError, match=why):
        results([{"response": "{}", "tool_calls": [CALL], "expected_tool_calls": expected}], [evaluator], **parameters)


def test_only_may_name_a_tool_that_is_defined_and_rightly_never_called():
    row = {"tool_calls": [CALL], "expected_tool_calls": [], "tools": [{"name": "unlock"}]}
    assert results([row], ["tool_calls_match"], only=["unlock"])[0].reason == "No call was expected or made."


def test_a_typographers_apostrophe_or_minus_is_the_plain_one_in_a_label():
    assert {result.score for result in results(answers(("O’Neil", "O'Neil"), ("−5", "-5")), ["label_match"])} == {1}


def test_a_space_between_digits_is_part_of_a_label():
    scored = results(answers(("1 1/2", "11/2"), ("New York", "NewYork")), ["label_match"])
    assert [result.outcome for result in scored] == ["fail", "pass"]


@pytest.mark.parametrize("reference", ["{{ground_truth}}", ""])
def test_a_string_check_that_would_end_every_row_alike_is_refused(reference):
    with pytest.raises(ek.InputError, match=r"names no column|end alike"):
        results(answers(("Paris", "Paris")), ["string_check"], operation="like", reference=reference)


@pytest.mark.parametrize("pattern", ["{{ ground_truth }}", "{{item.ground_truth}}"])
def test_a_pattern_reads_the_reference_however_its_slot_is_spelt(pattern):
    scored = results(answers(("In Paris", "Paris"), ("x", "Rome")), ["regex_match"], patterns=[pattern])
    assert [result.outcome for result in scored] == ["pass", "fail"]
