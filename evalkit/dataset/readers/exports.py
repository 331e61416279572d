"""Records of other tools that field names alone do not make rows of. The rest are `layouts` in `roles.toml`."""

import io
import json
import sys
from typing import Any

from evalkit.dataset.conversation import answer_start, read, spoken
from evalkit.dataset.fields import Row
from evalkit.dataset.inputs import as_list, passages, words
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.strict import MAX_FILE_BYTES
from evalkit.dataset.values import first, follow, text

INSPECT_LOGGING = ("events", "events_data", "attachments", "store", "timelines")  # copies of the messages


def inspect_samples(archive: bytes) -> list[Any]:
    """The samples of an Inspect .eval log, which is a zip file compressed with Zstandard."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile
    log = zipfile.ZipFile(io.BytesIO(archive))
    samples = {entry.filename: entry for entry in log.infolist() if entry.filename.startswith("samples/")}
    if sum(entry.file_size for entry in samples.values()) > MAX_FILE_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes, which is the limit")
    return [json.loads(log.read(entry)) for entry in samples.values()]


def from_inspect(row: Row, has_epochs: bool) -> Row:
    """Each epoch is a row. Its answer is the end of its messages, which show the tools, unless the output differs."""
    messages = messages_in(row.get("messages"))
    answer = messages[answer_start(messages) :]
    output = words(follow(row, "output.completion") or messages_in(row.get("output")))
    is_same = answer and not row.get("error") and spoken(read(answer)).strip().endswith(output.strip())
    new: Row = {"response": answer if is_same else output}
    if has_epochs:
        new |= {"id": f"{row.get('id')}/{row.get('epoch')}", "sample_id": row.get("id")}
    return row | new


def from_bedrock_turns(row: Row) -> Row:
    """A RAG job keeps each turn's question, answer, passages and references together."""
    messages: list[Row] = []
    last: Row = {}
    for turn in row.get("conversationTurns") or []:
        given = follow(turn, "inputRecord") or turn
        found = first(turn, ["output.retrievedPassages", "output.retrievedResults"])
        last = {
            "ground_truth": [words(each) for each in follow(given, "referenceResponses") or []],
            "context": None if found is None else passages(found),
            "reference_contexts": passages(follow(given, "referenceContexts")),
        }
        messages.append({"role": "user", "content": words(follow(given, "prompt"), "query")})
        if (answer := follow(turn, "output.text")) is not None:
            messages.append({"role": "assistant", "content": answer, **last})
        elif turn is not row["conversationTurns"][-1]:  # the next question follows on from the reference
            messages.append({"role": "assistant", "content": "".join(last["ground_truth"][:1])})
    return row | {"messages": messages} | {key: held for key, held in last.items() if held}


def from_mlflow_trace(row: Row) -> Row:
    """A trace keeps its references among its assessments, and its passages in the spans of its retrievers."""
    assessments = [each for each in as_list(row.get("assessments")) or [] if follow(each, "valid") is not False]
    expectations = {
        text(first(each, ["assessment_name", "name"])): expected
        for each in assessments
        if (expected := first(each, ["expectation.value", "expectation.serialized_value.value"])) is not None
    }
    spans = as_list(row.get("spans")) or []
    retrievers = [span for span in spans if "RETRIEVER" in str(follow(span, "attributes.mlflow.spanType"))]
    context = passages([follow(span, "attributes.mlflow.spanOutputs") for span in retrievers])
    return expectations | ({"context": context} if retrievers else {}) | row


def by_model(row: Row) -> list[Row]:
    """A Bedrock record with the answers of several models is a row for each."""
    answers = row.get("modelResponses") or [{}]
    return [row | {"modelResponses": [answer], "model": follow(answer, "modelIdentifier")} for answer in answers]
