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

impl Program {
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
