//! Refuses a schedule that is past the limits, before any memory is spent on its calls.

use super::eval::Lists;
use super::walk::{Detail, Position, Sink, Walker};
use crate::code::{Code, Cost, Site, Stmt, What};
use crate::program::{Comms, Names};
use crate::{CommName, Result, Span, Verb, WorldRank, limits};

/// Comparing so many counts of a whole `all_to_all_v` takes as long as a step.
const COUNTS_PER_STEP: u64 = 8;

#[derive(Clone, Copy)]
struct Meter {
    detail: Detail,
    /// Whether an `all_to_all_v` counts as one call.
    are_whole: bool,
}

impl Sink<'_> for Meter {
    fn detail(&self) -> Detail {
        self.detail
    }

    /// An uneven form counts as the calls that it stands for.
    fn call(&mut self, site: &Site, at: &mut Position<'_>) -> Result<()> {
        let (What::Call(verb, args), parts_per_member @ 1..) = (&site.what, site.parts_per_member()) else {
            return Ok(());
        };
        let comm = at.env.int(at.comms, args.subject.as_ref().expect("it is on a communicator"))?;
        let seat = at.comms.seat(CommName(comm as u32), at.env.rank());
        let members = seat.map_or(0, |seat| at.comms.members(seat.comm).len() as u64);
        if self.are_whole && *verb == Verb::AllToAllV {
            return at.env.spend(Cost::STEP.times(members / COUNTS_PER_STEP), site.span);
        }
        at.env.spend(Cost::CALL.times((parts_per_member * members).saturating_sub(1)), site.span)
    }
}

/// Returns the number of calls, which is exact if the schedule has an uneven form.
pub(super) fn check_size(
    code: &Code,
    comms: &Comms,
    names: &Names,
    world_size: u32,
    are_whole: bool,
) -> Result<u64> {
    // Most lists only go into calls, and then their lengths are all that the cost depends on.
    let mut lists = Lists::Skipped;
    let quick = measure(code, comms, names, world_size, are_whole, &mut lists);
    match lists {
        Lists::Missed => measure(code, comms, names, world_size, are_whole, &mut Lists::Computed),
        _ => quick,
    }
}

fn measure(
    code: &Code,
    comms: &Comms,
    names: &Names,
    world_size: u32,
    are_whole: bool,
    lists: &mut Lists,
) -> Result<u64> {
    let first_loop = code.main.stmts.iter().find_map(|stmt| match stmt {
        Stmt::For(lp) => Some(lp.span),
        _ => None,
    });
    let span = first_loop.unwrap_or(Span::default());
    let mut calls = 0;
    // Outer loops first: each pass costs far less than the next, and may already settle it.
    for detail in [0, 1, 2, usize::MAX].map(Detail::Skim).into_iter().chain([Detail::Count]) {
        let mut walker = Walker::new(code, comms, names.clone(), Meter { detail, are_whole });
        walker.at.env.lists_are = *lists;
        let walked = walk(&mut walker, code, world_size, span);
        *lists = walker.at.env.lists_are;
        walked?;
        calls = walker.at.env.spent.calls;
        if calls.saturating_add(walker.unseen_calls) <= limits::CALLS {
            break;
        }
    }
    Ok(calls)
}

fn walk(walker: &mut Walker<'_, Meter>, code: &Code, world_size: u32, span: Span) -> Result<()> {
    walker
        .at
        .env
        .afford(code.main.shape.least.plus(code.prelude.shape.least).times(world_size.into()), span)?;
    if !code.main.shape.control.has(0) {
        return walker.scaled(world_size.into(), span, |walker| walker.rank(WorldRank(0)));
    }
    (0..world_size).try_for_each(|rank| {
        walker.rank(WorldRank(rank))?;
        walker.at.env.afford(Cost::default(), span)
    })
}
