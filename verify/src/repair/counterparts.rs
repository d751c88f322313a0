//! Proposals that give a call its counterparts: adding them, removing the call, or changing arguments.

use std::collections::BTreeSet;

use collcheck_sim::flat::Call;
use collcheck_sim::{IndexSet, Verb, WorldRank};

use super::calls::{Change, Changes};
use super::channels::Partner;
use super::propose::{Intent, Proposer, Spot};
use crate::Verdict;
use crate::odd::OddCalls;

/// Of the places that are tried for a missing call, and of the peers for a message.
const MOST_PLACES: usize = 12;

impl Proposer<'_> {
    /// The partners that make fewer calls in this call's channel than its rank does.
    fn lackers(&self, (rank, at): Spot) -> Vec<Partner<'_>> {
        let made = self.channels.index(rank, at).map_or(0, |(_, made)| made);
        self.channels.partners(rank, at).into_iter().filter(|partner| partner.calls.len() < made).collect()
    }

    /// Both ways out of a call that only some ranks make.
    pub fn balance(&mut self, spot: Spot) {
        let (rank, at) = spot;
        let Some(call) = self.calls.call(rank, at) else { return };
        let lackers: Vec<_> = self.lackers(spot).iter().map(|partner| partner.rank).collect();
        if lackers.iter().any(|&lacker| self.has_an_excuse(lacker, rank, call)) {
            return;
        }
        self.add_counterparts(Intent::Add(spot), spot);
        let makers: Vec<_> = self
            .channels
            .counterparts(rank, at)
            .into_iter()
            .filter(|maker| !lackers.contains(&maker.0))
            .chain([spot])
            .collect();
        // Where most members make it, it is those who lack it that are wrong.
        let is_stranger = call.comm.is_some() && self.channels.seat(rank, call).is_none();
        // In a run that finishes, the call has done something, or a later one has taken its place.
        let has_effect = self.verdict == Verdict::MayHang
            && (!call.writes.is_empty() || !self.channels.counterparts(rank, at).is_empty());
        if (makers.len() <= lackers.len() && !has_effect) || is_stranger {
            let intent = Intent::Remove { call: spot, is_alone: makers.len() == 1 };
            let remove = |(rank, call): Spot| (rank, Change::Remove { call });
            let repeats = makers
                .iter()
                .flat_map(|&maker| self.repeats(maker, maker.0).into_iter().map(move |at| (maker.0, at)));
            let repeats: Changes = repeats.map(remove).collect();
            if is_stranger || self.are_all_surplus(spot) {
                self.add(intent, repeats);
            }
            self.add(intent, makers.into_iter().map(remove).collect());
        }
    }

    /// The same for calls that the stacks show to be odd, of which `spot` is the first. The ranks need not make
    /// different numbers of calls in all.
    pub fn even_out(&mut self, spot: Spot, odd: &OddCalls) {
        let (rank, at) = spot;
        let (Some(call), Some((index, _))) = (self.calls.call(rank, at), self.channels.index(rank, at))
        else {
            return;
        };
        let partners = self.channels.partners(rank, at);
        let is_among = |who: &[WorldRank], partner: &Partner<'_>| who.contains(&WorldRank::new(partner.rank));
        let lackers: Vec<_> = partners.iter().filter(|partner| is_among(&odd.lackers, partner)).collect();
        if lackers.iter().any(|lacker| self.has_an_excuse(lacker.rank, rank, call)) {
            return;
        }
        let own = Partner { rank, calls: self.channels.beside(rank, at) };
        let run =
            |maker: &Partner<'_>| Vec::from_iter(maker.calls.iter().copied().skip(index).take(odd.count));
        let mut additions = Changes::new();
        for lacker in &lackers {
            let before = self.places(spot, lacker, index.min(lacker.calls.len()))[0];
            let calls =
                run(&own).into_iter().filter_map(|at| self.counterpart(lacker.rank, (rank, at), false));
            additions.extend(calls.flat_map(|call| self.insertion(lacker.rank, before, call)));
        }
        let makers = || partners.iter().filter(|partner| is_among(&odd.makers, partner)).chain([&own]);
        let (mut once, mut each_time) = (Changes::new(), Changes::new());
        for maker in makers() {
            let remove = |call| (maker.rank, Change::Remove { call });
            once.extend(run(maker).into_iter().map(remove));
            let mut repeats = BTreeSet::new();
            for at in run(maker) {
                if !repeats.contains(&at) {
                    repeats.extend(self.repeats((maker.rank, at), maker.rank));
                }
            }
            each_time.extend(repeats.into_iter().map(remove));
        }
        let is_theirs_too = lackers.iter().any(|lacker| !self.repeats(spot, lacker.rank).is_empty());
        let (is_alone, may_remove) = (odd.makers.len() == 1, odd.makers.len() <= odd.lackers.len());
        if odd.count == 1 && !self.lackers(spot).is_empty() {
            self.balance(spot);
        }
        self.add(Intent::Add(spot), additions);
        if may_remove && self.verdict != Verdict::MayHang {
            let intent = Intent::Remove { call: spot, is_alone };
            self.add(intent, if is_theirs_too { Changes::new() } else { each_time });
            self.add(intent, once);
        }
    }

    /// Whether `lacker` crashes, or lists other members than `rank` does. Then no call is too many or too few.
    fn has_an_excuse(&self, lacker: usize, rank: usize, call: &Call) -> bool {
        let members = |rank| self.channels.seat(rank, call).map(|(_, members)| members);
        let mut calls = self.calls.ranks[lacker].iter().filter_map(|token| token.call());
        calls.any(|call| call.verb == Verb::Crash)
            || (call.verb.communicates() && members(lacker) != members(rank))
    }

    /// Whether the partners that lack this call lack one for each time that its statement is made.
    fn are_all_surplus(&self, (rank, at): Spot) -> bool {
        let (made, repeats) =
            (self.channels.index(rank, at).map_or(0, |(_, made)| made), self.repeats((rank, at), rank).len());
        self.lackers((rank, at)).iter().all(|lacker| lacker.calls.len() + repeats == made)
    }

    pub fn add_counterparts(&mut self, intent: Intent, spot: Spot) {
        let (rank, at) = spot;
        let Some((index, _)) = self.channels.index(rank, at) else { return };
        let mut proposals = Vec::new();
        let lackers = self.lackers(spot);
        // In a schedule that can finish, a call in the middle would take another's partner, and its output
        // would change the values.
        let can_finish = self.verdict == Verdict::MayHang;
        for has_buffers in [!can_finish, false] {
            let insertion = |lacker: &Partner<'_>, at, before| {
                self.counterpart(lacker.rank, (rank, at), has_buffers)
                    .map_or(Vec::new(), |call| self.insertion(lacker.rank, before, call))
            };
            if !can_finish && self.are_all_surplus(spot) {
                let repeats = self.repeats(spot, rank);
                let on = |lacker: &Partner<'_>| {
                    let places = self.places_by_text(rank, &repeats, lacker.rank);
                    repeats
                        .iter()
                        .zip(places)
                        .flat_map(|(&at, before)| insertion(lacker, at, before))
                        .collect::<Vec<_>>()
                };
                proposals.push(lackers.iter().flat_map(on).collect());
            }
            let index = |lacker: &Partner<'_>| {
                if can_finish { lacker.calls.len() } else { index.min(lacker.calls.len()) }
            };
            let places: Vec<_> =
                lackers.iter().map(|lacker| self.places(spot, lacker, index(lacker))).collect();
            for k in 0..places.iter().map(IndexSet::len).max().unwrap_or(0) {
                let on = |(lacker, places): (_, &IndexSet<usize>)| {
                    insertion(lacker, at, places[k.min(places.len() - 1)])
                };
                proposals.push(lackers.iter().zip(&places).flat_map(on).collect());
            }
        }
        proposals.into_iter().for_each(|changes| self.add(intent, changes));
    }

    /// The call that `lacker` must make to meet this one.
    fn counterpart(&self, lacker: usize, (rank, at): Spot, has_buffers: bool) -> Option<Call> {
        let model = self.calls.call(rank, at)?;
        let mut call = model.clone();
        if !has_buffers || call.verb.is_message() || call.verb.has_root() || call.verb == Verb::AllToAllV {
            (call.reads, call.writes, call.in_place) = Default::default();
        }
        if !has_buffers {
            call.stream = None;
        }
        if call.verb.is_message() {
            let target = self.channels.seat(rank, model)?.0 as i64;
            call = Call { verb: call.verb.counterpart(), target, ..call.without_origin() };
        } else if call.verb == Verb::AllToAllV {
            let others = self.channels.counterparts(rank, at).into_iter().chain([(rank, at)]);
            call.counts.fill(0);
            call.recv_counts.fill(0);
            self.copy_counts(lacker, &mut call, others.filter(|other| other.0 != lacker), [true, true])?;
        }
        Some(call)
    }

    /// Sets what an `all_to_all_v` sends and what it receives to what `others` expect and send.
    fn copy_counts(
        &self,
        rank: usize,
        call: &mut Call,
        others: impl Iterator<Item = Spot>,
        [sent, received]: [bool; 2],
    ) -> Option<()> {
        let me = self.channels.seat(rank, call)?.0;
        for (other, at) in others {
            let theirs = self.calls.call(other, at)?;
            let seat = self.channels.seat(other, theirs)?.0;
            if sent {
                *call.counts.get_mut(seat)? = *theirs.recv_counts.get(me)?;
            }
            if received {
                *call.recv_counts.get_mut(seat)? = *theirs.counts.get(me)?;
            }
        }
        Some(())
    }

    /// Where `lacker` would make each of these calls of `rank`, if it came to their statements.
    pub fn places_by_text(&self, rank: usize, calls: &[usize], lacker: usize) -> Vec<usize> {
        let [ours, theirs] = [rank, lacker].map(|rank| self.loaded.program.paths(WorldRank::new(rank)));
        calls
            .iter()
            .map(|&at| theirs.partition_point(|path| *path < ours[at]).min(self.calls.ranks[lacker].len()))
            .collect()
    }

    /// Where a call could be the lacker's `index`-th in its channel, likeliest first. It is never empty.
    fn places(&self, (rank, at): Spot, lacker: &Partner<'_>, index: usize) -> IndexSet<usize> {
        let first = index.checked_sub(1).map_or(0, |before| lacker.calls[before] + 1);
        let last = lacker.calls.get(index).copied().unwrap_or(self.calls.ranks[lacker.rank].len());
        // Next to the counterparts of the calls around it, and in their group if it shares one with them.
        let met = |other: usize| Some((other, self.channels.counterpart_on(lacker.rank, rank, other)?));
        let launch = self.calls.launch(rank, at);
        let earlier =
            (0..at).rev().filter_map(met).find(|&(_, theirs)| theirs <= last).map(|(ours, theirs)| {
                if launch.contains(&ours) { theirs + 1 } else { self.calls.after_launch(lacker.rank, theirs) }
            });
        let later = (at + 1..self.calls.ranks[rank].len())
            .filter_map(met)
            .find(|&(_, theirs)| theirs >= first)
            .map(|(ours, theirs)| {
                if launch.contains(&ours) { theirs } else { *self.calls.launch(lacker.rank, theirs).start() }
            });
        let by_text = self.places_by_text(rank, &[at], lacker.rank);
        let is_boundary = |&before: &usize| {
            self.calls
                .call(lacker.rank, before)
                .is_none_or(|call| call.graph.is_some() || (call.comm.is_some() && call.verb != Verb::Poll))
        };
        let places = by_text
            .into_iter()
            .chain(earlier)
            .chain(later)
            .chain((first..last).filter(is_boundary))
            .chain([last]);
        let mut places: IndexSet<_> = places.filter(|before| (first..=last).contains(before)).collect();
        let is_captured = self.channels.is_captured(rank, at);
        places.sort_by_key(|&before| self.channels.is_captured(lacker.rank, before) != is_captured);
        places.truncate(MOST_PLACES);
        places
    }

    /// Gives a call the arguments of its counterparts. Where ranks make different numbers of calls, those
    /// that disagree were never meant to meet.
    pub fn agree(&mut self, spot: Spot) {
        let (rank, at) = spot;
        let made = self.channels.index(rank, at).map_or(0, |(_, made)| made);
        let is_uneven = self.channels.partners(rank, at).iter().any(|partner| partner.calls.len() != made);
        if is_uneven || self.finding.keeps_arguments {
            return;
        }
        let is_blamed = |rank: usize| self.finding.ranks.contains(&(rank as u32));
        let mut proposals = Vec::new();
        for sides in [[false, true], [true, false]] {
            let change = |(rank, call): Spot| {
                Some((rank, Change::Replace { call, with: self.agreeing((rank, call), sides)? }))
            };
            let mut ranks: IndexSet<_> =
                (0..self.calls.ranks.len()).filter(|&other| is_blamed(other) && is_blamed(rank)).collect();
            ranks.insert(rank);
            let repeats = ranks
                .into_iter()
                .flat_map(|other| self.repeats(spot, other).into_iter().map(move |at| (other, at)));
            proposals.extend([repeats.filter_map(change).collect(), change(spot).into_iter().collect()]);
            proposals.push(self.calls.launch(rank, at).filter_map(|at| change((rank, at))).collect());
        }
        proposals.into_iter().for_each(|changes| self.add(Intent::Change(spot), changes));
    }

    /// `None` if nothing would change. A tag is left as it is, since it says what the data is.
    fn agreeing(&self, (rank, at): Spot, sides: [bool; 2]) -> Option<Call> {
        let (own, others) = (self.calls.call(rank, at)?, self.channels.counterparts(rank, at));
        let innocent =
            others.iter().find(|other| !self.finding.ranks.contains(&(other.0 as u32))).or(others.first())?;
        let model = self.calls.call(innocent.0, innocent.1)?;
        let mut call = Call { dtype: model.dtype, op: model.op, ..own.clone() };
        if own.verb == Verb::AllToAllV {
            self.copy_counts(rank, &mut call, others.into_iter().chain([(rank, at)]), sides)?;
        } else if own.verb.is_message() {
            call.counts.clone_from(&model.counts);
        } else if own.verb == model.verb {
            (call.counts, call.target) = (model.counts.clone(), model.target);
        } else {
            return None;
        }
        // A call takes its dtype from its buffers.
        (call != *own && (call.dtype == own.dtype || own.ranges().next().is_none())).then_some(call)
    }

    /// Gives a message without a counterpart a peer that lacks one.
    pub fn redirect(&mut self, spot: Spot) {
        let (rank, at) = spot;
        let Some(call) = self.calls.call(rank, at).filter(|call| call.verb.is_message()) else { return };
        let Some((me, members)) = self.channels.seat(rank, call) else { return };
        if self.verdict == Verdict::MayHang && !call.writes.is_empty() {
            return;
        }
        let made = |rank: usize, verb, target: usize| {
            let is_one =
                |other: &&Call| (other.verb, other.comm, other.target) == (verb, call.comm, target as i64);
            self.calls.ranks[rank].iter().filter_map(|token| token.call()).filter(is_one).count()
        };
        let is_neglected = |&peer: &usize| {
            made(members[peer].index(), call.verb.counterpart(), me) > made(rank, call.verb, peer)
        };
        let peers: Vec<_> = (0..members.len()).filter(is_neglected).take(MOST_PLACES).collect();
        for peer in peers {
            let change = |at| {
                Some((
                    rank,
                    Change::Replace {
                        call: at,
                        with: Call { target: peer as i64, ..self.calls.call(rank, at)?.clone() },
                    },
                ))
            };
            let (repeats, alone) = (
                self.repeats(spot, rank).into_iter().filter_map(change).collect(),
                change(at).into_iter().collect(),
            );
            self.add(Intent::Change(spot), alone);
            self.add(Intent::Change(spot), repeats);
        }
    }
}
