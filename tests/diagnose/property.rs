//! No innocent rank is blamed, whatever the rings and files have lost, unless it looks exactly as a
//! culprit would.

use std::collections::BTreeMap;

use collcheck_trace::diagnose::{Diagnosis, Finding, Kind};

use crate::simulation::{Case, Fault, simulate};
use crate::writer::Backend;
use crate::{diagnosis, job, verdict};

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("COLLCHECK_FIRST_SEED").unwrap_or(0);
    first..first + number("PROPTEST_CASES").unwrap_or(usual)
}

/// Where a fault of this other rank's could have left the very same files, or the two are in a cycle
/// without a minority.
fn looks_the_same(case: &Case, found: &Diagnosis, rank: u32) -> bool {
    // Without timing, a GPU that hangs before a call leaves no trace, and a lost file looks like a death.
    let is_traceless =
        case.fault == Fault::GpuHang && case.backend == Backend::Nccl && case.lost.contains(&rank);
    // It waits in a message of Gloo's, and no entry shows that the job has any.
    let is_in_message = case.backend == Backend::Gloo && case.has_messages && !case.shows_messages;
    let is_in_even_cycle = |finding: &Finding| {
        finding.kind == Kind::OrderCycle && [rank, case.culprit].iter().all(|it| finding.ranks.contains(it))
    };
    is_traceless
        || is_in_message
        || (matches!(case.fault, Fault::Skip | Fault::Swap) && found.findings.iter().any(is_in_even_cycle))
}

#[test]
fn planted_faults_are_found_and_nobody_else_is_blamed() {
    let (mut wrong, mut tally) = (Vec::new(), BTreeMap::<_, [u32; 2]>::new());
    let mut excused = 0;
    for seed in seeds(1500) {
        let (case, files) = simulate(seed);
        let found = diagnosis(&files);
        let is_sound = match case.fault {
            Fault::None => {
                found.culprits.is_empty()
                    && found.healthy != Some(false)
                    && (found.healthy.is_some() || !case.is_whole)
            }
            _ => {
                let is_fair = |&rank: &u32| rank == case.culprit || looks_the_same(&case, &found, rank);
                let is_hidden = case.backend == Backend::Gloo && case.has_messages;
                excused += u32::from(found.culprits.iter().any(|&rank| rank != case.culprit));
                found.culprits.iter().all(is_fair)
                    && (!case.is_stuck || is_hidden || found.healthy != Some(true))
            }
        };
        if !is_sound {
            if wrong.is_empty() {
                println!("the files of seed {seed} are in {:?}", crate::files::folder(&files).keep());
            }
            let finding = found.findings.first().map(|finding| &finding.message);
            wrong.push(format!(
                "seed {seed}: {case:?}\n  gave {:?} {:?}: {finding:?}",
                found.healthy, found.culprits
            ));
        }
        if case.is_stuck {
            let counts =
                tally.entry((format!("{:?}", case.fault), case.is_whole && !case.has_messages)).or_default();
            *counts = [counts[0] + u32::from(found.culprits == [case.culprit]), counts[1] + 1];
        }
    }
    println!("named, of all, by fault and whether the dumps are whole and of collectives alone: {tally:?}");
    println!("{excused} named a rank that looks like a culprit");
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong[..wrong.len().min(25)].join("\n"));
    assert!(100 * excused <= seeds(1500).count() as u32 + 100, "{excused} look-alikes are too many");
    // Accusing nobody would be sound too.
    for fault in ["Stall", "Skip", "Shape", "Swap", "Death"] {
        let [named, all] = tally[&(fault.to_owned(), true)];
        assert!(10 * named >= 9 * all, "{fault}: {named} of {all}");
        let [named, all] = tally[&(fault.to_owned(), false)];
        assert!(3 * named >= all, "{fault} with losses: {named} of {all}");
    }
}

/// Each once had an innocent rank named, through a short ring or a lost file.
#[test]
fn hard_cases_name_no_other_rank() {
    for seed in [2554, 3609, 4811, 5391, 5782, 6476, 6772, 7124] {
        let (case, files) = simulate(seed);
        assert!(diagnosis(&files).culprits.iter().all(|&rank| rank == case.culprit), "{seed}: {case:?}");
    }
}

#[test]
fn every_import_loads_and_a_healthy_job_stays_sound() {
    for seed in seeds(300) {
        let (case, files) = simulate(seed);
        match collcheck_trace::import::import(&mut job(&files)) {
            Err(problem) => {
                assert!(problem.message.contains("has no call"), "seed {seed}: {}", problem.message)
            }
            Ok(_) if case.fault == Fault::None => {
                let verdict = verdict(&files);
                // The calls of a rank whose dump is lost are guessed.
                let sound = if case.lost.is_empty() {
                    collcheck::Verdict::Safe
                } else {
                    collcheck::Verdict::Inconclusive
                };
                assert!(
                    [sound, collcheck::Verdict::MayHang].contains(&verdict),
                    "seed {seed}: {verdict} for {case:?}"
                );
            }
            Ok(_)
                if case.is_whole
                    && matches!(case.fault, Fault::Stall | Fault::Shape)
                    && !case.has_messages
                    && case.smallest_group > 2 =>
            {
                assert_ne!(verdict(&files), collcheck::Verdict::Safe, "seed {seed}: {case:?}");
            }
            Ok(_) => {}
        }
    }
}
