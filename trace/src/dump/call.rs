//! From an entry's name and shapes to a [`Call`]. The names are those of PyTorch's
//! `ProcessGroupNCCL.cpp` and `ProcessGroupGloo.cpp`.

use crate::job::{Call, NONE, Op, Part};
use crate::words::clean;

#[derive(Clone, Copy)]
pub(super) struct Tensor<'a> {
    pub elements: u64,
    pub dtype: &'a str,
}

/// What an entry's name and shapes say.
#[derive(Clone, Copy)]
pub(super) struct Named {
    pub call: u32,
    pub role: Role,
    /// A message's two ends, as ranks of the group.
    pub own: u32,
    pub peer: u32,
    pub is_gloo: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Collective,
    /// A collective that PyTorch issues only as part of a coalesced run.
    Piece,
    Message,
    /// Ends a run of entries, and alone tracks its progress.
    Trailer,
}

fn dtype(name: &str) -> String {
    match name {
        "Float" => "f32",
        "Double" => "f64",
        "Half" => "f16",
        "BFloat16" => "bf16",
        "Long" => "i64",
        "Int" => "i32",
        "Char" => "i8",
        "Byte" | "Bool" => "u8",
        "UInt32" => "u32",
        "UInt64" => "u64",
        "Float8_e4m3fn" => "f8e4m3",
        "Float8_e5m2" => "f8e5m2",
        _ => return clean(name),
    }
    .to_owned()
}

fn classify(word: &str) -> (Op, Role) {
    let letters = word.to_ascii_lowercase().replace('_', "");
    let op = match letters.as_str() {
        "coalesced" => return (Op::Lost, Role::Trailer),
        // The trailer of an uneven collective is named after its `OpType`, in capitals.
        _ if word.ends_with("_coalesced") && word.trim_start_matches('_').starts_with(char::is_uppercase) => {
            return (Op::Lost, Role::Trailer);
        }
        "send" => return (Op::Send, Role::Message),
        "recv" | "recvanysource" => return (Op::Recv, Role::Message),
        "broadcastoop" => return (Op::Broadcast, Role::Piece),
        "reduceoop" => return (Op::Reduce, Role::Piece),
        "barrier" | "allreducebarrier" => Op::Barrier,
        "allreduce" | "allreducecoalesced" | "allreducesparse" => Op::AllReduce,
        "broadcast" => Op::Broadcast,
        "reduce" => Op::Reduce,
        "gather" | "gathersingle" => Op::Gather,
        "scatter" => Op::Scatter,
        _ if letters.starts_with("allgather") => Op::AllGather,
        _ if letters.starts_with("reducescatter") => Op::ReduceScatter,
        _ if letters.starts_with("alltoall") => Op::AllToAll,
        _ => Op::Other,
    };
    (op, Role::Collective)
}

/// The operation that PyTorch's `OpType` of this name stands for.
pub(crate) fn operation(name: &str) -> Op {
    match classify(name) {
        (Op::Lost, _) => Op::Coalesced,
        (op, _) => op,
    }
}

fn total(tensors: &[Tensor<'_>]) -> u64 {
    tensors.iter().fold(0, |sum, tensor| sum.saturating_add(tensor.elements))
}

/// `splits_usable` is false before format 2.4, whose `all_to_all` sizes are wrong.
pub(super) fn describe(
    name: &str,
    inputs: &[Tensor<'_>],
    outputs: &[Tensor<'_>],
    splits_usable: bool,
    intern: impl FnOnce(Call) -> u32,
) -> Named {
    let (backend, name) = name.split_once(':').unwrap_or(("", name));
    let (word, ends) = name.split_once(' ').unwrap_or((name, ""));
    let (op, role) = classify(word);
    let part = |tensor: &Tensor<'_>| Part { op, count: Some(tensor.elements), dtype: dtype(tensor.dtype) };
    let (sent, received) = (total(inputs), total(outputs));
    let mut call = Call::new(op, Vec::new());
    match op {
        Op::AllReduce | Op::Broadcast | Op::Reduce => call.parts.extend(inputs.iter().map(part)),
        Op::Send | Op::Recv => call.parts.extend(inputs.first().or(outputs.first()).map(part)),
        Op::ReduceScatter => call.parts.extend(outputs.iter().map(part)),
        Op::AllGather => {
            call.parts.extend(inputs.iter().map(part));
            call.group_size = (sent > 0 && received > sent && received % sent == 0).then(|| received / sent);
        }
        // One side is the caller's own share, and the other is empty but on the root. NCCL's
        // `scatter` has the two the other way round than Gloo's.
        Op::Gather | Op::Scatter => {
            let own = if sent == 0 || (received > 0 && received < sent) { outputs } else { inputs };
            call.parts.extend(own.first().filter(|_| sent > 0 || received > 0).map(part));
            call.is_root = (sent != received).then_some(sent > 0 && received > 0);
        }
        Op::AllToAll => {
            let filled = inputs.iter().chain(outputs).find(|tensor| tensor.elements > 0);
            call.parts.extend(filled.map(|tensor| Part { count: None, ..part(tensor) }));
            call.totals = splits_usable.then_some((sent, received));
        }
        Op::Other => call.name = clean(word),
        _ => {}
    }
    let rank = |text: &str| text.trim().parse().unwrap_or(NONE);
    let (own, peer) =
        ends.split_once("->").or(ends.split_once("<-")).map_or((NONE, NONE), |(a, b)| (rank(a), rank(b)));
    Named { call: intern(call), role, own, peer, is_gloo: backend == "gloo" }
}

/// The one call that the members of a coalesced run make together.
pub(super) fn merge(members: impl Iterator<Item = Call>) -> Call {
    let mut call = Call::new(Op::Coalesced, members.flat_map(|member| member.parts).collect());
    let Some(op) = call.parts.first().map(|part| part.op) else { return Call::new(Op::Lost, Vec::new()) };
    if call.parts.iter().all(|part| part.op == op) {
        call = Call::new(op, call.parts);
    }
    call
}
