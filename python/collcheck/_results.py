"""Typed views of the command's JSON. Each keeps the whole object, with all later fields, as `json`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

Verdict = Literal["safe", "may-hang", "hangs", "invalid", "inconclusive"]
Favour = Literal["buffering", "concurrency", "async-host"]


class _View:
    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.json = fields

    def __getitem__(self, name: str) -> Any:
        return self.json[name]


class Place(_View):
    """A call that shows a fault."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self.label: str = fields.get("label", "")
        self.rank: int | None = fields.get("rank")
        #: The line of the schedule, or in a diagnosis of the program.
        self.line: int | None = fields.get("line")
        #: The place in the user's own program, such as `train.py:42`.
        self.at: str | None = f"{fields['file']}:{self.line}" if "file" in fields else fields.get("at")

    def __repr__(self) -> str:
        return f"<Place {self.at or self.line}: {self.label}>"


class Finding(_View):
    """One fault."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        #: Such as `deadlock`, `missing-call`, `mismatch`, `misuse` or `race`.
        self.kind: str = fields["kind"]
        #: The world ranks at its root.
        self.ranks: list[int] = fields.get("ranks", [])
        self.message: str = fields["message"]
        self.places = [Place(place) for place in fields.get("places", ())]

    def __repr__(self) -> str:
        return f"<Finding {self.kind}: {self.message}>"


class _Result(_View):
    def __init__(self, fields: Mapping[str, Any], explain: Callable[[], str]) -> None:
        super().__init__(fields)
        self.findings = [Finding(finding) for finding in fields["findings"]]
        self._explain = functools.cache(explain)

    def __str__(self) -> str:
        return self._explain()


class Report(_Result):
    """What `check` or `record` found. `str` gives the explanation that the command prints."""

    def __init__(self, fields: Mapping[str, Any], explain: Callable[[], str]) -> None:
        super().__init__(fields, explain)
        self.verdict: Verdict = fields["verdict"]
        #: The minimal sets of favours whose absence lets some run get stuck.
        self.hangs_without: list[list[Favour]] = fields["hangs_without"]

    def __bool__(self) -> bool:
        """Whether it is safe, so that `assert check(...)` means what it says."""
        return self.verdict == "safe"

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.findings}>"


class Diagnosis(_Result):
    """What `diagnose` found. `str` gives the explanation that the command prints."""

    def __init__(self, fields: Mapping[str, Any], explain: Callable[[], str]) -> None:
        super().__init__(fields, explain)
        #: None if the files cannot tell.
        self.healthy: bool | None = fields["healthy"]
        #: The world ranks at the root of the hang.
        self.culprits: list[int] = fields["culprits"]

    def __bool__(self) -> bool:
        return self.healthy is True

    def __repr__(self) -> str:
        return f"<Diagnosis healthy={self.healthy}, culprits={self.culprits}>"
