//! Repeated stretches of a rank's calls, written as loops.

use collcheck_sim::IndexMap;
use collcheck_sim::syntax::{Block, Stmt, build};
use rustc_hash::FxHashMap;

/// A loop must save at least this many lines.
const LEAST_SAVED: usize = 3;
/// Only so many later uses of a line are tried as the start of a second round.
const MOST_TRIES: usize = 64;
const MOST_DEPTH: usize = 8;

/// `script` has positions in `launches`.
pub(super) fn fold(script: &[u32], launches: &IndexMap<String, Vec<Stmt>>, depth: usize) -> Block {
    let (mut next_use, mut seen) = (vec![None; script.len()], FxHashMap::default());
    for (at, line) in script.iter().enumerate().rev() {
        next_use[at] = seen.insert(line, at);
    }
    let (mut stmts, mut at) = (Vec::new(), 0);
    while at < script.len() {
        let (rest, mut best) = (&script[at..], (1, 1));
        let periods = std::iter::successors(next_use[at], |&later| next_use[later]).map(|later| later - at);
        for period in periods.take(if depth < MOST_DEPTH { MOST_TRIES } else { 0 }) {
            // A multiple of a period that already covers it repeats no further.
            if period % best.0 != 0 || period >= best.0 * best.1 {
                let rounds = rest.chunks_exact(period).take_while(|round| *round == &rest[..period]).count();
                if period * (rounds - 1) >= LEAST_SAVED && period * (rounds - 1) > best.0 * (best.1 - 1) {
                    best = (period, rounds);
                }
            }
        }
        let (period, rounds) = best;
        if rounds == 1 {
            stmts.extend_from_slice(&launches[rest[0] as usize]);
        } else {
            let (var, body) =
                (build::name(&format!("round{depth}")), fold(&rest[..period], launches, depth + 1));
            stmts.push(Stmt::For { var, from: build::int(0), to: build::int(rounds as i64), body });
        }
        at += period * rounds;
    }
    build::block(stmts)
}
