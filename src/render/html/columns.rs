//! Which column each call stands in. A row keeps its order, and calls that match share a column.

use collcheck_sim::IndexMap;
use collcheck_verify::picture::{Piece, Row, State};

pub(super) struct Columns {
    /// By row and piece.
    pub of: Vec<Vec<usize>>,
    pub count: usize,
    /// The first column of what is not over.
    pub frontier: usize,
}

fn is_done(piece: &Piece) -> bool {
    match piece {
        Piece::Mark(mark) => mark.state == State::Done,
        Piece::Gap { done, .. } => *done,
    }
}

/// A call that has not happened has met nobody, whichever it will match.
fn meeting(piece: &Piece) -> Option<u64> {
    let Piece::Mark(mark) = piece else { return None };
    mark.meeting.filter(|_| matches!(mark.state, State::Done | State::Written))
}

impl Columns {
    pub fn new(rows: &[Row]) -> Self {
        let parts = |row: &Row| row.pieces.iter().take_while(|piece| is_done(piece)).count();
        // What is over is laid out from the frontier backwards, so that it ends there.
        let (past, frontier) =
            align(rows.iter().map(|row| row.pieces[..parts(row)].iter().rev().collect()).collect());
        let (rest, more) = align(rows.iter().map(|row| row.pieces[parts(row)..].iter().collect()).collect());
        let join = |(past, rest): (Vec<usize>, Vec<usize>)| {
            past.iter().rev().map(|k| frontier - 1 - k).chain(rest.iter().map(|k| frontier + k)).collect()
        };
        Self { of: past.into_iter().zip(rest).map(join).collect(), count: frontier + more, frontier }
    }
}

/// Column by column, each row moves on unless a counterpart of its call is yet to come in another.
fn align(rows: Vec<Vec<&Piece>>) -> (Vec<Vec<usize>>, usize) {
    let mut parties: IndexMap<u64, Vec<(usize, usize)>> = IndexMap::default();
    for (row, pieces) in rows.iter().enumerate() {
        for (k, piece) in pieces.iter().enumerate() {
            meeting(piece).into_iter().for_each(|meeting| parties.entry(meeting).or_default().push((row, k)));
        }
    }
    let mut columns = vec![Vec::new(); rows.len()];
    for column in 0.. {
        // How many calls stand between a row's next one and the last of its counterparts.
        let lag = |row: usize| {
            let others = meeting(rows[row].get(columns[row].len())?).map_or(&[][..], |it| &parties[&it]);
            let others = others.iter().filter(|(other, _)| *other != row);
            Some(others.map(|&(other, k)| k.saturating_sub(columns[other].len())).max().unwrap_or(0))
        };
        let lags: Vec<Option<usize>> = (0..rows.len()).map(lag).collect();
        // Where calls cross, none is without lag, and those with the least go first.
        let Some(least) = lags.iter().flatten().min() else { return (columns, column) };
        let moving = columns.iter_mut().zip(&lags).filter(|(_, lag)| lag.as_ref() == Some(least));
        moving.for_each(|(columns, _)| columns.push(column));
    }
    unreachable!("each column takes a call")
}
