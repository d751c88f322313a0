"""The command line, and the sharing out of time among the stages."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from .results import ALL_FILES, FAILED, NO_ANSWER, PASSED, Results
from .stages import Stages
from .tool import Tool
from .twin import Twin

ROOT = Path(__file__).resolve().parents[2]
STATUS = {PASSED: 0, FAILED: 1, NO_ANSWER: 3}

DESCRIPTION = """\
Holds the simulator to real NCCL on this machine's GPU, from a prebuilt binary and with no network.
Exit status: 0 passed; 1 a disagreement, a broken rule or a missed known bug; 2 bad usage; 3 no answer."""


def _positive(text: str) -> float:
    value = float(text)
    if not 0 < value < 1e7:
        raise argparse.ArgumentTypeError("it must be more than 0 and less than ten million")
    return value


def _whole(text: str) -> int:
    if not 0 <= int(text) < 1 << 62:
        raise argparse.ArgumentTypeError("it must not be negative or huge")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=DESCRIPTION)
    add = parser.add_argument
    add("out", metavar="OUT_DIR", type=Path, help="the folder for the results")
    add(
        "--collcheck",
        metavar="PATH",
        type=Path,
        help="the binary [default: target/release, target/debug, PATH]",
    )
    add(
        "--nccl-library",
        metavar="PATH",
        type=Path,
        help="libnccl.so.2 [default: as `collcheck doctor` finds]",
    )
    add("--examples", metavar="DIR", type=Path, default=ROOT / "examples", help="[default: examples]")
    add("--seconds", metavar="N", type=_positive, default=480, help="the time for it all [default: 480]")
    add("--deadline", metavar="SECONDS", type=_positive, default=4, help="what counts as a hang [default: 4]")
    add("--seed", metavar="S", type=_whole, default=0, help="of the first random schedule [default: 0]")
    add("--count", metavar="N", type=_whole, default=500, help="the most random schedules [default: 500]")
    jobs = max(1, min(6, len(os.sched_getaffinity(0)) // 2))
    add(
        "--jobs",
        metavar="N",
        type=_whole,
        default=jobs,
        help="campaigns at once [default: half the cores, at most 6]",
    )
    add(
        "--rehearse",
        action="store_true",
        help="run on the software device in place of a GPU, to test this script",
    )
    args = parser.parse_args()

    if not args.count or not 1 <= args.jobs <= 64:
        parser.error("--count must be at least 1, and --jobs from 1 to 64")
    built = [ROOT / "target" / profile / "collcheck" for profile in ("release", "debug")]
    candidates = [args.collcheck.absolute()] if args.collcheck else [*built, "collcheck"]
    found = next(filter(None, (shutil.which(str(path)) for path in candidates)), None)
    if found is None:
        parser.error(
            "there is no `collcheck`: build it with `cargo build --release`, or name it with --collcheck"
        )
    args.collcheck = Path(found).absolute()
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        if taken := [path for path in args.out.iterdir() if path.name.endswith(ALL_FILES)]:
            parser.error(f"{taken[0]} is from an earlier run; move it, or choose another folder")
    except OSError as error:
        parser.error(f"cannot use {args.out}: {error.strerror}")
    return args


def _check(args: argparse.Namespace, tool: Tool, results: Results) -> str:
    report = tool.doctor(tool.backend, args.seconds / 7)
    if report is None:
        results.say(f"`{tool.binary} doctor` gave no answer; run it by hand to see why")
        return NO_ANSWER
    doctor = results.summary["doctor"] = report[tool.backend]
    checks = {check["name"]: check for check in doctor["checks"]}
    for check in checks.values():
        results.say(
            f"{check['name']}: {check['message']}" + ("" if check["ok"] else f"\n  help: {check['remedy']}")
        )
    # A failed trial is left to the first stage, which has fallbacks.
    if not all(check["ok"] for name, check in checks.items() if name != "trial"):
        return NO_ANSWER
    if doctor["test_double"]:
        results.say("a test double is no GPU; take it off the library path")
        return NO_ANSWER

    library = checks["library"]["details"]
    tool.library = library["path"]
    version = tuple(map(int, library["version"].split(".")))
    examples = sorted(args.examples.glob("*.sched"))
    stages = Stages(tool, results, version, examples, args.seed, args.count, args.jobs, args.deadline)
    gpus = 1 if args.rehearse else len(checks["gpu"]["details"]["gpus"])
    # Each stage ends by a share of the whole time, and may use what those before it have left, up
    # to a share of its own. The rest is for stopping campaigns and replaying what they had recorded.
    plan = [
        ("one-rank", stages.one_rank, 0.30, 0.20),
        ("two-ranks", stages.two_ranks, 0.50, 0.30),
        ("examples", stages.example_schedules, 0.62, 0.18),
        ("random", stages.random_schedules, 0.68, 1.00),
        ("recovery", stages.recovery, 0.76, 1.00),
        ("buffering", stages.buffering, 0.84, 1.00),
        ("known-bug", stages.known_bug, 0.88, 1.00),
        ("software-device", Twin(tool, results, gpus, args.jobs).compare, 0.97, 1.00),
    ]
    outcomes = results.summary["stages"]
    for name, stage, ends_by, most in plan:
        began = results.seconds()
        seconds = min(args.seconds * ends_by - began, args.seconds * most)
        if seconds <= 0:
            outcomes[name] = {"result": NO_ANSWER, "message": "no time was left"}
        elif name != "one-rank" and not stages.working_ranks:
            outcomes[name] = {"result": NO_ANSWER, "message": "not even one rank works"}
        else:
            outcomes[name] = stage(seconds)
        outcomes[name]["seconds"] = round(results.seconds() - began, 1)
        results.save_summary()
        results.say(f"{name}: {outcomes[name]['result']}: {outcomes[name]['message']}")
    endings = {outcome["result"] for outcome in outcomes.values()}
    return next(ending for ending in (FAILED, NO_ANSWER, PASSED) if ending in endings)


def main() -> int:
    args = _arguments()
    results = Results(args.out, args.rehearse)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if args.rehearse:
            results.say("REHEARSAL: the software device stands in for the GPU, and nothing below runs on one")
        with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
            tool = Tool(args.collcheck, Path(scratch), args.rehearse)
            tool.library = args.nccl_library and str(args.nccl_library.absolute())
            try:
                ending = _check(args, tool, results)
            except KeyboardInterrupt:
                results.say("interrupted")
                ending = NO_ANSWER
        results.summary["result"] = f"{ending}-in-rehearsal" if args.rehearse else ending
        results.save_summary()
        results.say(f"{results.summary['result']}; the results are in {args.out}")
    except OSError as error:
        print(f"gpu-check: error: {error}", file=sys.stderr)
        return 2
    return STATUS[ending]
