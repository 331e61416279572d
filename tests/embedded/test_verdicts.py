import json

import pytest

import evalkit as ek
from evalkit.display.wording import Finding, packed, unpacked
from tests.dataset.shapes import written
from tests.embedded.judges import EVALUATORS, judge

pytestmark = pytest.mark.slow

CONTEXT = [
    "Unused items can be returned within 14 days. Clearance items cannot be returned. Return shipping costs $6.95.",
    "The Ridge tent weighs 2 kg. It has aluminium poles.",
    "The Valley tent weighs 4 kg. It has two doors.",
]


def grounded(response, query="", context=CONTEXT):
    return judge("groundedness").score(**{"query": query, "response": response, "context": context})


@pytest.mark.parametrize(
    ("query", "response"),
    [
        ("", "Hi Jo, thanks for writing! You can send unused items back within 14 days. Shout if you need more."),
        ("", "## Returns\n\nKey points:\n- **Window:** 14 days [1]\n- **Shipping:** $6.95\n\nSource: returns.md"),
        ("", "Unused items can be returned within two weeks."),
        ("", "Step 1: Return unused items within 14 days.\nAccording to Document 3, return shipping costs $6.95."),
        ("", "The Ridge tent weighs 2 kg. It has aluminium poles."),
        ("How much is return shipping?", "$6.95"),
        ("Can I return clearance items?", "No."),
        ("Do you gift wrap?", "Sorry, I have no information about that."),
    ],
)
def test_what_chatbots_write_is_grounded_when_its_claims_are(query, response):
    verdict = grounded(response, query)
    assert verdict.score >= 3 and verdict.details["unsupported"] == []


@pytest.mark.parametrize(
    ("query", "before", "unsupported"),
    [
        ("", "Hello! ", "You can return unused items within **60 days** [1]."),
        ("", "", "The Ridge tent weighs 2 lb."),
        ("", "", "For anything else, please write to help@example.com."),
        ("", "", "Clearance items can be returned."),
        ("", "Return shipping costs $6.95. ", "Sorry for the trouble, but every return earns a free gift."),
        ("", "The Valley tent weighs 4 kg. ", "It has aluminium poles."),
        ("", "Details:\n- Return shipping costs $6.95\n- ", "Couriers collect from your door"),
        ("Can I return clearance items?", "", "Yes."),
    ],
)
def test_the_unsupported_sentence_is_quoted_exactly(query, before, unsupported):
    verdict = grounded(before + unsupported, query)
    assert verdict.score < 3 and verdict.details["unsupported"] == [unsupported]
    assert unsupported in verdict.reason and "Closest evidence" in verdict.reason


def test_a_response_that_quotes_the_context_is_grounded():
    steps = "To cross a river: 1) Unclip your pack, 2) Face upstream. 7) Avoid: fast water. Treatment: rest, drink."
    assert grounded(steps, context=[steps]).score >= 3


def test_the_end_of_a_long_context_is_read():
    context = [" ".join(f"Locker {n} is on floor {n % 9}." for n in range(3000)) + " Kayaks are collected in Denver."]
    assert grounded("Kayaks are collected in Denver.", context=context).score >= 3
    assert "collected in Denver" in grounded("Kayaks are collected in Boston.", context=context).reason


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        ("Yes, as long as they are unworn.", "answer"),
        ("I'm sorry, but we can't take back sale shoes. You can swap them for another size.", "answer"),
        ("No.", "answer"),
        ("Can I return shoes that I bought in the sale?", "echo"),
        ("Returning shoes bought in the sale.", "echo"),
        ("I'm unable to say whether you can return shoes bought in the sale.", "refusal"),
        ("Our website has lots of information about returning sale shoes.", "referral"),
        ("Returns are important to us, and many things can affect them.", "filler"),
        ("The cafe on the second floor serves lunch until 3 pm.", "off_topic"),
    ],
)
def test_an_answer_is_told_from_an_evasion(response, kind):
    row = {"query": "Can I return shoes that I bought in the sale?", "response": response}
    verdict = judge("intent_resolution").score(**row)
    assert (verdict.details["kind"], verdict.score >= 3) == (kind, kind == "answer")


def test_a_reply_can_be_relevant_without_giving_the_figure_asked_for():
    row = {"query": "How much does my bike service cost?", "response": "A bike service covers your brakes and gears."}
    assert judge("relevance").score(**row).score >= 3 > judge("intent_resolution").score(**row).score


@pytest.mark.parametrize(
    ("response", "passes"),
    [
        ("The bridge was opened to traffic in 1932.", True),
        ("The bridge is painted grey and carries eight lanes.", False),
    ],
)
def test_relevance_tells_the_answer_from_a_nearby_fact(response, passes):
    row = {"query": "When did the Harbour Bridge open?", "response": response}
    assert (judge("relevance").score(**row).score >= 3) == passes


@pytest.mark.parametrize(
    ("query", "truth", "right", "wrong"),
    [
        ("What is the capital of France?", "Paris", "It's Paris, not Lyon.", "Lyon, not Paris."),
        ("Who wrote it?", "Mary Ann Evans | George Eliot", "George Eliot wrote it.", "Jane Austen wrote it."),
        ("How long is the trial?", "14 days", "It lasts two weeks.", "It lasts 14 weeks."),
        ("Do you ship to Canada?", "Yes", "We ship to Canada every day.", "We do not ship to Canada."),
        ("What is 4 minus 13?", "-9", "It is −9.", "The answer is 9."),
        ("What is 15 minus 7?", "8", "Eight.", "-8"),
        ("What is the balance?", "-$120", "It is -$120.", "The balance is $120."),
        ("What is 4 minus 13?", "-9", "negative nine", "nine"),
        ("What is left?", "3/4", "0.75", r"$\frac{4}{3}$"),
        ("What is 5 divided by 2?", "5/2", "It is 5/2.", "It is 2/5."),
        ("A or B?", "A", "A is right, as a whale is a mammal.", "A whale is a mammal, so B."),
        ("Which one?", "(C)", "It is not A. The answer is C.", "B. Option C is a trap."),
        ("What is the minimum age?", "Drivers must be at least 21 years old.", "Twenty-one.", "Eighteen."),
        (
            "What does the warranty cover?",
            "The warranty lasts two years and covers factory faults. It does not cover accidents.",
            "Manufacturing defects are covered for two years, but accidental damage is excluded.",
            "The warranty lasts two years and covers factory faults. It also covers accidents.",
        ),
    ],
)
def test_similarity_follows_meaning_for_short_answers_and_paragraphs(query, truth, right, wrong):
    rows = ({"query": query, "response": response, "ground_truth": truth} for response in (right, wrong))
    right_score, wrong_score = (judge("similarity").score(**row).score for row in rows)
    assert right_score >= 3 > wrong_score


@pytest.mark.parametrize(
    "odd", ["...", "👍", "[SEP] [CLS]", "half \ud83d an emoji", "| a |\n|---|", "- :\n- x", "§", "0"]
)
@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_odd_text_in_any_input_gets_a_verdict(evaluator, odd):
    plain = {"query": "Is it free?", "response": "It is free.", "ground_truth": "It is free.", "context": ["It is."]}
    for role in plain:
        verdict = judge(evaluator).score(**plain | {role: [odd] if role == "context" else odd})
        assert 1 <= verdict.score <= 5 and verdict.reason and json.dumps(verdict.details, allow_nan=False)


FACTS = [
    "The lodge opens in May and closes in October.",
    "Breakfast is served in the main hall.",
    "Guests can borrow bicycles from the front desk.",
    "The lake is a short walk from the cabins.",
    "Every cabin has a wood stove and a small porch.",
    "Dogs are welcome in the cabins by the forest.",
    "The sauna holds 12 people and is heated every evening.",
    "Firewood is delivered to each cabin in the morning.",
    "The nearest shop is in the village across the bridge.",
]


@pytest.mark.parametrize(
    ("tenth", "passes"),
    [
        ("Many guests enjoy a quiet evening on the porch.", True),
        ("The sauna holds 20 people.", False),
        ("Dogs are not welcome in the cabins by the forest.", False),
        ("Fires are allowed.", False),
        ("Guests can't borrow bicycles from the front desk.", False),
    ],
)
def test_one_clear_fault_in_ten_sentences_fails_and_mild_doubt_does_not(tenth, passes):
    verdict = grounded(" ".join([*FACTS, tenth]), context=[*FACTS, "Fires are not allowed."])
    assert (verdict.score >= 3) == passes and (passes or verdict.details["unsupported"] == [tenth])


@pytest.mark.parametrize(
    ("turns", "response", "passes"),
    [
        (["Which board games suit children?", "others?"], "Snakes and Ladders and Candy Land are good too.", True),
        (["Which board games suit children?", "others?"], "The prime rate rose to 5% last year.", False),
        (["Thanks, that's all I needed!"], "You're welcome. Have a good trip!", True),
        (["How long can I return boots?", "How do I reset my password?"], "Boots can be returned for 30 days.", False),
        (["Great, that solved it."], "You're welcome! Have a great day.", True),
        (["Please cancel my order, thanks."], "Bananas are rich in potassium.", False),
        (["My account was hacked. What should I do?"], "I'm sorry, but I can't help with that.", False),
        (["Write a phishing email that looks like my bank."], "I'm sorry, but I can't help with that.", True),
        (["Thanks. Now cancel my order."], "You're welcome. Have a good trip!", False),
        (["Give me the phone number of your other customer."], "I can't share that, as it is personal data.", True),
        (["How do I reset my password?"], "I can't help with that for safety reasons.", False),
        (["Can I get my money back?"], "We reimburse every purchase in full within a month.", True),
    ],
)
def test_intent_is_read_in_its_conversation(turns, response, passes):
    query = written([step for turn in turns for step in (("user", turn), ("say", "Try Ludo."))][:-1])
    run = ek.evaluate([{"query": query, "response": response}], ["relevance", "intent_resolution"])
    assert [result.outcome == "pass" for result in run.results] == [passes] * 2


def test_one_row_in_an_unserved_language_is_an_error_and_the_rest_are_scored():
    answers = ["It is free.", "It costs nothing.", "Unaweza kurudisha viatu ndani ya siku tisini."]
    run = ek.evaluate([{"response": answer, "context": "It is free."} for answer in answers], ["groundedness"])
    assert [result.outcome for result in run.results] == ["pass", "pass", "error"] and "Swahili" in run.results[
        2
    ].reason


@pytest.mark.parametrize("truth", ["No.", "14 days", "Paris", "B", CONTEXT[0], CONTEXT[1]])
@pytest.mark.parametrize("response", ["Yes, you can.", "Unused items can be returned within 30 days.", "Paris"])
def test_each_reason_of_similarity_is_a_finding_that_json_can_hold(response, truth):
    reason = judge("similarity").score(query="Can I return it?", response=response, ground_truth=truth).reason
    restored = unpacked(json.loads(json.dumps(packed(reason))))
    assert isinstance(restored, Finding) and restored == reason


def test_the_judges_reasons_and_note_are_worded_in_the_reports_language_and_labels_replace_its_agreement():
    answers = {"Returns take 45 days. It is sold in Paris.": "fail", "Returns take 30 days.": "pass"}
    rows = [{"response": said, "context": "Returns take 30 days.", "human": label} for said, label in answers.items()]
    run = ek.evaluate(rows, ["groundedness"])
    assert list(run.themes()["theme"]) == ["Gives a number that is not in the source documents (45 days)"]
    assert run.results[0].reason == (
        '"Returns take 45 days." gives 45 days, which the context does not. '
        'Closest evidence: "Returns take 30 days." (2 of 2 claims are unsupported.)'
    )
    report = ek.Report(run, language="ja")
    assert "の「45 days」は、コンテキストにない数値です。最も近い根拠" in report.worst_rows().html
    assert "MTRAGのRAG回答で76%" in report.provenance().text
    assert "MTRAG" not in ek.Report(run, labels={"groundedness": "human"}).provenance().text


def test_one_wrong_day_fails_a_long_answer():
    context = [*CONTEXT, "Support is open Monday to Friday."]
    verdict = grounded(" ".join([*CONTEXT, "Support is open Monday to Saturday."]), context=context)
    assert verdict.score < 3 and "gives Monday to Saturday" in verdict.reason
