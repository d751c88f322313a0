//! The loop variables and procedures behind a rank's calls, found by walking it again.

use super::walk::{Detail, Frame, Position, Sink, Walker};
use crate::code::Site;
use crate::program::{Names, Program};
use crate::{CallPos, Problem, Result, WorldRank};

struct Tracer<F> {
    next: CallPos,
    visit: F,
}

impl<'a, F: FnMut(CallPos, &[Frame<'a>]) -> bool> Sink<'a> for Tracer<F> {
    fn detail(&self) -> Detail {
        Detail::Everything
    }

    fn call(&mut self, _: &Site, at: &mut Position<'a>) -> Result<()> {
        let go_on = (self.visit)(self.next, &at.frames);
        self.next.0 += 1;
        if go_on { Ok(()) } else { Err(Problem::new("")) }
    }
}

#[derive(Default)]
struct Paths {
    open: Vec<(u32, i64)>,
    calls: Vec<Vec<(u32, i64)>>,
}

impl Sink<'_> for Paths {
    fn detail(&self) -> Detail {
        Detail::Everything
    }

    fn call(&mut self, site: &Site, _: &mut Position<'_>) -> Result<()> {
        self.calls.push([&self.open[..], &[(site.span.start, 0)]].concat());
        Ok(())
    }

    fn enter(&mut self, byte: u32, value: i64) {
        self.open.push((byte, value));
    }

    fn leave(&mut self) {
        self.open.pop();
    }
}

impl Program {
    /// For each of `rank`'s calls, the loops and procedures around it and its own place, each by a byte of
    /// the text and a value. Paths compare as the calls would if all ranks went through the text together.
    pub fn paths(&self, rank: WorldRank) -> Vec<Vec<(u32, i64)>> {
        let mut walker = Walker::new(&self.code, &self.comms, Names::default(), Paths::default());
        walker.rank(rank).expect("this walk has succeeded before");
        walker.sink.calls
    }

    /// Visits each of `rank`'s calls with its frames, outermost first, until `visit` says false.
    pub fn trace<'a>(&'a self, rank: WorldRank, visit: impl FnMut(CallPos, &[Frame<'a>]) -> bool) {
        let tracer = Tracer { next: CallPos(0), visit };
        // This walk succeeded once, so an error is the visitor's wish to stop.
        _ = Walker::new(&self.code, &self.comms, Names::default(), tracer).rank(rank);
    }

    pub fn frames(&self, rank: WorldRank, call: CallPos) -> Vec<Frame<'_>> {
        let mut found = Vec::new();
        self.trace(rank, |at, frames| {
            if at == call {
                found = frames.to_vec();
            }
            at < call
        });
        found
    }
}
