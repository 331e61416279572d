"""Content hashes that name runs, uploads and cached scores."""

import hashlib
import json


def digest(*values: object) -> str:
    """A hex hash of JSON values, whatever the order of their keys. Stored ids depend on it: it must not change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
