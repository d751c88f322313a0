//! No innocent rank is ever blamed, whatever the rings and files have lost.

use std::collections::BTreeMap;

use crate::simulation::{Fault, simulate};
use crate::{diagnosis, job, verdict};

fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("COLLCHECK_FIRST_SEED").unwrap_or(0);
    first..first + number("PROPTEST_CASES").unwrap_or(usual)
}

#[test]
fn planted_faults_are_found_and_nobody_else_is_blamed() {
    let (mut wrong, mut tally) = (Vec::new(), BTreeMap::<_, [u32; 2]>::new());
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
                found.culprits.iter().all(|&rank| rank == case.culprit)
                    && !(case.is_stuck && found.healthy == Some(true))
            }
        };
        if !is_sound {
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
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong[..wrong.len().min(25)].join("\n"));
    // Accusing nobody would be sound too.
    for fault in ["Stall", "Skip", "Shape", "Swap", "Death"] {
        let [named, all] = tally[&(fault.to_owned(), true)];
        assert!(10 * named >= 9 * all, "{fault}: {named} of {all}");
        let [named, all] = tally[&(fault.to_owned(), false)];
        assert!(2 * named >= all, "{fault} with losses: {named} of {all}");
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
                assert!(
                    matches!(verdict, collcheck::Verdict::Safe | collcheck::Verdict::MayHang),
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
