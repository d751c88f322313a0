//! Refuses a schedule that is past the limits, before any memory is spent on its calls.

use super::code::{Code, Site, Stmt};
use super::walk::{Detail, Position, Sink, Walker};
use crate::program::{Comms, Names};
use crate::{Result, Span, WorldRank, limits};

impl Sink<'_> for Detail {
    fn detail(&self) -> Detail {
        *self
    }

    fn call(&mut self, _: &Site, _: &mut Position<'_>) -> Result<()> {
        Ok(())
    }
}

pub(super) fn check_size(code: &Code, comms: &Comms, names: &Names, world_size: u32) -> Result<()> {
    let first_loop = code.main.stmts.iter().find_map(|stmt| match stmt {
        Stmt::For(lp) => Some(lp.span),
        _ => None,
    });
    let span = first_loop.unwrap_or(Span::default());
    // Outer loops first: each pass costs far less than the next, and may already settle it.
    for detail in [0, 1, 2, usize::MAX].map(Detail::Skim).into_iter().chain([Detail::Count]) {
        let mut walker = Walker::new(code, comms, names.clone(), detail);
        walker
            .at
            .env
            .afford(code.main.shape.least.plus(code.prelude.shape.least).times(world_size.into()), span)?;
        if code.main.shape.control.has(0) {
            (0..world_size).try_for_each(|rank| {
                walker.rank(WorldRank(rank))?;
                walker.at.env.afford(Default::default(), span)
            })?;
        } else {
            walker.scaled(world_size.into(), span, |walker| walker.rank(WorldRank(0)))?;
        }
        if walker.at.env.spent.calls.saturating_add(walker.unseen_calls) <= limits::CALLS {
            break;
        }
    }
    Ok(())
}
