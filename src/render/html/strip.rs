//! All ranks at a glance, as a row of cells.

use collcheck_verify::picture::Fate;

const MOST_CELLS: usize = 128;

/// Neighbouring ranks, with the fate that is most worth a look.
pub(super) struct Cell {
    pub class: &'static str,
    pub title: String,
}

pub(super) fn word(fate: Fate) -> &'static str {
    match fate {
        Fate::Unknown => "other",
        Fate::Finished => "finished",
        Fate::Stuck => "stuck",
        Fate::Dead => "gone",
        Fate::Suspected => "suspected",
        Fate::Blamed => "blamed",
    }
}

/// Each fate that occurs with its number of ranks, the gravest first.
pub(super) fn tally(fates: &[Fate]) -> Vec<(&'static str, usize)> {
    let all = [Fate::Blamed, Fate::Suspected, Fate::Dead, Fate::Stuck, Fate::Finished, Fate::Unknown];
    let counts = all.map(|fate| (word(fate), fates.iter().filter(|&&other| other == fate).count()));
    counts.into_iter().filter(|&(_, n)| n > 0).collect()
}

pub(super) fn cells(fates: &[Fate]) -> Vec<Cell> {
    if fates.iter().all(|&fate| fate == Fate::Unknown) {
        return Vec::new();
    }
    let size = fates.len().div_ceil(MOST_CELLS);
    let cell = |(k, fates): (usize, &[Fate])| {
        let (first, tally) = (k * size, tally(fates));
        let counts: Vec<_> = tally.iter().map(|(word, n)| format!("{n} {word}")).collect();
        let title = match fates.len() {
            1 => format!("rank {first}: {}", tally[0].0),
            len => format!("ranks {first}-{}: {}", first + len - 1, counts.join(", ")),
        };
        Cell { class: tally[0].0, title }
    };
    fates.chunks(size).enumerate().map(cell).collect()
}
