"""The public API, which may gain things but never lose or change one, and its manual."""

import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest

import collcheck
from collcheck import testing

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/reference/python.md").read_text()

BASELINES = "baseline=None, write_baseline=None)"
JOB = f"nodes=None, shapes_only=False, stand_ins=(), {BASELINES}"
HELPER = f"(function, *, ranks=2, args=(), eager=False, init=True, assume=(), timeout=None, {JOB}"
SIGNATURES = {
    collcheck.check: "(schedule, *, ranks=None, set=None, assume=(), buffer_limit=None, slots=None, "
    + BASELINES,
    collcheck.diagnose: "(*paths)",
    collcheck.record: "(script, *, ranks, args=(), output=None, assume=(), buffer_limit=None, timeout=None, "
    f"max_calls=None, python=None, {JOB}",
    testing.assert_safe: HELPER,
    testing.run: HELPER,
}
ATTRIBUTES = {
    "Diagnosis": {"culprits", "findings", "healthy", "json"},
    "Finding": {"json", "kind", "message", "places", "ranks"},
    "Place": {"at", "json", "label", "line", "rank"},
    "Report": {"findings", "hangs_without", "json", "verdict"},
}


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_names():
    names = {*ATTRIBUTES, "Error", "Favour", "Verdict", "check", "diagnose", "record"}
    assert set(collcheck.__all__) == names == public(vars(collcheck)) - {"testing"}
    assert public(module.name for module in pkgutil.iter_modules(collcheck.__path__)) == {"testing"}
    assert testing.__all__ == ["assert_safe", "run"]
    assert typing.get_args(collcheck.Verdict) == ("safe", "may-hang", "hangs", "invalid", "inconclusive")
    assert typing.get_args(collcheck.Favour) == ("buffering", "concurrency", "async-host")
    assert [name for name in names | {*testing.__all__} if not re.search(rf"[`.]{name}[`(]", MANUAL)] == []


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__name__)
def test_signatures(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert str(bare) == SIGNATURES[function]
    options = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    assert [name for name in options if f"`{name}`" not in MANUAL] == []


def test_attributes():
    report = collcheck.check(ROOT / "examples/crossed-communicators.sched")
    finding = report.findings[0]
    results = report, finding, finding.places[0], collcheck.diagnose(ROOT / "tests/dumps/skip_last")
    assert {type(each).__name__: public(dir(each)) for each in results} == ATTRIBUTES
    assert [name for names in ATTRIBUTES.values() for name in names if f"| `{name}` |" not in MANUAL] == []


@pytest.mark.parametrize("number", range(MANUAL.count("```python")))
def test_the_manuals_examples_run(number, request, tmp_path, monkeypatch):
    source = re.findall(r"(?s)```python\n(.*?)```", MANUAL)[number]
    if "torch" in source or "record(" in source:
        request.getfixturevalue("torch_is_there")
    (tmp_path / f"example{number}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for name, value in vars(importlib.import_module(f"example{number}")).items():
        if name.startswith("test_"):
            value()
