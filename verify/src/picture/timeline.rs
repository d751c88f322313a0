//! The scene of one finding: which ranks get a row, and which of their calls are shown.

use collcheck_sim::expand::Frame;
use collcheck_sim::machine::{Actor, Machine, Provider};
use collcheck_sim::plan::Job;
use collcheck_sim::{CallPos, IndexMap, LaneId, Span, WorldRank};
use rustc_hash::FxHashMap;

use super::calls::{self, Entry};
use super::{Arrow, Fate, Mark, MarkId, Piece, Row, Scene, State, Tie};
use crate::phrase::{At, CallDescriber};
use crate::{Finding, FindingKind};

/// A rank with no more calls left than this shows them all.
const FEW_CALLS: usize = 5;
/// Shown on each side of where a rank stands, or of a call that a finding names.
const NEIGHBOURS: usize = 2;
/// Shown when there is nothing to point at.
const FIRST_CALLS: usize = 48;
const MOST_WAITING: usize = 12;

struct Stage<'a> {
    describer: CallDescriber<'a>,
    job: &'a Job<'a>,
    finding: Option<&'a Finding>,
    machine: Option<&'a Machine<'a>>,
    /// The calls that the finding names, by rank.
    pinned: IndexMap<WorldRank, Vec<CallPos>>,
}

/// A call, or how many are left out; and whether that is over.
type Window = Vec<(Result<Entry, usize>, bool)>;

pub(super) fn scene<'a>(
    describer: CallDescriber<'a>,
    job: &'a Job<'a>,
    finding: Option<&'a Finding>,
    machine: Option<&'a Machine<'a>>,
) -> Scene {
    let mut stage = Stage { describer, job, finding, machine, pinned: IndexMap::default() };
    let cycle: Vec<_> = finding.iter().flat_map(|it| &it.cycle).map(|wait| wait.position).collect();
    let places: Vec<_> = finding.iter().flat_map(|it| &it.places).map(|place| place.position).collect();
    cycle.iter().chain(&places).for_each(|at| stage.pinned.entry(at.rank).or_default().push(at.call));
    let absence = stage.absence(&places);
    if let Some((waiter, absent, ended_by)) = absence {
        stage.pinned.entry(waiter.rank).or_default().push(waiter.call);
        stage.pinned.entry(absent).or_default().extend(ended_by);
    }
    let fates: Vec<_> = job.program.ranks().map(|rank| stage.fate(rank)).collect();
    let (cast, omitted_ranks) = stage.cast(&fates);

    let mut scene = Scene { fates, omitted_ranks, ..Scene::default() };
    let mut ids = FxHashMap::default();
    for (row, (rank, also)) in cast.into_iter().enumerate() {
        let window = stage.window(rank);
        let calls = window.iter().enumerate().filter_map(|(piece, (entry, _))| Some((piece, entry.ok()?)));
        ids.extend(calls.map(|(piece, entry)| ((rank, entry.call), MarkId { row, piece })));
        let (fate, pieces) = (scene.fates[rank.index()], stage.pieces(rank, &window));
        scene.rows.push(Row { rank: rank.0, also, fate, pieces });
    }
    let id = |at: &At| ids.get(&(at.rank, at.call)).copied();
    let arrow = |from, to, tie| Some(Arrow { from: id(from)?, to: id(to)?, tie });
    let waits = cycle.iter().zip(cycle.iter().cycle().skip(1)).zip(1..);
    scene.arrows.extend(waits.filter_map(|((from, to), number)| arrow(from, to, Tie::Waits(Some(number)))));
    if let (Some(FindingKind::Mismatch | FindingKind::Race), [from, to, ..]) =
        (finding.map(|it| it.kind), &places[..])
    {
        scene.arrows.extend(arrow(from, to, Tie::Conflicts));
    }
    if let Some((waiter, absent, Some(end))) = absence {
        let ends = id(&waiter).zip(id(&At::new(absent, end)));
        scene.arrows.extend(ends.map(|(from, to)| Arrow { from, to, tie: Tie::Waits(None) }));
    } else if let Some((waiter, absent, None)) = absence {
        let row = scene.rows.iter().position(|row| row.rank == absent.0).expect("a pinned rank has a row");
        let to = MarkId { row, piece: scene.rows[row].pieces.len() };
        scene.rows[row].pieces.push(Piece::Mark(Box::new(stage.missing(waiter))));
        scene.arrows.extend(id(&waiter).map(|from| Arrow { from, to, tie: Tie::Waits(None) }));
    }
    scene
}

impl Stage<'_> {
    fn fate(&self, rank: WorldRank) -> Fate {
        match self.machine {
            _ if self.finding.is_some_and(|it| it.ranks.binary_search(&rank.0).is_ok()) => Fate::Blamed,
            None => Fate::Unknown,
            Some(machine) if machine.has_crashed(rank) => Fate::Dead,
            Some(_) if self.heads(rank).iter().all(Option::is_none) => Fate::Finished,
            Some(_) => Fate::Stuck,
        }
    }

    fn heads(&self, rank: WorldRank) -> Vec<Option<collcheck_sim::StepId>> {
        let Some(machine) = self.machine else { return Vec::new() };
        let lanes = 0..self.job.plan(rank).lanes.len();
        lanes.map(|lane| machine.current(Actor { rank, lane: LaneId::new(lane) })).collect()
    }

    /// A call that waits for one that is never made, the rank that does not make it, and the crash or
    /// abort that comes first there.
    fn absence(&self, places: &[At]) -> Option<(At, WorldRank, Option<CallPos>)> {
        let finding = self.finding.filter(|finding| finding.kind == FindingKind::MissingCall)?;
        let machine = self.machine?;
        places.iter().find_map(|place| {
            calls::entries(self.job, self.machine, place.rank).into_iter().find_map(|entry| {
                let needs = machine.unmet(place.rank, entry.waits_in?);
                let mut providers = needs.into_iter().flat_map(|need| machine.providers(place.rank, need));
                let at = At::new(place.rank, entry.call);
                providers.find_map(|provider| match provider {
                    Provider::Absent { rank, port, .. }
                        if self.describer.action(at).comm() == Some(port.comm)
                            && (entry.call == place.call || finding.ranks.contains(&rank.0)) =>
                    {
                        Some((at, rank, None))
                    }
                    Provider::Lost { rank, by, .. } if entry.call == place.call => {
                        Some((at, rank, Some(self.job.plan(rank).step(by).call)))
                    }
                    _ => None,
                })
            })
        })
    }

    /// The ranks that get a row, each with the like ranks that it stands for; and how many are left.
    fn cast(&self, fates: &[Fate]) -> (Vec<(WorldRank, Vec<u32>)>, usize) {
        // Ranks of one class have the same window, so it is worked out once.
        let mut texts: IndexMap<Vec<Span>, ()> = IndexMap::default();
        let mut classes: IndexMap<_, Vec<WorldRank>> = IndexMap::default();
        let twins = self.job.twins();
        for call_list in &self.job.program.call_lists {
            let spans = self.job.program.calls(call_list.ranks[0]).map(|(_, call)| call.span).collect();
            let text = texts.insert_full(spans, ()).0;
            for &rank in &call_list.ranks {
                let key = (text, twins[rank.index()], self.heads(rank), fates[rank.index()]);
                classes.entry(key).or_default().push(rank);
            }
        }
        let mut sorts: IndexMap<_, Vec<WorldRank>> = IndexMap::default();
        for ((.., fate), ranks) in classes {
            let entries = calls::entries(self.job, self.machine, ranks[0]);
            let look = |(entry, _): (Result<Entry, usize>, bool)| {
                entry.ok().map(|entry| (self.describer.span(At::new(ranks[0], entry.call)), entry.state))
            };
            let looks: Vec<_> = self.choose(entries, &[]).into_iter().map(look).collect();
            sorts.entry((fate, looks)).or_default().extend(ranks);
        }
        sorts.values_mut().for_each(|ranks| ranks.sort_unstable());
        sorts.sort_by(|a, ours, b, theirs| (b.0, ours[0]).cmp(&(a.0, theirs[0])));

        let (mut named, mut others, mut omitted) = (Vec::new(), Vec::new(), 0);
        for ((fate, _), ranks) in sorts {
            let (pinned, rest): (Vec<_>, Vec<_>) =
                ranks.iter().partition(|rank| self.pinned.contains_key(*rank));
            let numbers = |ranks: &[WorldRank]| ranks.iter().map(|rank| rank.0).collect::<Vec<_>>();
            match pinned.split_last() {
                Some((&last, earlier)) => {
                    named.extend(earlier.iter().map(|&rank| (rank, Vec::new())));
                    named.push((last, numbers(&rest)));
                }
                None if others.len() + self.pinned.len() >= Scene::MOST_ROWS => omitted += rest.len(),
                None if fate == Fate::Blamed => named.push((rest[0], numbers(&rest[1..]))),
                None => others.push((rest[0], numbers(&rest[1..]))),
            }
            if named.len() > Scene::MOST_ROWS.max(self.pinned.len()) {
                let extra = named.iter().rposition(|(rank, _)| !self.pinned.contains_key(rank));
                omitted += extra.map_or(0, |extra| 1 + named.remove(extra).1.len());
            }
        }
        named.sort_unstable();
        named.append(&mut others);
        (named, omitted)
    }

    fn window(&self, rank: WorldRank) -> Window {
        let pinned = self.pinned.get(&rank).map_or(&[][..], Vec::as_slice);
        self.choose(calls::entries(self.job, self.machine, rank), pinned)
    }

    fn choose(&self, mut entries: Vec<Entry>, pinned: &[CallPos]) -> Window {
        entries.sort_by_key(|entry| entry.state != State::Done);
        let done = entries.partition_point(|entry| entry.state == State::Done);
        let mut shown =
            (0..entries.len()).map(|k| k >= done && entries.len() - done <= FEW_CALLS).collect::<Vec<_>>();
        let mut show = |from: usize, to: usize| shown[from..to.min(entries.len())].fill(true);
        let pins = entries.iter().enumerate().filter(|(_, entry)| pinned.contains(&entry.call));
        match (self.machine, self.finding) {
            (Some(_), _) => {
                show(done.saturating_sub(NEIGHBOURS), done + NEIGHBOURS + 1);
                let waiting = entries.iter().enumerate().filter(|(_, entry)| entry.state == State::Waiting);
                pins.chain(waiting.take(MOST_WAITING)).for_each(|(k, _)| show(k, k + 1));
            }
            (None, Some(_)) => pins.for_each(|(k, _)| show(k.saturating_sub(NEIGHBOURS), k + NEIGHBOURS + 1)),
            (None, None) => show(0, FIRST_CALLS),
        }
        // One call takes no more room than the note that it is left out.
        let is_alone = |k: usize| (k == 0 || shown[k - 1]) && shown.get(k + 1).is_none_or(|&next| next);
        let mut window = Window::new();
        for (k, entry) in entries.into_iter().enumerate() {
            match window.last_mut() {
                _ if shown[k] || is_alone(k) => window.push((Ok(entry), k < done)),
                Some((Err(calls), is_done)) if *is_done == (k < done) => *calls += 1,
                _ => window.push((Err(1), k < done)),
            }
        }
        window
    }

    fn pieces(&self, rank: WorldRank, window: &Window) -> Vec<Piece> {
        let calls = window.iter().filter_map(|(entry, _)| Some((entry.ok()?.call, Vec::new())));
        let mut contexts: FxHashMap<CallPos, Vec<Frame<'_>>> = calls.collect();
        let last = contexts.keys().max().copied();
        self.job.program.trace(rank, |call, frames| {
            if let Some(context) = contexts.get_mut(&call) {
                *context = frames.to_vec();
            }
            Some(call) < last
        });
        let piece = |&(entry, done): &(Result<Entry, usize>, bool)| match entry {
            Ok(entry) => Piece::Mark(Box::new(self.mark(rank, &entry, &contexts[&entry.call]))),
            Err(calls) => Piece::Gap { calls, done },
        };
        window.iter().map(piece).collect()
    }

    fn mark(&self, rank: WorldRank, entry: &Entry, frames: &[Frame<'_>]) -> Mark {
        let (describer, at) = (self.describer, At::new(rank, entry.call));
        let mut places = self.finding.iter().flat_map(|finding| &finding.places);
        let place = places.find(|place| (place.position.rank, place.position.call) == (rank, entry.call));
        let context: Vec<_> = frames.iter().map(ToString::to_string).collect();
        let innermost = frames.iter().rfind(|frame| matches!(frame, Frame::Loop { .. }));
        let detail = [describer.program.show_action(rank, describer.action(at)), context.join(", ")];
        let detail = detail.into_iter().chain(describer.description(at)).filter(|line| !line.is_empty());
        Mark {
            lane: entry.lane(describer, rank),
            label: calls::label(describer, at),
            caption: innermost.map(ToString::to_string).unwrap_or_default(),
            detail: detail.collect::<Vec<_>>().join("\n"),
            state: entry.state,
            role: place.map(|place| place.label.clone()),
            line: Some(describer.line(at)),
            origin: describer.origin(at).cloned(),
            meeting: entry.meeting(self.job, rank),
            group: entry.group,
        }
    }

    /// The counterpart that `waiter` lacks.
    fn missing(&self, waiter: At) -> Mark {
        let entries = calls::entries(self.job, None, waiter.rank);
        let entry = entries.iter().find(|entry| entry.call == waiter.call).expect("a call that waits");
        Mark {
            label: calls::counterpart(self.describer, waiter),
            caption: "never made".to_owned(),
            detail: format!("rank {}'s {} has no counterpart here", waiter.rank, self.describer.call(waiter)),
            state: State::Missing,
            role: None,
            line: None,
            origin: None,
            group: None,
            ..self.mark(waiter.rank, entry, &[])
        }
    }
}
