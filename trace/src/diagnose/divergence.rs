//! Where two ranks' calls on a group part ways. After a skipped call, calls of equal shape pair up
//! wrongly and finish, so the hang comes later, and only the call sites show its origin.

use super::candidate::Candidate;
use super::report::{Kind, Place};
use super::series::Series;
use super::tell;
use crate::job::{Entry, Job, NONE, Rank};
use crate::words::{agree, count, ranks};

/// The most calls that are taken to be skipped at once.
const MOST_SKIPPED: u64 = 16;

/// From `mine` on, one rank makes the calls that the other makes `by` calls later.
pub(super) struct Shift<'a> {
    pub mine: &'a Entry,
    /// The call that it skipped.
    pub theirs: &'a Entry,
    by: u64,
    /// The windows do not reach back to where the two were level.
    may_be_earlier: bool,
}

fn alike(job: &Job, a: &Entry, b: &Entry) -> bool {
    (a.site == b.site || a.site == NONE || b.site == NONE) && job.call(a).agrees(job.call(b))
}

/// Where `rank` skipped calls that `other` made. Sites that merely depend on the rank fit no shift.
pub(super) fn shift(job: &Job, group: u32, rank: u32, other: u32) -> Option<Shift<'_>> {
    let (me, them) = (job.rank(rank), job.rank(other));
    let (my_last, their_last) = (me.seat(group)?.least, them.seat(group)?.least);
    (1..=MOST_SKIPPED).find_map(|by| {
        let pair = |seq: u64, by: u64| me.entry(group, seq).zip(them.entry(group, seq.checked_add(by)?));
        let end = my_last.min(their_last.checked_sub(by)?);
        let start =
            (1..=end).rev().take_while(|&seq| pair(seq, by).is_some_and(|(a, b)| alike(job, a, b))).last()?;
        let (mine, theirs) = (start..=end).filter_map(|seq| pair(seq, 0)).find(|(a, b)| !alike(job, a, b))?;
        let before = pair(mine.seq - 1, 0);
        let may_be_earlier = mine.seq > 1 && before.is_none();
        before.is_none_or(|(a, b)| alike(job, a, b)).then_some(Shift { mine, theirs, by, may_be_earlier })
    })
}

/// Whether a rank's call is not the one that always came after the call before it.
pub(super) fn is_out_of_turn(rank: &Rank, at: usize) -> bool {
    let key = |at: usize| {
        let Entry { group, site, call, peer, .. } = rank.entries[at];
        (group, site, call, peer)
    };
    let Some(last) = at.checked_sub(1) else { return false };
    let usual: Vec<_> = (0..last).filter(|&k| key(k) == key(last)).map(|k| key(k + 1)).collect();
    // A line that it has never come to may rightly follow a loop.
    let is_known = (0..at)
        .any(|k| (key(k).0, key(k).1) == (key(at).0, key(at).1) && key(k).1 != NONE || key(k) == key(at));
    is_known
        && usual.first().is_some_and(|&first| first != key(at) && usual.iter().all(|&next| next == first))
}

impl Candidate {
    /// Points first at the call that `skippers` left out and `others` made.
    pub(super) fn diverging(
        mut self,
        job: &Job,
        shift: &Shift<'_>,
        skippers: &[u32],
        others: &[u32],
    ) -> Self {
        let Shift { mine, theirs, by, may_be_earlier } = *shift;
        let when = format!("#{}{}", mine.seq, if may_be_earlier { " or earlier" } else { "" });
        let behind = format!(
            "from there on {} {} {} out of step",
            ranks(skippers),
            agree(skippers, "is", "are"),
            count(by, "call")
        );
        let Some((my_site, their_site)) = job.site(mine).zip(job.site(theirs)) else {
            return self.note(format!("the calls first differ at {when}, and {behind}"));
        };
        let (my_frame, their_frame) = (my_site.apart_from(their_site), their_site.apart_from(my_site));
        let place = |frame, label| Place { location: tell::location(frame), label };
        self.places.splice(
            0..0,
            [
                place(their_frame, format!("call #{} of {}", mine.seq, ranks(others))),
                place(my_frame, format!("call #{} of {}", mine.seq, ranks(skippers))),
            ],
        );
        self.notes.insert(
            0,
            format!(
                "call sites first differ at {when}, where {} {} at {} and {} at {}; {behind}",
                ranks(skippers),
                agree(skippers, "is", "are"),
                tell::short(my_frame),
                ranks(others),
                tell::short(their_frame)
            ),
        );
        self
    }
}

/// A warning of calls that agree in shape, and that some ranks make in each other's place.
pub(super) fn swapped_sites(job: &Job, series: &[Series]) -> Option<Candidate> {
    const NEARBY: u64 = 4;
    (0..).zip(series).find_map(|(group, series)| {
        let differing = series.0.iter().filter(|slot| slot.sites_differ && !job.calls[slot.call as usize].op.has_root());
        differing.take(64).find_map(|slot| {
            let holders = job.seats(group).filter_map(|(id, rank, _)| Some((id, rank.entry(group, slot.seq)?)));
            let (mut few, mut many): (Vec<_>, Vec<_>) = holders.filter(|(_, entry)| entry.site != NONE).partition(|(_, entry)| entry.site != slot.site);
            if few.len() > many.len() {
                std::mem::swap(&mut few, &mut many);
            }
            let (&(a, mine), &(b, theirs)) = (few.first()?, many.first()?);
            let makes = |rank, site| (1..=NEARBY).filter_map(|k| job.rank(rank).entry(group, slot.seq + k)).any(|entry| entry.site == site);
            if !(makes(a, theirs.site) && makes(b, mine.site)) {
                return None;
            }
            let [few, many] = [few, many].map(|side| side.into_iter().map(|(id, _)| id).collect::<Vec<_>>());
            let message = format!("{} was made on {} from another line than on {}", tell::what(job, mine), ranks(&few), ranks(&many));
            let help = "each side makes the other's call soon after, so unrelated tensors may have been combined; make the calls in one order";
            let finding = Candidate::new(Kind::CallSites, &[], message, help);
            Some(finding.at(job, mine, ranks(&few)).at(job, theirs, ranks(&many)).on(job, group))
        })
    })
}
