//! Each pattern over random parameters. A fault must be caught just when they give it room.

use collcheck::patterns::{Fault, Pattern};
use collcheck::{DType, Verdict};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::files::calls;
use collcheck_test_harness::load;

/// Zero is common, and so are sizes that no run could hold.
fn size() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![3 => Just(0u64), 12 => 1..7u64, 1 => 1_000_000_000..2_000_000_000u64]
}

fn counts() -> impl Strategy<Value = Vec<Vec<u64>>> {
    (1..6usize).prop_flat_map(|ranks| vec(vec(size(), ranks), ranks))
}

fn dtype() -> impl Strategy<Value = DType> {
    prop::sample::select(DType::ALL)
}

/// Where nothing is caught, runs that fit in memory must agree too.
fn holds(pattern: &Pattern, is_harmful: impl Fn(Fault) -> bool) {
    let plain = pattern.plain().unwrap();
    for fault in pattern.faults().iter().copied().map(Some).chain([None]) {
        let rewrite = fault.into_iter().fold(pattern.clone(), Pattern::fault).build().unwrap();
        let found = plain.equiv(&rewrite).unwrap();
        let is_caught = found.equivalent() == Some(false) || found.reports()[1].verdict() != Verdict::Safe;
        assert!(found.equivalent().is_some() && found.reports()[0].verdict() == Verdict::Safe, "{found}");
        assert_eq!(is_caught, fault.is_some_and(&is_harmful), "{fault:?}: {found}");
        let options = collcheck::RunOptions::new().memory_limit(1 << 20);
        let (Ok(expected), Ok(run), false) =
            (plain.run_with(&options), rewrite.run_with(&options), is_caught)
        else {
            continue;
        };
        for (name, rank) in ["routed", "gathered", "grads", "pooled", "losses"]
            .into_iter()
            .flat_map(|name| (0..18).map(move |rank| (name, rank)))
        {
            assert_eq!(run.values(name, rank), expected.values(name, rank), "{fault:?}: rank {rank}, {name}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn padded_all_to_all(counts in counts(), spare in 0..3u64, dtype in dtype()) {
        let ranks = counts.len();
        let largest = Vec::from_iter(counts.iter().map(|row| *row.iter().max().unwrap()));
        let most = *largest.iter().max().unwrap();
        let pairs = || (0..ranks).flat_map(|s| (0..ranks).map(move |r| (s, r)));
        let ahead = |s: usize, r: usize| (0..s).map(|earlier| counts[earlier][r]).sum::<u64>();
        holds(&Pattern::padded_all_to_all(&counts, most + spare).dtype(dtype), |fault| match fault {
            Fault::OwnCapacity => largest.iter().any(|&own| own != most),
            Fault::UntransposedSplits => pairs().any(|(s, r)| counts[s][r] != counts[r][s]),
            Fault::PaddingAsData => pairs().any(|(s, r)| counts[s][r] > 0 && ahead(s, r) < s as u64 * (most + spare)),
            _ => most > 0,
        });
    }

    #[test]
    fn uneven_all_gather(
        sizes in prop_oneof![3 => vec(size(), 1..7), 1 => (size(), 1..7usize).prop_map(|(size, ranks)| vec![size; ranks])],
        culprit in any::<prop::sample::Index>(),
        dtype in dtype(),
    ) {
        let (culprit, is_even) = (culprit.index(sizes.len()), sizes.iter().all(|&size| size == sizes[0]));
        holds(&Pattern::uneven_all_gather(&sizes).culprit(culprit as u32).dtype(dtype), |fault| match fault {
            Fault::DifferentBranch => sizes.len() > 1 && sizes.iter().any(|&size| size > 0),
            Fault::StaleSizes => sizes.iter().enumerate().any(|(rank, &size)| rank != culprit && size > 1),
            _ => !is_even,
        });
    }

    #[test]
    fn bucketed_all_reduce(ranks in 2..6u32, sizes in vec(size(), 0..12), cap in 1..12u64, dtype in dtype()) {
        let mut buckets: Vec<Vec<u64>> = Vec::new();
        for &size in &sizes {
            match buckets.last_mut().filter(|bucket| bucket.iter().sum::<u64>() + size <= cap) {
                Some(bucket) => bucket.push(size),
                None => buckets.push(vec![size]),
            }
        }
        let total = sizes.iter().sum::<u64>();
        let filled = |buckets: &[Vec<u64>]| buckets.iter().flatten().any(|&size| size > 0);
        holds(&Pattern::bucketed_all_reduce(ranks, &sizes, cap).dtype(dtype), |fault| match fault {
            Fault::LastBucket => filled(&buckets[..buckets.len().saturating_sub(1)]),
            Fault::OffsetByCap => filled(&buckets[buckets.len().min(total.div_ceil(cap) as usize)..]),
            Fault::PartlyBucketed => buckets.iter().any(|bucket| bucket.iter().filter(|&&size| size > 0).count() > 1),
            _ => total > 0,
        });
    }

    #[test]
    fn grid_groups(grid in (1..3u32, 1..4u32, 1..4u32), count in size(), culprit in any::<prop::sample::Index>()) {
        let (replicas, nodes, per_node) = grid;
        let ranks = replicas * nodes * per_node;
        let pattern = Pattern::grid_groups(replicas, nodes, per_node, count).culprit(culprit.index(ranks as usize) as u32);
        holds(&pattern, |fault| if fault == Fault::SwappedPhases { count > 0 } else { ranks > 1 });
    }

    #[test]
    fn nonblocking_group_end((counts, sizes) in counts().prop_flat_map(|counts| (Just(counts.clone()), vec(size(), counts.len()))), dtype in dtype()) {
        let (gathers, exchanges) = (sizes.iter().any(|&size| size > 0), counts.iter().flatten().any(|&count| count > 0));
        holds(&Pattern::nonblocking_group_end(&sizes, &counts).dtype(dtype), |fault| match fault {
            Fault::NoPollAfterGroup => exchanges,
            Fault::EventBeforePoll => gathers,
            Fault::CallInProgress => gathers && exchanges,
            _ => sizes.len() > 1,
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_file_and_the_builder_fill_the_same_buckets(sizes in vec(0..7u64, 0..60), cap in 1..12u64) {
        let mut file = load("examples/patterns/bucketed-all-reduce.sched");
        file.set("sizes", format!("{sizes:?}")).unwrap();
        file.set("cap", cap).unwrap();
        prop_assert_eq!(calls(&file), calls(&Pattern::bucketed_all_reduce(4, &sizes, cap).build().unwrap()));
    }
}
