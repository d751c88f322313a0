//! Follows one rank's control flow and hands each call that it reaches to a [`Sink`].

use super::eval::Env;
use crate::code::{Binding, Block, Code, Condition, Cost, Loop, RANK, Site, Stmt, Value, Varies};
use crate::program::{Comms, Names};
use crate::{NameId, Problem, Result, Span, WorldRank};

/// How much of the control flow a sink needs to see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    /// A lower bound on the cost: only so many loops deep, and never into an innermost one.
    Skim(usize),
    /// The exact cost: of iterations that take the same path, one is enough.
    Count,
    Everything,
}

pub(super) trait Sink<'a> {
    fn detail(&self) -> Detail;
    fn call(&mut self, site: &Site, at: &mut Position<'a>) -> Result<()>;
    /// A pass through the loop, procedure or `each_device` at this byte begins.
    fn enter(&mut self, _byte: u32, _value: i64) {}
    fn leave(&mut self) {}
}

/// A loop iteration, a use of a procedure or a replay that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame<'a> {
    Loop { var: &'a str, value: i64 },
    Proc { name: &'a str, used_at: Span },
    Replay { at: Span },
}

/// Where a walk stands.
pub(super) struct Position<'a> {
    pub env: Env,
    pub comms: &'a Comms,
    pub frames: Vec<Frame<'a>>,
    /// The stream of a call that names none.
    pub stream: NameId,
    /// When the variables of each depth last changed, on `clock`.
    pub changed: [u64; Varies::DEEPEST + 1],
    pub clock: u64,
}

pub(super) struct Walker<'a, S> {
    code: &'a Code,
    pub at: Position<'a>,
    pub sink: S,
    /// At most this many calls lay in the loops that a skim did not enter.
    pub unseen_calls: u64,
    /// The loops that are being walked one iteration at a time.
    open_loops: usize,
}

impl Code {
    /// Sets the top-level variables to `rank`'s.
    pub(super) fn enter(&self, env: &mut Env, comms: &Comms, rank: WorldRank) -> Result<()> {
        env.ints[RANK] = rank.0.into();
        self.prelude.stmts.iter().try_for_each(|stmt| match stmt {
            Stmt::Bind(binding) => env.bind(comms, binding),
            _ => unreachable!("the prelude only binds"),
        })
    }
}

/// Such as "on rank 3, step = 2".
pub(super) fn context(rank: WorldRank, frames: &[Frame<'_>]) -> String {
    frames.iter().fold(format!("on rank {rank}"), |text, frame| format!("{text}, {frame}"))
}

impl std::fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Loop { var, value } => write!(f, "{var} = {value}"),
            Self::Proc { name, .. } => write!(f, "in `{name}`"),
            Self::Replay { .. } => f.write_str("replayed"),
        }
    }
}

impl<'a> Position<'a> {
    pub fn new(comms: &'a Comms, slots: usize, names: Names) -> Self {
        let (env, changed) = (Env::with_slots(slots, names), [0; Varies::DEEPEST + 1]);
        Self { env, comms, frames: Vec::new(), stream: Names::MAIN, changed, clock: 0 }
    }

    fn touch(&mut self, depth: usize) {
        self.clock += 1;
        self.changed[depth] = self.clock;
    }
}

impl<'a, S: Sink<'a>> Walker<'a, S> {
    pub fn new(code: &'a Code, comms: &'a Comms, names: Names, sink: S) -> Self {
        Self { code, at: Position::new(comms, code.slots, names), sink, unseen_calls: 0, open_loops: 0 }
    }

    pub fn rank(&mut self, rank: WorldRank) -> Result<()> {
        self.at.touch(0);
        self.at.env.spent = self.at.env.spent.plus(self.code.prelude.shape.least);
        let entered = self.code.enter(&mut self.at.env, self.at.comms, rank);
        entered.and_then(|()| self.block(&self.code.main)).map_err(|problem| self.in_context(problem))
    }

    /// A failed walk leaves its frames in place for this.
    fn in_context(&self, mut problem: Box<Problem>) -> Box<Problem> {
        problem.context = Some(context(self.at.env.rank(), &self.at.frames));
        problem
    }

    #[inline(always)]
    fn block(&mut self, block: &'a Block) -> Result<()> {
        for stmt in &block.stmts {
            match stmt {
                Stmt::Call(site) => self.call(site)?,
                _ => self.control(stmt)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn call(&mut self, site: &Site) -> Result<()> {
        self.at.env.spend(Cost::CALL, site.span)?;
        self.sink.call(site, &mut self.at)
    }

    /// Kept out of `block`, whose calls are most of the work.
    #[inline(never)]
    fn control(&mut self, stmt: &'a Stmt) -> Result<()> {
        // The next loop, call or list holds this against the limit.
        self.at.env.spent.steps += u64::from(!matches!(stmt, Stmt::Scope { .. }));
        match stmt {
            Stmt::Call(_) => unreachable!("`block` makes these"),
            Stmt::Bind(binding) => self.at.env.bind(self.at.comms, binding),
            Stmt::For(lp) => self.repeat(lp),
            Stmt::If(arms) => {
                for (condition, body) in arms {
                    if let Condition::EachDevice(span) = condition {
                        return self.pass(body, *span, self.at.env.ints[RANK]);
                    }
                    if self.holds(condition)? {
                        return self.block(body);
                    }
                }
                Ok(())
            }
            Stmt::Scope { open, stream, body, close } => {
                open.iter().try_for_each(|site| self.call(site))?;
                let outer = self.at.stream;
                if let Some(stream) = stream {
                    self.at.stream = NameId(self.at.env.int(self.at.comms, stream)? as u32);
                }
                self.block(body)?;
                self.at.stream = outer;
                self.call(close)
            }
            Stmt::Invoke { proc, name, args, span } => {
                self.invoke(&self.code.procs[*proc], name, args, *span)
            }
        }
    }

    #[inline]
    fn pass(&mut self, body: &'a Block, span: Span, value: i64) -> Result<()> {
        self.sink.enter(span.start, value);
        self.block(body)?;
        self.sink.leave();
        Ok(())
    }

    fn invoke(&mut self, body: &'a Block, name: &'a str, args: &[Binding], used_at: Span) -> Result<()> {
        self.at.env.afford(body.shape.least, used_at)?;
        args.iter().try_for_each(|arg| self.at.env.bind(self.at.comms, arg))?;
        self.at.touch(1);
        self.at.frames.push(Frame::Proc { name, used_at });
        self.pass(body, used_at, 0)?;
        self.at.frames.pop();
        Ok(())
    }

    fn holds(&mut self, condition: &Condition) -> Result<bool> {
        let (env, comms) = (&mut self.at.env, self.at.comms);
        let items = match condition {
            Condition::NonZero(value) => return Ok(env.int(comms, value)? != 0),
            Condition::EachDevice(_) => return Ok(true),
            Condition::On(items) => items,
        };
        let rank = env.ints[RANK];
        for item in items {
            let found = match item {
                (Value::Int(from), Some(to)) => (env.int(comms, from)?..env.int(comms, to)?).contains(&rank),
                (Value::Int(one), None) => env.int(comms, one)? == rank,
                (Value::List(list), _) => {
                    let list = env.list(comms, list)?;
                    env.spent.steps += list.len() as u64;
                    list.contains(&rank)
                }
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn repeat(&mut self, lp: &'a Loop) -> Result<()> {
        let (from, to) = (self.at.env.int(self.at.comms, &lp.from)?, self.at.env.int(self.at.comms, &lp.to)?);
        let (iterations, shape) = (to.max(from).abs_diff(from), lp.body.shape);
        let least = shape.least.plus(Cost::STEP).times(iterations);
        self.at.env.afford(least, lp.span)?;
        match self.sink.detail() {
            _ if iterations == 0 => Ok(()),
            Detail::Skim(_) | Detail::Count if !shape.control.has(lp.depth) => {
                self.scaled(iterations, lp.span, |walker| walker.iterate(lp, from..from + 1))
            }
            Detail::Skim(depth) if !shape.has_loop || self.open_loops == depth => {
                let most_calls = if shape.has_loop { u64::MAX } else { shape.most_calls };
                self.unseen_calls = self.unseen_calls.saturating_add(most_calls.saturating_mul(iterations));
                self.at.env.spend(least, lp.span)
            }
            _ => {
                self.open_loops += 1;
                self.iterate(lp, from..to)?;
                self.open_loops -= 1;
                Ok(())
            }
        }
    }

    /// Walks something once, and counts it `times` times.
    pub fn scaled(
        &mut self,
        times: u64,
        span: Span,
        once: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (before, unseen) = (self.at.env.spent, std::mem::take(&mut self.unseen_calls));
        once(self)?;
        self.unseen_calls = self.unseen_calls.saturating_mul(times).saturating_add(unseen);
        self.at.env.spend(self.at.env.spent.minus(before).times(times - 1), span)
    }

    fn iterate(&mut self, lp: &'a Loop, values: std::ops::Range<i64>) -> Result<()> {
        for value in values {
            self.at.env.spend(Cost::STEP, lp.span)?;
            self.at.env.ints[lp.slot] = value;
            self.at.touch(lp.depth);
            self.at.frames.push(Frame::Loop { var: &lp.name, value });
            self.pass(&lp.body, lp.span, value)?;
            self.at.frames.pop();
        }
        Ok(())
    }
}
