//! Text from a job, made safe to show, and the words for ranks.

use collcheck_sim::WorldRank;
pub use collcheck_sim::text::count;
use collcheck_sim::text::printable;

/// Escapes what a terminal would obey, and shortens the middle of what is too long for a report.
pub(crate) fn clean(text: &str) -> String {
    const END_CHARACTERS: usize = 100;
    let length = text.chars().count();
    if length <= 2 * END_CHARACTERS {
        return printable(text);
    }
    let (start, end) = (text.chars().take(END_CHARACTERS), text.chars().skip(length - END_CHARACTERS));
    printable(&start.chain("...".chars()).chain(end).collect::<String>())
}

/// Such as "rank 3" or "ranks 0-6, 8".
pub fn ranks(list: &[u32]) -> String {
    collcheck_sim::text::ranks(&list.iter().copied().map(WorldRank).collect::<Vec<_>>())
}

/// The word that agrees with so many ranks.
pub fn agree<'a>(list: &[u32], one: &'a str, several: &'a str) -> &'a str {
    if list.len() == 1 { one } else { several }
}

/// The first few of `items`, and how many more there are.
pub(crate) fn some_of(items: &[String], most: usize) -> String {
    let shown = items[..items.len().min(most)].join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}

pub(crate) fn sorted(list: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut list: Vec<_> = list.into_iter().collect();
    list.sort_unstable();
    list.dedup();
    list
}
