//! A warp's registers, and the loops over its lanes.

use std::cell::RefCell;

use crate::ptx::{Function, Instruction, LANES, Lanes, Mask, Operand, Row};

/// The frames of all calls in progress. A slot is used either as a value or as a predicate. Lanes
/// that are in different functions can use the same slots, since no lane writes another's column.
#[derive(Default)]
pub(super) struct Registers {
    pub values: Vec<Row>,
    pub predicates: Vec<Mask>,
}

/// One function's view of them.
pub(super) struct Operands<'a> {
    values: &'a mut [Row],
    predicates: &'a mut [Mask],
    constants: &'a [Row],
}

thread_local! {
    /// Registers of warps that have ended. Fresh pages for each launch cost more than a small kernel.
    static SPARE: RefCell<Vec<Vec<Row>>> = const { RefCell::new(Vec::new()) };
}

const MOST_SPARE: usize = 256;

impl Registers {
    /// Their first values are undefined, as in PTX.
    pub fn new() -> Self {
        Self { values: SPARE.with_borrow_mut(Vec::pop).unwrap_or_default(), predicates: Vec::new() }
    }

    pub fn grow_to(&mut self, slots: usize) {
        self.values.resize(slots.max(self.values.len()), Row([0; LANES]));
        self.predicates.resize(self.values.len(), 0);
    }

    #[inline(always)]
    pub fn of<'a>(&'a mut self, function: &'a Function, first_slot: usize) -> Operands<'a> {
        let (values, predicates) = (&mut self.values[first_slot..], &mut self.predicates[first_slot..]);
        Operands { values, predicates, constants: &function.constants }
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MOST_SPARE {
                spare.push(std::mem::take(&mut self.values));
            }
        });
    }
}

/// The lanes of a mask, in ascending order.
#[inline(always)]
pub(super) fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(lane % LANES)
    })
}

pub(super) fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// All ones if the lane is in the mask, and otherwise 0.
#[inline(always)]
pub(super) fn lane_bits(mask: Mask, lane: usize) -> u64 {
    0u64.wrapping_sub(u64::from(mask) >> lane & 1)
}

/// As `array::from_fn`, which is not inlined, and so would not get its caller's vector instructions.
#[inline(always)]
pub(super) fn per_lane(value: impl Fn(usize) -> u64) -> Lanes {
    let mut all = [0; LANES];
    for (lane, each) in all.iter_mut().enumerate() {
        *each = value(lane);
    }
    all
}

/// The lanes of which `holds` is true.
#[inline(always)]
pub(super) fn lanes_where(holds: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= u64::from(holds(lane)) << lane;
    }
    mask as Mask
}

/// Up to this many lanes are computed one by one. For more, all 32 at once are quicker.
const FEW_LANES: u32 = 4;

impl Operands<'_> {
    #[inline(always)]
    pub fn value(&self, operand: Operand) -> &Lanes {
        match operand {
            Operand::Register(slot) => &self.values[slot as usize].0,
            Operand::Constant(index) => &self.constants[index as usize].0,
        }
    }

    #[inline(always)]
    pub fn predicate(&self, operand: Operand) -> Mask {
        match operand {
            Operand::Register(slot) => self.predicates[slot as usize],
            Operand::Constant(index) => self.constants[index as usize].0[0] as Mask,
        }
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, result: Operand, mask: Mask, value: Mask) {
        let predicate = &mut self.predicates[slot(result)];
        *predicate = *predicate & !mask | value & mask;
    }

    #[inline(always)]
    pub fn write(&mut self, result: Operand, mask: Mask, values: &Lanes) {
        let register = &mut self.values[slot(result)].0;
        if mask == Mask::MAX {
            *register = *values;
        } else {
            for lane in 0..LANES {
                let chosen = lane_bits(mask, lane);
                register[lane] = values[lane] & chosen | register[lane] & !chosen;
            }
        }
    }

    /// Computes an instruction's one result from its sources, of which those it lacks are 0.
    #[inline(always)]
    pub fn map(&mut self, instruction: &Instruction, mask: Mask, compute: impl Fn(u64, u64, u64) -> u64) {
        let [result, a, b, c, _] = instruction.operands;
        if mask.count_ones() <= FEW_LANES {
            for lane in lanes(mask) {
                let value = compute(self.value(a)[lane], self.value(b)[lane], self.value(c)[lane]);
                self.values[slot(result)].0[lane] = value;
            }
            return;
        }
        let (a, b, c) = (self.value(a), self.value(b), self.value(c));
        let all = per_lane(
            #[inline(always)]
            |lane| compute(a[lane], b[lane], c[lane]),
        );
        self.write(result, mask, &all);
    }
}

#[inline(always)]
fn slot(result: Operand) -> usize {
    match result {
        Operand::Register(slot) => slot as usize,
        Operand::Constant(_) => unreachable!("a result is a register"),
    }
}
