//! A mismatch in words, traced back to the skipped, added or moved call behind it.

use collcheck_sim::plan::Job;
use collcheck_sim::{Verb, WorldRank};

use super::mismatch::{Mismatch, Side, Topic};
use crate::align::{Divergence, Signature, Surplus, Track};
use crate::alike::Sides;
use crate::blame::surplus_text;
use crate::fork::{self, Fork};
use crate::phrase::{At, CallDescriber, count, ordinal, ranks, ranks_do};
use crate::{Finding, FindingKind, Place, odd};

struct Text<'a> {
    describer: CallDescriber<'a>,
    job: &'a Job<'a>,
    found: &'a Mismatch,
    ours: At,
    theirs: At,
    is_message: bool,
}

pub(super) fn explain(describer: CallDescriber<'_>, job: &Job<'_>, found: &Mismatch) -> Finding {
    let (ours, theirs) = (found.ours.at(job), found.theirs.at(job));
    let calls = [ours, theirs];
    let text = Text {
        describer: describer.among(&calls),
        job,
        found,
        ours,
        theirs,
        is_message: found.ours.port.peer_offset().is_some(),
    };
    if found.topic == Topic::Crossed {
        return text.crossed().note(describer.membership(found.comm));
    }
    let track = |side: &Side| Track::new(describer, job, side.ranks[0], side.port);
    let (our_track, their_track) = (track(&found.ours), track(&found.theirs));
    let by_stacks = our_track.by_stacks(describer, &their_track, found.index);
    let divergence = by_stacks.unwrap_or_else(|| our_track.divergence(&their_track, found.index));
    let finding = match (found.topic, divergence) {
        (Topic::SharedQueues, _) => text.shared_queues(),
        (_, Divergence::OursHasMore(surplus)) => text.surplus([&our_track, &their_track], surplus, true),
        (_, Divergence::TheirsHasMore(surplus)) => text.surplus([&their_track, &our_track], surplus, false),
        (Topic::Graphs, _) => super::replays::explain(describer, job, found),
        (Topic::Grouping, _) => text.grouping(&our_track),
        (_, Divergence::Reordered(later)) => text.reordered(our_track.at(later)),
        (_, Divergence::Arguments) if our_track.have_met_their_likes(&their_track, found.index) => {
            text.unrelated()
        }
        (_, Divergence::Arguments) => text.arguments(),
    };
    let others = (!found.others.is_empty())
        .then(|| format!("{} at this call too, in other ways", ranks_do(&found.others, "differ")));
    finding.note(others).note(describer.membership(found.comm))
}

impl Text<'_> {
    fn finding(&self, message: String, places: Vec<Place>, help: String) -> Finding {
        Finding::new(FindingKind::Mismatch, &self.found.culprits, message, places, help)
    }

    fn sides(&self) -> (&[WorldRank], &[WorldRank]) {
        (&self.found.ours.ranks, &self.found.theirs.ranks)
    }

    /// The attributes in which the two calls differ, as each has them. Empty if the verbs differ.
    fn differences(&self) -> Vec<(&'static str, String, String)> {
        let signature = |at| Signature::of(&self.describer.transfer(at).expect("a communication call"));
        let (ours, theirs) = (signature(self.ours), signature(self.theirs));
        let values = |signature: Signature| {
            let tag = signature.tag.filter(|_| ours.tag.and(theirs.tag).is_some());
            [
                ("count", signature.count.to_string()),
                ("dtype", signature.dtype.to_string()),
                ("op", signature.op.to_string()),
                ("root", signature.root.to_string()),
                ("tag", tag.map_or(String::new(), |tag| self.describer.program.names.show(tag))),
            ]
        };
        let pairs =
            values(ours).into_iter().zip(values(theirs)).filter(|(a, b)| a != b && ours.verb == theirs.verb);
        pairs.map(|((attr, ours), (_, theirs))| (attr, ours, theirs)).collect()
    }

    /// Each side's call, by what sets it apart.
    fn contrast(&self) -> (String, String) {
        let differences = self.differences();
        if differences.is_empty() {
            return (self.describer.what(self.ours), self.describer.what(self.theirs));
        }
        let (ours, theirs): (Vec<_>, Vec<_>) = differences
            .iter()
            .map(|(attr, ours, theirs)| (format!("{attr}={ours}"), format!("{attr}={theirs}")))
            .unzip();
        (ours.join(" "), theirs.join(" "))
    }

    fn pair(&self) -> Vec<Place> {
        let ((ours, theirs), (our_ranks, their_ranks)) = (self.contrast(), self.sides());
        let (we, they) = if self.is_message { (" sends", " expects") } else { (":", ":") };
        vec![
            self.describer.place(self.ours, format!("{}{we} {ours}", ranks(our_ranks))),
            self.describer.place(self.theirs, format!("{}{they} {theirs}", ranks(their_ranks))),
        ]
    }

    fn position(&self) -> String {
        let (nth, comm) = (ordinal(self.found.index), self.describer.comm(self.found.ours.port.comm));
        match self.is_message {
            true => format!(
                "the {nth} message from rank {} to rank {} on `{comm}`",
                self.ours.rank, self.theirs.rank
            ),
            false if self.found.ours.port.is_captured => format!("the {nth} captured collective on `{comm}`"),
            false => format!("the {nth} collective on `{comm}`"),
        }
    }

    /// What becomes of the data, where NCCL would carry on without a sign.
    fn consequence(&self) -> Option<String> {
        let (ours, theirs) = (self.describer.transfer(self.ours)?, self.describer.transfer(self.theirs)?);
        let silent = Signature::of(&ours).fits(Signature::of(&theirs));
        let (sent, wanted) = ours
            .tag
            .zip(theirs.tag)
            .filter(|_| silent)
            .map(|(a, b)| (self.describer.name(a), self.describer.name(b)))?;
        let target =
            theirs.output.map_or("the buffer".to_owned(), |region| self.describer.region(region) + ",");
        Some(match self.is_message {
            true => {
                format!("the sizes fit, so there is no error: {sent} lands in {target} meant for {wanted}")
            }
            false => format!("the sizes fit, so there is no error: {sent} is silently mixed with {wanted}"),
        })
    }

    fn arguments(&self) -> Finding {
        let ((ours, theirs), (our_ranks, their_ranks)) = (self.contrast(), self.sides());
        let attrs: Vec<_> = self.differences().iter().map(|(attr, ..)| format!("`{attr}`")).collect();
        let (message, help) = if self.is_message {
            let (sender, receiver) = (self.ours.rank, self.theirs.rank);
            let uneven = self.describer.action(self.theirs).verb() == Some(Verb::AllToAllV);
            (
                format!("rank {sender} sends {ours} to rank {receiver}, which expects {theirs}"),
                match uneven && attrs == ["`count`"] {
                    true => super::exchanges::help([sender, receiver]),
                    false if self.found.culprits == [sender] => {
                        format!("use {theirs} on rank {sender}")
                    }
                    false if self.found.culprits == [receiver] => {
                        format!("use {ours} on rank {receiver}")
                    }
                    false => format!("give the send and the recv the same {}", attrs.join(" and ")),
                },
            )
        } else if attrs.is_empty() {
            (
                format!(
                    "{} {ours} where {} {theirs}",
                    ranks_do(our_ranks, "call"),
                    ranks_do(their_ranks, "call")
                ),
                format!("make the same collectives, in the same order, on every member: here {theirs}"),
            )
        } else {
            let what = self.describer.what(self.ours);
            (
                format!(
                    "{} {what} with {ours}, but {} {theirs}",
                    ranks_do(our_ranks, "call"),
                    ranks_do(their_ranks, "use")
                ),
                match !self.found.culprits.contains(&self.theirs.rank) {
                    true => format!("use {theirs} on {} too", ranks(our_ranks)),
                    false => format!("use the same {} on every member", attrs.join(" and ")),
                },
            )
        };
        let note = format!("this is {}; NCCL pairs calls by position and compares nothing", self.position());
        let fork = Fork::new(self.describer, [self.ours, self.theirs]).filter(|_| !self.is_message);
        let doubt = fork.map(|fork| match fork.choice() {
            Some(branch) => format!("the two calls are in different branches of {}", fork::show(branch)),
            None => "if the two calls are not meant to meet, a rank adds or skips one before".to_owned(),
        });
        self.finding(message, self.pair(), help).note(note).note(self.consequence()).note(doubt)
    }

    /// The stacks show two different calls of the program, but not that one rank passes over the other's.
    fn unrelated(&self) -> Finding {
        let (describer, (our_ranks, their_ranks)) = (self.describer, self.sides());
        let [ours, theirs] = [self.ours, self.theirs].map(|at| At { part: None, ..at });
        let message = format!(
            "{} {} where {} {}",
            ranks_do(our_ranks, "call"),
            describer.call(ours),
            ranks_do(their_ranks, "call"),
            describer.call(theirs)
        );
        let help = "make the same collectives, in the same order, on every member".to_owned();
        let note = format!("NCCL pairs calls by position, so the two meet as {}", self.position());
        let choice = Fork::new(describer, [ours, theirs]).and_then(|fork| fork.choice());
        let advice = choice.map(|branch| {
            format!(
                "have {} go the same way on {} as on {}",
                fork::show(branch),
                ranks(our_ranks),
                ranks(their_ranks)
            )
        });
        Finding { advice, keeps_arguments: true, ..self.finding(message, self.pair(), help).note(note) }
    }

    /// `track` has a call that the other side lacks.
    fn surplus(&self, tracks @ [track, other]: [&Track; 2], surplus: Surplus, is_ours: bool) -> Finding {
        let (at, (our_ranks, their_ranks)) = (track.at(surplus.index), self.sides());
        let (makers, lackers) = if is_ours { (our_ranks, their_ranks) } else { (their_ranks, our_ranks) };
        let culprits = &self.found.culprits;
        let sides = Sides::new(self.describer, self.job, self.found.ours.port, [makers, lackers], culprits);
        let (shifted, victim) = match other.unlike(track, surplus.index) {
            // Its stack shows where the other rank went instead.
            Some(instead) => (at, instead),
            _ if is_ours => (self.ours, self.theirs),
            _ => (self.theirs, self.ours),
        };
        let calls = [at, victim];
        let describer = self.describer.among(&calls);
        let (message, label, help) = surplus_text(describer, at, &sides.makers, &sides.lackers, culprits);
        let mut places = vec![describer.place(at, label)];
        let partner = if shifted == at {
            "it".to_owned()
        } else {
            format!("{} of rank {}", self.describer.spot(shifted), shifted.rank)
        };
        places.push(
            self.describer
                .place(victim, format!("so this call of rank {} is paired with {partner}", victim.rank)),
        );
        let unlike = if is_ours { self.theirs } else { self.ours };
        if unlike != victim {
            let label =
                format!("this later call of rank {} is the first to disagree with its partner", unlike.rank);
            places.push(self.describer.place(unlike, label));
        }
        let (ours, theirs) = self.contrast();
        let effect = match self.found.topic {
            Topic::Grouping => "is grouped differently".to_owned(),
            _ => format!("is {ours} on {} and {theirs} on {}", ranks(our_ranks), ranks(their_ranks)),
        };
        let note = format!("calls are paired by position, so {} {effect}", self.position());
        let mut finding = self.finding(message, places, help).note(note);
        odd::explain(describer, &mut finding, self.found.ours.port, tracks, surplus, &sides);
        sides.notes.into_iter().chain(surplus.caveat(self.describer, track)).fold(finding, Finding::note)
    }

    /// `later` is our call for what they do at the mismatch.
    fn reordered(&self, later: At) -> Finding {
        let (describer, (our_ranks, their_ranks)) = (self.describer, self.sides());
        let (ours, theirs) = self.contrast();
        let mut places = self.pair();
        let (message, verb) = match self.is_message {
            true => (
                format!(
                    "rank {} sends messages in another order than rank {} receives them",
                    self.ours.rank, self.theirs.rank
                ),
                "sends",
            ),
            false => (
                format!(
                    "{} {ours} before {theirs}, and {} the reverse",
                    ranks_do(our_ranks, "issue"),
                    ranks_do(their_ranks, "do")
                ),
                "issues",
            ),
        };
        places.push(describer.place(later, format!("rank {} {verb} {theirs} only here", later.rank)));
        let mut help = format!(
            "on {}, move {} before {}",
            ranks(our_ranks),
            describer.call(later),
            describer.call(self.ours)
        );
        if self.is_message {
            let recvs = Track::new(describer, self.job, self.theirs.rank, self.found.theirs.port);
            let sends = Track::new(describer, self.job, self.ours.rank, self.found.ours.port);
            if let Divergence::Reordered(index) = recvs.divergence(&sends, self.found.index) {
                let recv = recvs.at(index);
                places.push(describer.place(recv, format!("rank {} receives {ours} only here", recv.rank)));
                help = format!(
                    "on rank {}, move {} before {};\nor {help}",
                    recv.rank,
                    describer.call(recv),
                    describer.call(self.theirs)
                );
            }
        }
        let note = format!("this is {}; NCCL pairs calls by position alone", self.position());
        self.finding(message, places, help).note(note).note(self.consequence())
    }

    fn grouping(&self, track: &Track) -> Finding {
        let (describer, (our_ranks, their_ranks)) = (self.describer, self.sides());
        let plan = self.job.plan(self.ours.rank);
        let we_group = plan.kernel(plan.op(self.found.ours.op).kernel).ops.start < self.found.ours.op.0;
        let way = |grouped| if grouped { "in one group" } else { "in separate launches" };
        let (first, second) = (describer.call(track.at(self.found.index - 1)), describer.call(self.ours));
        let places = vec![
            describer.place(
                self.ours,
                format!("{}: this and the collective before are {}", ranks(our_ranks), way(we_group)),
            ),
            describer.place(self.theirs, format!("{}: they are {}", ranks(their_ranks), way(!we_group))),
        ];
        let message = format!(
            "{} two collectives on `{}` {}, and {} them {}",
            ranks_do(our_ranks, "make"),
            describer.comm(self.found.ours.port.comm),
            way(we_group),
            ranks_do(their_ranks, "make"),
            way(!we_group)
        );
        let help = format!("on {}, make {first} and {second} {} too", ranks(our_ranks), way(!we_group));
        self.finding(message, places, help)
            .note("NCCL reorders the collectives of a group, so all members must group alike".to_owned())
    }

    fn crossed(&self) -> Finding {
        let (describer, [ours, theirs]) = (self.describer, [self.ours, self.theirs]);
        let message = format!(
            "rank {}'s {} is paired with rank {}'s {}",
            ours.rank,
            describer.what(ours),
            theirs.rank,
            describer.what(theirs)
        );
        let places = vec![
            describer.place(ours, format!("rank {} makes this", ours.rank)),
            describer.place(theirs, format!("and rank {} meets it here", theirs.rank)),
        ];
        let help = "give each send its own recv, on the same side of every all_to_all, gather and scatter";
        let note = "NCCL makes those collectives of sends and recvs in the same queues, so all later messages between the two are shifted";
        self.finding(message, places, help.to_owned()).note(note.to_owned())
    }

    fn shared_queues(&self) -> Finding {
        let ahead = |side: &Side| self.job.plan(side.ranks[0]).op(side.op).queue_sharers_ahead.into();
        let label =
            |side: &Side| format!("rank {}: after {}", side.ranks[0], count(ahead(side), "such call"));
        let places = vec![
            self.describer.place(self.ours, label(&self.found.ours)),
            self.describer.place(self.theirs, label(&self.found.theirs)),
        ];
        let message = format!(
            "the two ends of {} are on different sides of an all_to_all, gather or scatter",
            self.position()
        );
        let help = "make the send and its recv both before that call or both after it, or give them a communicator of their own";
        let note = "NCCL makes those collectives of sends and recvs in the same queues, so this message would meet one of theirs";
        self.finding(message, places, help.to_owned()).note(note.to_owned())
    }
}
