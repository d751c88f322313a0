"""The installed package, used from outside the checkout."""

import importlib.resources
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import collcheck
from collcheck import testing

ROOT = Path(__file__).parents[2]
SEND_FIRST = "ranks 2\nlet n = 4\nsend world peer=(1 - rank) count=n\nrecv world peer=(1 - rank) count=n\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_check_reads_a_file():
    report = collcheck.check(ROOT / "examples/crossed-communicators.sched")
    assert (report.verdict, report.hangs_without, bool(report)) == ("hangs", [[]], False)
    assert (report.findings[0].kind, report.findings[0].ranks) == ("deadlock", [5])
    assert report.findings[0].places[0].line == 7
    assert "error[deadlock]" in str(report)
    assert report.json["ranks"] == 8


def test_check_reads_text_and_takes_options():
    assert collcheck.check(SEND_FIRST).verdict == "may-hang"
    favours = ["buffering", "async-host"]
    assert collcheck.check(SEND_FIRST, assume=favours)
    assert collcheck.check(SEND_FIRST, assume=favours, set={"n": 1024}, buffer_limit=100).verdict == "hangs"
    assert collcheck.check("ranks 2; all_reduce world count=1", ranks=5).json["ranks"] == 5


def test_an_option_is_never_taken_for_a_sweep():
    for options in ({"ranks": "2..4"}, {"set": {"n": "1..4"}}):
        with pytest.raises(TypeError):
            collcheck.check(SEND_FIRST, **options)
    assert collcheck.check("let n = [1]; ranks sum(n)", set={"n": range(4)}, slots=1).json["ranks"] == 6


def test_a_report_outlives_its_file(monkeypatch):
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    file = Path("a;b.sched")
    file.write_text(SEND_FIRST)
    report = collcheck.check(file)
    file.unlink()
    assert str(pickle.loads(pickle.dumps(report))).startswith("error[deadlock]")


def test_a_file_is_never_taken_for_a_flag():
    Path("--help").write_text("ranks 3")
    assert collcheck.check("--help").json["ranks"] == 3


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [("absent.sched", "cannot read absent.sched"), ("ranks 2\nall_redux world", "all_redux")],
)
def test_bad_input_raises(schedule, cause):
    with pytest.raises(collcheck.Error, match=cause):
        collcheck.check(schedule)


def test_diagnose_names_the_culprit():
    diagnosis = collcheck.diagnose(ROOT / "tests/dumps/skip_last")
    assert (diagnosis.healthy, diagnosis.culprits, diagnosis.findings[0].ranks) == (False, [2], [2])
    assert "rank 2" in str(diagnosis)
    place = diagnosis.findings[0].places[0]
    assert (place.at, place.line) == ("/srv/job/cases.py:155", None)
    assert collcheck.diagnose(ROOT / "tests/dumps/ok_ddp_buckets")
    with pytest.raises(collcheck.Error, match="absent"):
        collcheck.diagnose("absent")


def test_the_package_is_typed_and_runs_as_a_module():
    assert importlib.resources.files("collcheck").joinpath("py.typed").is_file()
    command = [sys.executable, "-m", "collcheck", "check", "-"]
    assert subprocess.run(command, input=SEND_FIRST, text=True, capture_output=True).returncode == 1


def add_up(rank, count):
    import torch

    x = torch.full((count,), rank, device="cuda")
    torch.distributed.all_reduce(x)
    assert x.tolist() == [3] * count


def test_the_helper_passes_a_sound_function(torch_is_there):
    report = testing.assert_safe(add_up, ranks=3, args=[5], eager=True)
    assert report.json["ranks"] == 3


def test_the_helper_fails_with_the_explanation(torch_is_there):
    lonely = 1

    def faulty(rank):
        import torch

        assert rank < 2
        if rank == lonely:
            torch.distributed.all_reduce(torch.ones(4, device="cuda"))

    with pytest.raises(AssertionError) as failure:
        testing.assert_safe(faulty)
    assert "verdict is `hangs`" in str(failure.value)
    assert f"test_package.py:{faulty.__code__.co_firstlineno + 5}" in str(failure.value)


def test_the_helper_shows_a_traceback(torch_is_there):
    with pytest.raises(AssertionError, match=r"(?s)failed on rank 1.*ZeroDivisionError"):
        testing.assert_safe(lambda rank: 1 / (1 - rank))


def test_the_helper_refuses_what_cannot_travel():
    with pytest.raises(collcheck.Error, match="picklable"):
        testing.run(add_up, args=[sys.stdout])


def test_record_says_what_is_wrong_with_its_arguments():
    Path("train.py").touch()
    with pytest.raises(TypeError, match="list of arguments"):
        collcheck.record("train.py", ranks=2, args="--steps 3")
    with pytest.raises(collcheck.Error, match=r"(?s)cannot run no-such-python.*help: name a Python"):
        collcheck.record("train.py", ranks=2, python="no-such-python")


UNGUARDED = "from collcheck.testing import run\ndef step(rank): pass\nrun(step)\n"


def test_the_helper_does_not_start_ranks_without_end(torch_is_there):
    Path("unguarded.py").write_text(UNGUARDED)
    done = subprocess.run([sys.executable, "unguarded.py"], text=True, capture_output=True)
    assert "under `if __name__ == '__main__':`" in done.stderr


def test_the_helper_refuses_a_function_without_a_file():
    done = subprocess.run([sys.executable, "-"], input=UNGUARDED, text=True, capture_output=True)
    assert "collcheck.Error: the ranks cannot import `step`" in done.stderr


def reads_early(rank, has_second_race):
    import torch

    first, second = torch.ones(4, device="cuda"), torch.ones(4, device="cuda")
    works = [torch.distributed.all_reduce(each, async_op=True) for each in (first, second)]
    first.sum()
    if has_second_race:
        second.norm()
    works[1].wait()


def test_a_baseline_lets_only_new_findings_fail(torch_is_there):
    testing.assert_safe(reads_early, args=[False], nodes=2, write_baseline="known.json")
    report = testing.run(reads_early, args=[True], baseline="known.json")
    [finding] = report.findings
    assert finding.places[0].json["stack"] and "second" in finding.message
    assert len(report.json["baseline"]["accepted"]) == 1 and not report.json["baseline"]["unmatched"]
