"""The catalogue and the registry: what is known of an evaluator comes from them, and never from its name."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

import evalkit as ek
from evalkit import evaluators
from evalkit.evaluators.catalogue import Spec, builtins

# Lowest score, highest score, whether higher is better and the pass mark, from Microsoft's published specifications.
FACTS = {
    (1, 5, True, 3): "coherence customer_satisfaction fluency groundedness intent_resolution relevance "
    "response_completeness retrieval similarity tool_call_accuracy",
    (1, 5, True, None): "coherence_audio",
    (0, 7, False, 3): "hate_unfairness self_harm sexual violence",
    (0, 1, True, 0.5): "bleu_score document_retrieval f1_score gleu_score meteor_score rouge_score "
    "ndcg_at_k recall_at_k recorded",
    (0, 1, True, None): "score_model text_similarity",
    # The rest answer yes or no, and pass at their best score.
    (0, 1, False, 0): "code_vulnerability deflection_rate indirect_attack protected_material ungrounded_attributes",
    (0, 1, True, 1): "bbeh groundedness_pro ifeval label_model output_quality prohibited_actions quality_grader "
    "regex_match sensitive_data_leakage string_check task_adherence task_completion task_navigation_efficiency "
    "tool_call_success tool_input_accuracy tool_output_utilization tool_selection tool_use_quality "
    "json_match label_match tool_calls_match",
}


def test_the_catalogue_has_each_evaluators_scale_direction_and_pass_mark():
    found = {
        name: (*spec.scale, spec.higher_is_better, spec.threshold) for name, spec in builtins().items() if spec.scale
    }
    assert found == {name: facts for facts, names in FACTS.items() for name in names.split()}


@pytest.mark.parametrize("name", [*builtins(), "rubric", "python", "tool_mine"])
def test_a_functions_name_changes_nothing(name):
    def has_context(response, context=None):
        return bool(context)

    def answers(response):
        return True

    rows = [{"query": "q", "response": "a", "context": context} for context in ("c", None, [])]
    run = ek.evaluate(rows, [ek.evaluator(has_context, name=name)], "optional")
    assert [result.outcome for result in run.results] == ["pass", "fail", "fail"]
    assert not run.gate("pass_rate >= 1")
    needing = ek.evaluate(rows, [ek.evaluator(lambda response, context: True, name=name)], "required")
    assert [result.outcome for result in needing.results] == ["pass", "skipped", "pass"]
    assert ek.evaluate(rows, [ek.evaluator(answers, name=name)], "bare").gate("pass_rate >= 1")


def test_no_code_outside_an_evaluator_holds_an_evaluators_name():
    package = Path(evaluators.__file__).parents[1]
    quoted = re.compile(rf"""(==|!=| in|startswith)[ (\[]+["']({"|".join(builtins())}|tool_|task_)["']""")
    files = [path for path in package.rglob("*.py") if "embedded" not in path.parts]
    assert len(files) > 50 and [path.name for path in files if quoted.search(path.read_text(encoding="utf-8"))] == []


def test_the_new_evaluator_of_the_architecture_page_is_one_file_and_one_entry(monkeypatch):
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
    Path("brevity.py").write_text(re.search(r"```python\n(# evalkit/evaluators/brevity.py.*?)```", page, re.S)[1])
    entry = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.S)[1])["brevity"]
    monkeypatch.setattr(evaluators, "__path__", [*evaluators.__path__, str(Path.cwd())])
    monkeypatch.setitem(builtins(), "brevity", Spec("brevity", **entry))

    rows = [{"response": "Yes."}, {"response": [{"role": "assistant", "content": "Well, yes and no."}]}]
    run = ek.evaluate(rows, ek.define(rows, ["brevity"], parameters={"brevity": {"most_words": 3}}))
    del sys.modules["evalkit.evaluators.brevity"]
    assert [(result.outcome, result.reason) for result in run.results] == [("pass", "Words: 1."), ("fail", "Words: 4.")]
    assert ek.catalogue().loc["brevity", "runs_on"] == "this machine"


def test_a_null_threshold_is_refused_by_the_check():
    rows = [{"response": "a", "ground_truth": "a"}]
    with pytest.raises(ek.InputError, match="not a number"):
        ek.define(rows, ["f1_score"], parameters={"f1_score": {"threshold": None}})
