"""A worker's secrets, and their masking."""

import json
import re
from collections.abc import Mapping

from ._values import to_json

VARIABLE_PREFIX = "TICKWHEEL_SECRET_"
_SHORTEST_MASKED_LINE = 4


class Secrets:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        lines = {line for value in values.values() for line in value.splitlines() if len(line) >= _SHORTEST_MASKED_LINE}
        longest_first = sorted(filter(None, {*values.values(), *lines}), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if longest_first else None

    def reveal(self, name: str) -> str:
        if name not in self._values:
            raise LookupError(f"this worker has no secret {name}; set its variable {VARIABLE_PREFIX}{name}")
        return self._values[name]

    def mask(self, text: str) -> str:
        return self._pattern.sub("***", text) if self._pattern else text

    def mask_json(self, text: str) -> str:
        # Escapes would hide a secret from a search of the JSON text.
        return to_json("a masked value", self._mask_value(json.loads(text))) if self._pattern else text

    def _mask_value(self, value: object) -> object:
        if isinstance(value, dict):
            return {self.mask(key): self._mask_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        text = value if isinstance(value, str) else json.dumps(value)
        masked = self.mask(text)
        return value if masked == text else masked
