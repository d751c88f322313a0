//! Finding words and numbers in a line.

use std::str::FromStr;

use crate::limits;

/// What follows the first `key`.
pub(super) fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    // Most lines lack the key, and `contains` is much the faster way to learn that.
    if text.contains(key) { text.split_once(key).map(|(_, rest)| rest) } else { None }
}

/// The number that `text` starts with.
pub(super) fn leading<T: FromStr>(text: &str) -> Option<T> {
    let sign = usize::from(text.starts_with('-'));
    let digits = text[sign..].bytes().take_while(u8::is_ascii_digit).count();
    text[..sign + digits].parse().ok()
}

pub(super) fn number_after<T: FromStr>(text: &str, key: &str) -> Option<T> {
    leading(after(text, key)?.trim_start())
}

/// The rank that `text` starts with.
pub(super) fn rank(text: &str) -> Option<u32> {
    leading(text).filter(|&rank| u64::from(rank) < limits::RANKS)
}

pub(super) fn rank_after(text: &str, key: &str) -> Option<u32> {
    rank(after(text, key)?.trim_start())
}

/// What follows `key`, up to the first of `ends`.
pub(super) fn word_after<'a>(text: &'a str, key: &str, ends: &[char]) -> Option<&'a str> {
    after(text, key)?.split(ends).next()
}

/// The ranks in a list such as `0-2,5` or `1, 3`.
pub(super) fn rank_list(text: &str) -> Vec<u32> {
    let ranges = text.split(',').map(str::trim).map_while(|piece| {
        let first = rank(piece)?;
        Some(first..=piece.split_once('-').and_then(|(_, last)| rank(last)).unwrap_or(first))
    });
    ranges.flatten().take(limits::LISTED_RANKS).collect()
}
