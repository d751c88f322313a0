//! Ranges of terms: cutting them, and laying them end to end.

use super::budget::Result;
use super::terms::{At, Node, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Slice {
    pub at: At,
    pub len: u64,
}

impl Slice {
    #[must_use]
    pub fn part(self, start: u64, len: u64) -> Self {
        Self { at: self.at.plus(start as i64), len }
    }
}

/// Two sequences cut wherever either is, as far as the shorter goes. Each pair has its position.
pub(super) fn aligned(a: &[Slice], b: &[Slice]) -> Vec<(u64, Slice, Slice)> {
    let (mut a, mut b) = (a.iter().copied(), b.iter().copied());
    let (mut pairs, mut position, mut heads) = (Vec::new(), 0, (a.next(), b.next()));
    while let (Some(x), Some(y)) = heads {
        let len = x.len.min(y.len);
        pairs.push((position, x.part(0, len), y.part(0, len)));
        position += len;
        let rest = |slice: Slice| (slice.len > len).then(|| slice.part(len, slice.len - len));
        heads = (rest(x).or_else(|| a.next()), rest(y).or_else(|| b.next()));
    }
    pairs
}

impl Terms {
    /// The parts of `slice` that are not joined terms.
    pub fn pieces(&self, slice: Slice) -> impl ExactSizeIterator<Item = Slice> {
        let parts = match self.node(slice.at) {
            Node::Joined(parts) => &parts[..],
            _ => &[],
        };
        let start = slice.at.offset.max(0) as u64;
        let index = |position| parts.partition_point(|&(_, end)| end <= position);
        (index(start)..index(start + slice.len - 1) + 1).map(move |k| {
            let Some(&(at, end)) = parts.get(k) else { return slice };
            let begins = k.checked_sub(1).map_or(0, |last| parts[last].1);
            let from = begins.max(start);
            Slice { at: at.plus((from - begins) as i64), len: end.min(start + slice.len) - from }
        })
    }

    /// The one piece of `slice`, if it has but one.
    pub fn narrowed(&self, slice: Slice) -> Slice {
        let mut pieces = self.pieces(slice);
        if pieces.len() == 1 { pieces.next().unwrap_or(slice) } else { slice }
    }

    /// The element at `position` in these slices, which must have one.
    pub fn element(&self, slices: &[Slice], mut position: u64) -> At {
        let (last, before) = slices.split_last().expect("a slice with the element");
        let mut passed = before.iter().skip_while(|slice| {
            let is_before = slice.len <= position;
            position -= if is_before { slice.len } else { 0 };
            is_before
        });
        let slice = passed.next().unwrap_or(last);
        self.narrowed(slice.part(position, 1)).at
    }

    /// These slices, of which there must be one, end to end.
    pub fn join(&mut self, slices: &[Slice]) -> Result<Slice> {
        match slices {
            &[only] => Ok(self.narrowed(only)),
            _ => self.rejoin(slices),
        }
    }

    /// As [`Self::join`], and the same however the pieces were put together before.
    pub fn rejoin(&mut self, slices: &[Slice]) -> Result<Slice> {
        self.budget.spend(slices.iter().map(|&slice| self.pieces(slice).len() as u64).sum())?;
        let (mut parts, mut len, mut next) = (Vec::<(At, u64)>::new(), 0, None);
        for piece in slices.iter().flat_map(|&slice| self.pieces(slice)) {
            len += piece.len;
            match parts.last_mut() {
                Some((_, end)) if next == Some(piece.at) => *end = len,
                _ => parts.push((piece.at, len)),
            }
            next = Some(piece.at.plus(piece.len as i64));
        }
        let at = match parts[..] {
            [(only, _)] => only,
            _ => self.add(self.dtype(parts[0].0), Node::Joined(parts.into()))?,
        };
        Ok(Slice { at, len })
    }
}
