//! The calls that a warp's lanes are in.

use std::sync::Arc;

use super::access::Local;
use super::registers::{Registers, first_lane, lanes};
use super::{Result, Stop};
use crate::ptx::{CallSite, Function, LANES, Mask, Op, Operand, Parameter};

/// Of distinct chains of calls that one warp makes.
const MOST_FRAMES: usize = 1 << 12;
/// Past any of these three, a kernel has overflowed its stack.
const MOST_DEPTH: u32 = 1 << 10;
const MOST_SLOTS: usize = 1 << 16;
const MOST_LOCAL_BYTES: u64 = 512 << 10;

pub(super) type FrameId = usize;

/// One chain of calls. Lanes that make the same calls get the same frame, and so can meet again.
pub(super) struct Frame {
    pub function: Arc<Function>,
    /// The caller's frame, and the position of the call in it.
    pub caller: Option<(FrameId, u32)>,
    pub depth: u32,
    pub first_slot: usize,
    local_start: u64,
}

pub(super) struct Stack {
    pub frames: Vec<Frame>,
    pub registers: Registers,
    pub local: Local,
}

impl Frame {
    fn local_end(&self) -> u64 {
        self.local_start + u64::from(self.function.frame_bytes).next_multiple_of(16)
    }

    fn site(&self, position: u32) -> &CallSite {
        match self.function.code[position as usize].op {
            Op::Call(site) => &self.function.calls[site as usize],
            other => unreachable!("{other:?} is no call"),
        }
    }
}

impl Stack {
    /// Frame 0 is the kernel's.
    pub fn new(kernel: Arc<Function>) -> Self {
        let frames = vec![Frame { function: kernel, caller: None, depth: 0, first_slot: 0, local_start: 0 }];
        let mut stack = Self { frames, registers: Registers::new(), local: Local::default() };
        stack.enter(0, Mask::MAX);
        stack
    }

    fn enter(&mut self, frame: FrameId, mask: Mask) {
        let frame = &self.frames[frame];
        self.registers.grow_to(frame.first_slot + frame.function.registers as usize);
        self.local.grow_to(frame.local_end());
        if let Some(register) = frame.function.frame_register {
            let mut operands = self.registers.of(&frame.function, frame.first_slot);
            operands.write(Operand::Register(register), mask, &[frame.local_start; LANES]);
        }
    }

    /// Makes the call at `position`, and returns the callee's frame.
    pub fn call(
        &mut self,
        from: FrameId,
        position: u32,
        function: Arc<Function>,
        mask: Mask,
    ) -> Result<FrameId> {
        let caller = &self.frames[from];
        let (site, signature) = (caller.site(position), &function.signature);
        let fit = |given: &[Parameter], taken: &[Parameter]| {
            given.iter().map(|place| place.size_bytes).eq(taken.iter().map(|place| place.size_bytes))
        };
        if !fit(&site.arguments, &signature.parameters) || !fit(&site.results, &signature.results) {
            return Err(Stop::illegal(
                first_lane(mask),
                format!("calls `{}` with other parameters than it has", signature.name),
            ));
        }
        let is_same =
            |frame: &Frame| frame.caller == Some((from, position)) && Arc::ptr_eq(&frame.function, &function);
        let id = self.frames.iter().position(is_same).unwrap_or(self.frames.len());
        if id == self.frames.len() {
            let frame = Frame {
                function,
                caller: Some((from, position)),
                depth: caller.depth + 1,
                first_slot: caller.first_slot + caller.function.registers as usize,
                local_start: caller.local_end(),
            };
            if id == MOST_FRAMES {
                return Err(Stop::lacks(format!(
                    "room for more than {MOST_FRAMES} chains of calls in one warp"
                )));
            }
            if frame.depth > MOST_DEPTH
                || frame.first_slot > MOST_SLOTS
                || frame.local_end() > MOST_LOCAL_BYTES
            {
                return Err(Stop::illegal(first_lane(mask), "overflows its stack"));
            }
            self.frames.push(frame);
        }
        self.enter(id, mask);
        let (caller, callee) = (&self.frames[from], &self.frames[id]);
        self.pass(
            (caller, &caller.site(position).arguments),
            (callee, &callee.function.signature.parameters),
            mask,
        );
        Ok(id)
    }

    /// Hands back the results. Returns where the lanes go on, unless this frame is the kernel's.
    pub fn leave(&self, frame: FrameId, mask: Mask) -> Option<(FrameId, u32)> {
        let callee = &self.frames[frame];
        let (to, position) = callee.caller?;
        let caller = &self.frames[to];
        self.pass(
            (callee, &callee.function.signature.results),
            (caller, &caller.site(position).results),
            mask,
        );
        Some((to, position + 1))
    }

    fn pass(&self, from: (&Frame, &[Parameter]), to: (&Frame, &[Parameter]), mask: Mask) {
        for (source, target) in from.1.iter().zip(to.1) {
            let start = from.0.local_start + u64::from(source.offset);
            let destination = to.0.local_start + u64::from(target.offset);
            for window in lanes(mask).map(|lane| self.local.window(0, lane)) {
                (0..source.size_bytes.into())
                    .for_each(|at: u64| window.store(destination + at, 1, window.load(start + at, 1)));
            }
        }
    }

    /// Gives the call at `position` its result, if it takes one of 4 bytes.
    pub fn set_result(&self, frame: FrameId, position: u32, lane: usize, value: u64) {
        let frame = &self.frames[frame];
        if let [place @ Parameter { size_bytes: 4, .. }] = frame.site(position).results[..] {
            let (window, start) = (self.local.window(0, lane), frame.local_start + u64::from(place.offset));
            (0..4).for_each(|at| window.store(start + at, 1, value >> (8 * at)));
        }
    }

    /// The value of an argument of the call at `position`, if it has 4 or 8 bytes.
    pub fn argument(&self, frame: FrameId, position: u32, index: usize, lane: usize) -> Option<u64> {
        let frame = &self.frames[frame];
        let place = frame.site(position).arguments.get(index)?;
        let (address, size_bytes) = (frame.local_start + u64::from(place.offset), place.size_bytes.into());
        let is_word = matches!(size_bytes, 4 | 8) && address.is_multiple_of(size_bytes);
        is_word.then(|| self.local.window(0, lane).load(address, size_bytes))
    }
}
