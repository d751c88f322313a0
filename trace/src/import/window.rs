//! The calls that go into a schedule. Ranks lose different history, and a call whose counterpart
//! is lost would look like a missing one, so it is left out on all of them.

use rustc_hash::FxHashMap;

use crate::diagnose::series::Links;
use crate::job::{Job, Op};

pub(super) struct Window {
    /// For each entry of each rank.
    pub kept: Vec<Vec<bool>>,
    /// For each group, the last collective that is left out.
    pub lost: Vec<u64>,
    pub dropped: u64,
    /// Some messages were matched from the end.
    pub is_guessed: bool,
}

impl Window {
    pub fn new(job: &Job, halvings: u32) -> Self {
        let start = |id: u32| job.rank(id).entries.len() - job.rank(id).entries.len().div_ceil(1 << halvings);
        let lost_in = |group: u32| {
            let present = || job.seats(group).filter(|(_, rank, _)| rank.is_present());
            let finished = present().map(|(_, _, seat)| seat.finished).max().unwrap_or(0);
            let lost = present().map(|(id, rank, seat)| {
                let seen = seat.collectives.iter().rev().take_while(|&&at| at as usize >= start(id));
                let unbroken = seen
                    .zip((1..=seat.least).rev())
                    .take_while(|&(&at, seq)| rank.entries[at as usize].seq == seq);
                (seat.least - unbroken.count() as u64).max(if seat.most > seat.least {
                    finished.min(seat.most)
                } else {
                    0
                })
            });
            if job.group(group).unaligned { u64::MAX } else { lost.max().unwrap_or(0) }
        };
        let lost: Vec<_> = (0..job.groups.len() as u32).map(lost_in).collect();
        let mut links = FxHashMap::<_, [Vec<usize>; 2]>::default();
        let mut kept = Vec::new();
        for (id, rank) in job.all_ranks() {
            let mut own = vec![false; rank.entries.len()];
            for seat in &rank.seats {
                seat.collectives.iter().for_each(|&at| {
                    own[at as usize] = rank.entries[at as usize].seq > lost[seat.group as usize]
                });
            }
            for (at, entry) in rank.entries.iter().enumerate() {
                if let Some(key) = Links::key(job, id, entry) {
                    links.entry(key).or_default()[usize::from(job.call(entry).op == Op::Recv)].push(at);
                }
            }
            kept.push(own);
        }
        let mut is_guessed = false;
        for ((group, from, to), lists) in
            links.into_iter().filter(|(key, _)| !job.shows.streams || !job.group(key.0).unaligned)
        {
            let ends = [from, to];
            let early = [0, 1].map(|end| lists[end].partition_point(|&at| at < start(ends[end])));
            let finished = [0, 1].map(|end| {
                lists[end]
                    .iter()
                    .rposition(|&at| job.rank(ends[end]).entries[at].is_finished())
                    .map_or(0, |last| last + 1)
            });
            let skipped = match ends.iter().all(|&id| job.rank(id).whole) {
                true => [early[0].max(early[1]); 2],
                false => {
                    let shared =
                        finished[0].saturating_sub(early[0]).min(finished[1].saturating_sub(early[1]));
                    is_guessed |= ends
                        .iter()
                        .all(|&id| job.rank(id).is_present() && job.rank(id).seat(group).is_some());
                    finished.map(|finished| finished - shared)
                }
            };
            for end in [0, 1] {
                lists[end].iter().skip(skipped[end]).for_each(|&at| kept[ends[end] as usize][at] = true);
            }
        }
        let dropped = kept.iter().flatten().filter(|&&is_kept| !is_kept).count() as u64;
        Self { kept, lost, dropped, is_guessed }
    }
}
