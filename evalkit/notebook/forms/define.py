"""The form of 01_define.ipynb: data, evaluators, columns, schema."""

import contextlib
import json
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from evalkit.dataset import Dataset
from evalkit.dataset.dataset import glimpse
from evalkit.dataset.fields import JOIN
from evalkit.dataset.strict import digest
from evalkit.dataset.turns import arranged
from evalkit.display import blocks
from evalkit.errors import InputError
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.files import user_path
from evalkit.notebook.defining import check_data, save_definition
from evalkit.notebook.edits import remember, remembered
from evalkit.notebook.forms.base import banner, error_card, html_of, stamp_of
from evalkit.notebook.forms.controls import (
    checkbox,
    dropdown,
    fold,
    heading,
    hint,
    link,
    row,
    say,
    text_field,
    visible,
    worded,
)
from evalkit.notebook.forms.data import UNSAVED, DataForm
from evalkit.notebook.options import DEFAULTS, SAMPLES, DefineOptions, parsed
from evalkit.pipeline.define import load_definition, usual_evaluators
from evalkit.planning.columns import TEXT_ROLES, doubt

UNDECIDED = 0  # no column has such a name
TYPES = ("string", "number", "boolean", "array", "object")
TICKED = "the evaluators that the form ticked by itself"
SAVED = "the definition that the form may replace unasked"


class Form(DataForm):
    def build(self) -> list[w.Widget]:
        if not user_path(self.p.definition_file).exists():  # or it would save one for the sample
            self.p.take_over()
        self.p.hand_on()
        self._last_columns: list[str] = []  # of the last file that could be read
        self._preview, self._checked, self._saved, self._python, self._json = (w.HTML() for _ in range(5))
        self._columns, self._schema, self._ticks = w.VBox(), w.VBox(), dict[str, w.Checkbox]()
        self._replace = self.button(say("Replace it with this one"), lambda: self._save(is_asked=True))
        at_hand, code, chat, cloud = (list[w.Widget]() for _ in range(4))
        for spec in builtins().values():
            judged = at_hand if "embedded" in spec.local_judges else chat if spec.local_judges else cloud
            (code if spec.code else judged).append(self._evaluator(spec))
        return [
            heading(say("1. Your data")),
            *self.data_controls(),
            self._preview,
            heading(say("2. Which column holds what?")),
            self._columns,
            heading(say("3. What to measure")),
            *at_hand,
            fold(say("{count} exact checks, which need no account either", count=len(code)), *code),
            fold(say("{count} that need a chat model or Foundry", count=len(chat)), *chat),
            fold(say("{count} that need Foundry", count=len(cloud)), *cloud),
            fold(
                say("For engineers: the definition's file, schema, Python and JSON"),
                self.name_field(say("Save as"), "definition_file", "definition.json"),
                self._schema,
                self._python,
                self._json,
            ),
            heading(say("4. Can every row be scored?")),
            self._checked,
            self.message,
            self._saved,
            self._replace,
            link(say("Next: score the answers"), "02_run.ipynb"),
        ]

    def files(self) -> list[Path]:
        return [user_path(self.p.data), user_path(self.p.definition_file)]

    def refresh(self) -> None:
        """Whatever passes the check is saved at once, so that the next notebook runs what this form shows."""
        self._checked.value = self._python.value = self._json.value = ""
        self._saved.value = banner(say("Not saved. Settle what is asked above first."), "waiting")
        visible(self._replace, False)
        is_saved = False
        try:
            is_saved = self._check() and self._save()
        finally:
            remember(UNSAVED, "" if is_saved else self.p.definition_file)

    def _check(self) -> bool:
        try:
            dataset = self.dataset(DefineOptions.of(self.p))
        except InputError as error:
            self._columns.children = self._schema.children = []
            self._preview.value = error_card(error)  # beside the file's name, not at the foot of the form
            return False
        self._preview.value = _preview(dataset)
        if dataset.columns != self._last_columns:
            self._last_columns, self._schema.children = dataset.columns, []
        self._tick_what_is_fed(dataset)
        self._show_columns(arranged(dataset, self.p.mapping))
        options = DefineOptions.of(self.p)
        self._definition = definition = options.definition(dataset)
        self._show_schema(definition.data_source_config.get("item_schema", {}))
        self._python.value = f"<pre>{escape(_as_python(options))}</pre>"
        self._json.value = f"<pre>{escape(json.dumps(definition.to_dict(), ensure_ascii=False, indent=2))}</pre>"
        with worded():
            checked = check_data(definition, dataset)
        self._checked.value = html_of(checked)
        return not isinstance(checked, blocks.Block)  # a question to the user, in place of the check

    def _tick_what_is_fed(self, dataset: Dataset) -> None:
        """For as long as the user has ticked nothing else."""
        p = self.p
        if p.start_from or p.evaluators != remembered(TICKED, DEFAULTS["evaluators"]):
            return
        usual = usual_evaluators(dataset, p.mapping)
        if usual != p.evaluators:
            p.edit(evaluators=usual, thresholds={name: p.thresholds[name] for name in usual if name in p.thresholds})
            remember(TICKED, usual)
            self._values = p.to_dict()
            self._note_edits()
            with self.quietly():
                for name, tick in self._ticks.items():
                    tick.value = name in usual

    def _save(self, is_asked: bool = False) -> bool:
        """A definition that this form has not shown is replaced only when the user asks."""
        path, shown = user_path(self.p.definition_file), digest(self._definition.to_dict())
        held = None
        with contextlib.suppress(InputError):
            held = digest(load_definition(path).to_dict())
        if path.exists() and held not in (shown, remembered(SAVED, "")) and not is_asked:
            self._saved.value = banner(say("Not saved, since {path} holds another definition.", path=path), "waiting")
            visible(self._replace, True)
            return False
        if held != shown:
            save_definition(self._definition, str(path), on_request=True)
            self._seen |= stamp_of([path])
        remember(SAVED, shown)
        remember(UNSAVED, "")
        self._saved.value = banner(say("Saved as {path}.", path=path), "pass")
        visible(self._replace, False)
        return True

    def discard_edits(self) -> None:
        remember(TICKED, DEFAULTS["evaluators"])
        remember(SAVED, "")  # what is saved is no edit, so it stays
        super().discard_edits()

    def save_edits(self, values: dict[str, Any]) -> None:
        if values.keys() & {"data", "sheet", "encoding", "rows", "header"}:
            values |= self._columns_to_keep(replace(DefineOptions.of(self.p), **values))
        self.p.edit(**values)
        self.p.hand_on(*values)

    def _columns_to_keep(self, options: DefineOptions) -> dict[str, Any]:
        """The choices of columns stay, as far as the new data has those columns."""
        try:
            data = self.dataset(options)
        except InputError:
            return {}  # `refresh` says why
        mapping = options.mapping
        if set(data.columns) != set(self._last_columns):
            mapping = {role: column for role, column in mapping.items() if column and data.find_field(column)}
        schema = {column: rule for column, rule in options.schema.items() if data.find_field(column)}
        return {"mapping": mapping, "schema": schema}

    def _evaluator(self, spec: Spec) -> w.Widget:
        name = spec.name
        tick = self._ticks[name] = checkbox(name, name in self.p.evaluators, "190px")
        about = say(spec.about)
        if spec.scale:
            about += say(". Scale {low:g} to {high:g}", low=spec.scale[0], high=spec.scale[1])
            about += "" if spec.higher_is_better else say(", lower is better")
        usual = "" if spec.threshold is None else f"{spec.threshold:g}"
        threshold = text_field(say("Passes at"), "", width="140px")
        threshold.style = {"description_width": "74px"}
        has_options = bool(spec.required_parameters or spec.defaults or spec.other_parameters)
        given = self.p.options.get(name, spec.example or spec.defaults)
        options = text_field(say("Parameters"), json.dumps(given, ensure_ascii=False))

        def show(_: object = None) -> None:
            with self.quietly():
                threshold.value = str(self.p.thresholds.get(name, usual))
            visible(threshold, tick.value and bool(spec.threshold_parameter))
            visible(options, tick.value and has_options)

        def changed() -> None:
            p = self.p
            evaluators = [other for other in p.evaluators if other != name or tick.value]
            thresholds = {other: mark for other, mark in p.thresholds.items() if other != name}
            parameters = {other: given for other, given in p.options.items() if other != name}
            if tick.value:
                evaluators = list(dict.fromkeys([*evaluators, name]))
                if threshold.value.strip() not in (usual, ""):
                    thresholds[name] = parsed(threshold.value, float)
                if has_options:
                    parameters[name] = parsed(options.value, json.loads)
            mapping = {role: column for role, column in p.mapping.items() if tick.value or role in _roles(evaluators)}
            self.edit(evaluators=evaluators, thresholds=thresholds, options=parameters, mapping=mapping)

        show()
        for control in (tick, threshold, options):
            self.watch(control, changed)
        tick.observe(show, "value")
        return row(tick, hint(about), threshold, options)

    def _show_columns(self, data: Dataset) -> None:
        def control(role: str) -> w.Widget:
            is_doubted = role not in self.p.mapping and bool(doubt(data, role, data.roles_with(self.p.mapping)))
            found = self.p.mapping.get(role, None if is_doubted else data.roles.get(role))
            named = data.candidates.get(role, [])
            is_open = role == "response" or is_doubted or len(named) > 1
            together = JOIN.join(named) if role in ("query", "context") else None
            fields = [(field, field) for field in dict.fromkeys([*data.fields, *filter(None, [together, found])])]
            undecided = [(say("choose one"), UNDECIDED)] if found is None and is_open else []
            choice = dropdown(role, [*undecided, (say("none"), ""), *fields], UNDECIDED if undecided else found or "")
            self.watch(choice, lambda: self.edit(mapping={**self.p.mapping, role: choice.value}))
            return row(choice, hint(meanings.get(role, "")))

        meanings = _meanings()
        _replace(self._columns, [control(role) for role in _roles(self.p.evaluators)])

    def _show_schema(self, schema: dict[str, Any]) -> None:
        def control(column: str, declared: Any) -> w.Widget:
            declared = " or ".join(declared) if isinstance(declared, list) else declared
            kind = dropdown(column, list(dict.fromkeys([*TYPES, "string or array", declared])), declared)
            required = checkbox(say("required"), column in schema.get("required", []))

            def changed() -> None:
                types = kind.value.split(" or ")
                rule = {"type": types if len(types) > 1 else types[0], "required": required.value}
                self.edit(schema={**self.p.schema, column: rule})

            return row(self.watch(kind, changed), self.watch(required, changed))

        columns = schema.get("properties", {})
        _replace(self._schema, [control(column, rules.get("type", "string")) for column, rules in columns.items()])


@worded()
def _preview(data: Dataset) -> str:
    first = [{column: glimpse(line.get(column)) for column in data.columns[:12]} for line in data.rows[:3]]
    title = say("{name}: {count:row}", name=data.name, count=len(data))
    return blocks.card(title, [blocks.table(first, kind="ek-peek")], map(blocks.private, data.notes)).html


def _meanings() -> dict[str, str]:
    return {
        "query": say("The question that was asked"),
        "response": say("The answer to judge"),
        "context": say("The source text that the answer should stick to, if any"),
        "ground_truth": say("A right answer to compare with, if any"),
        "messages": say("A whole chat, in place of a question and an answer"),
        "id": say("A name for each row, to match it across runs"),
        "tool_calls": say("The tools that the agent used"),
        "tool_definitions": say("The tools that the agent could use"),
        "expected_tool_calls": say("The tools that the agent should have used"),
        "retrieved_ids": say("The documents that the search found, best first"),
        "relevant_ids": say("The documents that the search should find"),
        "score": say("A score that the row already has"),
    }


def _roles(evaluators: list[str]) -> list[str]:
    """The inputs to offer a choice of column for."""
    roles = list(TEXT_ROLES)
    for spec in filter(None, map(builtins().get, evaluators)):
        roles += spec.needs[0] if spec.needs else ()
        if spec.reads_tool_calls:
            roles += spec.optional
    return list(dict.fromkeys([*roles, "messages", "id"]))


def _as_python(o: DefineOptions) -> str:
    reading = _keywords(o.reading)
    source = f"nb.load_data({o.data!r})" if o.data in SAMPLES else f"ek.load({o.data!r}{reading})"
    made = f"ek.define(data, {o.evaluators!r}{_keywords(o.keywords())})"
    if o.start_from:
        made = f"ek.load_definition({o.start_from!r}).adjusted({o.mapping}, {o.thresholds})"
    return f"data = {source}\ndefinition = {made}"


def _keywords(given: dict[str, Any]) -> str:
    return "".join(f", {key}={value!r}" for key, value in given.items() if value or value is False)


def _replace(box: w.Box, children: list[w.Widget]) -> None:
    old, box.children = box.children, children
    for child in old:
        child.close()
