//! One rule at a time.

use collcheck::{DifferenceKind, EquivOptions, Schedule, Verdict};

use crate::{differ, equiv, same, undecided};

/// Four ranks as a grid: `row` is 0 and 1, or 2 and 3, and `column` is 0 and 2, or 1 and 3.
fn grid(dtype: &str) -> String {
    format!(
        "ranks 4; comm row = split rank / 2; comm column = split rank % 2; comm solo = split rank
         comm three = split (rank < 3) - 1; buffer x {dtype} 8; buffer y {dtype} 8"
    )
}

fn reduce(comm: &str, op: &str) -> String {
    format!("all_reduce {comm} count=8 op={op} in=x out=x\n")
}

#[test]
fn reductions_may_be_regrouped() {
    for dtype in ["u8", "i32", "u64", "bf16", "f32"] {
        for op in ["sum", "prod", "min", "max"] {
            let (head, flat) = (grid(dtype), reduce("world", op));
            same(&head, &flat, &(reduce("row", op) + &reduce("column", op)));
            let scattered = format!(
                "reduce_scatter world count=2 op={op} in=x out=x[2 * rank..]
                 all_gather world count=2 in=x[2 * rank..] out=x"
            );
            same(&head, &flat, &scattered);
            let rooted = format!(
                "reduce world count=8 op={op} root=2 in=x out=x; broadcast world count=8 root=2 in=x out=x"
            );
            same(&head, &flat, &rooted);
        }
    }
}

#[test]
fn only_float_arithmetic_gets_the_note_on_rounding() {
    let notes = |dtype, op| {
        let found = equiv(&grid(dtype), &reduce("world", op), &(reduce("row", op) + &reduce("column", op)));
        found.to_string().contains("floats may round differently")
    };
    assert_eq!([notes("f32", "sum"), notes("f32", "max"), notes("i32", "sum")], [true, false, false]);
}

#[test]
fn sums_count_their_operands_and_extremes_do_not() {
    let twice = |op| reduce("world", op) + &reduce("row", op);
    same(&grid("i32"), &reduce("world", "max"), &twice("max"));
    same(&grid("f32"), &reduce("world", "max"), &(reduce("world", "max") + &reduce("world", "min")));
    for (dtype, op) in [("i32", "sum"), ("f32", "sum"), ("i64", "prod"), ("f64", "prod")] {
        differ(
            &grid(dtype),
            &reduce("world", op),
            &twice(op),
            "ranks 0-3, x[0..8]: counts every share 2 times as much",
        );
    }
}

#[test]
fn a_missing_share_is_named_under_every_operator() {
    for dtype in ["i8", "u32", "f8e5m2", "f32"] {
        for op in ["sum", "prod", "min", "max", "avg"] {
            let without = format!(
                "if rank < 3 {{ {} }}; broadcast world count=8 root=0 in=x out=x",
                reduce("three", op)
            );
            differ(&grid(dtype), &reduce("world", op), &without, "ranks 0-3, x[0..8]: lacks rank 3's share");
        }
    }
}

#[test]
fn averages() {
    let nested = reduce("row", "avg") + &reduce("column", "avg");
    same(&grid("f16"), &reduce("world", "avg"), &nested);
    assert_eq!(equiv(&grid("i32"), &reduce("world", "avg"), &nested).equivalent(), Some(false));
    let message = "ranks 0-3, x[0..8]: is reduced with `sum`, not `avg`, and so is 4 times as large";
    for dtype in ["i32", "f32"] {
        differ(&grid(dtype), &reduce("world", "avg"), &reduce("world", "sum"), message);
        same(&grid(dtype), &reduce("world", "avg"), &reduce("world", "avg").repeat(2));
    }
    same(&grid("f32"), &reduce("world", "sum"), &(reduce("world", "avg") + &reduce("world", "sum")));
    same(
        &grid("f32"),
        &(reduce("row", "sum") + &reduce("column", "avg")),
        &(reduce("column", "sum") + &reduce("row", "avg")),
    );
    // The sum of four copies of an integer can wrap.
    let copies = "broadcast world count=8 root=0 in=x out=x\n";
    same(&grid("f32"), copies, &(copies.to_owned() + &reduce("world", "avg")));
    assert_eq!(
        equiv(&grid("i32"), copies, &(copies.to_owned() + &reduce("world", "avg"))).equivalent(),
        Some(false)
    );
}

#[test]
fn operators_do_not_mix() {
    differ(
        &grid("i32"),
        &reduce("world", "sum"),
        &reduce("world", "max"),
        "ranks 0-3, x[0..8]: is reduced with `max`, not `sum`",
    );
    let (one, other) =
        (reduce("row", "sum") + &reduce("column", "max"), reduce("column", "max") + &reduce("row", "sum"));
    assert_eq!(equiv(&grid("f32"), &one, &other).equivalent(), Some(false));
}

#[test]
fn terms_that_differ_are_no_difference() {
    // Both hold the largest of rank 0's element and less, which is that element.
    let absorbed = "copy from=x to=y; all_reduce row count=8 op=min in=x out=x
        on 0 { copy from=y to=x }; all_reduce row count=8 op=max in=x out=x; broadcast world count=8 root=0 in=x out=x";
    let plain = "copy from=x to=y; broadcast world count=8 root=0 in=x out=x";
    undecided(&grid("i32"), plain, absorbed, "no input was found on which they differ");
}

#[test]
fn multiplicities_wrap_with_their_integers() {
    let times = |n| format!("for k in 0..{n} {{ {} }}", reduce("world", "sum"));
    same(&grid("u8"), &times(5), &times(6));
    assert_eq!(equiv(&grid("u8"), &times(4), &times(5)).equivalent(), Some(false));
    same(&grid("i64"), &times(33), &times(1000));
    differ(
        &grid("f64"),
        &times(1000),
        &times(1061),
        "ranks 0-3, x[0..8]: counts every share 2^122 times as much",
    );
}

#[test]
fn one_member_copies() {
    for op in ["sum", "prod", "avg"] {
        same(&grid("i32"), "copy from=x to=y", &format!("all_reduce solo count=8 op={op} in=x out=y"));
    }
    same(&grid("f32"), "copy from=x to=y", "all_gather_v solo counts=[8] in=x out=y");
    same(&grid("f32"), "copy from=x to=y", "all_to_all_v solo send_counts=[8] recv_counts=[8] in=x out=y");
    same(&grid("f32"), "copy from=y to=y", "all_reduce world count=0 in=x out=y");
}

#[test]
fn ranges_may_be_cut_and_rejoined() {
    let head = grid("i32");
    let staged = "buffer t i32 20; copy from=x[5..] to=t; copy from=x[..5] to=t[9..]
        all_reduce world count=14 in=t out=t; copy from=t[..3] to=x[5..]; copy from=t[9..14] to=x";
    same(&head, &reduce("world", "sum"), staged);
    same(
        &head,
        "buffer t i32 7; copy from=x[..7] to=t; copy from=t to=x[1..]",
        "for k in 0..7 { copy from=x[6 - k..7 - k] to=x[7 - k..] }",
    );
    differ(
        &head,
        "copy from=x[..4] to=y",
        "copy from=x[..4] to=y; on 2 { copy from=x[3..5] to=y[2..] }",
        "rank 2, y[2..4]: holds rank 2's `x[3..5]`, not rank 2's `x[2..4]`",
    );
}

#[test]
fn the_order_of_members_matters_to_a_gather_and_not_to_a_sum() {
    let head = grid("f32") + "; comm backward = [3, 2, 1, 0]";
    same(&head, &reduce("world", "sum"), &reduce("backward", "sum"));
    let gather = |comm| format!("all_gather {comm} count=2 in=x out=y");
    differ(
        &head,
        &gather("world"),
        &gather("backward"),
        "ranks 0-3, y[0..2]: holds rank 3's `x[0..2]`, not rank 0's `x[0..2]`",
    );
}

#[test]
fn scratch_memory_is_padding() {
    differ(
        &grid("f32"),
        "all_gather world count=2 in=x out=y",
        "buffer t f32 2; copy from=x[..2 - rank / 3] to=t; all_gather world count=2 in=t out=y",
        "ranks 0-3, y[7..8]: holds padding (rank 3's `t[1]`, which nothing wrote), not rank 3's `x[1]`",
    );
}

#[test]
fn a_compute_is_a_function_of_its_tag_and_what_it_reads() {
    let (head, plain) = (grid("f32"), "compute tag=f[1] read=x write=y");
    same(&head, plain, "compute tag=f[1] read=[x[..3], x[3..3], x[3..]] write=y stream=other");
    same(
        &head,
        plain,
        "buffer t f32 9; copy from=x to=t[1..]; compute tag=f[1] read=t[1..] write=t[..8]; copy from=t[..8] to=y",
    );
    let message =
        "rank 0, y[0..8]: holds rank 0's result [0..8] of `f[2]`, not rank 0's result [0..8] of `f[1]`";
    differ(&head, plain, "compute tag=f[2] read=x write=y", message);
    // Neither end of what it reads differs.
    let message = "rank 0, y[0..8]: comes from `f[1]` on rank 0, whose input holds rank 0's `x[4]`, not rank 0's `x[3]`";
    differ(&head, plain, "compute tag=f[1] read=[x[..3], x[4..5], x[4..]] write=y", message);
    assert_eq!(
        equiv(&head, plain, &format!("{plain}; compute tag=f[1] read=y write=y")).equivalent(),
        Some(false)
    );
    undecided(&head, plain, "compute tag=f[1] read=x write=[y[..4], y[4..]]", "no input was found");
}

#[test]
fn a_difference_is_traced_to_the_first_compute_that_reads_it() {
    let train = |skipped| {
        format!(
            "for step in 0..6 {{
               compute tag=backward[step] read=y write=x
               if step == {skipped} {{ {} }} else {{ {} }}
               compute tag=update read=[y, x] write=y
             }}",
            reduce("row", "max"),
            reduce("world", "max")
        )
    };
    let found = equiv(&grid("f32"), &train(9), &train(2));
    assert!(
        found.differences()[1]
            .message
            .ends_with("comes from `update` on rank 0, whose input lacks the shares of ranks 2 and 3"),
        "{found}"
    );
}

#[test]
fn what_has_no_name_proves_nothing() {
    let (head, untagged) = (grid("f32"), "compute read=y write=x\n".to_owned());
    let (flat, nested) =
        (untagged.clone() + &reduce("world", "sum"), untagged.clone() + &reduce("row", "sum"));
    undecided(
        &head,
        &flat,
        &(nested.clone() + &reduce("column", "sum")),
        "depends on a `compute` without a tag",
    );
    differ(&head, &flat, &nested, "ranks 0 and 1, x[0..8]: lacks the shares of ranks 2 and 3");
    same(&head, &flat, &flat);
    same(&head, "copy from=y to=x", &(untagged + "copy from=y to=x; compute read=x"));

    let private = "all_reduce world count=8 out=x";
    undecided(&head, private, &format!("sync; {private}"), "depends on the private memory of a call");
    assert_eq!(equiv(&head, &reduce("world", "sum"), private).equivalent(), Some(false));
    same(&head, "copy from=x to=x", "all_reduce world count=8 in=x; all_gather world count=3");
}

#[test]
fn declarations_must_agree() {
    differ(
        "ranks 2",
        "buffer x f32 8",
        "buffer x f32 8 + 4 * rank",
        "rank 1, x[8..12]: the buffer has 12 elements, not 8 elements",
    );
    differ(
        "ranks 2",
        "buffer x f32 8",
        "buffer x bf16 8",
        "ranks 0 and 1, x[0..8]: is declared as bf16, not f32",
    );
    assert_eq!(
        equiv("ranks 1", "buffer x u8 1", "buffer x i8 1").differences()[0].kind,
        DifferenceKind::Dtype
    );
    differ(
        "ranks 1",
        "buffer x i32 2",
        "buffer x i32 2 = 0",
        "rank 0, x[0..2]: holds 0, not rank 0's `x[0..2]`",
    );
    same(
        "ranks 2",
        "buffer x f32 0; buffer y i32 3 = i",
        "buffer y i32 3 = i; buffer z f32 1; buffer x f32 0",
    );
}

#[test]
fn chosen_buffers_alone_are_compared() {
    let [first, second] = ["copy from=x to=y; copy from=x to=x", "sync"]
        .map(|body| Schedule::parse(&format!("{}\n{body}", grid("f32"))).unwrap());
    let on = |name| first.equiv_with(&second, &EquivOptions::new().buffers([name]));
    assert_eq!([on("x").unwrap().equivalent(), on("y").unwrap().equivalent()], [Some(true), Some(false)]);
    assert_eq!(on("z").unwrap_err().message(), "there is no buffer `z`");
}

#[test]
fn a_proof_says_what_it_leaves_out() {
    let (first, flat) = ("buffer out f32 8; all_reduce world count=8 in=x out=out\n", reduce("world", "sum"));
    let compared = |first: &str, options: EquivOptions| {
        let [first, second] =
            [first, &flat].map(|body| Schedule::parse(&format!("{}\n{body}", grid("f32"))).unwrap());
        first.equiv_with(&second, &options).unwrap()
    };
    let through_scratch = compared(&format!("{first} copy from=out to=x"), EquivOptions::new());
    through_scratch.assert_equivalent();
    assert!(through_scratch.to_string().contains("not compared: `out`, which the first schedule writes"));

    let with_a_result = first.to_owned() + &flat;
    assert_eq!(compared(&with_a_result, EquivOptions::new()).equivalent(), None);
    compared(&with_a_result, EquivOptions::new().buffers(["x"])).assert_equivalent();
    assert_eq!(compared(&with_a_result, EquivOptions::new().buffers(["y"])).equivalent(), None);
}

#[test]
fn a_result_that_depends_on_the_order_of_a_run_is_never_proved() {
    let (head, last) = (grid("f32") + "; buffer z f32 8", "copy from=y to=z");
    for earlier in [
        "spawn t { copy from=x to=z }",
        "spawn t { copy from=x to=z stream=s }; sync_device",
        "copy from=x to=z stream=s; record e stream=s; spawn t { record e stream=other }; wait e",
        "copy from=x to=z stream=s; sync stream=s timeout=1",
        "reduce world count=8 root=2 in=x out=z stream=s",
    ] {
        let found = equiv(&head, last, &format!("{earlier}; {last}"));
        assert_eq!((found.equivalent(), found.reports()[1].verdict()), (Some(false), Verdict::Invalid));
    }
}

#[test]
fn verdicts() {
    let (head, grouped) = (
        grid("f32"),
        "group { send row peer=(1 - row.rank) count=8 in=x; recv row peer=(1 - row.rank) count=8 out=y }",
    );
    let ungrouped = grouped.trim_start_matches("group {").trim_end_matches('}');
    let found = equiv(&head, ungrouped, grouped);
    found.assert_equivalent();
    assert!(found.to_string().contains("the first schedule is `may-hang`"), "{found}");

    let racing = "copy from=x to=y; copy from=y to=x stream=other";
    for (body, verdict) in [("on 0 { all_reduce world count=1 }", Verdict::Hangs), (racing, Verdict::Invalid)]
    {
        for found in [equiv(&head, body, body), equiv(&head, body, grouped)] {
            assert_eq!((found.equivalent(), found.reports()[0].verdict()), (Some(false), verdict));
        }
    }
}

#[test]
fn threads_are_followed_and_failures_are_not() {
    let (head, flat) = (grid("i32"), reduce("world", "sum"));
    let threaded = format!("spawn t {{ {} }}; join t; {}", reduce("row", "sum"), reduce("column", "sum"));
    same(&head, &flat, &threaded);
    // It finishes only if all ranks' threads take their turns alike.
    let halves = "all_reduce world count=4 in=x out=x; all_reduce twin count=4 in=x[4..] out=x[4..]";
    let either = "if rank == 0 { spawn t { all_reduce twin count=4 in=x[4..] out=x[4..] } }
        all_reduce world count=4 in=x out=x; if rank > 0 { all_reduce twin count=4 in=x[4..] out=x[4..] }";
    equiv(&format!("{head}; comm twin = split 0"), either, halves).assert_equivalent();
    for failure in ["abort world", "sync; host_barrier world; on 3 { crash }"] {
        undecided(&head, &flat, &(flat.clone() + failure), "a rank crashes or aborts");
    }
}

#[test]
fn whether_ranks_share_a_function_is_left_open() {
    let (head, share) = (grid("f32"), "broadcast world count=8 root=0 in=y out=y");
    let everywhere = reduce("world", "sum") + "compute tag=f read=x write=y\n";
    undecided(
        &head,
        &everywhere,
        &(everywhere.clone() + share),
        "they differ if a `compute` depends on its rank",
    );
    for read in ["read=x", "read=[x[..0]]", ""] {
        let own = format!("compute tag=f {read} write=y\n");
        assert_eq!(equiv(&head, &own, &(own.clone() + share)).equivalent(), Some(false));
    }
}
