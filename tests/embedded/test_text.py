import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.evaluators import embedded
from evalkit.evaluators.embedded import dates, models, terms, text
from evalkit.evaluators.embedded.models import one_to_five
from tests.embedded.judges import judge

PIECES = ["Ship", "it", "3", "p.m.", ". ", "? ", "。", " ", "\n", "\r\n", "- ", "**", "|", ":", "[1]", "# ", "a" * 300]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_sentences_are_short_exact_substrings(source):
    for sentence in text.sentences(source):
        assert sentence.raw in source and 0 < len(sentence.raw) <= text.LONGEST


@given(st.lists(st.sampled_from(["tent", "Pole.", "12,", "mat?", "bag\n"]), max_size=400))
def test_splitting_loses_no_word(words):
    assert " ".join(sentence.raw for sentence in text.sentences(" ".join(words))).split() == " ".join(words).split()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Order by 1 p.m. Eastern. It ships at 5 p.m. We email you.", 3),
        ("Dr. Lee charges $4.50, e.g. for a refill. Ask J. K. Smith.", 2),
        ("It is free.[1] It is quick. [doc2]", 2),
        ("A line that was\nwrapped by an editor.", 1),
        ("1. Sleep quality 2. Endocrine health 3. Mood", 3),
        ("It takes 2. Then it stops.", 2),
        ("返品できます。送料は無料です。", 2),
    ],
)
def test_sentences_end_where_a_reader_ends_them(source, expected):
    assert len(text.sentences(source)) == expected


@pytest.mark.parametrize(
    ("claim", "source", "missing"),
    [
        ("two weeks", "14 days", []),
        ("twenty-one", "21", []),
        ("1200 dollars", "$1,200.00", []),
        ("5 pm", "17:00", []),
        ("15 minutes", "a quarter of an hour", []),
        ("12 hours on one charge", "12 hours", []),
        ("5-7 weeks", "5 to 7 business days", ["5 weeks", "7 weeks"]),
        ("1.8 pounds", "1.8 kg", ["1.8 pounds"]),
        ("Report it to IC3", "Report it", []),
        ("-9 degrees", "9 degrees", ["-9"]),
        ("5/2", "2/5", ["2.5"]),
        ("六十日以内、月額五万円", "30日以内、月額3万円", ["60", "50000"]),
        ("3日です", "三日です", []),
        ("1万8000円、4千円、八万円、1億2,000万人", "18,000円、4,000円、80,000円、120000000人", []),
        ("令和元年と平成三十年", "2019年と二〇一八年", []),
        ("1万9000円、令和6年", "18,000円、2023年", ["19000", "2024"]),
        ("$12", "£12", ["$12"]),
        ("one week", "3 weeks, with an email", ["1 week"]),
    ],
)
def test_figures_are_compared_by_value_and_unit(claim, source, missing):
    assert [str(quantity) for quantity in terms.missing_quantities(claim, source)] == missing


@pytest.mark.parametrize(
    ("claim", "source", "missing"),
    [
        ("Open Monday to Saturday.", ["Open Monday to Friday.", "Call us.", "The shop opens on Saturday."], True),
        ("Open Monday to Saturday.", ["Mon-Fri: 9 to 5", "Sat: 9 to 12"], False),
        ("Open on Wednesdays.", ["Open on weekdays.", "Sunday is for rest."], False),
        ("Closed on Sunday.", ["Open Monday to Friday."], False),
        ("It ends in April.", ["It ends in March."], True),
        ("It runs from June to August.", ["It starts in June and will run through August."], False),
        ("It ends in April.", ["It starts in March and ends on 2031-04-09."], False),
        ("May I say that it ends in spring?", ["It ends in March."], False),
        ("受付は月曜日から土曜日です。", ["受付は月〜金です。"], True),
        ("受付は火曜日です。", ["受付は平日です。"], False),
    ],
)
def test_days_and_months_are_compared_like_figures(claim, source, missing):
    assert bool(dates.missing_date(claim, source)) == missing


def test_a_foreign_name_in_an_english_row_needs_no_further_model():
    row = {"query": "Who wrote the novel?", "response": "Лев Толстой", "ground_truth": ["Tolstoy", "村上春樹"]}
    assert embedded.team(row) is models.ENGLISH
    assert embedded.team(row | {"response": "トルストイが書きました。"}) is models.MULTILINGUAL
    assert embedded.team(row | {"query": "その小説を書いたのは誰ですか？"}) is models.MULTILINGUAL


def test_inflections_share_a_stem():
    assert terms.words("adding shipped boxes policies addresses") == terms.words("add ship box policy address")


@given(st.floats(-50, 50))
def test_the_pass_mark_is_exactly_three(odds):
    assert 1 <= one_to_five(odds) <= 5 and (one_to_five(odds) >= 3) == (odds >= 0)


@pytest.mark.parametrize(
    ("query", "response"),
    [
        ("SKU?", "XJ-4410/B"),
        ("Who wrote it?", "Gabriel García Márquez"),
        ("Quick question: granite boots, size up or true to size?", "Size up."),
        ("How do you write Tokyo?", "It is written 東京 in Japanese."),
        ("What is the motto?", 'It is "liberté, égalité, fraternité".'),
        ("Packing list?", "boots, socks, jacket, gloves, headlamp, compass, whistle"),
        ("Is Jamba Juice a chain?", "Yes."),
        ("Show the code", "```\nvar el = la.del(los)\n```"),
    ],
)
def test_names_codes_and_quoted_words_are_english(query, response):
    row = {"query": query, "response": response}
    assert embedded.team(row) is models.ENGLISH and judge("relevance").unserved(row) is None


@pytest.mark.parametrize(
    "foreign",
    [
        "Der Versand ist kostenlos und dauert drei Tage.",
        "El envío es gratis para los socios.",
        "La livraison est gratuite pour les membres.",
        "Доставка занимает три дня.",
        "配送には3日かかります。",
    ],
)
@pytest.mark.parametrize("role", ["query", "response", "context"])
def test_no_english_only_model_scores_another_language(foreign, role):
    row = {"query": "What does it cost?", "response": "It is free.", "context": ["Shipping is free."]}
    row[role] = [foreign] if role == "context" else foreign
    assert embedded.team(row) is models.MULTILINGUAL and judge("groundedness").unserved(row) is None


@pytest.mark.parametrize(
    ("row", "clause"),
    [
        ({"response": "டெலிவரி மூன்று நாட்கள் ஆகும்."}, "Tamil"),
        (
            {"response": "Mae'r siop ar agor bob dydd ac mae croeso i chi ddychwelyd unrhyw nwyddau o fewn mis."},
            "Welsh",
        ),
        ({"response": "तपाईंले प्रयोग नगरिएको सामान तीस दिनभित्र फिर्ता गर्न सक्नुहुन्छ।"}, "Nepali"),
        ({"response": "Unaweza kurudisha viatu ndani ya siku tisini."}, "Swahili"),
        ({"response": "Yes.", "context": ["word " * 30_000] * 2}, "over the limit of 200,000"),
    ],
)
def test_what_no_model_can_read_is_refused(row, clause):
    with pytest.raises(ek.InputError, match=clause):
        ek.evaluate([{"context": "It is."} | row], ["groundedness"])


def test_a_list_of_foreign_names_is_served():
    fruit = "Fruits include açaí, cupuaçu, graviola, cajá, maracujá, goiaba, jabuticaba and pitanga."
    assert judge("relevance").unserved({"query": "Which fruits?", "response": fruit}) is None


def test_the_docs_and_reports_quote_one_set_of_figures():
    page = (Path(__file__).parents[2] / "docs/embedded-judge.md").read_text(encoding="utf-8")
    for evaluator, sets in json.loads(Path(embedded.__file__).with_name("agreement.json").read_bytes()).items():
        for each in sets:
            figures = "{rows} | {judge:.2f} | {good_passed:.0%} | {bad_failed:.0%} | {overlap:.2f} |".format_map(each)
            assert f"| {evaluator} | {each['set']} | {figures}" in page
        assert f"{sets[0]['judge']:.0%} of the time on {sets[0]['set']} (" in judge(evaluator).note
