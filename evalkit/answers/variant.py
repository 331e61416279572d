"""A Variant: what gives the answers, and with which prompt."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from evalkit.answers.prompt_names import names_of
from evalkit.answers.prompts import prompt_text
from evalkit.chat.model import ChatJudge, refuse_bad_prices
from evalkit.errors import InputError


@dataclass(frozen=True)
class Variant:
    """`source` is a ChatJudge, a function, or a name: a Foundry target on that backend, and otherwise a chat model.

    `prompt` is text or the Path of a file, as for `generate`. A function's answers are reused only if it has a
    `version`, here or as its attribute. `prices` are as for ChatJudge. `concurrency` is the most calls at once.
    """

    source: ChatJudge | Callable[..., Any] | str | Mapping[str, Any]
    prompt: str | Path | None = None
    _: KW_ONLY
    version: int | str | None = None
    prices: Sequence[float] | None = None
    concurrency: int | None = None

    def __post_init__(self) -> None:
        if not (self.source and (isinstance(self.source, ChatJudge | str | Mapping) or callable(self.source))):
            raise InputError(
                f'The source must be a function, or like ek.ChatJudge("gpt-6-luna"); found {self.source!r:.80}.'
            )
        if self.prompt is not None and callable(self.source):
            raise InputError("A prompt is for a chat model. A function holds its own prompt.")
        if self.concurrency is not None and (type(self.concurrency) is not int or self.concurrency < 1):
            raise InputError(f"The number of calls at once must be 1 or more; found {self.concurrency!r}.")
        refuse_bad_prices(self.prices)

    @property
    def declared_version(self) -> int | str | None:
        return getattr(self.source, "version", None) if self.version is None else self.version

    @property
    def model(self) -> str:
        """The model's or the function's own name, without a folder."""
        source = getattr(self.source, "func", self.source)  # inside a functools.partial
        if callable(source):
            return getattr(source, "__name__", type(source).__name__).strip("<>")
        if isinstance(source, Mapping):
            return str(source.get("model") or source.get("name"))
        return re.split(r"[\\/]", source.model if isinstance(source, ChatJudge) else source)[-1]

    def described(self) -> dict[str, Any]:
        """As a run records it. The prompt's file is read now."""
        prompt = prompt_text(self.prompt)
        prices = self.prices or getattr(self.source, "prices", None)
        return {
            "model": self.model,
            "is_model": not callable(self.source),
            "prompt": prompt,
            "prompt_name": self.prompt.stem if isinstance(self.prompt, Path) else names_of([prompt])[0],
            "prices": prices and list(prices),
        }
