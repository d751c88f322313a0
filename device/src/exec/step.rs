//! The interpreter's inner loop: one path, for as long as its lanes stay together and go forward.

use std::sync::atomic::{Ordering, fence};
use std::time::SystemTime;

use super::access::{Elements, Reach, addresses};
use super::grid::Shape;
use super::path::Path;
use super::registers::{Operands, first_lane, lane_bits, per_lane};
use super::wait::Watch;
use super::{Result, Stop, address, convert, exchange, float, integer, real};
use crate::ptx::{Access, Function, Instruction, LANES, Mask, Op, Space, Special};

/// Where a warp stands in its launch.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub shape: Shape,
    pub block: [u32; 3],
    pub first_thread: u32,
}

/// What a turn has done that another thread could notice.
#[derive(Clone, Copy, Default)]
pub(super) struct Effects {
    /// It changed memory, came to a barrier, read the clock, or ended.
    pub has_moved: bool,
    /// The change may be to global memory, which the host and other devices see.
    pub is_visible: bool,
}

pub(super) struct Stepper<'a> {
    pub function: &'a Function,
    pub operands: Operands<'a>,
    pub reach: Reach<'a>,
    pub place: &'a Place,
    /// Room for the values of a load.
    pub loaded: &'a mut Elements,
    pub effects: &'a mut Effects,
    pub watch: Option<&'a mut Watch>,
}

impl Stepper<'_> {
    /// Runs until the path gets to `limit`, where another waits. Or it stops at an instruction that
    /// is for the warp to run, and returns the lanes that pass its guard.
    pub fn run(&mut self, path: &mut Path, limit: u32) -> Result<Option<Mask>> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
            #[target_feature(enable = "avx2,popcnt")]
            fn run_wide(stepper: &mut Stepper, path: &mut Path, limit: u32) -> Result<Option<Mask>> {
                stepper.run_inline(path, limit)
            }
            // SAFETY: the processor has both features.
            #[allow(unsafe_code)]
            return unsafe { run_wide(self, path, limit) };
        }
        self.run_inline(path, limit)
    }

    #[inline(always)]
    fn run_inline(&mut self, path: &mut Path, limit: u32) -> Result<Option<Mask>> {
        let code = &self.function.code[..];
        while path.position < limit {
            let instruction = &code[path.position as usize];
            let mask = match instruction.guard {
                None => path.lanes,
                Some(guard) if guard.is_negated => path.lanes & !self.operands.predicate(guard.predicate),
                Some(guard) => path.lanes & self.operands.predicate(guard.predicate),
            };
            if mask == 0 {
                path.position += 1;
                continue;
            }
            let (operands, [result, a, b, c, d]) = (&mut self.operands, instruction.operands);
            match instruction.op {
                Op::Integer(op, kind) => integer::compute(operands, instruction, mask, op, kind),
                Op::Float(op, kind) => float::compute(operands, instruction, mask, op, kind),
                Op::Compare(how, kind) => integer::compare(operands, instruction, mask, how, kind),
                Op::Real(real) => real::compute(operands, instruction, mask, real),
                Op::CompareReal { relations, kind, flushes } => {
                    real::compare(operands, instruction, mask, relations, kind, flushes)
                }
                Op::IsInRange(mode) => exchange::set_in_range(operands, instruction, mask, mode),
                Op::Logic(logic) => integer::combine(operands, instruction, mask, logic),
                Op::Convert(conversion) => convert::convert(operands, instruction, mask, conversion),
                Op::Move => operands.map(instruction, mask, |a, _, _| a),
                Op::Select => {
                    let (first, second) = (*operands.value(a), *operands.value(b));
                    let chosen = operands.predicate(c);
                    operands.write(result, mask & chosen, &first);
                    operands.write(result, mask & !chosen, &second);
                }
                Op::Pack(bits) => {
                    let parts = [a, b, c, d].map(|part| operands.value(part));
                    let part = |index: u32, lane: usize| {
                        (parts[index as usize][lane] & !(u64::MAX << bits))
                            .unbounded_shl(index * u32::from(bits))
                    };
                    let packed =
                        per_lane(|lane| part(0, lane) | part(1, lane) | part(2, lane) | part(3, lane));
                    operands.write(result, mask, &packed);
                }
                Op::Unpack(bits) => {
                    let whole = *operands.value(instruction.sources()[0]);
                    for (index, &part) in (0..).zip(instruction.results()) {
                        operands.write(part, mask, &per_lane(|lane| whole[lane] >> (index * bits)));
                    }
                }
                Op::ToGeneric(space) => {
                    operands.map(instruction, mask, |a, _, _| a.wrapping_add(address::base(space)))
                }
                Op::FromGeneric(space) => {
                    operands.map(instruction, mask, |a, _, _| a.wrapping_sub(address::base(space)))
                }
                Op::Special(special) => self.special(instruction, mask, special),
                Op::Load(access) => self.load(instruction, mask, access, path)?,
                Op::Store(access) => self.store(instruction, mask, access, path)?,
                Op::Atomic(op, space, kind) => {
                    let (&[base, value, second] | &[base, value @ second]) = instruction.sources() else {
                        unreachable!("an atomic has an address and one or two values")
                    };
                    let values = [value, second].map(|value| operands.value(value));
                    let addresses = addresses(space, operands.value(base), instruction.offset);
                    let found = self.reach.update(op, space, kind, &addresses, mask, values)?;
                    instruction.results().iter().for_each(|&result| operands.write(result, mask, &found));
                    if let Some(touched) = self.reach.touched {
                        touched.borrow_mut().writes.note(space, &addresses, mask, kind.size_bytes());
                    }
                    self.note_change(space, path);
                }
                Op::Fence => fence(Ordering::SeqCst),
                Op::Branch(target) if mask == path.lanes && target > path.position => {
                    path.position = target;
                    continue;
                }
                Op::Trap => return Err(Stop::illegal(first_lane(mask), "runs `trap`")),
                Op::Refused(index) => {
                    let (statement, name) =
                        (&self.function.refused[index as usize], &self.function.signature.name);
                    return Err(Stop::lacks(format!("the instruction {statement}, which `{name}` runs")));
                }
                Op::Branch(_) | Op::Call(_) | Op::Return | Op::Exit => return Ok(Some(mask)),
                Op::Barrier | Op::BarrierVote(_) | Op::WarpSync => return Ok(Some(mask)),
                Op::Vote(_) | Op::Shuffle(_) | Op::Reduce(..) => return Ok(Some(mask)),
            }
            path.position += 1;
        }
        Ok(None)
    }

    fn special(&mut self, instruction: &Instruction, mask: Mask, special: Special) {
        let Place { shape, block, first_thread } = *self.place;
        let [width, height, _] = shape.block;
        let values = match special {
            Special::Thread(0) if shape.threads() == u64::from(width) => {
                per_lane(|lane| u64::from(first_thread) + lane as u64)
            }
            Special::Thread(axis) => per_lane(|lane| {
                let thread = first_thread + lane as u32;
                [thread % width, thread / width % height, thread / width / height][axis as usize].into()
            }),
            Special::Lane => per_lane(|lane| lane as u64),
            Special::LaneMask([below, own, above]) => per_lane(|lane| {
                let parts =
                    [(below, !(Mask::MAX << lane)), (own, 1 << lane), (above, Mask::MAX << lane << 1)];
                parts.iter().filter(|part| part.0).map(|part| u64::from(part.1)).sum()
            }),
            Special::ActiveMask => [mask.into(); LANES],
            Special::BlockSize(axis) => [shape.block[axis as usize].into(); LANES],
            Special::Block(axis) => [block[axis as usize].into(); LANES],
            Special::GridSize(axis) => [shape.grid[axis as usize].into(); LANES],
            Special::GlobalTimer => {
                // A loop that reads the clock may end by itself, so it is never stuck.
                self.effects.has_moved = true;
                [SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64; LANES]
            }
        };
        self.operands.write(instruction.operands[0], mask, &values);
    }

    #[inline(always)]
    fn load(&mut self, instruction: &Instruction, mask: Mask, access: Access, path: &mut Path) -> Result<()> {
        let addresses =
            addresses(access.space, self.operands.value(instruction.sources()[0]), instruction.offset);
        self.reach.load(access, &addresses, mask, self.loaded)?;
        if let Some(touched) = self.reach.touched {
            touched.borrow_mut().reads.note(access.space, &addresses, mask, access.size_bytes());
        }
        let loaded = &self.loaded[..access.elements.into()];
        for (&result, values) in instruction.results().iter().zip(loaded) {
            self.operands.write(result, mask, values);
        }
        if access.is_strong && !path.laps.has_changed_memory {
            let mut sum = 0u64;
            for values in loaded {
                for (lane, value) in values.iter().enumerate() {
                    sum = sum.wrapping_add(value & lane_bits(mask, lane));
                }
            }
            path.laps.note_poll(addresses[first_lane(mask)], sum);
        }
        if let Some(watch) = self.watch.as_mut().filter(|_| !self.effects.has_moved) {
            watch.note(access, &addresses, mask, self.loaded.each_ref());
        }
        Ok(())
    }

    #[inline(always)]
    fn store(
        &mut self,
        instruction: &Instruction,
        mask: Mask,
        access: Access,
        path: &mut Path,
    ) -> Result<()> {
        let [base, a, b, c, d] = instruction.operands;
        let addresses = addresses(access.space, self.operands.value(base), instruction.offset);
        let values = [a, b, c, d].map(|source| self.operands.value(source));
        // One change in a lap is enough to know, so the stores after it are not compared.
        let changes = path.laps.has_changed_memory || self.reach.differs(access, &addresses, mask, values);
        self.reach.store(access, &addresses, mask, values)?;
        if let Some(touched) = self.reach.touched {
            touched.borrow_mut().writes.note(access.space, &addresses, mask, access.size_bytes());
        }
        if changes {
            self.note_change(access.space, path);
        } else if let Some(watch) = self.watch.as_mut() {
            // Should another thread overwrite it, this store would be a change.
            watch.note(access, &addresses, mask, values);
        }
        Ok(())
    }

    #[inline(always)]
    fn note_change(&mut self, space: Space, path: &mut Path) {
        path.laps.has_changed_memory = true;
        self.effects.has_moved = true;
        self.effects.is_visible |= matches!(space, Space::Global | Space::Generic);
    }
}
