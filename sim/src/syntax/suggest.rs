//! "Did you mean": near misses, and the spellings of NCCL and PyTorch.

/// Other libraries' words for ours, as [`plain`] leaves them.
const FOREIGN: &[(&str, &[&str])] = &[
    ("all_gather", &["allgatherintotensor"]),
    ("all_to_all", &["alltoallsingle"]),
    ("reduce_scatter", &["reducescattertensor"]),
    ("broadcast", &["bcast"]),
    ("send", &["isend"]),
    ("recv", &["irecv", "receive"]),
    ("group", &["groupstart", "groupend", "batchisendirecv"]),
    ("host_barrier", &["barrier"]),
    ("sync", &["streamsynchronize"]),
    ("sync_device", &["synchronize", "devicesynchronize"]),
    ("sync_event", &["eventsynchronize"]),
    ("record", &["eventrecord", "recordevent"]),
    ("wait", &["streamwaitevent", "waitevent"]),
    ("init", &["comminitrank", "commsplit", "newgroup"]),
    ("destroy", &["commdestroy"]),
    ("poll", &["commgetasyncerror"]),
    ("copy", &["memcpy", "memcpyasync"]),
    ("peer", &["src", "dst", "dest", "to", "from"]),
    ("root", &["src", "dst"]),
    ("count", &["size", "numel", "n", "len", "sendcount", "recvcount"]),
    ("dtype", &["datatype", "type"]),
    ("in", &["sendbuff", "input"]),
    ("out", &["recvbuff", "output"]),
    ("from", &["src", "in"]),
    ("to", &["dst", "out"]),
    ("send_counts", &["inputsplitsizes"]),
    ("recv_counts", &["outputsplitsizes"]),
    ("prod", &["product", "mul"]),
    ("avg", &["mean", "average"]),
    ("sum", &["add"]),
    ("i8", &["int8", "char"]),
    ("u8", &["uint8", "byte", "bool"]),
    ("i32", &["int32", "int"]),
    ("u32", &["uint32"]),
    ("i64", &["int64", "long"]),
    ("u64", &["uint64"]),
    ("f16", &["float16", "half", "fp16"]),
    ("bf16", &["bfloat16"]),
    ("f32", &["float32", "float", "fp32"]),
    ("f64", &["float64", "double", "fp64"]),
    ("f8e4m3", &["float8e4m3", "float8e4m3fn", "fp8e4m3", "e4m3"]),
    ("f8e5m2", &["float8e5m2", "fp8e5m2", "e5m2"]),
];

/// `torch.distributed.all_reduce`, `ncclAllReduce` and `allreduce` all become `allreduce`.
fn plain(word: &str) -> String {
    let last = word.rsplit('.').next().unwrap_or(word);
    let lower = last.to_lowercase().replace(['_', '-'], "");
    let bare = lower.strip_prefix("nccl").or(lower.strip_prefix("cuda"));
    bare.unwrap_or(&lower).to_owned()
}

pub(crate) fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Edit distance is quadratic, and nobody misspells a name this long.
    if word.len() > 80 {
        return None;
    }
    let word = plain(word);
    let distance = |candidate: &str| {
        let known = |&(ours, theirs): &(&str, &[&str])| ours == candidate && theirs.contains(&&*word);
        if FOREIGN.iter().any(known) { 0 } else { strsim::osa_distance(&word, &plain(candidate)) }
    };
    let (distance, best) = candidates.into_iter().map(|name| (distance(name), name)).min()?;
    (distance <= word.len().div_ceil(3).min(word.len().saturating_sub(1)))
        .then(|| format!("did you mean `{best}`?"))
}

/// The near miss if there is one, or else the whole vocabulary.
pub(crate) fn one_of<'a>(word: &str, names: impl Iterator<Item = &'a str> + Clone) -> String {
    did_you_mean(word, names.clone())
        .unwrap_or_else(|| format!("use one of: {}", names.collect::<Vec<_>>().join(", ")))
}
