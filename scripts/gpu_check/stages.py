"""The stages on the GPU. Each is given its seconds, and returns what goes into the summary."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import schedules
from .fallbacks import fallbacks
from .results import DISAGREEMENTS, FAILED, KNOWN_BUG, LOG, NCCL_LOG, NO_ANSWER, PASSED, Json, Results
from .rules import RULES
from .tool import Diff, Tool

# The version in which the bug in a one-member `avg` was reported, and the one that mends it.
BUGGY, MENDED = (2, 28, 9), (2, 29, 7)
# From here on, a `reduce_scatter` by PAT gives the sum for an `avg`.
PAT_BUGGY = (2, 31, 0)
FIRST_SHRINK = (2, 27, 0)
ENDINGS = ["finished", "hung"]
NO_AVG = "--ops=sum,prod,min,max"
NO_REDUCE_SCATTER = (
    "--calls=all_reduce,all_gather,all_to_all,broadcast,gather,scatter,reduce,send,"
    "all_gather_v,reduce_scatter_v,all_to_all_v"
)
SMALLEST_PROBE, LARGEST_PROBE = 1 << 10, 256 << 20


@dataclass
class Stages:
    tool: Tool
    results: Results
    version: tuple[int, ...]
    examples: Sequence[Path]
    seed: int
    count: int
    jobs: int
    deadline: float
    # The most ranks that have been seen to start: 0, 1, or 2 for several.
    working_ranks: int = field(default=0, init=False)

    def one_rank(self, seconds: float) -> Json:
        end = time.monotonic() + seconds
        started = self._start(1, seconds)
        if started["result"] != PASSED:
            return started
        left = end - time.monotonic()
        flags = ["--ranks=1", "--modes=cold", "--fault-percent=0", *self._avoid_bug(NO_AVG)]
        flags += [f"--seed={self.seed}", f"--count={min(self.count, 20)}"]
        random = self._campaign([flags], min(left, 15))
        return {**started, "random": random, "result": FAILED if random["result"] == FAILED else PASSED}

    def two_ranks(self, seconds: float) -> Json:
        return self._start(2, seconds)

    def example_schedules(self, seconds: float) -> Json:
        if self.working_ranks < 2 or not self.examples:
            why = "they need several ranks" if self.examples else "there is no schedule in --examples"
            return {"result": NO_ANSWER, "message": why}
        names = [self.tool.schedule(f"example-{path.stem}", path.read_text()) for path in self.examples]
        # Apart, so that one that is slow on a shared GPU does not take the others' turns.
        commands = [names[job :: self.jobs] for job in range(min(self.jobs, len(names)))]
        outcome = self._campaign(commands, seconds)
        if outcome["result"] == PASSED and outcome["schedules"] < len(names):
            outcome["message"] += f"; {len(names) - outcome['schedules']} did not fit"
            outcome["result"] = NO_ANSWER
        return outcome

    def random_schedules(self, seconds: float) -> Json:
        """Most of the time goes on waiting for hangs and on starting workers, so campaigns overlap."""
        end = time.monotonic() + seconds
        if self.working_ranks < 2:
            flags = [
                "--ranks=1",
                *self._avoid_bug(NO_AVG),
                f"--seed={self.seed + 20}",
                f"--count={self.count}",
            ]
            outcome = self._campaign([flags], seconds)
            return {**outcome, "message": f"{outcome['message']}, on one rank only"}

        # Large messages crawl while other campaigns take turns on the GPU, so they go first and alone.
        thorough = max(1, self.count // 20)
        flags = [*self._avoid_bug("--without=one-member"), f"--seed={self.seed}", f"--count={thorough}"]
        diffs = self._run([["--ranks=2-4", *flags]], seconds / 5)

        commands, seed, left = [], self.seed + thorough, self.count - diffs[0].count("schedules")
        for job in range(self.jobs):
            # With one size a campaign keeps few workers, each of which holds GPU memory.
            ranks = f"--ranks={2 + job % 3}" if self.jobs >= 3 else "--ranks=2-4"
            avoid = self._avoid_bug(NO_AVG if job % 2 else "--without=one-member")
            if share := len(range(job, left, self.jobs)):
                commands.append(
                    [ranks, "--modes=cold,warm,one-stream", *avoid, f"--seed={seed}", f"--count={share}"]
                )
                seed += share
        diffs += self._run(commands, end - time.monotonic())
        return {**_tally(diffs), "aim": self.count}

    def buffering(self, seconds: float) -> Json:
        """Bisects, first by powers of two and then to within an eighth."""
        if self.working_ranks < 2:
            return {"result": NO_ANSWER, "message": "it needs two ranks"}
        end = time.monotonic() + seconds
        buffered, blocked = SMALLEST_PROBE // 2, LARGEST_PROBE * 2
        probes: dict[int, str] = {}
        while size := _between(buffered, blocked):
            name = self.tool.schedule(f"lone-send-{size}", schedules.lone_send(size))
            flags = [name, "--modes=warm", "--shrink-time=0", f"--deadline={self.deadline / 2}"]
            diff = self._keep(self.tool.diff(flags, end - time.monotonic(), self.results.keep_records))
            if diff.count("disagreed"):
                return {**_tally([diff]), "probes": probes}
            if not diff.runs():
                break
            probes[size] = diff.runs()[0]["outcome"]
            buffered, blocked = (size, blocked) if probes[size] == "finished" else (buffered, size)

        found = [f"a send of {buffered} bytes is buffered"] if buffered in probes else []
        found += [f"a send of {blocked} bytes waits for its recv"] if blocked in probes else []
        return {
            "result": PASSED if not size or len(found) == 2 else NO_ANSWER,
            "message": "; ".join(found + ["the search was cut short"] * bool(size)),
            "buffered_bytes": buffered if buffered in probes else None,
            "blocked_bytes": blocked if blocked in probes else None,
            "probes": probes,
        }

    def recovery(self, seconds: float) -> Json:
        """Most of these are `may-hang`, so the outcome is also held to what the rule itself says."""
        if self.working_ranks < 2:
            return {"result": NO_ANSWER, "message": "it needs several ranks"}
        rules = [rule for rule in RULES if "shrink" not in rule.name or self.version >= FIRST_SHRINK]
        flags = ["--modes=warm", "--shrink-time=0", f"--deadline={self.deadline}"]
        commands = [[self.tool.schedule(rule.name, rule.schedule), *flags] for rule in rules]
        diffs = [self._keep(diff) for diff in self.tool.diffs(commands, seconds, self.results.keep_records)]
        ran = [(rule, diff.runs()[0]) for rule, diff in zip(rules, diffs, strict=True) if diff.runs()]
        outcomes = {rule.name: run["outcome"] for rule, run in ran}
        broken = [
            rule.name
            for rule, run in ran
            if run["disagreement"] or run["outcome"] not in ([rule.expected] if rule.expected else ENDINGS)
        ]
        words = [f"{rule.name} {outcomes.get(rule.name, 'gave no answer')}" for rule in rules]
        return {
            "result": FAILED if broken else PASSED if len(ran) == len(rules) else NO_ANSWER,
            "message": ", ".join(words) + "".join(f"; {name} is NOT as expected" for name in broken),
            "outcomes": outcomes,
            "notes": {rule.name: run["notes"] for rule, run in ran if run["notes"]},
        }

    def known_bug(self, seconds: float) -> Json:
        """The count just below the bug's must agree, or a disagreement would prove nothing."""
        names = [
            self.tool.schedule(f"lone-average-{count}", schedules.lone_average(count))
            for count in (4096, 4097)
        ]
        records: list[bytes] = []
        diff = self.tool.diff(
            [*names, "--modes=cold", f"--shrink-time={seconds / 4}"], seconds, records.extend
        )
        self.results.keep_records(records[:1])
        self.results.keep_records(records[1:], (KNOWN_BUG,))
        self._keep_text(diff, "the search for the known bug")
        if len(diff.runs()) < 2 and not diff.count("disagreed"):
            return {"result": NO_ANSWER, "message": diff.trouble or "it was skipped"}
        kinds = [(run["disagreement"] or {}).get("kind") for run in diff.runs()]
        if kinds not in ([None, None], [None, "values"]):
            return {"result": FAILED, "message": f"another disagreement than the known one: {kinds}"}
        found = kinds[1] is not None
        is_wrong = self.version >= MENDED if found else self.version == BUGGY
        expected = "as expected" if not is_wrong else "which is NOT expected"
        message = (
            f"{'found' if found else 'not found'}, {expected} of NCCL {'.'.join(map(str, self.version))}"
        )
        details = diff.runs()[1]["disagreement"]
        return {
            "result": FAILED if is_wrong else PASSED,
            "message": message,
            "found": found,
            "disagreement": details,
        }

    def _avoid_bug(self, flag: str) -> list[str]:
        """Keeps random schedules from finding the known bugs, which would hide any new one."""
        if self.version >= PAT_BUGGY:
            return [NO_AVG if flag == NO_AVG else NO_REDUCE_SCATTER]
        return [flag] if self.version < MENDED else []

    def _start(self, ranks: int, seconds: float) -> Json:
        """Runs a first schedule, adding fallbacks until it agrees. If it never does, they are undone."""
        end, before = time.monotonic() + seconds, self.tool.variables
        name = self.tool.schedule(f"smoke-{ranks}", schedules.smoke(ranks))
        untried = (extra for extra in fallbacks(self.tool.scratch) if not extra.keys() <= before.keys())
        variables, attempts = before, []
        while True:
            left = end - time.monotonic()
            patience = min(left, max(left / 3, 20))
            self.tool.variables = {"NCCL_DEBUG": "INFO", **variables}
            flags = [
                "--modes=cold,warm",
                "--shrink-time=0",
                "--show-worker-output",
                f"--deadline={self.deadline / 2}",
            ]
            records: list[bytes] = []
            diff = self.tool.diff([name, *flags], patience, records.extend)
            self.results.log(NCCL_LOG, f"==== {ranks} rank(s) with {variables}\n{diff.stderr}\n")
            found = [run["disagreement"] for run in diff.runs() if run["disagreement"]]
            notes = [note for run in diff.runs() for note in run["notes"]]
            why = "; ".join([found[0]["message"], *notes]) if found else diff.trouble
            attempts.append({"variables": variables, "failure": why})
            if diff.count("agreed"):
                break
            self.results.say(f"  it did not work with {_show(variables)}: {why}")
            # Wrong values are a finding, which no fallback may hide.
            is_wrong = any(disagreement["kind"] == "values" for disagreement in found)
            extra = None if is_wrong or time.monotonic() >= end else next(untried, None)
            if extra is None:
                self.tool.variables = before
                if found:
                    self._keep_text(diff, "the first schedule")
                result = FAILED if is_wrong else NO_ANSWER
                return {
                    "result": result,
                    "message": f"no attempt worked; see {NCCL_LOG}",
                    "attempts": attempts,
                }
            variables = {**variables, **extra}

        self.tool.variables, self.working_ranks = variables, ranks
        self.results.keep_records(records)
        self.results.summary["fallbacks"] = variables
        return {
            "result": PASSED,
            "message": f"works with {_show(variables)}",
            "attempts": attempts,
            # From NCCL's own log. Ranks that share a GPU are as many nodes, joined by NET/Socket.
            "nodes": sorted({int(nodes) for nodes in re.findall(r"nNodes (\d+)", diff.stderr)}),
            "transports": sorted(set(re.findall(r" via ([A-Z2]+/[A-Za-z]+)", diff.stderr))),
        }

    def _campaign(self, commands: Sequence[Sequence[str]], seconds: float) -> Json:
        return _tally(self._run(commands, seconds))

    def _run(self, commands: Sequence[Sequence[str]], seconds: float) -> list[Diff]:
        # Room for the last schedule to hang in two modes, so that most campaigns end by themselves.
        limit = max(seconds - 3 * self.deadline, seconds / 2, 0.1)
        flags = [f"--time-limit={limit}", f"--deadline={self.deadline}", f"--shrink-time={limit / 8}"]
        diffs = self.tool.diffs([[*each, *flags] for each in commands], seconds, self.results.keep_records)
        return [self._keep(diff) for diff in diffs]

    def _keep(self, diff: Diff) -> Diff:
        self._keep_text(diff, "a campaign")
        return diff

    def _keep_text(self, diff: Diff, source: str) -> None:
        for name, text in diff.saved.items():
            self.results.log(
                DISAGREEMENTS, f"# ==== {name}, from {source}, with {_show(self.tool.variables)}\n{text}\n"
            )
        if diff.stderr:
            self.results.log(LOG, diff.stderr)


def _show(variables: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in variables.items()) or "no fallback"


def _between(buffered: int, blocked: int) -> int | None:
    """The next size to try, or `None` if the two are close enough."""
    if blocked > 2 * buffered:
        return 1 << (buffered.bit_length() + blocked.bit_length() - 2) // 2
    is_inside = buffered >= SMALLEST_PROBE and blocked <= LARGEST_PROBE
    return (buffered + blocked) // 2 if is_inside and 8 * (blocked - buffered) > buffered else None


def _tally(diffs: Sequence[Diff]) -> Json:
    counts = {
        name: sum(diff.count(name) for diff in diffs)
        for name in ("schedules", "agreed", "disagreed", "skipped")
    }
    # Running out of time is how a campaign is meant to end.
    troubles = sorted({diff.trouble for diff in diffs if diff.trouble and not diff.was_stopped})
    runs = Counter(
        f"{run['mode']} {run['verdict']} {run['outcome']}" for diff in diffs for run in diff.runs()
    )
    result = PASSED if counts["agreed"] and not troubles else NO_ANSWER
    message = "{agreed} agreed, {disagreed} disagreed, {skipped} skipped".format(**counts)
    return {
        "result": FAILED if counts["disagreed"] or any(diff.saved for diff in diffs) else result,
        "message": "; ".join([message, *troubles]),
        **counts,
        "runs": dict(sorted(runs.items())),
    }
