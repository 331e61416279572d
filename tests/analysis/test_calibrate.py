import numpy as np
import pandas as pd
import pytest

import evalkit as ek
from evalkit.comparison.ranking import Standard
from evalkit.pipeline.preflight import refuse_unusable
from evalkit.results.labels import AT_RANDOM, PICKED, Labels, carry_labels_over, save_label
from evalkit.stats.agreement import better_threshold
from evalkit.store.folder import RunFolder
from tests.runs import run_of

JUDGE = [5] * 25 + [1] * 25 + [5] * 50
PEOPLE = ["pass"] * 20 + ["FAIL"] * 5 + [True] * 10 + ["no"] * 15 + [None] * 50


def test_labels_from_a_column_give_the_confusion_table_kappa_and_corrected_rate():
    agreement = ek.calibrate(run_of(JUDGE, human=PEOPLE), "quality", "human")
    assert agreement.confusion.values.tolist() == [[20, 5], [10, 15]]
    assert (agreement.kappa, agreement.accuracy, agreement.pearson) == pytest.approx((0.4, 0.7, 0.4082), abs=1e-4)
    assert agreement.pass_rates()["pass_rate"].tolist() == pytest.approx([0.75, 0.6, 0.75 * 0.8 + 0.25 * 0.4])
    assert len(agreement.disagreements()) == 15
    assert "kappa 0.40" in repr(agreement)


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.csv"])
def test_a_drawn_sample_comes_back_through_a_spreadsheet(name):
    run = run_of(JUDGE)
    sample = ek.sample_to_label(run, 30)
    assert list(sample.columns) == ["row_id", "query", "response", "label"]
    assert (
        sample["row_id"].tolist()
        == ek.sample_to_label(run)["row_id"].tolist()[:30]
        != ek.sample_to_label(run, 30, seed=1)["row_id"].tolist()
    )
    ek.export(sample.assign(label=[JUDGE[int(row_id[1:])] for row_id in sample["row_id"]]), name)
    agreement = ek.calibrate(run, "quality", name)
    assert (agreement.rows, agreement.kappa, agreement.spearman) == (30, 1, pytest.approx(1))


def test_the_largest_disagreements_come_first():
    labels = pd.DataFrame({"case": ["r0", "r1", "r2", "r3"], "mine": [4, 1, 2, 2]})
    agreement = ek.calibrate(run_of([5, 5, 3, 2]), "quality", labels, column="mine", id_column="case")
    assert agreement.disagreements()["row_id"].tolist() == ["r1", "r2", "r0"]


def test_two_judges_are_compared_on_the_rows_that_both_scored():
    agreement = ek.calibrate(run_of([5, 4, 1, "error", 5]), "quality", run_of([4, 2, 1, 5, "error"], judge="Foundry"))
    assert agreement.confusion.values.tolist() == [[1, 1], [0, 1]]
    assert "a judge agrees with Foundry on 67% of 3 rows" in repr(agreement)
    with pytest.raises(ek.InputError, match="different answers"):
        ek.calibrate(run_of([5]), "quality", run_of([5], response=["Other."]))


def test_agreement_is_positive_on_a_lower_is_better_scale():
    agreement = ek.calibrate(run_of([1, 5], higher_is_better=False), "quality", {"r0": "pass", "r1": "fail"})
    assert (agreement.kappa, agreement.pearson) == (1, pytest.approx(1))


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        ({"r0": "maybe"}, "'maybe' .row r0"),
        ({"r0": 9}, "from 1 to 5"),
        ({"r0": 1, "r1": 1}, "scores or verdicts"),
        ({"r7": "pass"}, "r7"),
        ({}, "No row"),
        ("humn", "Did you mean 'human'"),
    ],
)
def test_labels_that_cannot_be_read_are_refused(labels, advice):
    with pytest.raises(ek.InputError, match=advice):
        ek.calibrate(run_of([5, 1], human=[1, 0]), "quality", labels)


def test_a_saved_label_can_be_changed_and_never_passes_to_another_answer():
    def scored(answer):
        rows = [
            {"id": "a", "response": "blue", "ground_truth": "blue"},
            {"id": "b", "response": answer, "ground_truth": "red"},
        ]
        return ek.evaluate(rows, ["f1_score"], "run", overwrite=True)

    run = scored("red")
    for row_id, label in [("a", "fail"), ("b", "pass"), ("a", "pass")]:
        save_label(run, row_id, "f1_score", label == "pass")
    assert ek.calibrate(run, "f1_score").confusion.loc["pass", "pass"] == 2
    assert ek.calibrate(scored("green"), "f1_score").rows == 1


def test_labels_of_another_prompts_answers_are_refused():
    ek.export(ek.sample_to_label(run_of([5, 1], response=["=1+1", "Old."])).assign(label="pass"), "labels.csv")
    assert ek.calibrate(run_of([5, 1], response=["=1+1", "Old."]), "quality", "labels.csv").rows == 2
    with pytest.raises(ek.InputError, match="different answers"):
        ek.calibrate(run_of([5, 1], response=["=1+1", "New."]), "quality", "labels.csv")


def test_rows_picked_by_hand_do_not_correct_the_pass_rate():
    run = run_of([5, 5, 5, 1])
    save_label(run, "r0", "quality", False)
    assert pd.isna(ek.calibrate(run, "quality").corrected_pass_rate)
    for row_id, label in (("r1", "pass"), ("r3", "fail")):
        save_label(run, row_id, "quality", label == "pass", AT_RANDOM)
    agreement = ek.calibrate(run, "quality")
    assert (agreement.rows, agreement.corrected_pass_rate) == (3, 0.75)


def rated(scores, **options):
    rows = [{"id": n, "score": score} for n, score in enumerate(scores)]
    return ek.evaluate(rows, [ek.recorded("score", **options)], "rated", overwrite=True)


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_a_threshold_that_agrees_clearly_better_is_offered(higher_is_better):
    scores = [n / 120 for n in range(120)]
    labels = {n: score > 0.755 for n, score in enumerate(scores)}  # true says that what is measured was found
    run = rated(scores, higher_is_better=higher_is_better)

    agreement = ek.calibrate(run, "score", labels)
    moved = ek.calibrate(run.with_thresholds(score=agreement.threshold), "score", labels)

    assert agreement.threshold == 0.754 and "A threshold of 0.754 agrees better" in repr(agreement)
    assert (moved.accuracy, moved.threshold) == (1, None)


def test_chance_seldom_earns_a_new_threshold():
    draw, offers = np.random.default_rng(0), 0
    for trial in range(400):
        scores = draw.random(50)
        labels = draw.random(50) < (scores if trial % 2 else 0.5)  # the present mark is the best, or none is any good
        offers += better_threshold(scores, scores >= 0.5, labels) is not None

    assert offers <= 6
    assert better_threshold(scores, scores >= 0.5, scores < 0.5) is None  # no mark mends a judge that is upside down


def labelled_run(out, labels=(), drawn=False, **answers):
    rows = [{"id": key, "response": answers.get(key, "yes"), "ground_truth": "yes"} for key in "abcd"]
    run = ek.evaluate(rows, ["label_match"], out, progress=False)
    for key, label in dict(labels).items():
        save_label(run, key, "label_match", label and label == "pass", AT_RANDOM if drawn else PICKED)
    return run


def carried(run, *others):
    carry_labels_over(run, map(RunFolder, others))
    saved = Labels([run]).on(run, "label_match")
    return {key: ("pass" if label.passed else "fail", label.chosen == AT_RANDOM) for key, label in saved.items()}


def test_labels_are_gathered_from_every_run_of_the_same_rows_and_never_replace_a_runs_own():
    labelled_run("one", {"a": "pass", "b": "pass", "c": "pass"})
    labelled_run("two", {"c": "fail", "d": "fail"}, drawn=True)
    run = labelled_run("new", {"a": "fail", "b": None})

    assert carried(run, "one", "two") == {"a": ("fail", False), "c": ("fail", True), "d": ("fail", True)}
    before = (run.path / "labels.jsonl").read_bytes()
    assert carried(run, "new", "one", "two") and (run.path / "labels.jsonl").read_bytes() == before


def test_labels_outlast_an_edit_of_another_row_but_half_a_sample_is_not_random():
    labelled_run("old", {"a": "pass", "b": "fail"}, drawn=True)

    assert carried(labelled_run("typo", d="yes!"), "old") == {"a": ("pass", True), "b": ("fail", True)}
    assert carried(labelled_run("newer", b="no"), "old") == {"a": ("pass", False)}


@pytest.mark.parametrize("route", ["variant", "generate", "generate to a file"])
def test_a_column_that_is_older_than_the_answers_is_never_their_labels(route):
    def app(query):
        return {"response": "Lyon", "checked": "fail"}

    old = [{"id": n, "query": f"Q{n}?", "response": "Paris", "truth": "Paris", "label": "pass"} for n in range(6)]
    data, variant = old, ek.Variant(app)
    if route != "variant":
        generated, variant = ek.generate(old, app, out="new.jsonl"), None
        data = generated if route == "generate" else "new.jsonl"
    run = ek.evaluate(data, ["f1_score"], variant=variant)
    planned = ek.Experiment(old, {"app": variant or data}, ["f1_score"])
    uses = [
        lambda: ek.calibrate(run, "f1_score", "Label"),
        lambda: ek.Report(run, labels={"f1_score": "label"}),
        lambda: refuse_unusable(planned.checks, Standard(), labels={"f1_score": "label"}),
    ]
    if route != "variant":
        uses.append(lambda: ek.calibrate(run, "f1_score", "new.jsonl"))
    for use in uses:
        with pytest.raises(ek.InputError, match="filled in before"):
            use()
    assert ek.calibrate(run, "f1_score", "checked").accuracy == 1
