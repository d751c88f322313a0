//! The tester can fail. Each test puts a faulty simulator in place of the real one, and runs a
//! whole campaign of random schedules on real Gloo, and on real NCCL on the software device. Each
//! must catch the fault and shrink it.
//!
//! A faulty simulator is the real one with one thing misread. The workers get the calls as written.

use collcheck_test_support::{torch, wheel};

use clap::Parser;
use collcheck_diff::trial::{DisagreementKind, Prediction, Simulator, Subject, predict, rewrite};
use collcheck_sim::program::{Action, Transfer};
use collcheck_sim::{CommOp, Favours, ReduceOp, Result};

use super::{Args, Cases, Summary, Tester, campaign};
use collcheck_diff::supervisor::Supervisor;

/// Of all ranks together.
const MOST_CALLS: u64 = 4;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    args: Args,
}

fn misreading(
    subject: &Subject,
    data_seed: u64,
    assumed: Favours,
    misread: fn(&mut Action),
) -> Result<Prediction> {
    predict(&rewrite(subject, |_, action| misread(action))?, data_seed, assumed)
}

fn catch(faulty: Simulator, flags: &str, kind: DisagreementKind, telltale: &str) {
    catch_on(&["--backend=gloo", "--python", torch::python()], faulty, flags, kind, telltale);
    let library = wheel::library(wheel::NEWEST);
    catch_on(
        &["--backend=nccl-cpu", "--nccl-library", library.to_str().unwrap()],
        faulty,
        flags,
        kind,
        telltale,
    );
}

/// Runs one seed after another until one disagrees. The shrunk schedule must have `telltale` in
/// it, and must agree with the real simulator.
fn catch_on(backend: &[&str], faulty: Simulator, flags: &str, kind: DisagreementKind, telltale: &str) {
    let out = tempfile::tempdir().unwrap();
    let common = [
        "diff",
        "--modes=cold",
        "--deadline=0.3",
        "--shrink-time=3600",
        "--out",
        out.path().to_str().unwrap(),
    ];
    let parse = |own: &[&str]| Flags::parse_from(common.iter().chain(backend).chain(own)).args;
    let shared = parse(&[]);
    let backend = shared.backend(None).unwrap().0;
    let mut workers = shared.workers(backend).unwrap();
    // This test is in `deps`. Cargo builds the binary too, unless it is given `--lib`.
    workers.exe = workers.exe.parent().unwrap().with_file_name("collcheck");
    let supervisor = Supervisor::new(&workers, shared.deadlines(backend), None).unwrap();
    let mut tester = Tester::new(shared.campaign(backend, None), supervisor, faulty);
    let run = |tester: &mut Tester, own: &[&str]| {
        let (args, mut summary) = (parse(own), Summary::new(Some(backend)));
        let cases = Cases::new(&args, backend, args.recipe(None).unwrap()).unwrap();
        campaign(&args, cases, tester, &mut summary).unwrap();
        assert!(summary.unavailable.is_none(), "{:?}", summary.unavailable);
        summary
    };

    let mut summaries = (0..200).map(|seed| {
        run(
            &mut tester,
            &Vec::from_iter(
                format!("--seed={seed} --count=1 --max-count=5000 --pattern-percent=0 {flags}").split(' '),
            ),
        )
    });
    let caught = summaries.find(|summary| summary.results[0].saved.is_some()).expect("the fault is caught");
    let saved = caught.results[0].saved.as_ref().unwrap();
    let shrunk = std::fs::read_to_string(&saved.file).unwrap();
    println!(
        "on {}, {}\n{shrunk}",
        backend.name(),
        crate::render::campaign::text(&caught).lines().take(2).collect::<Vec<_>>().join("\n")
    );
    assert_eq!(saved.disagreement.kind, kind);
    assert!(saved.calls <= MOST_CALLS && saved.calls < saved.original_calls);
    assert!(shrunk.lines().any(|line| !line.starts_with('#') && line.contains(telltale)));
    assert!(shrunk.contains(&saved.command));

    tester.simulator = predict;
    assert_eq!(run(&mut tester, &[&saved.file]).counts(), "1 agreed, 0 disagreed, 0 skipped");
}

#[test]
#[ignore = "needs NCCL and PyTorch: run tests/run"]
fn a_wrong_root_is_caught() {
    fn next_rank_is_root(action: &mut Action) {
        if let Action::Transfer(Transfer { verb, target, members, .. }) = action
            && verb.has_root()
        {
            *target = (*target + 1) % i64::from(*members);
        }
    }
    let faulty: Simulator = |subject, seed, assumed| misreading(subject, seed, assumed, next_rank_is_root);
    catch(faulty, "--fault-percent=0", DisagreementKind::Values, "root=");
}

#[test]
#[ignore = "needs NCCL and PyTorch: run tests/run"]
fn a_wrong_avg_is_caught() {
    fn avg_does_not_divide(action: &mut Action) {
        if let Action::Transfer(Transfer { op: op @ ReduceOp::Avg, .. }) = action {
            *op = ReduceOp::Sum;
        }
    }
    let faulty: Simulator = |subject, seed, assumed| misreading(subject, seed, assumed, avg_does_not_divide);
    catch(faulty, "--fault-percent=0", DisagreementKind::Values, "op=avg");
}

#[test]
#[ignore = "needs NCCL and PyTorch: run tests/run"]
fn an_offset_is_caught() {
    fn input_starts_early(action: &mut Action) {
        if let Action::Transfer(Transfer { input: Some(input), .. }) = action {
            input.start = input.start.saturating_sub(1);
        }
    }
    let faulty: Simulator = |subject, seed, assumed| misreading(subject, seed, assumed, input_starts_early);
    catch(faulty, "--fault-percent=0", DisagreementKind::Values, "in=");
}

#[test]
#[ignore = "needs NCCL and PyTorch: run tests/run"]
fn a_missed_hang_is_caught() {
    fn barrier_waits_for_nobody(action: &mut Action) {
        if let Action::Manage { op: op @ CommOp::HostBarrier, .. } = action {
            *op = CommOp::Poll;
        }
    }
    let faulty: Simulator =
        |subject, seed, assumed| misreading(subject, seed, assumed, barrier_waits_for_nobody);
    catch(faulty, "--fault=skip,swap --without=nonblocking", DisagreementKind::Hung, "host_barrier");
}
