"""Which models the judge uses, where their files are, and one loaded copy of each per process."""

import functools
import hashlib
import math
import os
import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evalkit.errors import InputError, ServiceError
from evalkit.files import user_path
from evalkit.settings import setting

if TYPE_CHECKING:
    from evalkit.evaluators.embedded.graph import Encoder

# onnxruntime and the hub client report their use to their makers, unless told not to before they load.
for switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(switch, "1")

SURE = 3.0  # log odds of entailment at which no second opinion is sought
FILES = ("config.json", "tokenizer.json", "model.safetensors")


@dataclass(frozen=True)
class Model:
    name: str
    revision: str
    megabytes: int
    layers: int | None = None  # stop early and give a vector


ENTAILMENT = Model("cross-encoder/nli-deberta-v3-xsmall", "a150876415327c80daeff35ca6f68f5ed8cf5c24", 292)
SECOND_OPINION = Model("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli", "6f5cf0a2b59cabb106aca4c287eed12e357e90eb", 378)
RANKER = Model("cross-encoder/ms-marco-MiniLM-L12-v2", "7b0235231ca2674cb8ca8f022859a6eba2b1c968", 134)
EMBEDDER = Model("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 91)
MULTILINGUAL_ENTAILMENT = Model(
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7", "b5113eb38ab63efdd7f280f8c144ea8b13f978ce", 574
)
MULTILINGUAL_EMBEDDER = Model(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42", 480
)
# Halfway up, an entailment model knows what a sentence does; a sentence embedder knows mostly what it is about.
PHRASING = replace(ENTAILMENT, layers=6)
MULTILINGUAL_PHRASING = replace(MULTILINGUAL_ENTAILMENT, layers=8)


@dataclass(frozen=True)
class Team:
    """The models that serve a row's language, by job."""

    phrasing: Model
    entailment: Model
    second_opinion: Model
    embedder: Model
    ranker: Model | None = None


ENGLISH = Team(PHRASING, ENTAILMENT, SECOND_OPINION, EMBEDDER, RANKER)
MULTILINGUAL = Team(MULTILINGUAL_PHRASING, MULTILINGUAL_ENTAILMENT, MULTILINGUAL_ENTAILMENT, MULTILINGUAL_EMBEDDER)

_loading = threading.Lock()
_loaded: dict[Model, "Encoder"] = {}


def on_disk(model: Model) -> Path | None:
    """The folder that holds the model, if any does. Never uses the network."""
    if folder := _own_folder(model):
        return folder
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(model.name, file, revision=model.revision) for file in FILES]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def fetch(model: Model) -> Path:
    if folder := on_disk(model):
        return folder
    from huggingface_hub import hf_hub_download

    print(f"Downloading {model.name} ({model.megabytes} MB, once) from Hugging Face.", file=sys.stderr)
    try:
        paths = [hf_hub_download(model.name, file, revision=model.revision) for file in FILES]
    except Exception as error:  # the hub client raises its own, its HTTP library's and the disk's errors
        raise ServiceError(
            f"The embedded judge needs the model {model.name} ({model.megabytes} MB), which is not on this machine "
            f"and could not be downloaded ({type(error).__name__}: {str(error).partition(chr(10))[0]}). "
            f"Connect and run again, or on a connected machine run `hf download {model.name} {' '.join(FILES)} "
            f"--revision {model.revision} --local-dir models/{model.name}`, copy the models folder here and set "
            "EVALKIT_MODEL_DIR to it."
        ) from error
    return Path(paths[0]).parent


def identity(model: Model) -> str:
    """The pinned revision or, for a model in the user's own folder, a hash of its files."""
    folder = _own_folder(model)
    if not folder:
        return model.revision
    stats = {folder / file: (folder / file).stat() for file in FILES}
    return "".join(_file_hash(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items())


def load(model: Model) -> "Encoder":
    if model not in _loaded:
        from evalkit.evaluators.embedded.graph import Encoder

        with _loading:
            if model not in _loaded:
                folder = fetch(model)
                try:
                    _loaded[model] = Encoder(folder, model.layers)
                except Exception as error:  # each of the three files has its own reader and its own errors
                    raise ServiceError(
                        f"The model in {folder} cannot be read ({error}). Delete it and fetch it again."
                    ) from error
    return _loaded[model]


@functools.lru_cache(maxsize=8192)
def run(model: Model, *texts: str) -> np.ndarray:
    """The model's output for a text or a pair. Batches repeat themselves, so recent outputs are kept."""
    return load(model)(*texts).copy()


def entailment(model: Model, premise: str, hypothesis: str) -> tuple[float, float]:
    """The log odds that the premise entails the hypothesis, and that it contradicts it."""
    if len(premise) > 100 and not load(model).fits(premise, hypothesis):  # text dense with codes: read it in two parts
        part = len(premise) * 2 // 3
        return max(entailment(model, piece, hypothesis) for piece in (premise[:part], premise[-part:]))
    logits, labels = run(model, premise, hypothesis), load(model).labels
    odds = {label: float(logits[at] - np.logaddexp.reduce(np.delete(logits, at))) for at, label in enumerate(labels)}
    return odds["entailment"], odds["contradiction"]


def cosine(model: Model, left: list[str], right: list[str]) -> float:
    """How alike two texts are in meaning. Each comes in pieces that the model can read whole."""
    a, b = (np.sum([len(piece) * run(model, piece) for piece in pieces], axis=0) for pieces in (left, right))
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-9))


def _own_folder(model: Model) -> Path | None:
    root = setting("EVALKIT_MODEL_DIR")
    if not root:
        return None
    if not user_path(root).is_dir():
        raise InputError(f"EVALKIT_MODEL_DIR is {root!r}, which is not a folder. Correct it or unset it.")
    folder = user_path(root) / model.name
    return folder if all((folder / file).is_file() for file in FILES) else None


@functools.cache
def _file_hash(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def one_to_five(log_odds: float) -> float:
    """Even odds are exactly 3, the pass mark, and rounding never carries a failure over it."""
    score = round(3 + 2 * math.tanh(log_odds / 2), 2)
    return score if log_odds >= 0 else min(score, 2.99)


def weighed(signals: dict[str, float], weights: dict[str, float]) -> float:
    return sum(weight * (1.0 if name == "bias" else signals[name]) for name, weight in weights.items())
