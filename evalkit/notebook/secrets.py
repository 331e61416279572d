"""What may not be given as a notebook's parameter."""

import re
from collections.abc import Mapping
from typing import Any

from evalkit.errors import InputError
from evalkit.privacy import SECRET_HEADER

SECRET_IN_URL = re.compile(r"^[^/]*(//)?[^/]*@|[?&][^=]*(key|token|sig|secret|code|password)[^=]*=", re.IGNORECASE)
SECRET_PARAMETER = re.compile(r"api.?key|secret|password|authorization|access.?token", re.IGNORECASE)


def refuse_secrets(options: Mapping[str, Any]) -> None:
    """Parameters are saved in notebooks, so no URL, header or request parameter may carry a secret."""
    for whose in ("judge", "target"):
        setting = f"EVALKIT_{whose.upper()}_API_KEY"
        if SECRET_IN_URL.search(options.get(f"{whose}_url") or ""):
            raise InputError(f"The {whose} URL holds a key or password. Take it out, and set {setting} instead.")
        if secret := next(filter(SECRET_PARAMETER.search, options.get(f"{whose}_parameters") or ()), None):
            raise InputError(f"The parameter {secret} would be saved in the notebook. Set {setting} instead.")
    if secret := next(filter(SECRET_HEADER.search, options.get("judge_headers") or ()), None):
        raise InputError(f"The header {secret} would be saved in the notebook. Set EVALKIT_JUDGE_HEADERS instead.")
