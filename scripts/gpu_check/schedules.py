"""The schedules that the stages write for themselves."""


def smoke(ranks: int) -> str:
    """A collective and a message, since the two use different connections."""
    return f"""ranks {ranks}
buffer x i32 1000
buffer sum i32 1000
buffer received i32 1000
all_reduce world count=1000 in=x out=sum
group {{
  send world peer=((rank + 1) % ranks) count=1000 in=x
  recv world peer=((rank - 1) % ranks) count=1000 out=received
}}
"""


def lone_send(size_bytes: int) -> str:
    """Once connected, this finishes just if the send can finish before its recv is posted."""
    return f"""ranks 2
on 0 {{
  send world peer=1 count={size_bytes} dtype=u8
  sync
}}
host_barrier world
on 1 {{ recv world peer=0 count={size_bytes} dtype=u8 }}
"""


def lone_average(count: int) -> str:
    """NCCL 2.28.9 leaves the last of 4097 unwritten: https://github.com/NVIDIA/nccl/issues/1950"""
    return f"""ranks 1
buffer x f32 {count} = i + 1
buffer y f32 {count} = -1
all_reduce world count={count} op=avg in=x out=y
"""
