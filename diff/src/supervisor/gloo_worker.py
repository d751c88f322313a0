"""The workers of `collcheck diff --backend gloo`. The binary embeds this file.

Importing PyTorch takes seconds, and every hang costs its workers their lives. So this process
imports it once, and forks a worker for each socket that the supervisor passes on standard input.

Matching, blocking and values are Gloo's. Gloo has no streams, events or groups, so threads stand
in for those here. The messages are described in backend-nccl/src/protocol.rs.
"""

from __future__ import annotations

import ctypes
import json
import os
import queue
import signal
import socket
import sys
import threading
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

Json = Any


def die_with_parent() -> None:
    """Covers the times when no thread can watch the input, such as the import of PyTorch."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def remove_openmp_file() -> None:
    """LLVM's OpenMP makes it when it loads and after a fork, and leaves it unless the exit is plain."""
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").unlink(missing_ok=True)


def encode(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"


die_with_parent()
try:
    import torch
    import torch.distributed as dist
    from torch._C import _distributed_c10d as c10d
    from torch._C._distributed_c10d import ProcessGroupGloo
except ImportError as missing:
    os.write(0, encode({"unavailable": f"{sys.executable} has no PyTorch with Gloo: {missing}"}))
    sys.exit(1)

# PyTorch's type stubs leave out most of this class.
GLOO: Any = ProcessGroupGloo

# The supervisor keeps the deadline; Gloo's own would turn a hang into an error.
FOREVER = timedelta(days=7)

# An unsigned sum or product has the bits of the signed one. Nothing reduces fp8.
DTYPES = {
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "u32": torch.int32,
    "i64": torch.int64,
    "u64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8e4m3": torch.uint8,
    "f8e5m2": torch.uint8,
}

# Gloo's own average is newer than the rest and takes only floats, so sums are divided here.
OPS = {
    "sum": dist.ReduceOp.SUM,
    "prod": dist.ReduceOp.PRODUCT,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
    "avg": dist.ReduceOp.SUM,
}


class Supervisor:
    """The other end of a worker's socket. The worker exits when that is closed."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._sending = threading.Lock()
        self._requests: queue.SimpleQueue[Json] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            reader = self._link.makefile("rb")
            for line in reader:
                request = json.loads(line)
                if isinstance(request, dict) and "run" in request:
                    sizes = request["run"]["buffer_bytes"]
                    request["buffers"] = [bytearray(reader.read(size)) for size in sizes]
                self._requests.put(request)
        finally:
            os._exit(0)

    def receive(self) -> Json:
        return self._requests.get()

    def send(self, message: Json, buffers: Iterable[bytearray] = ()) -> None:
        with self._sending:
            try:
                self._link.sendall(encode(message))
                for buffer in buffers:
                    self._link.sendall(buffer)
            except OSError:
                os._exit(0)

    def barrier(self, key: str, size: int) -> None:
        self.send({"barrier": {"key": key, "size": size}})
        self.receive()

    def fail(self, call: int | None, error: BaseException) -> NoReturn:
        """Stays alive, so that the peers do not fail too and hide the cause."""
        self.send({"failed": {"call": call, "message": f"{type(error).__name__}: {error}"}})
        while True:
            threading.Event().wait()


class Rendezvous(c10d.Store):
    """Where the members of one communicator leave their addresses: with the supervisor."""

    def __init__(self, supervisor: Supervisor, prefix: str) -> None:
        super().__init__()
        self._supervisor = supervisor
        self._prefix = prefix

    def set(self, key: str, value: str | bytes) -> None:
        data = value.encode() if isinstance(value, str) else value
        self._supervisor.send({"put": {"key": self._prefix + key, "value": data.hex()}})

    def get(self, key: str) -> bytes:
        self._supervisor.send({"get": {"key": self._prefix + key}})
        return bytes.fromhex(self._supervisor.receive()["value"])

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


Tail = list[threading.Event]
"""What the next work on a stream must follow."""


class Lane:
    """A thread that does its jobs in order, each after what it must follow."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            job()

    def submit(self, call: int, after: Tail, work: Callable[[], object]) -> threading.Event:
        done = threading.Event()

        def job() -> None:
            wait_for(after)
            try:
                work()
            except Exception as error:
                self._supervisor.fail(call, error)
            done.set()

        self._jobs.put(job)
        return done

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()


def wait_for(tail: Iterable[threading.Event]) -> None:
    for event in tail:
        event.wait()


@dataclass
class Operation:
    """One collective, send or recv, with the elements that this rank reads and writes."""

    verb: str
    op: str
    target: int
    count: int
    source: torch.Tensor
    sink: torch.Tensor


Finish = Callable[[], object]
"""Waits for an operation that was posted, and puts its result in place."""


class Communicator:
    def __init__(self, supervisor: Supervisor, device: Any, seat: Json) -> None:
        self.id: int = seat["id"]
        self.rank: int = seat["rank"]
        self.size = len(seat["members"])
        settings = options(GLOO._Options, _devices=[device], _threads=1, _timeout=FOREVER)
        # The group holds only the C++ half of the store.
        self._store = Rendezvous(supervisor, f"{self.id}/")
        self._group = GLOO(self._store, self.rank, self.size, settings)

    def warm_up(self) -> None:
        nothing = torch.zeros(self.size, dtype=torch.uint8)
        self.run([Operation("all_to_all", "sum", 0, 1, nothing, nothing.clone())])

    def run(self, operations: list[Operation]) -> None:
        """As a group does: posts everything before it waits for anything."""
        # Gloo has no link from a rank to itself.
        own: list[Operation] = []
        others: list[Operation] = []
        for each in operations:
            (own if each.verb in ("send", "recv") and each.target == self.rank else others).append(each)
        sent = deque(each.source for each in own if each.verb == "send")
        for each in own:
            if each.verb == "recv":
                each.sink.copy_(sent.popleft())
        for finish in [self.post(each) for each in others]:
            finish()

    def post(self, operation: Operation) -> Finish:
        if operation.verb == "send":
            work = self._group.send([operation.source], operation.target, 0)
        elif operation.verb == "recv":
            work = self._group.recv([operation.sink], operation.target, 0)
        elif operation.verb in ("all_reduce", "reduce", "reduce_scatter"):
            return self._post_reduction(operation)
        else:
            work = self._post_movement(operation)
        finish: Finish = work.wait
        return finish

    def _post_reduction(self, operation: Operation) -> Finish:
        # Gloo reduces in place, and scribbles on the inputs of ranks that are not the root.
        result = source = operation.source.clone()
        op = OPS[operation.op]
        if operation.verb == "all_reduce":
            work = self._group.allreduce([source], options(c10d.AllreduceOptions, reduceOp=op))
        elif operation.verb == "reduce":
            to_root = options(c10d.ReduceOptions, reduceOp=op, rootRank=operation.target)
            work = self._group.reduce([source], to_root)
        else:
            result = torch.empty_like(operation.sink)
            parts = options(c10d.ReduceScatterOptions, reduceOp=op)
            work = self._group._reduce_scatter_base(result, source, parts)

        def finish() -> None:
            work.wait()
            if operation.op == "avg":
                result.div_(self.size, rounding_mode=None if result.is_floating_point() else "trunc")
            if operation.sink.numel() > 0:
                operation.sink.copy_(result)

        return finish

    def _post_movement(self, operation: Operation) -> Any:
        # In NCCL's in-place forms the two overlap, which Gloo does not allow for.
        source, sink, root = operation.source.clone(), operation.sink, operation.target

        def parts_at_root(whole: torch.Tensor) -> list[list[torch.Tensor]]:
            return [list(whole.chunk(self.size))] if root == self.rank else []

        if operation.verb == "all_gather":
            return self._group._allgather_base(sink, source, options(c10d.AllgatherOptions))
        if operation.verb == "all_to_all":
            return self._group.alltoall_base(sink, source, [], [], options(c10d.AllToAllOptions))
        if operation.verb == "gather":
            to_root = options(c10d.GatherOptions, rootRank=root)
            return self._group.gather(parts_at_root(sink), [source], to_root)
        if operation.verb == "scatter":
            from_root = options(c10d.ScatterOptions, rootRank=root)
            return self._group.scatter([sink], parts_at_root(source), from_root)
        if root == self.rank:
            sink.copy_(source)
        return self._group.broadcast([sink], options(c10d.BroadcastOptions, rootRank=root))


def options(kind: Callable[[], object], **fields: object) -> object:
    made = kind()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


class Task:
    """One rank's share of one schedule."""

    def __init__(self, supervisor: Supervisor, device: Any, task: Json, buffers: list[bytearray]) -> None:
        self._supervisor = supervisor
        self._device = device
        self._task = task
        self._memory = [torch.frombuffer(buffer, dtype=torch.uint8) for buffer in buffers]
        self._comms: dict[int, Communicator] = {}
        self._lanes: defaultdict[tuple[str, int], Lane] = defaultdict(lambda: Lane(supervisor))
        self._streams: list[Tail] = [[] for _ in range(task["streams"])]
        self._events: list[Tail] = [[] for _ in range(task["events"])]
        self._kernels: defaultdict[int, Tail] = defaultdict(list)
        self._barriers: Counter[int] = Counter()
        self._open_groups = 0
        self._grouped: dict[int, list[tuple[int, Operation]]] = {}
        self._at: int | None = None

    def run(self) -> None:
        calls, world_size = self._task["calls"], self._task["world_size"]
        try:
            for index, comm in enumerate(self._task["comms"]):
                if not comm["needs_init"]:
                    self._connect(index)
            for self._at, call in enumerate([*calls, "sync_device"]):
                self._supervisor.send({"at": self._at})
                name, arguments = (call, {}) if isinstance(call, str) else next(iter(call.items()))
                getattr(self, f"_call_{name}")(**arguments)
        except Exception as error:
            self._supervisor.fail(self._at, error)
        # Closing a connection early would turn a peer's hang into an error.
        self._supervisor.barrier("end", world_size)
        for lane in self._lanes.values():
            lane.close()
        self._comms.clear()

    def _connect(self, index: int) -> None:
        seat = self._task["comms"][index]["seat"]
        if seat is not None:
            self._comms[index] = Communicator(self._supervisor, self._device, seat)
            if self._task["warm"]:
                self._comms[index].warm_up()

    def _bytes(self, pointer: Json, size_bytes: int) -> torch.Tensor:
        buffer: int = pointer["buffer"]
        return self._memory[buffer].narrow(0, pointer["offset_bytes"], size_bytes)

    def _submit(self, lane: tuple[str, int], streams: set[int], work: Callable[[], object]) -> Tail:
        after = [event for stream in streams for event in self._streams[stream]]
        tail = [self._lanes[lane].submit(self._at or 0, after, work)]
        for stream in streams:
            self._streams[stream] = tail
        return tail

    def _operations(self, comm: Communicator, call: Json) -> list[Operation]:
        """The call itself, or the parts of an uneven form."""
        verb, op, count, dtype = call["verb"], call["op"], call["count"], DTYPES[call["dtype"]]

        def elements(side: str, length: int, start: int = 0) -> torch.Tensor:
            if call[side] is None or length == 0:
                return torch.empty(0, dtype=dtype)
            return self._bytes(call[side], (start + length) * dtype.itemsize).view(dtype)[start:]

        def parts(side: str, counts: list[int]) -> list[tuple[int, int, torch.Tensor]]:
            starts = accumulate(counts, initial=0)
            return [
                (k, n, elements(side, n, at)) for k, (n, at) in enumerate(zip(counts, starts, strict=False))
            ]

        def own(side: str, member: int, length: int) -> torch.Tensor:
            return elements(side, length if member == comm.rank else 0)

        if verb == "all_gather_v":
            received = parts("output", call["recv_counts"])
            return [Operation("broadcast", op, k, n, own("input", k, n), part) for k, n, part in received]
        if verb == "reduce_scatter_v":
            sent = parts("input", call["send_counts"])
            return [Operation("reduce", op, k, n, part, own("output", k, n)) for k, n, part in sent]
        if verb == "all_to_all_v":
            sent, received = parts("input", call["send_counts"]), parts("output", call["recv_counts"])
            sends = [Operation("send", op, k, n, part, part) for k, n, part in sent]
            return sends + [Operation("recv", op, k, n, part, part) for k, n, part in received]
        reads = comm.size if verb in ("reduce_scatter", "all_to_all", "scatter") else 1
        writes = comm.size if verb in ("all_gather", "all_to_all", "gather") else 1
        source, sink = elements("input", reads * count), elements("output", writes * count)
        return [Operation(verb, op, call["target"], count, source, sink)]

    def _call_communicate(self, **call: Json) -> None:
        comm, stream = self._comms[call["comm"]], call["stream"]
        for operation in self._operations(comm, call):
            if operation.verb in ("send", "recv") or (operation.count > 0 and comm.size > 1):
                self._grouped.setdefault(call["comm"], []).append((stream, operation))
            elif operation.count > 0:
                # NCCL queues a collective of one member at once, even inside a group.
                self._submit(("stream", stream), {stream}, partial(comm.run, [operation]))
        self._launch()

    def _launch(self) -> None:
        if self._open_groups == 0:
            for index, grouped in self._grouped.items():
                kernel = partial(self._comms[index].run, [operation for _, operation in grouped])
                streams = {stream for stream, _ in grouped}
                self._kernels[index] = self._submit(("comm", index), streams, kernel)
            self._grouped.clear()

    def _call_group_start(self) -> None:
        self._open_groups += 1

    def _call_group_end(self) -> None:
        self._open_groups -= 1
        self._launch()

    def _call_copy(self, stream: int, size_bytes: int, **ends: Json) -> None:
        source, sink = self._bytes(ends["from"], size_bytes), self._bytes(ends["to"], size_bytes)
        self._submit(("stream", stream), {stream}, partial(sink.copy_, source))

    def _call_record(self, event: int, stream: int) -> None:
        self._events[event] = self._streams[stream]

    def _call_wait(self, event: int, stream: int) -> None:
        self._streams[stream] = list({*self._streams[stream], *self._events[event]})

    def _call_sync(self, stream: int) -> None:
        wait_for(self._streams[stream])

    def _call_sync_event(self, event: int) -> None:
        wait_for(self._events[event])

    def _call_sync_device(self) -> None:
        for tail in self._streams:
            wait_for(tail)

    def _meet(self, key: str, index: int) -> None:
        seat = self._task["comms"][index]["seat"]
        if seat is not None:
            self._supervisor.barrier(f"{key} among {seat['id']}", len(seat["members"]))

    def _call_host_barrier(self, comm: int) -> None:
        self._barriers[comm] += 1
        self._meet(f"barrier {self._barriers[comm]}", comm)

    def _call_init(self, comm: int) -> None:
        # Gloo connects in pairs, and a split takes its whole parent.
        parent = self._task["comms"][comm]["parent"]
        self._meet(f"init {comm}", comm if parent is None else parent)
        self._connect(comm)

    def _call_destroy(self, comm: int) -> None:
        wait_for(self._kernels[comm])

    def _call_poll(self, comm: int) -> None:
        """No launch is ever pending here: each is queued before its call returns."""


def work(link: socket.socket, loopback: bool) -> NoReturn:
    supervisor = Supervisor(link)
    try:
        interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
        if loopback:
            device = GLOO.create_device(hostname="127.0.0.1")
        else:
            device = GLOO.create_device(interface=interface) if interface else GLOO.create_default_device()
    except Exception as error:
        remedy = "set GLOO_SOCKET_IFNAME to a network interface that all nodes share"
        supervisor.send({"unavailable": {"reason": f"Gloo cannot listen: {error}", "remedy": remedy}})
        os._exit(1)
    version = f"PyTorch {torch.__version__}"
    supervisor.send({"ready": {"library": "gloo", "version": version, "device": "cpu"}})
    while True:
        request = supervisor.receive()
        Task(supervisor, device, request["run"], request["buffers"]).run()
        supervisor.send("done", request["buffers"])


def fork_worker(control: socket.socket, link: int, loopback: bool) -> int:
    child = os.fork()
    if child == 0:
        try:
            die_with_parent()
            control.close()
            work(socket.socket(fileno=link), loopback)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(link)
    return child


def end_worker(child: int) -> int:
    os.kill(child, signal.SIGKILL)
    return os.waitpid(child, 0)[1]


def serve(loopback: bool) -> None:
    """Each request is four bytes: 0 with a socket to start a worker, or the id of one to end."""
    torch.set_num_threads(1)
    remove_openmp_file()
    os.register_at_fork(after_in_child=remove_openmp_file)
    control, children = socket.socket(fileno=0), set()
    try:
        control.sendall(encode("ready"))
        while True:
            request, links, _, _ = socket.recv_fds(control, 4, 1)
            if not request:
                break
            if links:
                child = fork_worker(control, links[0], loopback)
                children.add(child)
                control.sendall(encode({"started": child}))
            else:
                child = int.from_bytes(request, "little")
                children.remove(child)
                control.sendall(encode({"ended": end_worker(child)}))
    finally:
        for child in children:
            end_worker(child)
        os._exit(0)


if __name__ == "__main__":
    serve(loopback=sys.argv[1] == "loopback")
