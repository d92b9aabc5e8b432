"""A worker's secrets, and their masking."""

import json
import re
from collections.abc import Mapping

from ._values import to_json

VARIABLE_PREFIX = "TICKWHEEL_SECRET_"
_SHORTEST_MASKED_LINE = 4


class Secrets:
    """The secrets as one attempt sees them. It masks those that the attempt has asked for."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._revealed: set[str] = set()

    def reveal(self, name: str) -> str:
        if name not in self._values:
            raise LookupError(f"this worker has no secret {name}; set its variable {VARIABLE_PREFIX}{name}")
        value = self._values[name]
        self._revealed.update(line for line in value.splitlines() if len(line) >= _SHORTEST_MASKED_LINE)
        if value:
            self._revealed.add(value)
        return value

    def mask(self, text: str) -> str:
        if not self._revealed:
            return text
        longest_first = sorted(self._revealed, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), "***", text)

    def mask_json(self, text: str) -> str:
        # Escapes would hide a secret from a search of the JSON text.
        return to_json("a masked value", self._mask_value(json.loads(text))) if self._revealed else text

    def _mask_value(self, value: object) -> object:
        if isinstance(value, dict):
            return {self.mask(key): self._mask_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        text = value if isinstance(value, str) else json.dumps(value)
        masked = self.mask(text)
        return value if masked == text else masked
