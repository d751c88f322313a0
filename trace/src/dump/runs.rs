//! From records to entries. A batch or a coalesced collective is a run of records that stay
//! `scheduled` for ever, and then a trailer that has the state of them all.

use super::Dump;
use super::call::{self, Role};
use super::records::Record;
use crate::job::{Call, Counters, Entry, NONE, Op, State, Tables};

/// A finished call that the watchdog has not retired this long after its issue shows only that the
/// watchdog is stuck too.
const RECENT_NS: u64 = 10_000_000_000;

/// What the records so far say of one group.
#[derive(Clone, Copy, Default)]
struct Seen {
    /// The last record's `collective_seq`, `p2p_seq` and `op_id`.
    last: Option<(u64, u64, u64)>,
    /// Numbers of collectives that batches of messages have taken.
    burnt: u64,
}

fn follows(before: &Record, record: &Record) -> bool {
    before.id.zip(record.id).is_none_or(|(before, id)| before + 1 == id)
}

fn same_run(before: &Record, record: &Record) -> bool {
    let numbers = |record: &Record| (record.group, record.collective_seq, record.p2p_seq);
    let is_message = |record: &Record| record.named.role == Role::Message;
    numbers(before) == numbers(record)
        && before.named.role != Role::Trailer
        && (record.named.role == Role::Trailer || is_message(before) == is_message(record))
}

/// Whether a run without its trailer has finished: a dump of active entries leaves out only that.
/// `None` for a lone message that has finished if it was a batch.
/// `top` is the highest number of a collective that any record of its group has.
fn finished_unseen(
    run: &[Record],
    followed_by_gap: bool,
    counters: Option<Counters>,
    top: u64,
) -> Option<bool> {
    let first = &run[0];
    let is_message = first.named.role == Role::Message;
    let number = if is_message { first.p2p_seq } else { first.collective_seq };
    // The group's last work is a later collective, unless it is the message before a batch in the making.
    let is_over = |it: Counters| {
        it.enqueued == it.completed && it.completed > top && it.completed != number.saturating_sub(1)
    };
    if is_message && first.state != State::Started && counters.is_some_and(is_over) {
        return Some(true);
    }
    let passed = counters.filter(|counters| counters.completed >= number);
    if run.len() > 1 || first.named.role == Role::Piece {
        return Some(passed.is_some() || followed_by_gap);
    }
    match passed.filter(|counters| counters.enqueued == counters.completed) {
        _ if !is_message || first.state == State::Started => Some(false),
        // Messages and collectives are numbered apart, so two equal counters may be one of each.
        Some(calm) if calm.completed != first.collective_seq => Some(true),
        None if !followed_by_gap => Some(false),
        _ => None,
    }
}

/// The lowest number that the group's work before this record can have, or 0 if there was none.
fn number_before(record: &Record) -> u64 {
    let is_message = record.named.role == Role::Message;
    let numbers = [
        record.collective_seq.saturating_sub((!is_message).into()),
        record.p2p_seq.saturating_sub(is_message.into()),
    ];
    numbers.into_iter().filter(|&number| number > 0).min().unwrap_or(0)
}

pub(super) fn fold(mut records: Vec<Record>, dump: &mut Dump, tables: &Tables) {
    if records.iter().all(|record| record.id.is_some()) && !records.is_sorted_by_key(|record| record.id) {
        records.sort_by_key(|record| record.id);
    }
    let never_tracked = records.iter().all(|record| record.state == State::Issued);
    dump.is_gloo = records.iter().any(|record| record.named.is_gloo)
        || (never_tracked && records.iter().filter(|record| record.retired).count() * 2 > records.len());
    dump.only_active = !dump.is_gloo && records.iter().all(|record| record.state != State::Finished);
    dump.from_the_start = records.first().is_none_or(|first| first.id == Some(0))
        && records.windows(2).all(|pair| follows(&pair[0], &pair[1]));
    dump.recently_active = records.iter().any(|record| record.retired)
        && records.iter().any(|record| {
            record.state == State::Finished
                && !record.retired
                && record.named.role == Role::Collective
                && record.seen_finished_ns.saturating_sub(record.created_ns) < RECENT_NS
        });
    dump.has_frames = records.iter().any(|record| record.site != NONE);
    dump.times_ns = records.first().zip(records.last()).map_or((0, 0), |(a, b)| (a.created_ns, b.created_ns));

    let runs: Vec<_> = records.chunk_by(same_run).collect();
    let mut tops = vec![0; dump.groups.len()];
    for record in records.iter().filter(|_| dump.only_active) {
        tops[record.group as usize] = record.collective_seq.max(tops[record.group as usize]);
    }
    let counted = dump.counters.values().fold(0, |sum: u64, counters| sum.saturating_add(counters.enqueued));
    dump.has_uncounted = records.last().and_then(|last| last.id).is_some_and(|last| last >= counted);
    let mut seen = vec![Seen::default(); dump.groups.len()];
    dump.entries.reserve_exact(records.len());
    for (k, run) in runs.iter().enumerate() {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let before = k.checked_sub(1).and_then(|k| runs[k].last());
        let after_gap = before.is_some_and(|before| !follows(before, first));
        let members = if last.named.role == Role::Trailer { &run[..run.len() - 1] } else { run };
        let is_batch = members.first().is_some_and(|member| member.named.role == Role::Message);
        let (usage, seen) = (&mut dump.groups[first.group as usize], &mut seen[first.group as usize]);
        let counters = usage.local_id.and_then(|id| dump.counters.get(&id)).copied();

        let mut state = last.state;
        if last.named.is_gloo || dump.is_gloo {
            // Gloo counts a call as completed a moment before it retires the entry.
            if last.retired || counters.is_some_and(|counters| counters.completed == last.op_id) {
                state = State::Finished;
            }
        } else if dump.only_active && last.named.role != Role::Trailer {
            let followed_by_gap = runs.get(k + 1).is_some_and(|next| !follows(last, &next[0]));
            match finished_unseen(run, followed_by_gap, counters, tops[first.group as usize]) {
                Some(true) => state = State::Finished,
                Some(false) => {}
                None => dump.perhaps_batches.push(dump.entries.len()),
            }
        }
        usage.has_batches |= is_batch && run.len() > 1;
        if seen.last.is_none() && state != State::Finished && !dump.is_gloo && !members.is_empty() {
            let lags =
                |counters: Counters| counters.enqueued > 0 && counters.completed < number_before(first);
            usage.lacks_unfinished = counters.is_some_and(lags);
        }

        let previous = seen.last.or(dump.from_the_start.then_some((0, 0, 0)));
        // Up to PyTorch 2.5 a batch takes a collective's number, and no message's.
        let took_no_number = first.p2p_seq == previous.map_or(0, |(_, p2p_seq, _)| p2p_seq);
        if is_batch
            && run.len() > 1
            && took_no_number
            && first.collective_seq > previous.map_or(0, |(seq, ..)| seq)
        {
            seen.burnt += 1;
            usage.renumbered = true;
        }
        let skipped = previous.map_or(0, |(.., op_id)| first.op_id.saturating_sub(op_id + 1));
        seen.last = Some((last.collective_seq, last.p2p_seq, last.op_id));
        usage.issued = usage.issued.max(first.collective_seq.saturating_sub(seen.burnt));
        usage.has_messages |=
            is_batch || first.p2p_seq > 0 || (dump.is_gloo && first.op_id > first.collective_seq);
        usage.last_work = match () {
            () if dump.is_gloo => last.op_id,
            () if is_batch => last.p2p_seq,
            () => last.collective_seq,
        };

        let waited_ms =
            before.map_or(0, |before| first.created_ns.saturating_sub(before.created_ns) / 1_000_000);
        let entry = Entry {
            site: first.site,
            unrecorded: if dump.is_gloo { skipped.min(255) as u8 } else { 0 },
            record: first.id.unwrap_or(0) as u8,
            after_gap,
            after_timeout: before.is_some_and(|before| (1..=waited_ms).contains(&before.timeout_ms)),
            ..Entry::new(
                first.group,
                first.named.call,
                first.collective_seq.saturating_sub(seen.burnt),
                state,
            )
        };
        // The ring may have lost the start of its first run.
        let is_cut = k == 0 && !dump.from_the_start;
        if is_batch {
            usage.position = Some(first.named.own).filter(|&own| own != NONE);
            dump.entries.extend(members.iter().enumerate().map(|(k, member)| Entry {
                call: member.named.call,
                peer: member.named.peer,
                joined: k > 0,
                after_gap: after_gap && k == 0,
                ..entry
            }));
        } else if run.len() == 1 && first.named.role == Role::Collective {
            dump.entries.push(entry);
        } else if is_cut && members.is_empty() && (first.p2p_seq > 0 || first.collective_seq == 0) {
            // Perhaps all that is left of a batch of messages, which has no number of its own.
            dump.entries.extend(
                (state != State::Finished)
                    .then(|| Entry { call: tables.calls.add(Call::new(Op::Recv, Vec::new())), ..entry }),
            );
        } else {
            let is_whole = !is_cut && members.len() < run.len();
            let calls = members.iter().filter(|_| is_whole).map(|member| tables.calls.get(member.named.call));
            dump.entries.push(Entry { call: tables.calls.add(call::merge(calls)), ..entry });
        }
    }
}
