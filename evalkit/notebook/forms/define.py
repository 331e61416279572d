"""The form of 01_define.ipynb: data, evaluators, columns, schema."""

import json
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from evalkit.dataset import Dataset
from evalkit.errors import InputError
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.notebook.forms.base import BaseForm, checkbox, dropdown, error_card, heading, row, text_field, visible
from evalkit.notebook.options import check_data, load_data, save_definition
from evalkit.pipeline.define import Definition, define, load_definition
from evalkit.planning.columns import TEXT_ROLES
from evalkit.planning.infer import DEFAULT_PARAMETERS

UPLOAD_MB = 10  # a larger upload never reaches the kernel, and Jupyter says nothing
TYPES = ("string", "number", "boolean", "array", "object")
EXAMPLES: dict[str, dict[str, Any]] = {"regex_match": {"patterns": [r"\d+ days"]}} | DEFAULT_PARAMETERS


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        self._dataset: Dataset | None = None
        self._path = text_field("File", self.p.data, "JSONL, JSON, CSV, xlsx or Parquet")
        self.watch(self._path, self._choose_file)
        self._upload = w.FileUpload(description=f"or upload, to {UPLOAD_MB} MB", layout={"width": "auto"})
        self.watch(self._upload, self._keep_upload)
        reading = [
            self.watch(text_field(name.title(), getattr(self.p, name), "automatic", "260px"), self._reread)
            for name in ("sheet", "encoding")
        ]
        self._sheet, self._encoding = reading
        self._preview, self._checked, self._python, self._json = (w.HTML() for _ in range(4))
        self._columns, self._schema = row(), w.VBox()
        self._save = self.button("Save definition", self._save_definition, primary=True)
        local, cloud = (
            [self._evaluator(spec) for spec in builtins().values() if bool(spec.local) is here]
            for here in (True, False)
        )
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
            row(self._path, self.button("Load", self._choose_file), self._upload),
            row(*reading),
            self._preview,
            heading("2. Evaluators"),
            *local[:4],
            w.Accordion(list(more.values()), titles=list(more)),
            heading("3. Which column holds what?"),
            self._columns,
            heading("4. Check and save"),
            self._checked,
            self.message,
            w.Accordion(list(code.values()), titles=list(code)),
            row(self.bound(text_field("Save as", self.p.definition_file), "definition_file"), self._save),
        ]

    def refresh(self) -> None:
        self._save.disabled = True
        self._checked.value = self._python.value = self._json.value = ""
        if self._dataset is None:
            self._columns.children = self._schema.children = []
            try:
                self._dataset = load_data(self.p.data, self.p.encoding, self.p.sheet)
            except InputError as error:
                self._preview.value = error_card(error)  # beside the file's name, not at the foot of the form
                return
            self._preview.value = self._dataset._repr_html_()
        self._show_columns(self._dataset)
        definition = self._definition()
        self._show_schema(definition.data_source_config.get("item_schema", {}))
        self._python.value = f"<pre>{escape(self._as_python())}</pre>"
        self._json.value = f"<pre>{escape(json.dumps(definition.to_dict(), ensure_ascii=False, indent=2))}</pre>"
        self._checked.value = check_data(definition, self._dataset)._repr_html_()
        self._save.disabled = False

    def _definition(self) -> Definition:
        p = self.p
        if p.start_from:
            return load_definition(p.start_from).adjusted(p.mapping, p.thresholds)
        return define(
            self._dataset,
            p.evaluators,
            p.mapping,
            name=p.name,
            thresholds=p.thresholds,
            parameters=p.options,
            schema=p.schema,
        )

    def _as_python(self) -> str:
        p = self.p
        reading = "".join(
            f", {key}={value!r}" for key, value in (("encoding", p.encoding), ("sheet", p.sheet)) if value
        )
        source = f"ek.load({p.data!r}{reading})" if Path(p.data).exists() else f"nb.load_data({p.data!r})"
        if p.start_from:
            return (
                f"data = {source}\ndefinition = ek.load_definition({p.start_from!r}).adjusted({p.mapping}, "
                f"{p.thresholds})"
            )
        given = {
            "mapping": p.mapping,
            "name": p.name,
            "thresholds": p.thresholds,
            "parameters": p.options,
            "schema": p.schema,
        }
        keywords = "".join(f", {key}={value!r}" for key, value in given.items() if value)
        return f"data = {source}\ndefinition = ek.define(data, {p.evaluators!r}{keywords})"

    def _choose_file(self) -> None:
        self._dataset, path = None, self._path.value.strip().strip('"')  # Windows' "Copy as path" adds quotes
        if path == self.p.data:
            return self.refresh()
        with self.quietly():
            self._sheet.value = self._encoding.value = ""
        self.edit(data=path, sheet="", encoding="", mapping={}, schema={})

    def _reread(self) -> None:
        self._dataset = None
        self.edit(sheet=self._sheet.value.strip(), encoding=self._encoding.value.strip())

    def _keep_upload(self) -> None:
        for file in self._upload.value:
            name, content = Path(file["name"]), bytes(file["content"])
            if len(content) != file["size"] or not content:
                raise InputError(
                    f"{name} arrived empty or cut short. Put it in JupyterLab's file list and type its path."
                )
            target, copies = Path("data", name.name), 1
            while target.exists() and target.read_bytes() != content:
                target = Path("data", f"{name.stem}-{(copies := copies + 1)}{name.suffix}")
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(content)
            with self.quietly():
                self._path.value = target.as_posix()
            self._choose_file()

    def _evaluator(self, spec: Spec) -> w.Widget:
        name = spec.name
        tick = checkbox(name, name in self.p.evaluators, "190px")
        about = (
            f'{escape(spec.about)}. <span style="opacity:.72">Scale {spec.scale_text}. Runs on: {spec.runs_on}.</span>'
        )
        usual = "" if spec.threshold is None else f"{spec.threshold:g}"
        threshold = text_field("Passes at", str(self.p.thresholds.get(name, usual)), width="130px")
        threshold.style = {"description_width": "62px"}
        options = text_field(
            "Parameters", json.dumps(self.p.options.get(name, EXAMPLES.get(name, {})), ensure_ascii=False)
        )

        def show() -> None:
            visible(threshold, tick.value and bool(spec.threshold_parameter))
            visible(options, tick.value and bool(spec.required_parameters))

        def changed() -> None:
            show()
            evaluators = [other for other in self.p.evaluators if other != name or tick.value]
            thresholds, parameters = (
                {key: value for key, value in held.items() if key != name}
                for held in (self.p.thresholds, self.p.options)
            )
            if tick.value:
                evaluators = list(dict.fromkeys([*evaluators, name]))
                thresholds |= (
                    {name: _parsed(threshold.value, float)} if threshold.value.strip() not in (usual, "") else {}
                )
                parameters |= {name: _parsed(options.value, json.loads)} if spec.required_parameters else {}
            mapping = {
                role: column for role, column in self.p.mapping.items() if role in _roles(evaluators) or tick.value
            }
            self.edit(evaluators=evaluators, thresholds=thresholds, options=parameters, mapping=mapping)

        show()
        for control in (tick, threshold, options):
            self.watch(control, changed)
        return row(tick, w.HTML(about, layout={"flex": "1 1 260px"}), threshold, options)

    def _show_columns(self, data: Dataset) -> None:
        def control(role: str) -> w.Widget:
            found = self.p.mapping.get(role) or data.roles.get(role) or ""
            undecided = len(data.candidates.get(role, [])) > 1
            blank = [] if role in data.roles else [("choose one" if undecided else "none", "")]
            fields = dict.fromkeys([*data.fields, *filter(None, [found])])
            choice = dropdown(role, [*blank, *((field, field) for field in fields)], found)

            def changed() -> None:
                mapping = {**self.p.mapping, role: choice.value}
                self.edit(mapping={key: column for key, column in mapping.items() if column})

            return self.watch(choice, changed)

        _replace(self._columns, [control(role) for role in _roles(self.p.evaluators)])

    def _show_schema(self, schema: dict[str, Any]) -> None:
        def control(column: str, declared: Any) -> w.Widget:
            declared = " or ".join(declared) if isinstance(declared, list) else declared
            kind = dropdown(column, list(dict.fromkeys([*TYPES, "string or array", declared])), declared)
            required = checkbox("required", column in schema.get("required", []))

            def changed() -> None:
                types = kind.value.split(" or ")
                self.edit(
                    schema={
                        **self.p.schema,
                        column: {"type": types if types[1:] else types[0], "required": required.value},
                    }
                )

            return row(self.watch(kind, changed), self.watch(required, changed))

        _replace(
            self._schema,
            [control(column, rules.get("type", "string")) for column, rules in schema.get("properties", {}).items()],
        )

    def _save_definition(self) -> None:
        save_definition(self._definition(), self.p.definition_file)
        self.say(f"Saved as {self.p.definition_file}. Go on to 02_run.ipynb.")


def _roles(evaluators: list[str]) -> list[str]:
    specs = [builtins()[name] for name in evaluators if name in builtins()]
    needed = [
        role
        for spec in specs
        for role in (*(spec.needs[0] if spec.needs else ()), *(spec.optional if "tool" in spec.name else ()))
    ]
    return list(dict.fromkeys([*TEXT_ROLES, *needed, "id"]))


def _replace(box: w.Box, children: list[w.Widget]) -> None:
    old, box.children = box.children, children
    for child in old:
        child.close()


def _parsed(text: str, parse: Callable[[str], Any]) -> Any:
    """Text that cannot be read is kept as typed, so that the check goes on refusing it until it is mended."""
    try:
        return parse(text)
    except ValueError:
        return text
