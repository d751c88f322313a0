"""One function for each command."""

import operator
import os
import sys
from collections.abc import Iterable, Mapping, Sequence

from ._command import Error, StrPath, run_check, run_script
from ._results import Diagnosis, Favour, Report


def check(
    schedule: StrPath,
    *,
    ranks: int | None = None,
    set: Mapping[str, int | Sequence[int]] | None = None,
    assume: Iterable[Favour] = (),
    buffer_limit: int | None = None,
    slots: int | None = None,
    baseline: StrPath | None = None,
    write_baseline: StrPath | None = None,
) -> Report:
    """Decides whether a schedule can hang.

    A `str` with a newline or `;` is the schedule's text, and anything else names its file. A faulty
    schedule gives a report, and one that cannot be read raises `Error`.
    """
    text = schedule if isinstance(schedule, str) and ("\n" in schedule or ";" in schedule) else None
    arguments = ["check", *_assumed(assume), *_numbers(ranks=ranks, buffer_limit=buffer_limit, slots=slots)]
    arguments += _paths(baseline=baseline, write_baseline=write_baseline)
    arguments += [f"--set={name}={_literal(value)}" for name, value in (set or {}).items()]
    return Report(*run_check([*arguments, "--", _file(schedule) if text is None else "-"], text or ""))


def diagnose(*paths: StrPath) -> Diagnosis:
    """Finds the cause of a real job's hang, from files or folders of its dumps or logs."""
    return Diagnosis(*run_check(["diagnose", "--", *map(_file, paths)]))


def record(
    script: StrPath,
    *,
    ranks: int,
    args: Sequence[StrPath] = (),
    output: StrPath | None = None,
    assume: Iterable[Favour] = (),
    buffer_limit: int | None = None,
    timeout: float | None = None,
    max_calls: int | None = None,
    python: StrPath | None = None,
    nodes: int | None = None,
    shapes_only: bool = False,
    stand_ins: Sequence[StrPath] = (),
    baseline: StrPath | None = None,
    write_baseline: StrPath | None = None,
) -> Report:
    """Runs a PyTorch GPU script on CPUs, and checks what it would ask of NCCL.

    It uses this Python unless given another. If the script fails and no fault is found, `Error` has its
    traceback.
    """
    if isinstance(args, str):
        raise TypeError("`args` is a list of arguments, such as ['--steps', '3'], and not one string")
    flags = _assumed(assume)
    flags += _numbers(ranks=ranks, nodes=nodes, buffer_limit=buffer_limit, max_calls=max_calls)
    flags += _paths(python=python or sys.executable, out=output)
    flags += _paths(baseline=baseline, write_baseline=write_baseline)
    for path in [stand_ins] if isinstance(stand_ins, str | os.PathLike) else stand_ins:
        flags += _paths(stand_ins=path)
    if shapes_only:
        flags.append("--shapes-only")
    if timeout is not None:
        flags.append(f"--timeout={timeout}")
    command = [_file(script), *(os.fspath(each) for each in args)]
    fields, failures = run_script(["record", *flags, "--", *command])
    if "recording" not in fields:
        raise Error(failures)
    return Report(fields, f"{failures}\n\n{fields['recording']['text']}".lstrip())


def _numbers(**values: int | None) -> list[str]:
    """Integers alone, since the command would take a text such as `2..8` for a sweep."""
    given = {name: operator.index(value) for name, value in values.items() if value is not None}
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def _paths(**paths: StrPath | None) -> list[str]:
    given = {name: os.fspath(path) for name, path in paths.items() if path is not None}
    return [f"--{name.replace('_', '-')}={path}" for name, path in given.items()]


def _literal(value: int | Sequence[int]) -> int | list[int]:
    return list(map(operator.index, value)) if isinstance(value, Iterable) else operator.index(value)


def _assumed(favours: Iterable[Favour]) -> list[str]:
    return [f"--assume={favour}" for favour in ([favours] if isinstance(favours, str) else favours)]


def _file(path: StrPath) -> str:
    """So that no name is taken for standard input or a flag."""
    name = os.fspath(path)
    return os.path.join(os.curdir, name) if name.startswith("-") else name
