//! 32 threads that run together where they can.
//!
//! Lanes that branch apart form separate paths. The ready path that is deepest in calls and earliest
//! in its function runs first, so that paths meet again (`ptx/flow.rs`). A path that spins lets the
//! others go on, as on GPUs since Volta.

use std::cmp::Reverse;
use std::io::Write;
use std::sync::Arc;

use super::access::Elements;
use super::block::Surroundings;
use super::calls::Stack;
use super::path::{Barrier, Laps, Path, State};
use super::print::Reader;
use super::program::{ASSERT_FAIL, PRINTF};
use super::registers::{Operands, first_lane, lanes, lanes_where};
use super::step::{Effects, Place, Stepper};
use super::wait::Watch;
use super::{Result, Stop, exchange};
use crate::ptx::{Function, Instruction, LANES, Lanes, Mask, Op, Tally, Vote};

const BARRIERS: u64 = 16;

pub(super) struct Warp {
    pub place: Place,
    /// Empty once all its threads have ended.
    pub paths: Vec<Path>,
    pub stack: Stack,
    /// The function that ran last, for messages.
    pub running: usize,
    loaded: Elements,
}

impl Warp {
    pub fn new(kernel: Arc<Function>, place: Place, lanes: Mask) -> Self {
        let paths = vec![Path { frame: 0, position: 0, lanes, state: State::Ready, laps: Laps::default() }];
        Self { place, paths, stack: Stack::new(kernel), running: 0, loaded: [[0; LANES]; 4] }
    }

    /// Runs every path until it ends, waits, spins or has had its share. `watch` gets what they load.
    pub fn turn(&mut self, around: &mut Surroundings, mut watch: Option<&mut Watch>) -> Result<Effects> {
        for path in &mut self.paths {
            path.laps.start_turn();
            if matches!(path.state, State::Paused | State::Spinning) {
                path.state = State::Ready;
            }
        }
        let mut effects = Effects::default();
        while let Some((mut path, limit)) = self.take_next() {
            self.running = path.frame;
            let frame = &self.stack.frames[path.frame];
            let mut stepper = Stepper {
                function: &frame.function,
                operands: self.stack.registers.of(&frame.function, frame.first_slot),
                reach: around.reach(&self.stack.local),
                place: &self.place,
                loaded: &mut self.loaded,
                effects: &mut effects,
                watch: watch.as_deref_mut(),
            };
            match stepper.run(&mut path, limit)? {
                None => self.paths.push(path),
                Some(mask) => {
                    if mask != path.lanes {
                        self.paths.push(Path {
                            lanes: path.lanes & !mask,
                            position: path.position + 1,
                            ..path
                        });
                    }
                    self.control(Path { lanes: mask, ..path }, around, &mut effects)?;
                }
            }
        }
        Ok(effects)
    }

    /// Takes out the path that runs next, joined with all that are ready at the same place. Also
    /// returns where the next ready path of its frame is.
    fn take_next(&mut self) -> Option<(Path, u32)> {
        let ready = self.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
        let order = |path: &Path| (Reverse(self.stack.frames[path.frame].depth), path.frame, path.position);
        let (index, _) = ready.min_by_key(|(_, path)| order(path))?;
        let (mut next, mut limit) = (self.paths.swap_remove(index), u32::MAX);
        self.paths.retain(|path| {
            if path.state != State::Ready || path.frame != next.frame {
                return true;
            }
            if path.position > next.position {
                limit = limit.min(path.position);
                return true;
            }
            next.lanes |= path.lanes;
            next.laps.merge(path.laps);
            false
        });
        Some((next, limit))
    }

    fn at(&mut self, path: &Path) -> (Instruction, Operands<'_>) {
        let frame = &self.stack.frames[path.frame];
        (
            frame.function.code[path.position as usize],
            self.stack.registers.of(&frame.function, frame.first_slot),
        )
    }

    /// Runs an instruction that moves lanes or makes them wait. All lanes of `path` take part.
    fn control(&mut self, mut path: Path, around: &mut Surroundings, effects: &mut Effects) -> Result<()> {
        let (instruction, operands) = self.at(&path);
        let sources = instruction.sources();
        match instruction.op {
            Op::Branch(target) => {
                if target <= path.position {
                    path.state = path.laps.end_lap();
                }
                self.paths.push(Path { position: target, ..path });
            }
            Op::Call(_) => {
                let callees = *operands.value(sources[0]);
                let callee = self.keep_alike(&mut path, |lane| callees[lane]);
                effects.has_moved |= callee == PRINTF;
                self.call(path, callee, around)?;
            }
            Op::Return | Op::Exit => match self.stack.leave(path.frame, path.lanes) {
                Some((frame, position)) if instruction.op == Op::Return => {
                    self.paths.push(Path { frame, position, ..path })
                }
                _ => {
                    effects.has_moved = true;
                    self.release_warp_syncs();
                }
            },
            Op::Barrier | Op::BarrierVote(_) => {
                let (numbers, votes) = match (instruction.op, sources) {
                    (Op::BarrierVote(_), [numbers @ .., vote]) => {
                        (numbers, operands.predicate(*vote) & path.lanes)
                    }
                    _ => (sources, 0),
                };
                let (number, threads) =
                    (*operands.value(numbers[0]), numbers.get(1).map(|&count| *operands.value(count)));
                let barrier = self.keep_alike(&mut path, |lane| Barrier {
                    number: number[lane] as u32,
                    threads: threads.as_ref().map(|threads| threads[lane] as u32),
                });
                if u64::from(barrier.number) >= BARRIERS
                    || barrier.threads.is_some_and(|count| count == 0 || count % 32 != 0)
                {
                    return Err(Stop::illegal(
                        first_lane(path.lanes),
                        format!("waits at {barrier:?}, which cannot be"),
                    ));
                }
                effects.has_moved = true;
                self.paths
                    .push(Path { state: State::AtBarrier { barrier, votes: votes & path.lanes }, ..path });
            }
            Op::WarpSync | Op::Vote(_) | Op::Shuffle(_) | Op::Reduce(..) => {
                let members = *operands.value(sources[sources.len() - 1]);
                let votes = if let Op::Vote(_) = instruction.op { operands.predicate(sources[0]) } else { 0 };
                let members = self.keep_alike(&mut path, |lane| members[lane] as Mask);
                if path.lanes & !members != 0 {
                    return Err(Stop::illegal(
                        first_lane(path.lanes & !members),
                        "is not in the mask that it gives its warp",
                    ));
                }
                self.paths
                    .push(Path { state: State::AtWarpSync { members, votes: votes & path.lanes }, ..path });
                self.release_warp_syncs();
            }
            other => unreachable!("{other:?} is for the stepper"),
        }
        Ok(())
    }

    /// Keeps the lanes that have the first one's value, and returns that. The others stay at the
    /// instruction, and come to it next.
    fn keep_alike<T: PartialEq>(&mut self, path: &mut Path, value: impl Fn(usize) -> T) -> T {
        let first = value(first_lane(path.lanes));
        let others = path.lanes & lanes_where(|lane| value(lane) != first);
        if others != 0 {
            self.paths.push(Path { lanes: others, ..*path });
            path.lanes &= !others;
        }
        first
    }

    fn call(&mut self, path: Path, address: u64, around: &mut Surroundings) -> Result<()> {
        let lane = first_lane(path.lanes);
        if address == ASSERT_FAIL {
            let argument = |index| self.stack.argument(path.frame, path.position, index, lane).unwrap_or(0);
            let text = |index| Reader { reach: around.reach(&self.stack.local), lane }.text(argument(index));
            return Err(Stop::illegal(
                lane,
                format!("fails the assertion `{}` at {}:{}", text(0), text(1), argument(2)),
            ));
        }
        if address == PRINTF {
            return self.print(path, around);
        }
        let callee = around.program.callee(address);
        let callee =
            callee.ok_or_else(|| Stop::illegal(lane, format!("calls {address:#x}, which is no function")))?;
        let function = around.function(callee).map_err(Stop::lacks)?;
        let frame = self.stack.call(path.frame, path.position, function, path.lanes)?;
        self.paths.push(Path { frame, position: 0, ..path });
        Ok(())
    }

    /// A GPU prints when the host next waits for it, and this device at once.
    fn print(&mut self, path: Path, around: &Surroundings) -> Result<()> {
        for lane in lanes(path.lanes) {
            let argument = |index| self.stack.argument(path.frame, path.position, index, lane);
            let reader = Reader { reach: around.reach(&self.stack.local), lane };
            let printed = argument(0).zip(argument(1)).and_then(|(text, values)| reader.format(text, values));
            let (text, count) =
                printed.ok_or_else(|| Stop::illegal(lane, "gives `printf` too few values"))?;
            _ = std::io::stdout().write_all(text.as_bytes()).and_then(|()| std::io::stdout().flush());
            self.stack.set_result(path.frame, path.position, lane, count);
        }
        self.paths.push(Path { position: path.position + 1, ..path });
        Ok(())
    }

    /// The first source of the instruction at which each of these lanes waits.
    fn offered(&mut self, members: Mask) -> Lanes {
        let mut values = [0; LANES];
        for index in 0..self.paths.len() {
            let path = self.paths[index];
            let (instruction, operands) = self.at(&path);
            for lane in lanes(path.lanes & members) {
                values[lane] = operands.value(instruction.sources()[0])[lane];
            }
        }
        values
    }

    /// Lets go each set of lanes whose members have all come, or ended.
    fn release_warp_syncs(&mut self) {
        let live = self.paths.iter().fold(0, |live, path| live | path.lanes);
        for index in 0..self.paths.len() {
            let State::AtWarpSync { members, .. } = self.paths[index].state else { continue };
            let op = |path: &Path| self.stack.frames[path.frame].function.code[path.position as usize].op;
            let (wanted, mut come, mut ballot) = (op(&self.paths[index]), 0, 0);
            for path in &self.paths {
                if let State::AtWarpSync { members: theirs, votes } = path.state
                    && (theirs, op(path)) == (members, wanted)
                {
                    (come, ballot) = (come | path.lanes, ballot | votes);
                }
            }
            if come != members & live {
                continue;
            }
            if matches!(wanted, Op::Shuffle(_) | Op::Reduce(..)) {
                let values = self.offered(come);
                self.release(come, |instruction, operands, lanes| {
                    exchange::finish(instruction, operands, lanes, come, &values)
                });
            } else {
                self.release(come, |instruction, operands, lanes| match instruction.op {
                    Op::Vote(Vote::Ballot) => {
                        operands.write(instruction.operands[0], lanes, &[ballot.into(); LANES])
                    }
                    Op::Vote(Vote::All) => set_all(instruction, operands, lanes, ballot == come),
                    Op::Vote(Vote::Any) => set_all(instruction, operands, lanes, ballot != 0),
                    _ => {}
                });
            }
        }
    }

    /// The barrier at which all its threads wait, with how many of them have voted no and yes.
    pub fn barrier(&self) -> Option<(Barrier, [u32; 2])> {
        let State::AtBarrier { barrier: first, .. } = self.paths.first()?.state else { return None };
        self.paths.iter().try_fold((first, [0, 0]), |(_, [no, yes]), path| match path.state {
            State::AtBarrier { barrier, votes } if barrier == first => {
                Some((first, [no + (path.lanes & !votes).count_ones(), yes + votes.count_ones()]))
            }
            _ => None,
        })
    }

    /// With the votes of all threads at the barrier.
    pub fn release_barrier(&mut self, [no, yes]: [u32; 2]) {
        self.release(Mask::MAX, |instruction, operands, lanes| match instruction.op {
            Op::BarrierVote(Tally::Any) => set_all(instruction, operands, lanes, yes > 0),
            Op::BarrierVote(Tally::All) => set_all(instruction, operands, lanes, no == 0),
            Op::BarrierVote(Tally::Count) => {
                operands.write(instruction.operands[0], lanes, &[yes.into(); LANES])
            }
            _ => {}
        });
    }

    /// Moves the paths of these lanes past their instructions, after `finish` has set the results.
    fn release(&mut self, lanes: Mask, finish: impl Fn(&Instruction, &mut Operands, Mask)) {
        for index in 0..self.paths.len() {
            let path = self.paths[index];
            if path.lanes & lanes != 0 {
                let (instruction, mut operands) = self.at(&path);
                finish(&instruction, &mut operands, path.lanes);
                self.paths[index] = Path { position: path.position + 1, state: State::Ready, ..path };
            }
        }
    }
}

fn set_all(instruction: &Instruction, operands: &mut Operands, lanes: Mask, value: bool) {
    operands.set_predicate(instruction.operands[0], lanes, if value { Mask::MAX } else { 0 });
}
