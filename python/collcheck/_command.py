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
    """Bad input, a script that failed, or a missing PyTorch. A fault that was found is not an error."""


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


def _run(arguments: list[str], text: str) -> "subprocess.CompletedProcess[str]":
    command = [binary(), *arguments]
    try:
        return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as cause:
        raise Error(f"cannot run {command[0]}: {cause}") from cause


def run_text(arguments: list[str], text: str = "") -> str:
    return _run(arguments, text).stdout


def run_json(arguments: list[str], text: str = "", *, is_loud: bool = False) -> dict[str, Any]:
    """With `is_loud`, a script's own output is passed on."""
    done = _run(["--format=json", *arguments], text)
    if is_loud:
        sys.stderr.write(done.stderr)
    try:
        fields: dict[str, Any] = json.loads(done.stdout)
    except ValueError:
        raise Error(done.stderr.strip() or f"collcheck ended with status {done.returncode}") from None
    if fields.get("format") != _FORMAT:
        raise Error(f"{binary()} is of another version than this package")
    if done.returncode == _BAD_INPUT:
        messages = "\n".join(error["message"] for error in fields.get("errors", ()))
        raise Error(messages if is_loud else done.stderr.strip() or messages)
    return fields
