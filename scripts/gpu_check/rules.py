"""Schedules that each test one rule of the model about threads, failure or recovery.

They run warm, so that no launch waits for a connection. A stuck kernel is made by a peer that stays
alive and never calls, since NCCL may answer a dead one with an error.
"""

from dataclasses import dataclass


@dataclass
class Rule:
    name: str
    # "finished" or "hung"; `None` where the model allows both, and the run tells which NCCL does.
    expected: str | None
    schedule: str


def _stuck(second_stream: str, recovery: str) -> str:
    """Rank 0 has a kernel on `a`, and then one on `b`, that never get a peer."""
    return f"""ranks 2
comm a = [0, 1]
comm b = [0, 1]
on 0 {{
  all_reduce a count=4 stream=first
  all_reduce b count=4 stream={second_stream}
  sync stream=first timeout=200
  {recovery}
}}
host_barrier world
"""


_SHRINK = """ranks 3
comm rest = shrink world without [2] aborting
buffer x i32 8
buffer y i32 8
on 0, 1 {
  all_reduce world count=8
  sync timeout=200
  init rest
  all_reduce rest count=8 in=x out=y
  sync
}
"""

_CRASH = """ranks 2
comm pair = [0, 1] nonblocking
on 1 { crash }
on 0 {
  all_reduce pair count=4
  poll pair timeout=200
  sync timeout=200
  abort pair
}
"""

_THREADS = """ranks 2
comm a = [0, 1]
comm b = [0, 1]
buffer x i32 8
buffer y i32 8
spawn other { all_reduce a count=8 in=x out=x stream=side; finalize a }
all_reduce b count=8 in=y out=y
join other
finalize b
destroy a
destroy b
"""

RULES = [
    Rule("grouped-abort", "finished", _stuck("first", "group { abort b; abort a }")),
    Rule("abort-behind-a-stuck-kernel", "hung", _stuck("first", "abort b; abort a")),
    # https://github.com/NVIDIA/nccl/issues/1013
    Rule("abort-beside-a-stuck-kernel", None, _stuck("second", "abort a; abort b")),
    Rule("abort-after-a-crash", "finished", _CRASH),
    Rule("aborting-shrink", "finished", _SHRINK),
    Rule("threads-and-finalize", "finished", _THREADS),
]
