# run: 2 => safe; torch 2.13 2.14 2.15 2.16
import tempfile
import threading

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, empty
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._attention import context_parallel_unshard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.testing import assert_close

whole = init_device_mesh("cuda", (2, 1), mesh_dim_names=("dp", "tp"), backend_override={"tp": "fake"})
mesh, rank = whole["dp"], dist.get_rank()


def fake_groups_reach_nobody():
    values, gathered = torch.full((2,), rank + 1.0, device="cuda"), torch.zeros(2, device="cuda")
    dist.all_gather_into_tensor(gathered, values, group=whole.get_group("tp"))
    both = dist.new_group(backend="fake")
    if rank == 0:
        dist.all_reduce(gathered, group=both)
        dist.barrier(both)
    assert gathered.tolist() == [rank + 1] * 2 and gathered.is_cuda


def nccl_refuses_the_cpu():
    pair = [torch.zeros(1), torch.zeros(1)]
    for call, message in (
        (lambda: dist.all_reduce(pair[0]), "No backend type associated with device type cpu"),
        (lambda: dist.all_gather(pair, torch.ones(1, device="cuda")), "Tensors must be CUDA and dense"),
    ):
        try:
            call()
        except (RuntimeError, ValueError) as error:
            assert message in str(error), error
        else:
            raise AssertionError(message)


def random_numbers_differ():
    torch.manual_seed(0)
    weight = empty(8, 64, device_mesh=mesh, placements=[Shard(0)])
    draws = torch.stack([weight.normal_().full_tensor() for _ in range(2)])
    assert len(draws.unique()) > 1000
    generator = torch.Generator("cuda").manual_seed(0)
    draws = torch.stack([torch.nn.init.normal_(weight, generator=generator).full_tensor() for _ in range(2)])
    assert len(draws.unique()) > 1000
    assert torch.equal(weight.normal_(generator=generator.manual_seed(0)).full_tensor(), draws[0])
    torch.nn.init.trunc_normal_(weight, std=0.02, a=-0.04, b=0.04)
    assert weight.full_tensor().abs().max() <= 0.04


def attend(tensors, function):
    tensors = [tensor.requires_grad_() for tensor in tensors]
    result = function(*tensors)
    result.square().sum().backward()
    return [result.detach(), *(tensor.grad for tensor in tensors)]


def causal(*tensors):
    return F.scaled_dot_product_attention(*tensors, is_causal=True)


def ring_attention(backend, dtype, tolerance):
    torch.manual_seed(0)
    given = [torch.randn(1, 2, 128, 8, device="cuda", dtype=dtype) for _ in range(3)]
    expected = attend([tensor.to(torch.float32, copy=True) for tensor in given], causal)
    with sdpa_kernel(backend), context_parallel(mesh, buffers=given, buffer_seq_dims=[2] * 3):
        pieces = attend([tensor.clone() for tensor in given], causal)
    results = [tensor.float() for tensor in context_parallel_unshard(mesh, pieces, [2] * 4)]
    assert_close(results, expected, atol=tolerance, rtol=tolerance)


def packed_sequences():
    def apart(*tensors):
        sequences = zip(*(tensor.transpose(0, 1).split([3, 5], 1) for tensor in tensors), strict=True)
        return torch.cat([causal(*each) for each in sequences], 1).transpose(0, 1)

    def together(*tensors):
        return varlen_attn(*tensors, starts, starts, 5, 5, window_size=(-1, 0))

    torch.nn.attention.activate_flash_attention_impl("FA3")
    given = torch.randn(3, 8, 2, 8, device="cuda")
    starts = torch.tensor([0, 3, 8], dtype=torch.int32, device="cuda")
    assert_close(*(attend([tensor.clone() for tensor in given], way) for way in (together, apart)))


def flex_attention_in_a_graph():
    """Its plain form uploads a constant, which the kernel does not."""
    tensors, graph = [torch.randn(1, 1, 16, 16, device="cuda") for _ in range(3)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = flex_attention(*tensors)
    graph.replay()
    assert_close(result, F.scaled_dot_product_attention(*tensors))


def another_threads_streams_leave_backward_alone():
    """As a checkpoint's writer does, the thread sets its stream while a graph is captured."""
    weight, graph = torch.ones(2, device="cuda", requires_grad=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        writer = threading.Thread(target=lambda: torch.cuda.set_stream(torch.cuda.default_stream()))
        writer.start()
        writer.join()
        (3 * weight).sum().backward()
    graph.replay()
    assert weight.grad.tolist() == [3, 3]


def checkpoints_in_the_background():
    saver, saving = dist.new_group(backend="gloo"), None
    weights = empty(4, 4, device_mesh=mesh, placements=[Shard(0)]).fill_(1)
    with tempfile.TemporaryDirectory() as own:
        folder = [own]
        dist.broadcast_object_list(folder)
        for step in range(6):
            weights.sum().full_tensor().item()
            if step % 3 == 0:
                saving and saving.result()
                saving = dcp.async_save(
                    {"w": weights}, checkpoint_id=f"{folder[0]}/{step}", process_group=saver
                )
        saving.result()
        dist.barrier()


fake_groups_reach_nobody()
nccl_refuses_the_cpu()
random_numbers_differ()
ring_attention(SDPBackend.EFFICIENT_ATTENTION, torch.float32, 1e-4)
ring_attention(SDPBackend.FLASH_ATTENTION, torch.float16, 2e-2)
ring_attention(SDPBackend.CUDNN_ATTENTION, torch.float16, 2e-2)
packed_sequences()
flex_attention_in_a_graph()
another_threads_streams_leave_backward_alone()
checkpoints_in_the_background()
dist.destroy_process_group()
