//! Many elements, many ranks and long chains. Each must fit a budget of steps that is in
//! proportion to its calls, so no test here depends on a clock.

use collcheck::{EquivOptions, Equivalence, Schedule};

fn within(steps: u64, head: &str, first: &str, second: &str) -> Equivalence {
    let [first, second] = [first, second].map(|body| Schedule::parse(&format!("{head}\n{body}")).unwrap());
    first.equiv_with(&second, &EquivOptions::new().budget(steps)).unwrap()
}

const GRID: &str =
    "ranks 1024; comm node = split rank / 8; comm rail = split rank % 8; let n = 1_000_000_000";

#[test]
fn a_thousand_ranks_share_their_terms() {
    let head = format!("{GRID}; buffer x f32 1024 * n");
    let flat = "all_reduce world count=(1024 * n) in=x out=x";
    let levels = "reduce_scatter node count=(128 * n) in=x out=x[128 * n * node.rank..]
        all_reduce rail count=(128 * n) in=x[128 * n * node.rank..] out=x[128 * n * node.rank..]
        all_gather node count=(128 * n) in=x[128 * n * node.rank..] out=x";
    within(300_000, &head, flat, levels).assert_equivalent();

    let gather = "all_gather world count=n in=x[n * rank..] out=x";
    let levels = "all_gather node count=n in=x[n * rank..] out=x[n * (rank - node.rank)..]
        all_gather rail count=(8 * n) in=x[n * (rank - node.rank)..] out=x";
    within(300_000, &head, gather, levels).assert_equivalent();

    let pairs: String =
        (0..10).map(|k| format!("comm p{k} = split rank - rank / {0} % 2 * {0}\n", 1 << k)).collect();
    let doubling: String =
        (0..10).map(|k| format!("all_reduce p{k} count=(1024 * n) in=x out=x\n")).collect();
    within(600_000, &format!("{head}\n{pairs}"), flat, &doubling).assert_equivalent();
}

#[test]
fn one_missing_share_of_a_thousand_is_found() {
    for (dtype, op) in
        [("f32", "sum"), ("f32", "max"), ("u8", "min"), ("i32", "prod"), ("bf16", "prod"), ("i8", "avg")]
    {
        let head = format!("{GRID}; comm most = split (rank != 901) - 1; buffer x {dtype} n");
        let reduce = |comm| format!("all_reduce {comm} count=n op={op} in=x out=x");
        let second =
            format!("if rank != 901 {{ {} }}; broadcast world count=n root=0 in=x out=x", reduce("most"));
        let found = within(20_000_000, &head, &reduce("world"), &second);
        let expected = (dtype != "i8").then_some("ranks 0-1023, x[0..1000000000]: lacks rank 901's share");
        // A sum of i8 divided by 1,023 or by 1,024 is always 0.
        assert_eq!(
            found.differences().first().map(|difference| difference.message.as_str()),
            expected,
            "{found}"
        );
    }
}

#[test]
fn one_missing_result_of_a_thousand_shows_through_a_maximum() {
    let head =
        format!("{GRID}; comm most = split (rank != 901) - 1; buffer x f32 n; compute tag=f read=x write=x");
    let second = "if rank != 901 { all_reduce most count=n op=max in=x out=x }; broadcast world count=n root=0 in=x out=x";
    let found = within(20_000_000, &head, "all_reduce world count=n op=max in=x out=x", second);
    assert_eq!(found.differences()[0].message, "ranks 0-1023, x[0..1000000000]: lacks rank 901's share");
}

const SMALL: &str = "ranks 6; comm row = split rank / 2; comm column = split rank % 2";

fn chain(steps: u32, body: &str) -> String {
    format!("for step in 0..{steps} {{ {body} }}")
}

#[test]
fn long_chains_neither_recurse_nor_grow() {
    for (dtype, op) in [("f32", "sum"), ("f32", "avg"), ("i64", "sum"), ("i64", "prod"), ("f32", "max")] {
        let head = format!("{SMALL}; buffer x {dtype} 4");
        let reduce = |comm| format!("all_reduce {comm} count=4 op={op} in=x out=x;");
        for compute in ["", "compute tag=f read=x write=x"] {
            let (flat, nested) = (reduce("world") + compute, reduce("row") + &reduce("column") + compute);
            within(10_000_000, &head, &chain(2000, &flat), &chain(2000, &nested)).assert_equivalent();
        }
    }
}

#[test]
fn a_difference_at_the_start_of_a_long_chain_is_found() {
    let (head, step) = (
        format!("{SMALL}; buffer x f32 4"),
        "all_reduce world count=4 in=x out=x; compute tag=f read=x write=x",
    );
    let first = chain(10_000, step);
    let found =
        within(100_000_000, &head, &first, &format!("on 3 {{ copy from=x[..1] to=x[1..] }}; {first}"));
    assert!(
        found.differences()[0]
            .message
            .contains("whose input lacks rank 3's `x[1]`, and has rank 3's `x[0]` instead"),
        "{found}"
    );
}

#[test]
fn a_sum_that_grows_at_every_step_costs_no_more_than_its_steps() {
    let head = format!("{SMALL}; buffer x i64 4");
    let step = |reduce| format!("if rank > 0 {{ compute tag=next[step] write=x }}; {reduce}");
    let flat = step("all_reduce world count=4 in=x out=x");
    let nested = step("all_reduce row count=4 in=x out=x; all_reduce column count=4 in=x out=x");
    within(10_000_000, &head, &chain(5000, &flat), &chain(5000, &nested)).assert_equivalent();
}

#[test]
fn past_the_budget_there_is_no_answer() {
    let head = format!("{GRID}; buffer x f32 1024 * n; buffer y f32 1024 * n");
    let exchange = "all_to_all world count=n in=x out=y";
    let found = within(100_000, &head, exchange, &format!("sync; {exchange}"));
    assert!(
        found.equivalent().is_none() && found.to_string().contains("more than the budget of 100000 steps"),
        "{found}"
    );
}
