"""The first notebook's last two steps, which its form shares: checking the definition, and saving it."""

import os

import evalkit as ek
from evalkit.dataset.groups import is_named_like_a_category
from evalkit.display.blocks import Block, card
from evalkit.display.progress import in_live_notebook
from evalkit.display.wording import listed, say
from evalkit.errors import InputError
from evalkit.files import read_text, user_path
from evalkit.notebook.options import SHARED_KERNEL, DefineOptions
from evalkit.pipeline.check import Check
from evalkit.pipeline.define import checked_without_backend


def check_data(definition: "ek.Definition", data: "ek.Dataset") -> Check | Block:
    """Check the definition against the data alone, before a backend is chosen."""
    if SHARED_KERNEL in os.environ:
        return card(notes=["The next notebook checks every row, together with the judge."])
    check = checked_without_backend(data, definition)
    used = {*check.roles.values(), *(found for step in check.steps for found in step.fields.values())}
    used |= {found for several in data.candidates.values() for found in several}
    spare = [column for column in data.columns if column not in used and not is_named_like_a_category(column)]
    is_settled = "response_column" in definition.metadata or "messages" in check.roles
    if spare and check.awaits_answers and not is_settled:
        question = say("Which column holds the answers: {columns}?", columns=listed(spare))
        advice = say("Choose it as the response, or choose none if a model or a function is to give the answers.")
        return card(f"{question} {advice}", outcome="waiting")
    return check


def save_definition(definition: "ek.Definition", path: str, on_request: bool = False) -> Block | None:
    """Running a notebook must not replace a file that someone wrote by hand, or their definition with the sample's."""
    exists = user_path(path).exists()
    if exists and '"format_version"' not in read_text(path):
        raise InputError(f"{path} was not saved by evalkit, so it is left alone. Save under another name.")
    differs = exists and not on_request and in_live_notebook() and ek.load_definition(path) != definition
    if differs and definition == DefineOptions().definition(DefineOptions().dataset()):
        return card(f"{path} is left as it is, since this is only the sample's. The form's button replaces it.")
    definition.save(path)
    return None
