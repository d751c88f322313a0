//! `shfl.sync` and `redux.sync`, by which the lanes of a warp exchange values, as the PTX ISA manual defines them.

use super::access::combined;
use super::registers::{Operands, lanes, lanes_where, per_lane};
use crate::ptx::{Instruction, LANES, Lanes, Mask, Op, Shuffle};

/// The lane that this one reads, unless that is out of range.
fn source_lane(mode: Shuffle, lane: usize, b: u64, c: u64) -> Option<usize> {
    let [lane, b, clamp, segment] = [lane as u64, b, c, c >> 8].map(|field| (field % 32) as i32);
    let (first, bound) = (lane & segment, lane & segment | clamp & !segment);
    let source = match mode {
        Shuffle::Up => lane - b,
        Shuffle::Down => lane + b,
        Shuffle::Butterfly => lane ^ b,
        Shuffle::Index => first | b & !segment,
    };
    let is_in_range = if mode == Shuffle::Up { source >= bound } else { source <= bound };
    is_in_range.then_some(source as usize)
}

#[inline(never)]
pub(super) fn set_in_range(operands: &mut Operands, instruction: &Instruction, mask: Mask, mode: Shuffle) {
    let [result, b, c, ..] = instruction.operands;
    let (b, c) = (operands.value(b), operands.value(c));
    let holds = lanes_where(|lane| source_lane(mode, lane, b[lane], c[lane]).is_some());
    operands.set_predicate(result, mask, holds);
}

/// Sets the results of the lanes in `mask`, once all `members` have come and have given these `values`.
pub(super) fn finish(
    instruction: &Instruction,
    operands: &mut Operands,
    mask: Mask,
    members: Mask,
    values: &Lanes,
) {
    let [result, _, b, c, _] = instruction.operands;
    let results = match instruction.op {
        Op::Shuffle(mode) => {
            let (b, c) = (operands.value(b), operands.value(c));
            per_lane(|lane| values[source_lane(mode, lane, b[lane], c[lane]).unwrap_or(lane)])
        }
        Op::Reduce(op, kind) => {
            let all = lanes(members).map(|lane| values[lane]);
            [all.reduce(|sum, value| combined(op, kind, sum, [value, 0])).unwrap_or(0); LANES]
        }
        other => unreachable!("{other:?} exchanges nothing"),
    };
    operands.write(result, mask, &results);
}
