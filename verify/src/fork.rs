//! Where the stacks of two calls part, and what the program's branches and loops say about the two.
//!
//! This is evidence for an explanation, never for a verdict.

use collcheck_sim::program::{Condition, ConditionKind, Frame, shared_frames, without_wrappers};

use crate::phrase::{At, CallDescriber};

/// Two different stacks, without their wrappers.
pub(crate) struct Fork<'a> {
    stacks: [Vec<&'a Frame>; 2],
    /// How many frames they share.
    pub depth: usize,
}

/// A condition, with the frame that stands under it.
pub(crate) type Branch<'a> = (&'a Frame, &'a Condition);

impl<'a> Fork<'a> {
    /// `None` if the calls have the same stack, or if one has none.
    pub fn new(describer: CallDescriber<'a>, calls: [At; 2]) -> Option<Self> {
        let stacks = calls.map(|at| without_wrappers(describer.stack(at)));
        let depth = shared_frames(&stacks[0], &stacks[1]);
        (stacks[0] != stacks[1] && stacks.iter().all(|stack| !stack.is_empty()))
            .then_some(Self { stacks, depth })
    }

    /// The first frame of one side that the other lacks, or else its last.
    pub fn frame(&self, side: usize) -> &'a Frame {
        self.stacks[side][self.depth.min(self.stacks[side].len() - 1)]
    }

    /// The lines at which they part, if those are of one function.
    fn lines(&self) -> Option<[u32; 2]> {
        let [ours, theirs] = [self.stacks[0].get(self.depth)?, self.stacks[1].get(self.depth)?];
        let lines = [ours.line?, theirs.line?];
        ((&ours.file, &ours.function) == (&theirs.file, &theirs.function)).then_some(lines)
    }

    /// The conditions of one side that the other is not under, outermost first.
    pub fn own(&self, side: usize) -> impl Iterator<Item = Branch<'a>> {
        let theirs = self.lines().map_or(&[][..], |_| &self.frame(1 - side).conditions);
        let frames = self.stacks[side][self.depth..].iter().enumerate();
        frames.flat_map(move |(k, &frame)| {
            let conditions = frame.conditions.iter().filter(move |it| k > 0 || !theirs.contains(it));
            conditions.map(move |condition| (frame, condition))
        })
    }

    /// Of those, the ones where the stacks part or in the user's code. Deep in a library, all has some.
    fn near(&self, side: usize) -> impl Iterator<Item = &'a Condition> {
        let first = self.frame(side);
        self.own(side).filter(move |(frame, _)| !frame.is_library || *frame == first).map(|branch| branch.1)
    }

    fn is_in_a_branch(&self, side: usize) -> bool {
        self.near(side).any(|condition| condition.kind == ConditionKind::If)
    }

    /// The `if` that has one call in each of its branches.
    pub fn choice(&self) -> Option<Branch<'a>> {
        let (ours, theirs) = (self.lines().map(|_| self.frame(0))?, self.frame(1));
        let is_other_branch = |own: &&Condition| {
            theirs.conditions.iter().any(|other| other.line == own.line && other.kind != own.kind)
        };
        ours.conditions.iter().find(is_other_branch).map(|condition| (ours, condition))
    }

    /// Whether each stands in a branch of its own, as after `if rank == 0` and `if rank != 0`.
    pub fn are_both_in_branches(&self) -> bool {
        self.is_in_a_branch(0) && self.is_in_a_branch(1)
    }

    /// Whether a rank can pass over this side's call, and then has to make the other's.
    pub fn is_optional(&self, side: usize) -> bool {
        self.near(side).next().is_some() && !self.is_in_a_branch(1 - side)
    }

    /// The outermost loop that one side is still in after `previous`, while the other has left it.
    pub fn open_loop(&self, describer: CallDescriber<'a>, side: usize, previous: At) -> Option<Branch<'a>> {
        let (before, first) = (self.lines().and(self.at_depth(describer, previous))?, self.frame(side));
        self.own(side).find(|&(frame, condition)| {
            frame == first && condition.kind == ConditionKind::Loop && before.conditions.contains(condition)
        })
    }

    /// The frame of another call in the function where the stacks part, if it comes the same way.
    fn at_depth(&self, describer: CallDescriber<'a>, at: At) -> Option<&'a Frame> {
        let (stack, ours) = (without_wrappers(describer.stack(at)), self.frame(0));
        let frame =
            *stack.get(self.depth).filter(|_| shared_frames(&stack, &self.stacks[0]) >= self.depth)?;
        ((&frame.file, &frame.function) == (&ours.file, &ours.function)).then_some(frame)
    }

    /// The side whose call the program comes to first after `previous`.
    pub fn first(&self, describer: CallDescriber<'a>, calls: [At; 2], previous: Option<At>) -> Option<usize> {
        let lines = self.lines()?;
        let previous = previous.filter(|&at| self.at_depth(describer, at).is_some());
        if let Some(side) =
            previous.and_then(|at| (0..2).find(|&side| self.open_loop(describer, side, at).is_some()))
        {
            return Some(side);
        }
        let is_of_next_pass =
            |side: usize| previous.is_some_and(|at| is_of_next_pass(describer, at, calls[side]));
        (0..2).min_by_key(|&side| (is_of_next_pass(side), lines[side]))
    }
}

/// Whether the program gets from `previous` to the call only by going round some loop.
pub(crate) fn is_of_next_pass(describer: CallDescriber<'_>, previous: At, at: At) -> bool {
    Fork::new(describer, [previous, at])
        .is_none_or(|fork| fork.lines().is_some_and(|[before, own]| own < before))
}

/// Such as "`if rank == 0` (train.py:20)".
pub(crate) fn show((frame, condition): Branch<'_>) -> String {
    let file = frame.file.as_ref().map_or("line ".to_owned(), |file| format!("{file}:"));
    format!("`{}` ({file}{})", condition.code, condition.line)
}
