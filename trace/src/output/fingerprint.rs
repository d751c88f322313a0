//! The error of `TORCH_DISTRIBUTED_DEBUG=DETAIL`, in the form of PyTorch's `ProcessGroupWrapper.cpp`.

use super::scan::{self, after, number_after, word_after};
use super::{Clues, What, Writer};
use crate::words::clean;

/// The collective that one rank was about to make.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fingerprint {
    /// Its rank in the group.
    pub seat: u32,
    pub seq: Option<u64>,
    pub op: String,
    /// Such as "[245, 16] BFloat16". Empty for a call whose tensors are not compared.
    pub tensors: String,
}

fn fingerprint(text: &str) -> Option<Fingerprint> {
    let shape = word_after(text, "TensorShape=", &[']']).map(|shape| format!("{shape}]"));
    let dtypes = word_after(text, "TensorDtypes=", &[',', ')']).map(str::to_owned);
    Some(Fingerprint {
        seat: scan::rank(text)?,
        seq: number_after(text, "SequenceNumber="),
        op: clean(word_after(text, "OpType=", &[',', ')', '.'])?),
        tensors: clean(&shape.into_iter().chain(dtypes).collect::<Vec<_>>().join(" ")),
    })
}

pub(super) fn line(text: &str, clues: &mut Clues) {
    let Some(rest) = after(text, "Detected mismatch between collectives on ranks. Rank ") else { return };
    let Some((own, other)) = rest.split_once(", but Rank ") else { return };
    // From here on the message repeats what differs.
    let other = other.split("Collectives differ").next().unwrap_or(other);
    if let Some(both) = fingerprint(own).zip(fingerprint(other)) {
        clues.push(Writer::of(&text[..text.len() - rest.len()]), What::Fingerprints(both.into()), None);
    }
}
