//! Ranks, counts, sizes and the user's own text as every message writes them.

use crate::WorldRank;

/// Such as "rank 3", "ranks 0 and 1" or "ranks 0-6, 8". Long lists are cut short, with a count.
pub fn ranks(ranks: &[WorldRank]) -> String {
    const MOST_PIECES: usize = 6;
    let mut all: Vec<u32> = ranks.iter().map(|rank| rank.0).collect();
    all.sort_unstable();
    all.dedup();
    match all[..] {
        [] => return "no rank".to_owned(),
        [one] => return format!("rank {one}"),
        [one, other] => return format!("ranks {one} and {other}"),
        _ => {}
    }
    let (mut pieces, mut rest, mut elided) = (Vec::new(), &all[..], false);
    while let [first, ..] = *rest {
        let stride = rest.get(1).map_or(1, |second| second - first);
        let run = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == stride).count();
        let (piece, used) = match run {
            _ if pieces.len() == MOST_PIECES && rest.len() > 1 => ("...".to_owned(), rest.len() - 1),
            3.. if stride == 1 => (format!("{first}-{}", rest[run - 1]), run),
            5.. => (format!("{first}, {}, ..., {}", rest[1], rest[run - 1]), run),
            _ => (first.to_string(), 1),
        };
        elided |= piece.contains("...");
        pieces.push(piece);
        rest = &rest[used..];
    }
    let total = if elided { format!(" ({} in all)", all.len()) } else { String::new() };
    format!("ranks {}{total}", pieces.join(", "))
}

/// Such as "1 call" or "3 calls".
pub fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Such as "8 bytes" or "64 MiB (67108864 bytes)".
pub fn bytes(size: u64) -> String {
    let power = size.max(1).ilog2() / 10;
    let Some(unit) = ["", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].get(power as usize).filter(|_| power > 0)
    else {
        return count(size, "byte");
    };
    let scaled = format!("{:.1}", size as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {unit} ({size} bytes)", scaled.trim_end_matches(".0"))
}

/// Free text with nothing left that a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' => shown.push(' '),
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => shown.extend(c.escape_unicode()),
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(list: impl IntoIterator<Item = u32>) -> String {
        ranks(&list.into_iter().map(WorldRank).collect::<Vec<_>>())
    }

    #[test]
    fn ranks_fold_into_ranges_and_strides() {
        assert_eq!(shown([3, 3]), "rank 3");
        assert_eq!(shown([1, 0]), "ranks 0 and 1");
        assert_eq!(shown([0, 1, 2, 4, 6, 7, 8]), "ranks 0-2, 4, 6-8");
        assert_eq!(shown((0..128).map(|k| 41 + 128 * k)), "ranks 41, 169, ..., 16297 (128 in all)");
        assert_eq!(shown((0..100).map(|k| k * k)), "ranks 0, 1, 4, 9, 16, 25, ..., 9801 (100 in all)");
    }

    #[test]
    fn sizes_keep_their_exact_value() {
        assert_eq!([0, 1, 1023].map(bytes), ["0 bytes", "1 byte", "1023 bytes"]);
        assert_eq!([1536, 64 << 20].map(bytes), ["1.5 KiB (1536 bytes)", "64 MiB (67108864 bytes)"]);
    }
}
