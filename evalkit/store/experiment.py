"""An experiment's folder: a run folder for each variant, and a file that names them in order."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalkit.errors import InputError, ServiceError
from evalkit.files import AnyPath, user_path
from evalkit.store.folder import EXPERIMENT, RunFolder

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Members:
    folders: dict[str, str]  # by the variant's name; the first is the baseline
    finished: bool  # the last call was not cut short
    standard: dict[str, Any] = field(default_factory=dict)  # its gates, margin and the like; format 1 has none

    def save(self, path: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **vars(self)}
        RunFolder(path).write(EXPERIMENT, [json.dumps(stored, ensure_ascii=False, indent=2)])


def members_of(path: AnyPath) -> Members | None:
    """None if the folder is no experiment's."""
    file = user_path(path) / EXPERIMENT
    if not file.is_file():
        return None
    try:
        stored = json.loads(file.read_bytes())
        if (version := stored.pop("format_version")) in range(1, FORMAT_VERSION + 1):
            return Members(**stored)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is damaged or is not evalkit's ({error!r}).") from error
    raise InputError(f"{path} has format {version}; this evalkit reads {FORMAT_VERSION}. Upgrade evalkit.")


def move(folder: RunFolder, target: Path) -> None:
    """Give a variant's folder another name, unless a process is running in it."""
    with folder.locked():
        folder.drop_outputs()  # they have the old name
    try:
        folder.path.rename(target)
    except OSError as error:
        raise ServiceError(
            f"Cannot rename {folder.path}: {error.strerror}. Close any file of it that is open."
        ) from error


def run_folders(path: AnyPath) -> list[Path]:
    """Those of an experiment's variants, or else the folder itself."""
    members = members_of(path)
    return [user_path(path) / inner for inner in members.folders.values()] if members else [user_path(path)]
