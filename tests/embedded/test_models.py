import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from evalkit.errors import InputError
from evalkit.evaluators.embedded import models
from tests.embedded.judges import judge

ROOT = Path(__file__).parents[2]
RECORDED = json.loads((Path(__file__).parent / "recorded_outputs.json").read_text(encoding="utf-8"))["outputs"]
ROW = {"query": "How long is shipping?", "response": "It takes 3 days.", "context": ["Shipping takes 3 days."]}


def run_offline(code, **settings):
    """A new process with no network and no cached model."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path("empty").resolve())}
    environment |= {"PYTHONPATH": str(ROOT), **settings}
    code = f"import sys; from tests.embedded.judges import judge; row = {ROW!r}\n{code}"
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def own_folder(root, model, content):
    (root / model.name).mkdir(parents=True)
    for file in models.FILES:
        (root / model.name / file).write_text(content)
    return str(root)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "tolerance"),
    [(models.ENTAILMENT, 0.3), (models.SECOND_OPINION, 0.5), (models.RANKER, 0.3), (models.EMBEDDER, 0.02)],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_int8_graph_gives_what_transformers_gives(model, tolerance):
    for case in RECORDED[model.name]:  # the long case reaches DeBERTa's logarithmic position buckets
        assert models.run(model, *case["texts"])[:24].tolist() == pytest.approx(case["output"], abs=tolerance)


@pytest.mark.slow
def test_threads_sharing_a_model_get_the_same_outputs():
    encoder, texts = models.load(models.ENTAILMENT), [f"Order {n} ships {'very ' * n}soon." for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(encoder, texts)), [encoder(text) for text in texts])


@pytest.mark.slow
def test_evidence_past_the_models_window_is_still_read():
    premise = f"{'X7-Q9/' * 110} The gate code is blue."
    assert not models.load(models.ENTAILMENT).fits(premise, "The gate code is blue.")
    assert models.entailment(models.ENTAILMENT, premise, "The gate code is blue.")[0] > 0


def test_a_check_lists_downloads_without_the_network_or_heavy_imports():
    result = run_offline(
        "judge('relevance').version, judge('relevance').refusal(row)\n"
        "print(sum(judge('groundedness').downloads([row]).values()), {'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert result.stdout == "670 set()\n", result.stderr


def test_no_network_and_no_model_says_what_to_do():
    stderr = run_offline("judge('groundedness').prepare([row])").stderr
    assert "Downloading cross-encoder/nli-deberta-v3-xsmall (292 MB" in stderr
    assert "ServiceError" in stderr and "hf download" in stderr and "EVALKIT_MODEL_DIR" in stderr


@pytest.mark.slow
def test_a_local_folder_works_with_no_network(tmp_path):
    for model in (models.ENTAILMENT, models.SECOND_OPINION, models.EMBEDDER):
        (tmp_path / model.name).parent.mkdir(exist_ok=True)
        (tmp_path / model.name).symlink_to(models.fetch(model))
    result = run_offline(
        "judge('similarity').prepare([row])\n"
        "print(judge('similarity').score(**row | {'ground_truth': 'It takes 3 days in all.'}).score >= 3)",
        EVALKIT_MODEL_DIR=str(tmp_path),
    )
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_the_version_follows_a_local_models_content_and_not_its_path(tmp_path, monkeypatch):
    versions = [judge("relevance").version]
    for name, content in [("a", "one"), ("b", "one"), ("c", "two")]:
        monkeypatch.setenv("EVALKIT_MODEL_DIR", own_folder(tmp_path / name, models.RANKER, content))
        versions.append(judge("relevance").version)
    pinned, first, same, other = versions
    assert first == same and len({pinned, first, other}) == 3


def test_a_damaged_model_is_named(tmp_path):
    folder = own_folder(tmp_path / "models", models.ENTAILMENT, "not a model")
    stderr = run_offline("judge('groundedness').score(**row)", EVALKIT_MODEL_DIR=folder).stderr
    assert f"ServiceError: The model in {Path(folder, models.ENTAILMENT.name)} cannot be read" in stderr


def test_a_mistyped_model_folder_is_refused(monkeypatch):
    monkeypatch.setenv("EVALKIT_MODEL_DIR", "nowhere")
    with pytest.raises(InputError, match="not a folder"):
        judge("relevance").downloads([ROW])


@pytest.mark.slow
def test_scoring_leaves_no_telemetry_behind(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    judge("groundedness").prepare([ROW])
    home = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME")}
    forget = "import os; [os.environ.pop(name) for name in list(os.environ) if name.endswith('_TELEMETRY')]"
    code = f"{forget}\njudge('groundedness').score(**row)\n"
    code += "import huggingface_hub as hub; print(hub.constants.HF_HUB_DISABLE_TELEMETRY)"
    Path("home").mkdir()
    assert run_offline(code, HF_HUB_CACHE=HF_HUB_CACHE, **home).stdout == "True\n"
    assert list(Path("home").rglob("*")) == []
