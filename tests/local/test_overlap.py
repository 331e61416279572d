import re

import nltk
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from nltk.translate import bleu_score, gleu_score

import evalkit as ek
from evalkit.evaluators import overlap, tokens
from evalkit.evaluators.catalogue import builtins
from evalkit.evaluators.registry import evaluator_for
from tests.local.helpers import INPUTS, outcomes, scores

METRICS = ["f1_score", "bleu_score", "gleu_score", "rouge_score"]
PIECES = """tent Tent isn't don't we'll it's boys' cannot gonna $15 1,000 3.5 9:30 50% (free) "quoted" 'single' e-mail
a@b.c yes, no; what? go! -- ... [1] <b> *so* x/y I'M R&D note:"""
WORDS = st.lists(st.sampled_from("abcde"), min_size=1, max_size=12)


def metric(name, **parameters):
    return evaluator_for(builtins()[name], parameters).score


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES.split()), min_size=1, max_size=8), st.sampled_from(["", ".", '."', ".)"]))
def test_a_sentence_splits_as_nltk_splits_it(words, ending):
    sentence = " ".join(words) + ending
    assert tokens.bleu_words(sentence) == nltk.NLTKWordTokenizer().tokenize(sentence)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It ships. Ask Dr. Lee at 9 a.m. today.", "It ships . Ask Dr. Lee at 9 a.m. today ."),
        ("It costs 30. Then pay J. Smith.", "It costs 30 . Then pay J. Smith ."),
        ("It’s 3.5 kg, or $9 (2 days).", "It ’ s 3.5 kg , or $ 9 (2 days ) ."),
    ],
)
def test_several_sentences_and_curly_quotes_split_as_recorded_from_azure_ai_evaluation(text, expected):
    assert tokens.bleu_words(text) == expected.split()


@settings(max_examples=300)
@given(WORDS, WORDS)
def test_bleu_and_gleu_equal_nltks(answer, reference):
    assume(answer != reference)
    pair = " ".join(answer), " ".join(reference)
    bleu = bleu_score.sentence_bleu([reference], answer, smoothing_function=bleu_score.SmoothingFunction().method4)
    assert metric("bleu_score")(*pair).score == pytest.approx(bleu, abs=1e-9)
    assert metric("gleu_score")(*pair).score == pytest.approx(gleu_score.sentence_gleu([reference], answer))


@given(WORDS, WORDS)
def test_rouge_l_equals_its_slow_definition(answer, reference):
    row = [0] * (len(reference) + 1)
    for word in answer:
        above, row = row, [0]
        for at, other in enumerate(reference):
            row.append(above[at] + 1 if word == other else max(above[at + 1], row[at]))
    expected = 2 * row[-1] / (len(answer) + len(reference))
    assert metric("rouge_score", rouge_type="rougeL")(" ".join(answer), " ".join(reference)).score == pytest.approx(
        expected
    )


@given(st.text(), st.text())
def test_any_text_scores_within_the_scale(answer, reference):
    verdicts = [metric(name)(answer, reference) for name in ("f1_score", "bleu_score", "gleu_score")]
    verdicts += [metric("rouge_score", rouge_type=kind)(answer, reference) for kind in overlap.ROUGE_TYPES]
    assert all(0 <= verdict.score <= 1 for verdict in verdicts)


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [
        ("No. We don't rent skis, sorry!", "We do not rent skis.", [0.545455, 0.085161, 0.205882, 0.5]),
        ("It’s ready at the café.", "It's ready at the cafe.", [0.5, 0.164181, 0.266667, 0.833333]),
        (
            "Take the night train to Kyoto (京都) and walk from the station.",
            "Take the train to Kyoto.",
            [0.571429, 0.110445, 0.185185, 0.625],
        ),
        ("?!", "yes", [0.0, 0, 0.0, 0.0]),
    ],
)
def test_scores_equal_those_recorded_from_azure_ai_evaluation(answer, reference, expected):
    run = ek.evaluate([{"response": answer, "ground_truth": reference}], METRICS)
    assert scores(run) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("frame", ["{}", "It is {} in all.", "答えは{}です"])
@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("1.5", "15"),
        ("$10.00", "$1,000"),
        ("-5", "5"),
        ("−5", "5"),
        ("2-3", "23"),
        ("2–3", "2.3"),
        ("5/2", "52"),
        (".5", "5"),
        ("-$5", "$5"),
        ("9:30", "930"),
        ("-₹500", "₹500"),
        ("-US$500", "US$500"),
        ("UTC-5", "UTC+5"),
        ("< 5", "> 5"),
        ("10~20", "1020"),
        ("1.5e-3", "1.5e3"),
        ("2^10", "210"),
        ("▲5", "5"),
    ],
)
def test_a_wrong_figure_never_gets_a_perfect_score(frame, answer, reference):
    verdicts = [metric(name, rouge_type="rougeL")(frame.format(answer), frame.format(reference)) for name in METRICS]
    assert max(verdict.score for verdict in verdicts) < 1


@pytest.mark.parametrize(("answer", "reference"), [("1,000 kg.", "1000 kg"), ("a.", "A"), ("2–3 days", "2-3 days")])
def test_another_way_to_write_it_still_matches(answer, reference):
    assert metric("f1_score")(answer, reference).score == 1


@given(st.text().filter(str.strip))
def test_identical_texts_score_1(text):
    assert {metric(name, rouge_type="rouge2")(text, text).score for name in METRICS} == {1}


@pytest.mark.parametrize("name", METRICS)
def test_japanese_is_ranked_sensibly(name):
    same, near, unrelated, other_width = scores(ek.evaluate(INPUTS / "14-japanese-overlap.jsonl", [name]))
    assert (same, unrelated, other_width) == (1, 0, 1)
    assert 0.5 < near < 1


@pytest.mark.parametrize("text", ["帐篷三十天内可以退货", "Палатку можно вернуть", "คืนเต็นท์ได้", "तम्बू वापस करें"])
def test_other_scripts_have_words_too(text):
    assert metric("rouge_score", rouge_type="rouge2")(text, text + "!").score == 1


def test_meteor_asks_for_wordnet_and_then_counts_synonyms(tmp_path, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    data = [{"response": "my hut leaks", "ground_truth": "my shack leaks"}]
    with pytest.raises(ek.InputError, match=r"nltk\.downloader wordnet"):
        ek.evaluate(data, ["meteor_score"])

    files = {f"{kind}.{part}": "" for kind in ("index", "data") for part in ("noun", "verb", "adj", "adv")}
    files |= {f"{part}.exc": "" for part in ("noun", "verb", "adj", "adv")} | {"index.sense": ""}
    files["lexnames"] = "00 noun.artifact 1\n"
    files["data.adj"] = "  1 WordNet 3.0 Copyright\n"
    files["data.noun"] = "00000000 00 n 02 hut 0 shack 0 000 | a small shelter\n"
    files["index.noun"] = "hut n 1 0 1 0 00000000\nshack n 1 0 1 0 00000000\n"
    (folder := tmp_path / "corpora/wordnet").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(content)
    assert scores(ek.evaluate(data, ["meteor_score"])) == pytest.approx([1 - 0.5 / 27])


def test_rows_without_a_reference_are_skipped_and_an_empty_answer_fails():
    run = ek.evaluate(INPUTS / "09-partial-ground-truth.jsonl", ["string_check"])
    assert outcomes(run) == {"pass": 1, "fail": 1, "skipped": 4}


@pytest.mark.parametrize(
    ("operation", "expected"),
    [("eq", [1, 0, 0]), ("ne", [0, 1, 1]), ("like", [1, 1, 0]), ("ilike", [1, 1, 1])],
)
def test_string_check_operations(operation, expected):
    data = [
        {"response": answer, "ground_truth": "{{item.x}} é"}
        for answer in ("{{item.x}} é", "a {{item.x}} é", "{{ITEM.X}} É")
    ]
    definition = ek.define(data, ["string_check"], parameters={"string_check": {"operation": operation}})
    assert scores(ek.evaluate(data, definition)) == expected


def test_regex_match_takes_the_reference_literally_and_skips_rows_without_one():
    data = [{"response": "Total: 1x5", "ground_truth": truth} for truth in ("1x5", "1.5", None)]
    patterns = {"regex_match": {"patterns": ["^never", "Total: {{ground_truth}}$"]}}
    run = ek.evaluate(data, ek.define(data, ["regex_match"], parameters=patterns))
    assert [result.outcome for result in run.results] == ["pass", "fail", "skipped"]


@pytest.mark.parametrize(
    ("name", "parameters", "advice"),
    [
        ("regex_match", {"patterns": ["("]}, "not a regular expression"),
        ("regex_match", {"patterns": []}, "Give a list"),
        ("rouge_score", {"rouge_type": "rougeX"}, "rouge1"),
        ("string_check", {"operation": "gt"}, "ilike"),
        ("fluency", {}, "ek.ChatJudge("),
        ("violence", {}, "ek.Foundry()"),
    ],
)
def test_what_cannot_run_here_is_refused_with_what_to_do(name, parameters, advice):
    data = [{"query": "q", "response": "a", "ground_truth": "b"}]
    with pytest.raises(ek.InputError, match=re.escape(advice)):
        ek.define(data, [name], parameters={name: parameters}).check(data)
