"""Runs a BERT or DeBERTa-v3 encoder on onnxruntime, straight from its safetensors file.

The graph takes one unpadded sequence, so a text's score never depends on what else is being scored.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import safetensors
import tokenizers
from onnx import TensorProto, helper, numpy_helper

MOST_TOKENS = 512
ORT: dict[str, Any] = {"domain": "com.microsoft"}  # onnxruntime's own operators


class Encoder:
    """Gives a classifier's logits, or a unit vector if it has no classifier or stops after `layers`."""

    def __init__(self, folder: Path, layers: int | None = None) -> None:
        self._config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self.labels = [name for _, name in sorted(self._config.get("id2label", {}).items())]
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)
        self._tokenizer.encode_special_tokens = True  # a "[SEP]" in the user's text is text
        self._weights = _Weights(folder / "model.safetensors")
        onnxruntime.disable_telemetry_events()  # in case the user's own code loaded it before the switch was set
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # the caller runs a thread per core
        options.enable_mem_pattern = False  # every sequence has its own length
        options.add_session_config_entry("session.x64quantprecision", "1")  # int8 sums overflow on older x86 otherwise
        graph = _Builder(self._config, self._weights).model(layers)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def fits(self, *texts: str) -> bool:
        return not self._encode(texts).overflowing

    def __call__(self, *texts: str) -> np.ndarray:
        encoding = self._encode(texts)
        ids, weights = list(encoding.ids), self._weights
        feed = {"embedded": weights.rows("embeddings.word_embeddings.weight", ids)}
        if self._config["model_type"] == "deberta-v2":
            feed |= _relative_positions(len(ids), self._config["position_buckets"])
        else:
            feed["embedded"] += weights.rows("embeddings.position_embeddings.weight", range(len(ids)))
            feed["embedded"] += weights.rows("embeddings.token_type_embeddings.weight", encoding.type_ids)
        return self._session.run(None, feed)[0][0]

    def _encode(self, texts: tuple[str, ...]) -> Any:
        whole: list[Any] = [text.encode(errors="replace").decode() for text in texts]  # JSON can hold half an emoji
        return self._tokenizer.encode(*whole)


class _Weights:
    """Tensors by name, without the architecture's prefix. Only what is asked for is read into memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = safetensors.safe_open(path, "numpy")
        names = self._file.keys()
        self.names = {name.split(".", 1)[1] if "bert" in name.split(".")[0] else name: name for name in names}

    def __getitem__(self, name: str) -> np.ndarray:
        with safetensors.safe_open(self._path, "numpy") as file:  # closing it gives the mapped pages back
            return file.get_tensor(self.names[name]).astype(np.float32)

    def rows(self, name: str, indices: Any) -> np.ndarray:
        table = self._file.get_slice(self.names[name])
        return np.concatenate([table[index : index + 1] for index in indices], dtype=np.float32)


def _relative_positions(length: int, buckets: int) -> dict[str, np.ndarray]:
    """DeBERTa's bucket for each distance between two tokens, and the shapes that `_Builder.skew` needs."""
    distance, half = np.arange(-length, length + 1), buckets // 2
    far = np.ceil(np.log(np.maximum(abs(distance), half) / half) / np.log((MOST_TOKENS - 1) / half) * (half - 1)) + half
    bucket = np.where(abs(distance) <= half, distance, far * np.sign(distance)).astype(np.int64)
    return {
        "buckets": np.clip(bucket + buckets, 0, 2 * buckets - 1),
        "length": np.array([length], np.int64),
        "skewed_shape": np.array([-1, length, 2 * length], np.int64),
    }


class _Builder:
    def __init__(self, config: dict[str, Any], weights: _Weights) -> None:
        self.config, self.weights = config, weights
        self.heads, self.width = config["num_attention_heads"], config["hidden_size"]
        self.deberta = config["model_type"] == "deberta-v2"
        self.graph = helper.make_graph([], "encoder", [], [])

    def model(self, stop: int | None) -> bytes:
        self.graph.input.append(helper.make_tensor_value_info("embedded", TensorProto.FLOAT, ["tokens", self.width]))
        for name in ("buckets", "length", "skewed_shape") if self.deberta else ():
            self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [None]))
        classifies = "classifier.weight" in self.weights.names and not stop
        layers = stop or self.config["num_hidden_layers"]
        x = self.norm("embedded", "embeddings.LayerNorm")
        for index in range(layers):
            x = self.layer(x, f"encoder.layer.{index}", first_token_only=classifies and index == layers - 1)
        if classifies:
            x = self.op("Gelu" if self.deberta else "Tanh", self.exact_dense(x, "pooler.dense"))
            x = self.exact_dense(x, "classifier")
        else:
            x = self.op("LpNormalization", self.op("ReduceMean", x, [0]))
        self.graph.output.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, None))
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=9).SerializeToString()

    def layer(self, x: str, name: str, first_token_only: bool) -> str:
        parts = ("query_proj", "key_proj", "value_proj") if self.deberta else ("query", "key", "value")
        names = [f"{name}.attention.self.{part}" for part in parts]
        query, key, value = (self.by_head(self.dense(x, part)) for part in names)
        scores = self.dot(query, key)
        if self.deberta:  # each token's content also attends to the other's relative position, both ways
            backwards = self.op("Slice", "buckets", [-1], [-(2**31)], [0], [-1])
            to_position = self.skew(self.dot(query, self.op("Gather", self.positions(names[1]), backwards, axis=1)))
            from_position = self.skew(self.dot(key, self.op("Gather", self.positions(names[0]), "buckets", axis=1)))
            scores = self.op("Sum", scores, to_position, self.op("Transpose", from_position, perm=[0, 2, 1]))
        mixed = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), value), perm=[1, 0, 2])
        mixed = self.op("Reshape", mixed, [-1, self.width])
        if first_token_only:
            x, mixed = self.op("Gather", x, [0]), self.op("Gather", mixed, [0])
        x = self.op("Add", x, self.dense(mixed, f"{name}.attention.output.dense"))
        x = self.norm(x, f"{name}.attention.output.LayerNorm")
        inner = self.op("Gelu", self.dense(x, f"{name}.intermediate.dense"))
        return self.norm(self.op("Add", x, self.dense(inner, f"{name}.output.dense")), f"{name}.output.LayerNorm")

    def positions(self, projection: str) -> np.ndarray:
        """The relative position embeddings through one layer's projection, by head."""
        w = self.weights
        table = w["encoder.rel_embeddings.weight"]
        table = (table - table.mean(1, keepdims=True)) / np.sqrt(table.var(1, keepdims=True) + 1e-7)
        table = table * w["encoder.LayerNorm.weight"] + w["encoder.LayerNorm.bias"]
        table = table @ w[f"{projection}.weight"].T + w[f"{projection}.bias"]
        return table.reshape(len(table), self.heads, -1).transpose(1, 0, 2)

    def skew(self, by_distance: str) -> str:
        """[head, token, distance] to [head, token, other token], by reshaping: far quicker than a gather."""
        flat = self.op("Slice", self.op("Reshape", by_distance, [self.heads, -1]), "length", [2**31], [1])
        return self.op("Slice", self.op("Reshape", flat, "skewed_shape"), [0], "length", [2])

    def dot(self, left: str, right: str) -> str:
        scale = (self.width / self.heads * (3 if self.deberta else 1)) ** -0.5
        return self.op("FusedMatMul", left, right, transB=1, alpha=scale, **ORT)

    def by_head(self, x: str) -> str:
        return self.op("Transpose", self.op("Reshape", x, [0, self.heads, -1]), perm=[1, 0, 2])

    def norm(self, x: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.op("LayerNormalization", x, scale, bias, epsilon=self.config["layer_norm_eps"])

    def exact_dense(self, x: str, name: str) -> str:
        return self.op("Gemm", x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], transB=1)

    def dense(self, x: str, name: str) -> str:
        """In int8, with a scale per token: one scale for the sequence lets a few huge activations drown the rest."""
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        scale = np.maximum(abs(weight).max(1), 1e-12) / 127
        whole = np.rint(weight / scale[:, None])
        if weight.shape[1] > 2048:  # the larger models' widest inputs need a scale per block as well
            (rows, columns), blocks = weight.shape, weight.shape[1] // 128
            inputs = (x, (whole + 128).astype(np.uint8).reshape(rows, blocks, 128), scale.repeat(blocks), "", "", bias)
            return self.op("MatMulNBits", *inputs, K=columns, N=rows, bits=8, block_size=128, accuracy_level=4, **ORT)
        largest = self.op("ReduceMax", self.op("Abs", x), [1])
        zero_point = np.zeros(1, np.int8)  # optional, but without it onnxruntime 1.23 aborts on a CPU that lacks VNNI
        y = self.op(
            "DynamicQuantizeMatMul", self.op("Div", x, largest), whole.T.astype(np.int8), scale, zero_point, **ORT
        )
        return self.op("Add", self.op("Mul", y, largest), bias)

    def op(self, kind: str, *inputs: str | list[int] | np.ndarray, **attributes: Any) -> str:
        output = f"n{len(self.graph.node)}"
        names = [value if isinstance(value, str) else f"{output}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        self.graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output
