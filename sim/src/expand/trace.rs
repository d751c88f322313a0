//! The loop variables and procedures behind a rank's calls, found by walking it again.

use super::walk::{Detail, Frame, Position, Sink, Walker};
use crate::code::Site;
use crate::program::{Names, Program};
use crate::{CallPos, Problem, Result, WorldRank};

struct Tracer<'a, F> {
    program: &'a Program,
    rank: WorldRank,
    next: CallPos,
    visit: F,
}

impl<'a, F: FnMut(CallPos, &[Frame<'a>]) -> bool> Sink<'a> for Tracer<'a, F> {
    fn detail(&self) -> Detail {
        Detail::Everything
    }

    fn call(&mut self, site: &Site, at: &mut Position<'a>) -> Result<()> {
        let (own, copies) = (self.next, self.program.copies_after(self.rank, self.next) as u32);
        self.next.0 += 1 + copies;
        let mut go_on = (self.visit)(own, &at.frames);
        at.frames.push(Frame::Replay { at: site.span });
        go_on = go_on && (own.0 + 1..self.next.0).all(|copy| (self.visit)(CallPos(copy), &at.frames));
        at.frames.pop();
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
        let mut paths = Vec::new();
        for path in walker.sink.calls {
            let copies = self.copies_after(rank, CallPos::new(paths.len()));
            paths.extend(std::iter::repeat_n(path, 1 + copies));
        }
        paths
    }

    /// Visits each of `rank`'s calls with its frames, outermost first, until `visit` says false.
    pub fn trace<'a>(&'a self, rank: WorldRank, visit: impl FnMut(CallPos, &[Frame<'a>]) -> bool) {
        let tracer = Tracer { program: self, rank, next: CallPos(0), visit };
        // This walk succeeded once, so an error is the visitor's wish to stop.
        _ = Walker::new(&self.code, &self.comms, Names::default(), tracer).rank(rank);
    }

    pub fn frames(&self, rank: WorldRank, call: CallPos) -> Vec<Frame<'_>> {
        let (mut found, code) = (Vec::new(), &self.code);
        if !code.main.shape.has_loop && code.procs.is_empty() && !code.has_graphs {
            return found;
        }
        self.trace(rank, |at, frames| {
            if at == call {
                found = frames.to_vec();
            }
            at < call
        });
        found
    }
}
