//! A real job's diagnosis as a page. Dumps name no streams, so each group is a lane.

use collcheck_sim::IndexMap;
use collcheck_sim::program::origin_at;
use collcheck_sim::text::count;
use collcheck_trace::diagnose::{Call, Diagnosis, Finding, Kind, Location, Reason, Standing, Wait};
use collcheck_verify::picture::{Arrow, Fate, Mark, MarkId, Piece, Row, Scene, State, Tie};

use super::{Card, Page, Spot, Tone};
use crate::Origin;

/// Of a longer chain, the steps nearest the root are drawn.
const MOST_WAITS: usize = 16;

pub(crate) fn page(title: &str, diagnosis: &Diagnosis) -> String {
    let tone = match diagnosis.healthy {
        Some(true) => Tone::Good,
        Some(false) => Tone::Bad,
        None => Tone::Unknown,
    };
    let card = |(k, finding): (usize, &Finding)| Card {
        kind: Some(finding.kind.name().to_owned()),
        message: finding.message.clone(),
        scene: (k < Scene::MOST).then(|| scene(diagnosis, Some(finding))),
        stacks: None,
        waits: drawn(finding).iter().map(|wait| wait.text.clone()).collect(),
        spots: (finding.places.iter())
            .map(|it| Spot { line: None, origin: Some(origin(&it.location)), label: it.label.clone() })
            .collect(),
        notes: (finding.chain.len() > MOST_WAITS)
            .then(|| {
                format!("the first {} are left out", count((finding.chain.len() - MOST_WAITS) as u64, "wait"))
            })
            .into_iter()
            .chain(finding.notes.iter().cloned())
            .collect(),
        help: Some(finding.help.clone()),
    };
    let mut cards: Vec<_> = diagnosis.findings.iter().enumerate().map(card).collect();
    if cards.is_empty() {
        let message = "Each rank's last calls".to_owned();
        cards.push(Card { message, scene: Some(scene(diagnosis, None)), ..Card::default() });
    }
    let omitted = Some(diagnosis.omitted_findings as u64).filter(|&n| n > 0);
    let remarks = (omitted.map(|n| format!("{} not shown", count(n, "more finding"))).into_iter())
        .chain(diagnosis.warnings.iter().map(|warning| format!("warning: {}", warning.message)))
        .chain(diagnosis.assumptions.iter().map(|assumption| format!("assumed: {assumption}")))
        .chain([format!("the {} do not record {}", diagnosis.source, diagnosis.not_recorded)]);
    Page {
        title,
        verdict: diagnosis.verdict().to_owned(),
        tone,
        claim: diagnosis.claim(),
        remarks: remarks.collect(),
        cards,
        schedule: None,
    }
    .render()
}

fn drawn(finding: &Finding) -> &[Wait] {
    &finding.chain[finding.chain.len().saturating_sub(MOST_WAITS)..]
}

/// The function's name stands in for the line's code, which no dump has.
fn origin(location: &Location) -> Origin {
    origin_at(&location.file, location.line.try_into().ok(), Some(&format!("in {}", location.function)))
}

fn mark(call: &Call, state: State) -> Mark {
    let peer = call.peer.map(|peer| format!(" {} {peer}", if call.op.contains("recv") { '←' } else { '→' }));
    Mark {
        lane: format!("group {}", call.group),
        label: call.op.clone() + &peer.or(call.seq.map(|seq| format!(" #{seq}"))).unwrap_or_default(),
        caption: String::new(),
        detail: format!("{}\n{}", call.text, call.arguments),
        state,
        role: None,
        line: None,
        origin: call.at.as_ref().map(origin),
        meeting: call.seq.map(|seq| u64::from(call.group_index) << 40 ^ seq),
        group: None,
    }
}

/// What a rank that `waiter` waits for has, or lacks, in place of the same call.
fn counterpart(wait: &Wait, waiter: u32, is_skipped: bool) -> Option<Mark> {
    let (state, caption) = match wait.reason {
        Reason::NotIssued if is_skipped => (State::Missing, "skipped"),
        Reason::NotIssued => (State::Unreached, "not issued"),
        Reason::Queued => (State::Queued, "behind another call"),
        Reason::Stopped => (State::Queued, "its GPU has stopped"),
        Reason::Unmatched | Reason::Unknown => (State::Unknown, "not recorded"),
        Reason::Mismatch | Reason::Arrived => return None,
    };
    let own = mark(&wait.call, state);
    let label = match (wait.call.seq, wait.call.op.contains("recv")) {
        (Some(_), _) => own.label.clone(),
        (None, true) => format!("send → {waiter}"),
        (None, false) => format!("recv ← {waiter}"),
    };
    Some(Mark { label, caption: caption.to_owned(), detail: wait.text.clone(), origin: None, ..own })
}

/// A standing has the calls of its first rank alone.
fn last_calls(standing: &Standing, rank: u32) -> Vec<Mark> {
    let calls = &standing.last_calls[standing.last_calls.len().saturating_sub(3)..];
    let of_first = |(k, call): (usize, &Call)| {
        let waits = !call.finished || (standing.state == "waiting" && k + 1 == calls.len());
        mark(call, if waits { State::Waiting } else { State::Done })
    };
    let mut marks: Vec<_> = calls.iter().enumerate().map(of_first).collect();
    if rank != standing.ranks[0] {
        // The others share its last call, bar the peer and which of several like groups it is on.
        let shared = |(mark, call): (Mark, &Call)| {
            let label = if call.peer.is_some() { call.op.clone() } else { mark.label.clone() };
            Mark { label, detail: String::new(), meeting: None, ..mark }
        };
        marks = marks.pop().zip(calls.last()).map(shared).into_iter().collect();
    }
    marks.sort_by_key(|mark| mark.state != State::Done);
    marks
}

fn fates(diagnosis: &Diagnosis, finding: Option<&Finding>) -> Vec<Fate> {
    let mut fates = vec![Fate::Unknown; diagnosis.ranks];
    let mut set = |ranks: &[u32], fate| ranks.iter().for_each(|&rank| fates[rank as usize] = fate);
    for standing in &diagnosis.standings {
        match standing.state {
            "waiting" | "stopped" => set(&standing.ranks, Fate::Stuck),
            "missing" => set(&standing.ranks, Fate::Dead),
            _ => {}
        }
    }
    if let Some(finding) = finding {
        set(&finding.suspects, Fate::Suspected);
        set(&finding.ranks, Fate::Blamed);
    }
    fates
}

/// For each wait, a rank that is in it and one that it waits for, so that they join up.
fn ends(finding: &Finding) -> Vec<(u32, Option<u32>)> {
    let chain = drawn(finding);
    let awaited = |k: usize| {
        let is_closed = finding.is_cycle && chain.len() == finding.chain.len();
        let next =
            chain.get(k + 1).or(chain.first().filter(|_| is_closed)).map_or(&finding.ranks, |it| &it.ranks);
        let all = &chain[k].waits_for;
        all.iter().find(|rank| next.contains(rank)).or(all.first()).copied()
    };
    let waiter = |k: usize| {
        let before = awaited((k + chain.len() - 1) % chain.len());
        before
            .filter(|rank| chain[k].call.seq.is_some() && chain[k].ranks.contains(rank))
            .unwrap_or(chain[k].ranks[0])
    };
    (0..chain.len()).map(|k| (waiter(k), awaited(k))).collect()
}

fn scene(diagnosis: &Diagnosis, finding: Option<&Finding>) -> Scene {
    let (fates, ends) = (fates(diagnosis, finding), finding.map(ends).unwrap_or_default());
    let is_pinned = |rank: u32| ends.iter().any(|&(waiter, awaited)| waiter == rank || awaited == Some(rank));
    let mut rows = Vec::new();
    for standing in &diagnosis.standings {
        let mut sorts: IndexMap<Fate, (Vec<u32>, Vec<u32>)> = IndexMap::default();
        for &rank in &standing.ranks {
            let (pinned, rest) = sorts.entry(fates[rank as usize]).or_default();
            if is_pinned(rank) { pinned } else { rest }.push(rank);
        }
        for (fate, (mut shown, mut also)) in sorts {
            if shown.is_empty() {
                shown.push(also.remove(0));
            }
            for rank in shown {
                let pieces =
                    last_calls(standing, rank).into_iter().map(|it| Piece::Mark(Box::new(it))).collect();
                rows.push(Row { rank, also: std::mem::take(&mut also), fate, pieces });
            }
        }
    }
    let turn = |row: &Row| {
        ends.iter().flat_map(|&(waiter, awaited)| [Some(waiter), awaited]).position(|it| it == Some(row.rank))
    };
    rows.sort_by_key(|row| (turn(row).unwrap_or(usize::MAX), std::cmp::Reverse(row.fate), row.rank));
    let kept = Scene::MOST_ROWS.max(rows.iter().filter(|row| is_pinned(row.rank)).count()).min(rows.len());
    let omitted_ranks = rows.drain(kept..).map(|row| 1 + row.also.len()).sum();
    let mut scene = Scene { rows, arrows: Vec::new(), fates, omitted_ranks };
    finding.into_iter().for_each(|finding| connect(&mut scene, finding, &ends));
    scene
}

/// Where `mark` is in the row of `rank`, to which it is added if it is not there.
fn place(scene: &mut Scene, rank: u32, mark: Mark) -> Option<MarkId> {
    let row = scene.rows.iter().position(|row| row.rank == rank)?;
    let pieces = &mut scene.rows[row].pieces;
    let is_same = |piece: &Piece| {
        matches!(piece, Piece::Mark(old) if old.state != State::Done && old.lane == mark.lane
            && (old.label == mark.label || mark.label.split(' ').next() == Some(&old.label)))
    };
    let piece = pieces.iter().position(is_same).unwrap_or(pieces.len());
    if piece == pieces.len() {
        pieces.push(Piece::Mark(Box::new(mark)));
    } else if let Piece::Mark(old) = &mut pieces[piece] {
        let role = mark.role.clone().or(old.role.take());
        **old = Mark { origin: mark.origin.clone().or(old.origin.take()), role, ..mark };
    }
    Some(MarkId { row, piece })
}

fn connect(scene: &mut Scene, finding: &Finding, ends: &[(u32, Option<u32>)]) {
    let chain = drawn(finding);
    let held = |(wait, &(waiter, _)): (&Wait, _)| {
        place(scene, waiter, Mark { role: Some(wait.text.clone()), ..mark(&wait.call, State::Waiting) })
    };
    let held: Vec<_> = chain.iter().zip(ends).map(held).collect();
    for (k, (wait, &(waiter, awaited))) in chain.iter().zip(ends).enumerate() {
        let Some(awaited) = awaited else { continue };
        let is_skipped = finding.kind == Kind::SkippedCall && finding.ranks.contains(&awaited);
        let lacked = counterpart(wait, waiter, is_skipped).and_then(|mark| place(scene, awaited, mark));
        let behind = ends.iter().position(|&(next, _)| next == awaited).and_then(|next| held[next]);
        for (ends, number) in [(held[k].zip(lacked), Some(k + 1)), (lacked.zip(behind), None)] {
            let ends = ends.filter(|(from, to)| from != to);
            scene.arrows.extend(ends.map(|(from, to)| Arrow { from, to, tie: Tie::Waits(number) }));
        }
    }
}
