# run: 2 => safe
# run: 2 overlapped => may-hang deadlock
# run: 2 unjoined taken => invalid misuse
"""Threads stay threads, and only what Python hands between them orders their calls."""

import queue
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from job import full, rank, run_cases, size


def overlapped(fixed):
    metrics, loss, grads = dist.new_group(), full(1), full(1)
    dist.all_reduce(full(0), group=metrics)
    dist.all_reduce(full(0))
    with ThreadPoolExecutor(1) as pool:
        logged = pool.submit(lambda: dist.all_reduce(loss, group=metrics))  # here: overlapped
        if fixed:
            logged.result()
        dist.all_reduce(grads)  # here: overlapped


def unjoined(fixed):
    lock = threading.Lock()

    def log():
        with lock:
            dist.all_reduce(x)  # here: unjoined

    x, thread = full(1), threading.Thread(target=log)
    thread.start()
    if fixed:
        thread.join()
    with lock:
        dist.all_reduce(x)  # here: unjoined
    thread.join()


def taken(fixed):
    """A semaphore that is used as a lock orders only those who come after it was taken."""
    semaphore, group, x = threading.BoundedSemaphore(), dist.new_group(), full(1)

    def log():
        with semaphore:
            dist.all_reduce(x, group=group)  # here: taken

    dist.all_reduce(x, group=group)
    thread = threading.Thread(target=log)
    if not fixed:
        thread.start()
    semaphore.acquire()
    if fixed:
        thread.start()
    dist.all_reduce(x, group=group)  # here: taken
    semaphore.release()
    thread.join()


def timed(_):
    """The other rank waits for a thread that sleeps."""
    side = dist.new_group(backend="gloo")
    late = threading.Timer(2 * rank, dist.barrier, [side])
    late.start()
    if rank == 0:
        late.join()
    dist.barrier()
    late.join()


def handed_over(_):
    """More batches than a schedule may have threads at once."""
    batches, device = queue.Queue(2), torch.cuda.current_device()
    total, is_done = full(0), threading.Event()

    def reduce():
        assert torch.cuda.current_device() == 0
        torch.cuda.set_device(device)
        while (batch := batches.get()) is not None:
            dist.all_reduce(batch)
            total.add_(batch)
        is_done.set()

    threading.Thread(target=reduce).start()
    for _ in range(70):
        batches.put(full(1))
    batches.put(None)
    is_done.wait()
    dist.all_reduce(total)
    assert total[0] == 70 * size * size


def pooled(_):
    grads = [full(1) for _ in range(4)]
    with ThreadPoolExecutor(2) as pool:
        list(as_completed([pool.submit(each.mul_, 2) for each in grads]))
        for each in grads:
            dist.all_reduce(each)


def saved(_):
    saver, weights = dist.new_group(backend="gloo"), full(1)
    with tempfile.TemporaryDirectory() as own:
        folder = [own]
        dist.broadcast_object_list(folder)
        saving = checkpoint.async_save({"weights": weights}, checkpoint_id=folder[0], process_group=saver)
        for _ in range(5):
            dist.all_reduce(weights)
            weights.sum().item()
        saving.result()
        dist.barrier()


run_cases(overlapped, unjoined, taken, timed, handed_over, pooled, saved)
