"""Pieces of the schedule language, and of sentences."""

import json
import re
from collections.abc import Iterable


def quoted(text: str) -> str:
    # A file's name need not be Unicode.
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:40]
    return name if name[:1].isalpha() else f"x{name}"


def listed(numbers: Iterable[int]) -> str:
    return f"[{', '.join(map(str, numbers))}]"


def ranks(numbers: Iterable[int]) -> str:
    each = [str(number) for number in sorted(numbers)]
    return f"rank{'s' * (len(each) > 1)} {', '.join(each)}"


class Names:
    """Hands out each name once: `x`, then `x_2`."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._last: dict[str, int] = {}

    def fresh(self, preferred_name: str) -> str:
        name = base = identifier(preferred_name)
        while name in self._taken:
            self._last[base] = self._last.get(base, 1) + 1
            name = f"{base}_{self._last[base]}"
        self._taken.add(name)
        return name
