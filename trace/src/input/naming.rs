//! Which digits of a path are the rank. A dump does not name its rank, and a path may hold other
//! numbers: a job's, a host's, a process's, a step's.

use std::ops::Range;

use collcheck_sim::{Problem, Result};

use crate::limits;
use crate::words::{clean, sorted};

/// What the user has said of the files' names.
#[derive(Clone, Default)]
pub struct Naming {
    /// What stands before and after the rank.
    around: Option<(String, String)>,
}

impl Naming {
    /// From a piece of the paths, such as `trace_{rank}_pid`.
    pub fn new(pattern: Option<&str>) -> Result<Self> {
        let Some(pattern) = pattern else { return Ok(Self::default()) };
        match pattern.split_once("{rank}") {
            Some((before, after)) if !after.contains("{rank}") => {
                Ok(Self { around: Some((before.to_owned(), after.to_owned())) })
            }
            _ => Err(Problem::new(format!("`--rank-pattern {}` must have `{{rank}}` once", clean(pattern)))
                .help("write a piece of the files' names around the rank, as in `trace_{rank}_pid`")),
        }
    }

    /// The rank that the user's pattern gives, or else the word "rank" in the file's own name.
    pub(crate) fn stated_rank(&self, path: &str) -> Option<u32> {
        match &self.around {
            Some((before, after)) => Rule::Between(before, after).rank(path),
            None => Rule::AfterWord.rank(path.rsplit('/').next().unwrap_or(path)),
        }
    }
}

/// A way to find the rank in a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule<'a> {
    /// The user's: the last number between these two.
    Between(&'a str, &'a str),
    /// The last number behind the word "rank".
    AfterWord,
    /// The number that is so many from the end, less the digits that belong to the prefix.
    FromEnd { skip: usize, prefix_digits: usize },
}

/// How well a rule explains the paths. The fields are in the order of their weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    is_plausible: bool,
    /// The files whose contents fit their ranks.
    fitting: usize,
    /// Its numbers are not all the same.
    varies: bool,
    /// No word before the numbers says that they count something else.
    is_unlabelled: bool,
    is_called_rank: bool,
    distinct: usize,
    /// It takes no digits off a number that stands apart.
    is_natural: bool,
    span: std::cmp::Reverse<usize>,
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

/// The words before a number, in lower case and the nearest first.
fn words_before(path: &str, number: &Range<usize>) -> [String; 2] {
    let before = path[..number.start].trim_end_matches(|c: char| c.is_ascii_digit()).to_ascii_lowercase();
    let mut words = before.trim_end_matches(['_', '-', '.', '=']).rsplit(|c: char| !c.is_ascii_alphabetic());
    [(); 2].map(|()| words.next().unwrap_or("").to_owned())
}

fn follows_word(path: &str, number: &Range<usize>) -> bool {
    const OTHER_RANKS: [&str; 8] = ["local", "lora", "node", "tp", "pp", "dp", "ep", "mp"];
    let [word, earlier] = words_before(path, number);
    word.strip_suffix("rank")
        .is_some_and(|own| !OTHER_RANKS.contains(&own) && !OTHER_RANKS.contains(&earlier.as_str()))
}

/// Whether the word before a number says that it counts something other than world ranks.
fn is_labelled(path: &str, number: &Range<usize>) -> bool {
    const WORDS: [&str; 13] = [
        "pid", "tid", "gpu", "cuda", "dev", "device", "local", "node", "host", "step", "iter", "epoch",
        "port",
    ];
    let [word, _] = words_before(path, number);
    WORDS.contains(&word.as_str()) || (word.ends_with("rank") && !follows_word(path, number))
}

impl<'a> Rule<'a> {
    fn digits(self, path: &str) -> Option<Range<usize>> {
        match self {
            Self::Between(before, after) => numbers(path).find_map(|number| {
                // The pattern may end in digits of the prefix, as `job42{rank}` does.
                let start =
                    number.start + before.len() - before.trim_end_matches(|c: char| c.is_ascii_digit()).len();
                let fits = start < number.end
                    && path[..start].ends_with(before)
                    && path[number.end..].starts_with(after);
                fits.then_some(start..number.end)
            }),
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

    /// The name of a file with `{rank}` for its rank, as far as `--rank-pattern` needs it.
    fn as_pattern(self, path: &str) -> String {
        let digits = self.digits(path).unwrap_or(0..0);
        let is_border = |c: char| c.is_ascii_digit() || c == '/';
        let before = path[..digits.start].rsplit(is_border).next().unwrap_or("");
        let after = path[digits.end..].split(|c: char| c.is_ascii_digit()).next().unwrap_or("");
        clean(&format!("{before}{{rank}}{after}"))
    }

    /// The rule under which the most paths have a rank that `fits` them, and no two have the same.
    /// `size` is the least number of ranks that the files' contents show. Fails if two rules are as
    /// good, and disagree.
    pub fn choose(
        paths: &[&str],
        size: usize,
        naming: &'a Naming,
        fits: impl Fn(usize, u32) -> bool,
    ) -> Result<Option<Self>> {
        if let Some((before, after)) = &naming.around {
            let rule = Self::Between(before, after);
            return Ok(paths.iter().any(|path| rule.rank(path).is_some()).then_some(rule));
        }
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
            let (path, digits) = paths.iter().find_map(|path| Some((path, rule.digits(path)?)))?;
            Some(Score {
                is_plausible,
                fitting,
                varies: distinct.len() > 1,
                is_unlabelled: !is_labelled(path, &digits),
                is_called_rank: rule == Self::AfterWord,
                distinct: distinct.len(),
                is_natural,
                span: std::cmp::Reverse(span.max(size)),
            })
        };
        let scored: Vec<_> = rules.into_iter().filter_map(|rule| Some((score(rule)?, rule))).collect();
        let top = scored.iter().map(|&(score, _)| score).max();
        let mut best = scored.iter().filter(|(score, _)| Some(*score) == top).map(|&(_, rule)| rule);
        let Some(first) = best.next() else { return Ok(None) };
        let differs = |other: Self| {
            paths.iter().find(|path| first.rank(path) != other.rank(path)).map(|path| (other, path))
        };
        // One file alone has many numbers that fit, and PyTorch puts the rank last.
        let Some((other, path)) = best.filter(|_| top.is_some_and(|top| top.varies)).find_map(differs) else {
            return Ok(Some(first));
        };
        let [a, b] =
            [first, other].map(|rule| rule.rank(path).map_or("none".to_owned(), |rank| rank.to_string()));
        Err(Problem::new(format!(
            "the rank of {} may be {a} or {b}, and the files' contents fit both",
            clean(path)
        ))
        .help(format!(
            "say which, with `--rank-pattern '{}'` or `--rank-pattern '{}'`",
            first.as_pattern(path),
            other.as_pattern(path)
        )))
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
pub(crate) fn number_in(paths: &[&str], size: usize, naming: &Naming) -> Option<Vec<u32>> {
    let rule = Rule::choose(paths, size, naming, |_, rank| (rank as usize) < size).ok()??;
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
        let naming = Naming::default();
        let rule = Rule::choose(&paths, 0, &naming, |_, _| true).unwrap().unwrap();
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
            ranks(|r| format!("trace_{r}_pid{}", 41_000 + (r + 1) % 4), of);
            ranks(|r| format!("trace_{r}_gpu{}", (r + 1) % 4), of);
            ranks(|r| format!("hang-on-rank1/trace_{r}"), of);
            ranks(|r| format!("lora_rank_16/trace_{r}"), of);
        }
        ranks(|r| format!("trace_{r}"), &[10, 11, 12, 13]);
    }
}
