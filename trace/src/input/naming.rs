//! Which digits of a path are the rank. A dump does not name its rank, and a path may hold other
//! numbers: a job's, a host's, a process's, a step's.

use std::ops::Range;

use crate::limits;
use crate::words::sorted;

/// A way to find the rank in a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// The last number behind the word "rank".
    AfterWord,
    /// The number that is so many from the end, less the digits that belong to the prefix.
    FromEnd { skip: usize, prefix_digits: usize },
}

/// The runs of digits, last first.
fn numbers(path: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = path.len();
    std::iter::from_fn(move || {
        let last = path[..end].rfind(|c: char| c.is_ascii_digit())?;
        end = path[..last].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        Some(end..last + 1)
    })
}

fn follows_word(path: &str, number: &Range<usize>) -> bool {
    let before = path[..number.start].trim_end_matches(['_', '-', '.', '=']).to_ascii_lowercase();
    before.strip_suffix("rank").is_some_and(|before| !before.trim_end_matches(['_', '-']).ends_with("local"))
}

impl Rule {
    fn digits(self, path: &str) -> Option<Range<usize>> {
        match self {
            Self::AfterWord => numbers(path).find(|number| follows_word(path, number)),
            Self::FromEnd { skip, prefix_digits } => numbers(path)
                .nth(skip)
                .map(|number| number.start + prefix_digits..number.end)
                .filter(|rest| !rest.is_empty()),
        }
    }

    pub fn rank(self, path: &str) -> Option<u32> {
        path[self.digits(path)?].parse().ok().filter(|&rank| u64::from(rank) < limits::RANKS)
    }

    /// The path with `*` for its rank.
    pub fn pattern(self, path: &str) -> String {
        self.digits(path)
            .map_or(path.to_owned(), |digits| format!("{}*{}", &path[..digits.start], &path[digits.end..]))
    }

    /// The rule under which the most paths have a rank that `fits` them, and no two have the same.
    /// `size` is the least number of ranks that the files' contents show.
    pub fn choose(paths: &[&str], size: usize, fits: impl Fn(usize, u32) -> bool) -> Option<Self> {
        let mut rules = vec![Self::AfterWord];
        for skip in 0..8 {
            rules.push(Self::FromEnd { skip, prefix_digits: 0 });
            // PyTorch puts nothing between the prefix and the rank, so `job42` gives `job420`.
            let runs = || paths.iter().filter_map(|path| Some((*path, numbers(path).nth(skip)?)));
            let Some((path, first)) = runs().next().filter(|(path, first)| !follows_word(path, first)) else {
                continue;
            };
            let shared = (1..first.len()).take_while(|&n| {
                runs().all(|(other, run)| run.len() > n && other[run].starts_with(&path[first.clone()][..n]))
            });
            rules.extend(shared.map(|prefix_digits| Self::FromEnd { skip, prefix_digits }));
        }
        let score = |rule: Self| {
            let ranks = paths
                .iter()
                .enumerate()
                .filter_map(|(k, path)| rule.rank(path).filter(|&rank| fits(k, rank)));
            let ranks: Vec<_> = ranks.collect();
            let (fitting, distinct) = (ranks.len(), sorted(ranks));
            let span = *distinct.last()? as usize + 1;
            let is_plausible = span <= size.max(16 * distinct.len() + 64) || rule == Self::AfterWord;
            // Ranks 10 to 13 alone are rare, but digits are not taken from a number that stands apart.
            let is_glued = |path: &str| {
                rule.digits(path).is_some_and(|digits| {
                    let before = path[..digits.start].trim_end_matches(|c: char| c.is_ascii_digit());
                    before.ends_with(|c: char| c.is_ascii_alphabetic())
                })
            };
            let is_stripped = matches!(rule, Self::FromEnd { prefix_digits: 1.., .. });
            let is_natural = !is_stripped || is_glued(paths[0]);
            Some((
                is_plausible,
                fitting,
                rule == Self::AfterWord,
                distinct.len(),
                is_natural,
                std::cmp::Reverse(span.max(size)),
            ))
        };
        // Of equals, `max_by_key` takes the last.
        rules
            .into_iter()
            .rev()
            .filter_map(|rule| Some((score(rule)?, rule)))
            .max_by_key(|&(score, _)| score)
            .map(|(_, rule)| rule)
    }
}

/// A file's name without its numbers.
pub(super) fn skeleton(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    let mut skeleton = name.to_owned();
    numbers(name).for_each(|number| skeleton.replace_range(number, "#"));
    skeleton
}

/// Each path's number, if they are all different and below `size`.
pub(crate) fn number_in(paths: &[&str], size: usize) -> Option<Vec<u32>> {
    let rule = Rule::choose(paths, size, |_, rank| (rank as usize) < size)?;
    let whole = !matches!(rule, Rule::FromEnd { prefix_digits: 1.., .. });
    let ranks = paths.iter().map(|path| rule.rank(path).filter(|&rank| whole && (rank as usize) < size));
    ranks.collect::<Option<Vec<_>>>().filter(|ranks| sorted(ranks.iter().copied()).len() == paths.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(name: impl Fn(u32) -> String, of: &[u32]) {
        let paths: Vec<_> = of.iter().map(|&rank| name(rank)).collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let rule = Rule::choose(&paths, 0, |_, _| true).unwrap();
        assert_eq!(paths.iter().map(|path| rule.rank(path).unwrap()).collect::<Vec<_>>(), of, "{paths:?}");
    }

    #[test]
    fn the_rank_is_found_among_other_numbers() {
        for of in [&[0, 1, 2, 3][..], &[1, 3], &(0..24).collect::<Vec<_>>()] {
            ranks(|r| format!("run7/comm_lib_trace_rank_{r}"), of);
            ranks(|r| format!("t_{r}.v2.json"), of);
            ranks(|r| format!("node{}/pid{}_{r:05}_step100.pkl", r / 8, 4000 + r), of);
            ranks(|r| format!("rank{r}_local_rank{}_{}", r % 8, 91_000 + r), of);
            ranks(|r| format!("job_4242{r}"), of);
            ranks(|r| format!("attempt1{r}"), of);
            ranks(|r| format!("2026/{r}/trace"), of);
            ranks(|r| format!("é{r}é"), of);
        }
        ranks(|r| format!("trace_{r}"), &[10, 11, 12, 13]);
    }
}
