//! A schedule's `comm` statements. Like groups of different ranks share one name, so that their
//! ranks' calls read the same and are written once.

use collcheck_sim::syntax::build::{self, verbatim};
use collcheck_sim::syntax::{Members, Stmt};
use collcheck_sim::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::window::Window;
use crate::job::{Entry, Job, NONE, Op};

/// In a smaller job, groups without a description keep their own names.
const RANKS_TO_FOLD: usize = 32;

/// A group, and the two ends of its communicator for a pair.
type Key = (u32, Option<(u32, u32)>);

/// Disjoint communicators under one name.
struct Family {
    name: String,
    desc: String,
    members: Vec<Vec<u32>>,
    taken: FxHashSet<u32>,
}

pub(super) struct Comms<'a> {
    job: &'a Job,
    families: Vec<Family>,
    /// Each communicator's family, and its members' ranks in it.
    placed: FxHashMap<Key, (usize, FxHashMap<u32, u32>)>,
    /// For each group, whether its messages use communicators for pairs.
    uses_pairs: Vec<bool>,
}

fn identifier(text: &str) -> String {
    let word: String = text
        .chars()
        .take(40)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .collect();
    let word = word.split('_').filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("_");
    // A few words mean something of their own where a communicator's name may stand.
    let is_taken = matches!(word.as_str(), "rank" | "ranks" | "split" | "by" | "shrink" | "main");
    if word.starts_with(|c: char| c.is_ascii_lowercase()) && !is_taken { word } else { format!("g{word}") }
}

impl<'a> Comms<'a> {
    pub fn new(job: &'a Job, window: &Window) -> Self {
        let mut uses_pairs = vec![!job.shows.streams; job.groups.len()];
        let mut is_created = vec![false; job.groups.len()];
        for entry in job.ranks.iter().flat_map(|rank| &rank.entries) {
            uses_pairs[entry.group as usize] &= !entry.joined;
            is_created[entry.group as usize] |= job.call(entry).op == Op::Init;
        }
        let mut comms = Self { job, families: Vec::new(), placed: FxHashMap::default(), uses_pairs };
        let mut keys = IndexSet::default();
        for (id, rank) in job.all_ranks() {
            let kept = rank.entries.iter().zip(&window.kept[id as usize]).filter(|(_, is_kept)| **is_kept);
            keys.extend(kept.map(|(entry, _)| comms.key(id, entry)));
        }
        let (mut names, mut kinds) =
            (FxHashSet::from_iter(["world".to_owned()]), IndexMap::<_, Vec<usize>>::default());
        let mut has_world = false;
        for key @ (id, pair) in keys {
            let group = job.group(id);
            let mut members = pair.map_or_else(|| group.members.clone(), |(a, b)| vec![a, b]);
            if group.open && !job.shows.streams {
                members.sort_unstable();
            }
            let is_all = pair.is_none() && members.iter().copied().eq(0..job.ranks.len() as u32);
            let is_world = is_all
                && matches!(group.desc.as_str(), "default_pg" | "world")
                && !std::mem::replace(&mut has_world, true);
            let may_share = !is_world
                && members.is_sorted()
                && !is_created[id as usize]
                && (group.is_described() || job.ranks.len() > RANKS_TO_FOLD);
            let position = |rank| group.members.iter().position(|&member| member == rank).unwrap_or(0);
            let ends = pair.map(|(a, b)| (position(a), position(b)));
            let kin = kinds.entry((&group.desc, members.len(), ends)).or_default();
            let known = kin
                .iter()
                .copied()
                .find(|&k| may_share && members.iter().all(|rank| !comms.families[k].taken.contains(rank)));
            let family = known.unwrap_or_else(|| {
                let label = if group.is_described() || !may_share { group.label() } else { "group" };
                let stem = identifier(label) + &ends.map_or(String::new(), |(a, b)| format!("_{a}_{b}"));
                let mut numbered = std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}_{n}")));
                let name = if is_world {
                    "world".to_owned()
                } else {
                    numbered.find(|name| names.insert(name.clone())).expect("names never run out")
                };
                let desc = if group.is_described() || job.shows.streams || may_share {
                    label.to_owned()
                } else {
                    format!("group {label}")
                };
                comms.families.push(Family { name, desc, members: Vec::new(), taken: FxHashSet::default() });
                kin.extend(may_share.then_some(comms.families.len() - 1));
                comms.families.len() - 1
            });
            comms.placed.insert(key, (family, members.iter().copied().zip(0..).collect()));
            comms.families[family].taken.extend(&members);
            comms.families[family].members.push(members);
        }
        comms
    }

    fn key(&self, rank: u32, entry: &Entry) -> Key {
        let is_pair = self.uses_pairs[entry.group as usize]
            && entry.peer != NONE
            && entry.peer != rank
            && self.job.group(entry.group).members.len() > 2;
        (entry.group, is_pair.then(|| (rank.min(entry.peer), rank.max(entry.peer))))
    }

    /// The name of an entry's communicator, and each member's rank in it.
    pub fn of(&self, rank: u32, entry: &Entry) -> Option<(&str, &FxHashMap<u32, u32>)> {
        self.placed
            .get(&self.key(rank, entry))
            .map(|(family, seats)| (self.families[*family].name.as_str(), seats))
    }

    pub fn has_pairs(&self) -> bool {
        self.placed.keys().any(|(_, pair)| pair.is_some())
    }

    pub fn declarations(&self) -> Vec<Stmt> {
        let mut stmts = Vec::new();
        for Family { name, desc, members, .. } in self.families.iter().filter(|family| family.name != "world")
        {
            let members = match &members[..] {
                [only] if only.len() > 8 && only.windows(2).all(|pair| pair[0] + 1 == pair[1]) => {
                    Members::List(verbatim(format!("[r for r in {}..{}]", only[0], only[only.len() - 1] + 1)))
                }
                [only] => Members::List(verbatim(format!("{only:?}"))),
                several => {
                    let mut colours = vec![-1; self.job.ranks.len()];
                    for (members, colour) in several.iter().zip(0..) {
                        members.iter().for_each(|&rank| colours[rank as usize] = colour);
                    }
                    let (size, count) = (several[0].len() as i64, several.len() as i64);
                    let follows = |rule: &dyn Fn(i64) -> i64| {
                        colours.iter().zip(0..).all(|(&colour, rank)| colour == rule(rank))
                    };
                    let colour = if follows(&|rank| rank / size) {
                        format!("rank / {size}")
                    } else if follows(&|rank| rank % count) {
                        format!("rank % {count}")
                    } else {
                        let value = verbatim(format!("{colours:?}"));
                        stmts.push(Stmt::Let { name: build::name(&format!("{name}_of")), value });
                        format!("{name}_of[rank]")
                    };
                    Members::Split { parent: None, colour: verbatim(colour) }
                }
            };
            stmts.push(build::comm(name, members, Some(desc.to_string())));
        }
        stmts
    }
}
