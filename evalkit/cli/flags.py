"""The notebooks' options as the command's flags, and the flags that were typed as notebook parameters."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_origin

from typer import Context, Option

from evalkit.errors import InputError
from evalkit.notebook.options import DEFAULTS, OPTION_TYPES, STAGES, refuse_secrets
from evalkit.notebook.parameters import convert

FLAGS = {option.name: option.metadata for stage in STAGES for option in fields(stage) if option.metadata["flag"]}
TAKE_SEVERAL = ("--target", "--prompt-file")


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each option, in the place of its `**` parameter."""
    *parameters, _ = signature(command).parameters.values()
    for name, option in FLAGS.items():
        flag, _, placeholder = option["flag"].partition(" ")
        kind, default = OPTION_TYPES[name], DEFAULTS[name]
        if (get_origin(kind) or kind is dict) and kind != bool | None:  # a list or a dict, whose flag may be repeated
            kind, default = list[str] | None, None
        annotation = Annotated[kind, Option(flag, metavar=placeholder or None, help=option["help"])]  # type: ignore[valid-type]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def typed(context: Context) -> list[dict[str, Any]]:
    """For each notebook, the options that were typed. The rest keep that notebook's own values."""
    first, *more = context.params["data"]
    given: dict[str, Any] = {"data": first} | ({"more_data": more} if more else {})
    for name in FLAGS:
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
            given[name] = _converted(name, context.params[name])
    refuse_secrets(given)
    if "evaluators" in given and "start_from" in given:
        raise InputError("Give --evaluators or --definition, not both.")
    return [{name: given[name] for name in given if name in vars(stage())} for stage in STAGES]


def spread(arguments: list[str]) -> list[str]:
    """Repeat the flag in `DATA --target a b`, since click takes one value for each. Before DATA, `b` is the data."""
    if not arguments[1:] or arguments[1].startswith("-"):
        return arguments
    repeated, flag = [], ""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("-"):
            flag = argument if argument in TAKE_SEVERAL else ""
        repeated += [flag, argument] if flag and flag not in (argument, before) else [argument]
    return repeated


def _converted(name: str, value: Any) -> Any:
    flag, _, placeholder = FLAGS[name]["flag"].partition(" ")
    is_empty = value == "" and name in ("baseline", "start_from")
    has_an_empty = name in ("target", "prompt_file", "prompts") and not all(map(str.strip, value))
    if is_empty or has_an_empty:
        raise InputError(f"{flag} is empty. Is a variable unset?")
    if "," in placeholder:
        value = ",".join(value)
    elif "=" in placeholder:
        if placeholder.startswith("["):  # a value without a name is for all the rest
            value = [pair if "=" in pair else f"*={pair}" for pair in value]
        if faulty := [pair for pair in value if "=" not in pair]:
            raise InputError(f"{flag} takes NAME=VALUE; found {faulty[0]!r}.")
        pairs = [pair.split("=", 1) for pair in value]
        value = dict(pairs)
        if twice := [key for key, given in pairs if value[key] != given]:
            raise InputError(f"{flag} gives {twice[0]!r} two values. Give it one.")
        value = value["*"] if value.keys() == {"*"} else value
    return convert(value, OPTION_TYPES[name], f"Each value of {flag}")
