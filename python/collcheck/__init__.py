"""Finds hangs and data corruption in NCCL programs, without a GPU.

Each function runs the `collcheck` command that came with this package. `collcheck.testing` has a helper
for pytest.
"""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._command import Error, StrPath, run_json, run_text
from ._results import Diagnosis, Favour, Finding, Place, Report, Verdict

__all__ = [
    "Diagnosis",
    "Error",
    "Favour",
    "Finding",
    "Place",
    "Report",
    "Verdict",
    "check",
    "diagnose",
    "record",
]


def check(
    schedule: StrPath,
    *,
    ranks: int | None = None,
    set: Mapping[str, int | Sequence[int]] | None = None,
    assume: Iterable[Favour] = (),
    buffer_limit: int | None = None,
) -> Report:
    """Decides whether a schedule can hang. It is a file, or a string of several lines or statements.

    A faulty schedule gives a report, and one that cannot be read raises `Error`.
    """
    is_text = (
        isinstance(schedule, str) and any(mark in schedule for mark in "\n;") and not os.path.exists(schedule)
    )
    arguments = ["check", *_flags(ranks=ranks, assume=_joined(assume), buffer_limit=buffer_limit)]
    arguments += [f"--set={name}={v if isinstance(v, int) else list(v)}" for name, v in (set or {}).items()]
    arguments += ["--", "-" if is_text else _file(schedule)]
    text = str(schedule) if is_text else ""
    return Report(run_json(arguments, text), lambda: run_text(arguments, text))


def diagnose(*paths: StrPath) -> Diagnosis:
    """Finds the cause of a real job's hang, from files or folders of its dumps or logs."""
    arguments = ["diagnose", "--", *map(_file, paths)]
    return Diagnosis(run_json(arguments), lambda: run_text(arguments))


def record(
    script: StrPath,
    args: Sequence[StrPath] = (),
    *,
    ranks: int,
    output: StrPath | None = None,
    assume: Iterable[Favour] = (),
    timeout: float | None = None,
    python: StrPath | None = None,
) -> Report:
    """Runs a PyTorch GPU script on CPUs, and checks what it would ask of NCCL.

    It uses this Python unless given another. If the script fails and no fault is found, `Error` has its
    traceback.
    """
    flags = _flags(
        ranks=ranks,
        output=output and os.fspath(output),
        assume=_joined(assume),
        timeout=timeout,
        python=os.fspath(python or sys.executable),
    )
    fields: dict[str, Any] = run_json(
        ["record", *flags, "--", _file(script), *(os.fspath(each) for each in args)], is_loud=True
    )
    failures = "".join(f"{error['message']}\n\n" for error in fields.get("errors", ()))
    if "recording" not in fields:
        raise Error(failures.rstrip())
    return Report(fields, lambda: failures + fields["recording"]["text"])


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


def _joined(favours: Iterable[Favour]) -> str | None:
    return (favours if isinstance(favours, str) else ",".join(favours)) or None


def _file(path: StrPath) -> str:
    """So that no name is taken for standard input or a flag."""
    name = os.fspath(path)
    return os.path.join(os.curdir, name) if name.startswith("-") else name
