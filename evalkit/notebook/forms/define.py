"""The form of 01_define.ipynb: data, evaluators, columns, schema."""

import functools
import json
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from evalkit.dataset import Dataset
from evalkit.dataset.fields import JOIN
from evalkit.dataset.turns import arranged
from evalkit.display.blocks import Block
from evalkit.errors import InputError
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.files import user_path
from evalkit.notebook.defining import check_data, save_definition
from evalkit.notebook.forms.base import BaseForm, error_card, html_of, stamp_of
from evalkit.notebook.forms.controls import checkbox, dropdown, heading, row, text_field, visible
from evalkit.notebook.forms.upload import Upload
from evalkit.notebook.options import SAMPLES, DefineOptions, load_data, parsed
from evalkit.planning.columns import TEXT_ROLES, doubt

UNDECIDED = 0  # no column has such a name
TYPES = ("string", "number", "boolean", "array", "object")


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        self.p.hand_on()
        self._load = functools.lru_cache(maxsize=1)(lambda stamp, data, **reading: load_data(data, **reading))
        self._last_columns: list[str] = []  # of the last file that could be read
        path = self.name_field("File", "data", hint="JSONL, JSON, CSV, xlsx or Parquet")
        of_the_upload = w.HTML()
        upload = Upload(self, of_the_upload, lambda path: self.edit(data=path.as_posix()))
        self._preview, self._checked, self._python, self._json = (w.HTML() for _ in range(4))
        self._columns, self._schema = row(), w.VBox()
        self._save = self.button("Save definition", self._save_definition, primary=True)
        specs = builtins().values()
        local = [self._evaluator(spec) for spec in specs if spec.code or spec.local_judges]
        cloud = [self._evaluator(spec) for spec in specs if not (spec.code or spec.local_judges)]
        more = {
            f"{len(local) - 4} more that run on this machine": w.VBox(local[4:]),
            f"{len(cloud)} that run only on Foundry": w.VBox(cloud),
        }
        code = {
            "Schema: types and required columns": self._schema,
            "The same in Python": self._python,
            "The same as Foundry JSON": self._json,
        }
        return [
            heading("1. Data"),
            row(path, self.button("Load", self._redraw), upload),
            of_the_upload,
            *self.reading_controls(),
            self._preview,
            heading("2. Evaluators"),
            *local[:4],
            w.Accordion(list(more.values()), titles=list(more)),
            heading("3. Which column holds what?"),
            self._columns,
            heading("4. Check and save"),
            self._checked,
            self.message,
            row(self.name_field("Save as", "definition_file", "definition.json"), self._save),
            w.Accordion(list(code.values()), titles=list(code)),
        ]

    def files(self) -> list[Path]:
        return [user_path(self.p.data)]

    def refresh(self) -> None:
        self._save.disabled = True
        self._checked.value = self._python.value = self._json.value = ""
        options = DefineOptions.of(self.p)
        try:
            dataset = self._dataset(options)
        except InputError as error:
            self._columns.children = self._schema.children = []
            self._preview.value = error_card(error)  # beside the file's name, not at the foot of the form
            return
        self._preview.value = html_of(dataset)
        if dataset.columns != self._last_columns:
            self._last_columns, self._schema.children = dataset.columns, []
        self._show_columns(arranged(dataset, self.p.mapping))
        definition = options.definition(dataset)
        self._show_schema(definition.data_source_config.get("item_schema", {}))
        self._python.value = f"<pre>{escape(_as_python(options))}</pre>"
        self._json.value = f"<pre>{escape(json.dumps(definition.to_dict(), ensure_ascii=False, indent=2))}</pre>"
        checked = check_data(definition, dataset)
        self._checked.value = html_of(checked)
        self._save.disabled = isinstance(checked, Block)  # a question to the user, in place of the check

    def _dataset(self, options: DefineOptions) -> Dataset:
        """The file is read again only once it has changed."""
        stamp = stamp_of([user_path(options.data)])
        return self._load(stamp, options.data, **options.reading)

    def save_edits(self, values: dict[str, Any]) -> None:
        if values.keys() & {"data", "sheet", "encoding", "rows", "header"}:
            values |= self._columns_to_keep(replace(DefineOptions.of(self.p), **values))
        self.p.edit(**values)
        self.p.hand_on(*values)

    def _columns_to_keep(self, options: DefineOptions) -> dict[str, Any]:
        """The choices of columns stay, as far as the new data has those columns."""
        try:
            data = self._dataset(options)
        except InputError:
            return {}  # `refresh` says why
        mapping = options.mapping
        if set(data.columns) != set(self._last_columns):
            mapping = {role: column for role, column in mapping.items() if column and data.find_field(column)}
        schema = {column: rule for column, rule in options.schema.items() if data.find_field(column)}
        return {"mapping": mapping, "schema": schema}

    def _evaluator(self, spec: Spec) -> w.Widget:
        name = spec.name
        tick = checkbox(name, name in self.p.evaluators, "190px")
        facts = f'<span style="opacity:.72">Scale {spec.scale_text}. Runs on: {spec.runs_on}.</span>'
        usual = "" if spec.threshold is None else f"{spec.threshold:g}"
        threshold = text_field("Passes at", str(self.p.thresholds.get(name, usual)), width="130px")
        threshold.style = {"description_width": "62px"}
        has_options = bool(spec.required_parameters or spec.defaults or spec.other_parameters)
        given = self.p.options.get(name, spec.example or spec.defaults)
        options = text_field("Parameters", json.dumps(given, ensure_ascii=False))

        def show() -> None:
            visible(threshold, tick.value and bool(spec.threshold_parameter))
            visible(options, tick.value and has_options)

        def changed() -> None:
            show()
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
        return row(tick, w.HTML(f"{escape(spec.about)}. {facts}", layout={"flex": "1 1 260px"}), threshold, options)

    def _show_columns(self, data: Dataset) -> None:
        def control(role: str) -> w.Widget:
            is_doubted = role not in self.p.mapping and bool(doubt(data, role, data.roles_with(self.p.mapping)))
            found = self.p.mapping.get(role, None if is_doubted else data.roles.get(role))
            named = data.candidates.get(role, [])
            is_open = role == "response" or is_doubted or len(named) > 1
            together = JOIN.join(named) if role in ("query", "context") else None
            fields = [(field, field) for field in dict.fromkeys([*data.fields, *filter(None, [together, found])])]
            undecided = [("choose one", UNDECIDED)] if found is None and is_open else []
            choice = dropdown(role, [*undecided, ("none", ""), *fields], UNDECIDED if undecided else found or "")
            return self.watch(choice, lambda: self.edit(mapping={**self.p.mapping, role: choice.value}))

        _replace(self._columns, [control(role) for role in _roles(self.p.evaluators)])

    def _show_schema(self, schema: dict[str, Any]) -> None:
        def control(column: str, declared: Any) -> w.Widget:
            declared = " or ".join(declared) if isinstance(declared, list) else declared
            kind = dropdown(column, list(dict.fromkeys([*TYPES, "string or array", declared])), declared)
            required = checkbox("required", column in schema.get("required", []))

            def changed() -> None:
                types = kind.value.split(" or ")
                rule = {"type": types if len(types) > 1 else types[0], "required": required.value}
                self.edit(schema={**self.p.schema, column: rule})

            return row(self.watch(kind, changed), self.watch(required, changed))

        columns = schema.get("properties", {})
        _replace(self._schema, [control(column, rules.get("type", "string")) for column, rules in columns.items()])

    def _save_definition(self) -> None:
        if self.caught_up():
            return self.say("The data has changed since it was shown. Check the form, and save again.", "waiting")
        options = DefineOptions.of(self.p)
        save_definition(options.definition(self._dataset(options)), options.definition_file, on_request=True)
        self.say(f"Saved as {self.p.definition_file}. Go on to 02_run.ipynb.")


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
