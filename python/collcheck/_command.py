"""Finding and running the binary."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from typing import Any

StrPath = str | os.PathLike[str]

_BAD_INPUT = 2
_FORMAT = 1


class Error(Exception):
    """Bad input, a script that failed, a missing PyTorch, or too little memory. A fault is not an error."""

    # Tracebacks show the name that users catch.
    __module__ = "collcheck"


def binary() -> str:
    """The one that `COLLCHECK_BINARY` names, or that was installed with this package, or is on PATH."""
    if chosen := os.environ.get("COLLCHECK_BINARY"):
        return chosen
    try:
        files = importlib.metadata.files("collcheck") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    installed = [os.path.normpath(str(file.locate())) for file in files if file.name == "collcheck"]
    # `pip install --target` moves the scripts after it has listed them.
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "collcheck")
    for path in (*installed, beside, "collcheck"):
        if found := shutil.which(path):
            return found
    raise Error("the `collcheck` command is not installed; reinstall the package, or set COLLCHECK_BINARY")


def run_check(arguments: list[str], text: str = "") -> tuple[dict[str, Any], str]:
    """The command's JSON and its text. Both are taken now, while the files are as the caller meant."""
    environment = {**os.environ, "NO_COLOR": "1"}
    done = _run(["--format=json", *arguments], text, environment)
    fields = _fields(done)
    # Memory that runs out is no bad input, and no report either.
    if done.returncode == _BAD_INPUT or "findings" not in fields:
        raise Error(done.stderr.strip())
    return fields, _run(arguments, text, environment).stdout


def run_script(arguments: list[str]) -> tuple[dict[str, Any], str]:
    """The command's JSON, and its errors as text. The script's own output is passed on."""
    done = _run(["--format=json", *arguments], "", None)
    fields = _fields(done)
    sys.stderr.write(done.stderr)
    errors = "\n\n".join(
        error["message"] + (f"\nhelp: {error['help']}" if error.get("help") else "")
        for error in fields.get("errors", ())
    )
    if done.returncode == _BAD_INPUT:
        raise Error(errors)
    return fields, errors


def _run(
    arguments: list[str], text: str, environment: dict[str, str] | None
) -> subprocess.CompletedProcess[str]:
    command = [binary(), *arguments]
    try:
        return subprocess.run(
            command, input=text, env=environment, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as cause:
        raise Error(f"cannot run {command[0]}: {cause}") from cause


def _fields(done: subprocess.CompletedProcess[str]) -> dict[str, Any]:
    try:
        fields = json.loads(done.stdout)
    except ValueError:
        raise Error(done.stderr.strip() or f"collcheck ended with status {done.returncode}") from None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise Error(f"{binary()} is of another version than this package")
    return fields
