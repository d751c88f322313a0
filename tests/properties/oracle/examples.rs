//! Tests of the oracle itself, on schedules whose answers were worked out on
//! paper. Most come as a broken schedule and its repair.

use crate::dice::Dice;
use crate::harness::{for_cases, for_seeds};
use crate::small::Call::{
    Abort, Crash, Destroy, Finalize, HostBarrier, Init, Join, Poll, Record, Spawn, Sync, SyncDevice, Timed,
    Wait,
};
use crate::small::{
    Buffer, Call, Comm, Contents, Name, Place, Rank, Shape, SharedThreads, Small, Stream, WORLD,
};
use crate::terms::Favour::{AsyncHost, Buffering, Concurrency};
use crate::terms::{Answer, Case, Fault, Favour, Verdict};
use crate::transfer::{Dtype, Kind, Transfer};

use super::{fault, judge};

const A: Name = 1;
const B: Name = 2;
const C: Name = 3;
const PAIR: &[Rank] = &[0, 1];

/// `lists` become `A`, `B` and `C`, and there is one buffer.
fn schedule(lists: &[&[Rank]], programs: &[&[Call]]) -> Case {
    let mut small = Small::new(programs.len());
    small.programs = programs.iter().map(|calls| calls.to_vec()).collect();
    small.buffers.push(Buffer { dtype: Dtype::F32, contents: Contents::Seeded });
    for list in lists {
        small.comms.push(Comm { shape: Shape::Lists(vec![list.to_vec()]), nonblocking: false });
    }
    Case::plain(small)
}

/// Two ranks, which share `A` and `B`.
fn two(first: &[Call], second: &[Call]) -> Case {
    schedule(&[PAIR, PAIR], &[first, second])
}

fn nonblocking(mut case: Case, names: &[Name]) -> Case {
    for &name in names {
        case.small.comms[name].nonblocking = true;
    }
    case
}

fn call(kind: Kind, comm: Name, target: usize) -> Call {
    Call::Transfer(Transfer { target, ..Transfer::new(kind, comm, 4) })
}

fn all_reduce(comm: Name) -> Call {
    call(Kind::AllReduce, comm, 0)
}

/// Connects every link of the communicator.
fn warm(comm: Name) -> Call {
    call(Kind::AllToAll, comm, 0)
}

fn send(comm: Name, peer: usize) -> Call {
    call(Kind::Send, comm, peer)
}

fn recv(comm: Name, peer: usize) -> Call {
    call(Kind::Recv, comm, peer)
}

fn group(calls: &[Call]) -> Call {
    Call::Group(calls.to_vec())
}

fn overwrite(start: usize) -> Call {
    Call::Compute { read: Vec::new(), write: vec![Place::at(0, start)], stream: 0 }
}

impl Call {
    fn with(mut self, change: impl FnOnce(&mut Transfer)) -> Call {
        let Call::Transfer(call) = &mut self else {
            unreachable!("only transfers have arguments to change");
        };
        change(call);
        self
    }

    fn on(self, stream: Stream) -> Call {
        self.with(|call| call.stream = stream)
    }

    fn between(self, input: usize, output: usize) -> Call {
        self.with(|call| [call.input, call.output] = [input, output].map(|start| Some(Place::at(0, start))))
    }
}

#[track_caller]
fn expect(case: Case, verdict: Verdict, sets: &[&[Favour]]) {
    let hangs_without = sets.iter().map(|set| set.to_vec()).collect();
    let answer = judge(&case).map(|judgement| judgement.answer);
    assert_eq!(answer, Some(Answer { verdict, hangs_without }), "\n{case}");
}

#[track_caller]
fn safe(case: Case) {
    expect(case, Verdict::Safe, &[]);
}

#[track_caller]
fn hangs(case: Case) {
    expect(case, Verdict::Hangs, &[&[]]);
}

#[track_caller]
fn may_hang(case: Case, sets: &[&[Favour]]) {
    expect(case, Verdict::MayHang, sets);
}

#[track_caller]
fn invalid(case: Case, fault: Fault) {
    expect(case, Verdict::Invalid(fault), &[]);
}

#[test]
fn crossed_communicators() {
    hangs(two(&[all_reduce(A), all_reduce(B)], &[all_reduce(B), all_reduce(A)]));
    safe(two(&[all_reduce(A), all_reduce(B)], &[all_reduce(A), all_reduce(B)]));
    let (a, b) = (|| all_reduce(A).on(1), || all_reduce(B).on(2));
    may_hang(two(&[a(), b()], &[b(), a()]), &[&[AsyncHost], &[Concurrency]]);
    hangs(two(&[a(), SyncDevice, b()], &[b(), SyncDevice, a()]));
    safe(two(&[a(), SyncDevice, b()], &[a(), SyncDevice, b()]));
}

#[test]
fn both_send_first() {
    let exchange = |peer| [warm(A), send(A, peer), recv(A, peer)];
    let case = || two(&exchange(1), &exchange(0));
    may_hang(case(), &[&[Buffering]]);
    safe(Case { assumed: vec![Buffering], ..case() });
    may_hang(Case { buffer_limit_bytes: Some(16), ..case() }, &[&[Buffering]]);
    hangs(Case { buffer_limit_bytes: Some(15), ..case() });
    may_hang(two(&exchange(1)[1..], &exchange(0)[1..]), &[&[AsyncHost], &[Buffering]]);
    safe(two(&[group(&exchange(1)[1..])], &[group(&exchange(0)[1..])]));
    may_hang(
        two(&[send(A, 1).on(1), recv(B, 1).on(2)], &[send(B, 0).on(2), recv(A, 0).on(1)]),
        &[&[AsyncHost], &[Buffering, Concurrency]],
    );
}

#[test]
fn pipeline_crossing_sends() {
    let second = [recv(A, 0), send(A, 0), recv(A, 0)];
    may_hang(two(&[send(A, 1), send(A, 1), recv(A, 1)], &second), &[&[Buffering]]);
    safe(two(&[send(A, 1), recv(A, 1), send(A, 1)], &second));
}

#[test]
fn ring_receives_first() {
    let pass = |rank: Rank| send(WORLD, (rank + 1) % 4);
    let take = |rank: Rank| recv(WORLD, (rank + 3) % 4);
    let (early, late) = (|rank| [pass(rank), take(rank)], |rank| [take(rank), pass(rank)]);
    hangs(schedule(&[], &[&late(0), &late(1), &late(2), &late(3)]));
    safe(schedule(&[], &[&early(0), &late(1), &early(2), &late(3)]));
}

#[test]
fn first_send_holds_the_host() {
    let first = [warm(A), send(A, 1), HostBarrier(A)];
    let second = [warm(A), HostBarrier(A), recv(A, 0)];
    may_hang(two(&first[1..], &second[1..]), &[&[AsyncHost]]);
    safe(two(&first, &second));
}

#[test]
fn missing_calls() {
    hangs(two(&[all_reduce(A), Sync(0), all_reduce(A)], &[all_reduce(A), Sync(0)]));
    may_hang(two(&[send(A, 1)], &[]), &[&[AsyncHost], &[Buffering]]);
    safe(two(&[all_reduce(A).with(|call| call.count = 0)], &[]));
    may_hang(two(&[Destroy(A)], &[]), &[&[AsyncHost]]);
}

#[test]
fn communicator_order() {
    let (both, reversed) = ([all_reduce(A), all_reduce(B)], [all_reduce(B), all_reduce(A)]);
    may_hang(two(&[group(&both)], &both), &[&[]]);
    safe(two(&[group(&both)], &[group(&reversed)]));
    safe(two(&[group(&both)], &[group(&both)]));
    let ring = |last: [Name; 2]| {
        let [first, second, third] = [[A, C], [B, A], last].map(|names| [group(&names.map(all_reduce))]);
        schedule(&[&[0, 1], &[1, 2], &[2, 0]], &[&first, &second, &third])
    };
    safe(ring([C, B]));
    safe(ring([B, C]));
}

#[test]
fn second_messages_wait_for_the_first_stage() {
    let first = [warm(A), group(&[send(A, 1), send(A, 1), recv(A, 1)])];
    let second = [warm(A), recv(A, 0), recv(A, 0), send(A, 0)];
    may_hang(two(&first, &second), &[&[Concurrency]]);
}

#[test]
fn split_skipped_by_cache() {
    let case = |cached: &[Call]| {
        let fresh = [Init(B), all_reduce(B)];
        let mut case = schedule(&[PAIR], &[cached, cached, &fresh, &fresh]);
        let shape = Shape::Split { parent: WORLD, colours: vec![0, 0, 1, 1] };
        case.small.comms.push(Comm { shape, nonblocking: false });
        case
    };
    hangs(case(&[all_reduce(A)]));
    safe(case(&[Init(B), all_reduce(A)]));
    invalid(case(&[all_reduce(B)]), Fault::Misuse);
}

#[test]
fn background_launches() {
    let (a, b) = (|| all_reduce(A).on(1), || all_reduce(B).on(2));
    let (overlapping, polled) = ([a(), b(), Poll(A), Poll(B)], [a(), Poll(A), b(), Poll(B)]);
    may_hang(nonblocking(two(&overlapping, &overlapping), &[A, B]), &[&[Concurrency]]);
    safe(nonblocking(two(&polled, &polled), &[A, B]));
    invalid(nonblocking(two(&[a()], &[a(), Poll(A)]), &[A]), Fault::Misuse);
    invalid(nonblocking(two(&[a(), Record(0, 1), Poll(A)], &[a(), Poll(A)]), &[A]), Fault::Misuse);
    // Once the recv is queued, the destroy waits for a send that waits for it.
    let first = [warm(A), Poll(A), recv(A, 1), Destroy(B), HostBarrier(WORLD), Poll(A)];
    let second = [warm(A), Poll(A), Destroy(B), HostBarrier(WORLD), send(A, 0), Poll(A)];
    may_hang(nonblocking(two(&first, &second), &[A]), &[&[AsyncHost]]);
}

#[test]
fn mismatches() {
    let mismatch = |first: &[Call], second: &[Call]| invalid(two(first, second), Fault::Mismatch);
    let tagged = |tag| all_reduce(A).with(|call| call.tag = Some(tag));
    mismatch(&[tagged(0), tagged(1)], &[tagged(1), tagged(0)]);
    safe(two(&[tagged(0)], &[all_reduce(A)]));
    mismatch(&[all_reduce(A)], &[all_reduce(A).with(|call| call.dtype = Dtype::F64)]);
    mismatch(&[call(Kind::Broadcast, A, 0), all_reduce(A)], &[all_reduce(A)]);
    mismatch(&[group(&[tagged(0), tagged(1)])], &[tagged(0), tagged(1)]);
    mismatch(&[send(A, 1), warm(A)], &[warm(A), recv(A, 0)]);
    let uneven = |sent: [usize; 2], received: [usize; 2]| {
        [call(Kind::AllToAllV, A, 0)
            .with(|call| (call.counts, call.recv_counts) = (sent.into(), received.into()))]
    };
    mismatch(&uneven([2, 1], [2, 1]), &uneven([1, 2], [3, 2]));
    safe(two(&uneven([2, 1], [2, 1]), &uneven([1, 2], [1, 2])));
}

#[test]
fn races_and_overlaps() {
    let first = |calls: &[Call]| two(calls, &[all_reduce(A)]);
    let reduce = || all_reduce(A).between(0, 0).on(1);
    invalid(first(&[reduce(), overwrite(3)]), Fault::Race);
    safe(first(&[reduce(), overwrite(4)]));
    safe(first(&[reduce(), Record(0, 1), Wait(0, 0), overwrite(0)]));
    invalid(first(&[Record(0, 1), reduce(), Wait(0, 0), overwrite(0)]), Fault::Race);
    invalid(first(&[group(&[reduce(), Sync(1)]), overwrite(0)]), Fault::Race);
    safe(two(&[reduce(), reduce().on(2)], &[all_reduce(A), all_reduce(A)]));
    invalid(first(&[all_reduce(A).between(0, 3)]), Fault::Misuse);
    let gather = |input| [call(Kind::AllGather, A, 0).between(input, 0)];
    safe(two(&gather(0), &gather(4)));
    invalid(two(&gather(0), &gather(0)), Fault::Misuse);
}

#[test]
fn slots() {
    let with = |slots, names: &[Name]| {
        let calls: Vec<Call> = names.iter().map(|&name| all_reduce(name).on(name)).collect();
        Case { slots: Some(slots), ..schedule(&[PAIR; 3], &[&calls, &calls]) }
    };
    may_hang(with(1, &[A, B]), &[&[Concurrency]]);
    safe(with(2, &[A, B]));
    // Any two of three communicators have one in common with any other two.
    safe(with(2, &[A, B, C]));
    may_hang(with(2, &[WORLD, A, B, C]), &[&[Concurrency]]);
    safe(with(3, &[WORLD, A, B, C]));
}

#[test]
fn threads() {
    let both = |calls: &[Call]| two(calls, calls);
    let (a, b) = (|| all_reduce(A).on(1), || all_reduce(B).on(2));
    may_hang(both(&[Spawn(1, vec![a()]), b()]), &[&[Concurrency]]);
    may_hang(both(&[Spawn(1, vec![a().on(2)]), b()]), &[&[]]);
    safe(both(&[Spawn(1, vec![a()]), Join(1), b()]));
    invalid(both(&[Spawn(1, vec![a()]), a()]), Fault::Misuse);
    // The sync may or may not find the kernel, whose peer waits for the barrier.
    let late = [HostBarrier(B), a()];
    may_hang(two(&[Spawn(1, vec![a()]), SyncDevice, HostBarrier(B)], &late), &[&[]]);

    let alone = |calls: &[Call]| two(calls, &[]);
    invalid(alone(&[Spawn(1, vec![overwrite(0)]), overwrite(0)]), Fault::Race);
    safe(alone(&[Spawn(1, vec![overwrite(0)]), Join(1), overwrite(0)]));
    let recording = |stream| {
        let write = a().between(0, 0);
        two(&[Spawn(1, vec![Record(0, stream)]), write, Record(0, 1), Wait(0, 0), overwrite(0)], &[a()])
    };
    safe(recording(1));
    invalid(recording(2), Fault::Race);
}

#[test]
fn one_thread_for_two_ranks() {
    let shared = |calls: &[Call]| {
        let mut case = two(calls, calls);
        case.small.shared = Some(SharedThreads { colours: vec![0, 0], each_device: 2..4 });
        case
    };
    may_hang(shared(&[all_reduce(A)]), &[&[AsyncHost]]);
    let grouped = || group(&[all_reduce(A)]);
    safe(shared(&[grouped(), Destroy(A)]));
    hangs(shared(&[grouped(), Sync(0), grouped(), Sync(0)]));
}

#[test]
fn failure_and_recovery() {
    let survivor = |calls: &[Call]| Case { assumed: vec![AsyncHost], ..two(calls, &[Crash]) };
    hangs(survivor(&[all_reduce(A)]));
    hangs(survivor(&[all_reduce(A), Sync(0), Abort(A)]));
    safe(survivor(&[all_reduce(A), Timed(Box::new(Sync(0))), Abort(A)]));
    hangs(survivor(&[all_reduce(A), all_reduce(B), Abort(B), Abort(A)]));
    safe(survivor(&[all_reduce(A), all_reduce(B), group(&[Abort(B), Abort(A)])]));
    may_hang(two(&[all_reduce(A), Abort(A)], &[Crash]), &[&[AsyncHost]]);
    // The dying rank's kernel may or may not have started.
    may_hang(two(&[all_reduce(A)], &[all_reduce(A), Crash]), &[&[]]);

    let (a, b) = (|| all_reduce(A).on(1), || all_reduce(B).on(2));
    let one_by_one = [a(), b(), Sync(0), Abort(A), Abort(B)];
    may_hang(two(&one_by_one, &[a(), b(), Crash]), &[&[AsyncHost]]);
    safe(two(&[a(), Finalize(A), Destroy(A)], &[a(), Destroy(A)]));
    invalid(two(&[Finalize(A), a()], &[]), Fault::Misuse);
}

#[test]
fn the_oracle_ignores_the_names_of_ranks() {
    let tally = for_cases(200, |case, seed| {
        let new = Dice::new(!seed).permutation(case.small.ranks());
        let renamed = Case { small: case.small.renamed(&new), ..case.clone() };
        match [case, &renamed].map(|case| judge(case).map(|judgement| judgement.answer)) {
            [before, after] if before != after => Err(format!("{before:?} became {after:?}")),
            _ => Ok(vec!["judged".to_owned()]),
        }
    });
    assert_eq!(tally.count("judged"), tally.cases);
}

#[test]
fn schedules_for_the_value_reference_are_valid() {
    let tally = for_seeds(500, |seed| {
        let (small, _) = crate::values::case(seed);
        match fault(&small) {
            Some(fault) => Err(format!("{fault:?}\n\n{small}")),
            None => Ok(vec!["valid".to_owned()]),
        }
    });
    assert_eq!(tally.count("valid"), tally.cases);
}
