"""What the first two forms share: choosing the data's file, and how it is read."""

import functools
from pathlib import Path
from typing import Any

import ipywidgets as w

from evalkit.dataset import Dataset
from evalkit.errors import InputError
from evalkit.files import user_path
from evalkit.notebook.forms.base import BaseForm, stamp_of
from evalkit.notebook.forms.controls import dropdown, fold, row, say
from evalkit.notebook.forms.upload import Upload
from evalkit.notebook.options import SAMPLES, DataOptions, load_data

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
UNSAVED = "the definition file that lacks what the first form shows"


class DataForm(BaseForm):
    def data_controls(self) -> list[w.Widget]:
        self._load = functools.lru_cache(maxsize=1)(lambda stamp, data, **reading: load_data(data, **reading))
        self._file = self.bound(dropdown(say("File"), [], None, "520px"), "data")
        self._offered: tuple[Any, ...] = ()
        of_the_upload = w.HTML()
        upload = Upload(self, of_the_upload, lambda path: self.edit(data=path.as_posix()), say("or upload a file"))
        labels = {"sheet": say("Sheet"), "encoding": say("Encoding"), "rows": say("Rows at")}
        fields = [self.name_field(label, name, "", say("automatic"), "260px") for name, label in labels.items()]
        first_lines = {say("automatic"): "", say("is the header"): True, say("is data"): False}
        header = self._following["header"] = dropdown(say("First line"), first_lines, "", "260px")
        self.bound(header, "header", lambda chosen: None if chosen == "" else chosen)
        choices = {
            say("score the final answer"): "",
            say("last: score the last answered turn"): "last",
            say("each: score every answered turn"): "each",
            say("whole: score all after the first question"): "whole",
        }
        turns = dropdown(
            say("Conversations"), choices, self.p.turns if self.p.turns in choices.values() else "", "520px"
        )
        path = self.name_field(say("Path"), "data", hint="JSONL, JSON, CSV, xlsx, Parquet")
        title = say("Path, sheet, encoding and conversations")
        self._reading = fold(title, path, row(*fields, header), self.bound(turns, "turns"))
        return [row(self._file, upload), of_the_upload, self._reading]

    def glance(self) -> None:
        """Offer the files beside the notebooks and under data/."""
        found = [path for path in [*Path().iterdir(), *Path().glob("data/*")] if path.suffix.lower() in SUFFIXES]
        found = [
            path for path in found if not path.name.startswith((".", "~$")) and path != Path(self.p.definition_file)
        ]
        names = dict.fromkeys([*sorted(path.as_posix() for path in found), self.p.data])
        offered = tuple((say("the sample ({name})", name=name) if name in SAMPLES else name, name) for name in names)
        if (offered, self.p.data) != self._offered:  # otherwise a choice that is on its way would be undone
            self._offered = offered, self.p.data
            with self.quietly():
                self._file.options, self._file.value = self._offered

    def edit(self, **values: Any) -> None:
        if "data" in values and values["data"] != self.p.data:
            values |= {"sheet": "", "encoding": "", "rows": "", "header": None}  # they were those of the file before
        super().edit(**values)

    def dataset(self, options: DataOptions) -> Dataset:
        """The file is read again only once it has changed."""
        try:
            return self._load(tuple(stamp_of([user_path(options.data)]).items()), options.data, **options.reading)
        except InputError:
            self._reading.selected_index = 0  # the advice names one of its fields
            raise
