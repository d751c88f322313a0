//! Pairs whose compared buffers are the same, and which are no pass all the same.

use crate::{equiv, same, undecided};

const HEAD: &str = "ranks 2; buffer x f32 4";
const SUM: &str = "all_reduce world count=4 in=x out=x";

#[test]
fn calls_must_write_something_that_is_compared() {
    let (sum, max) = ("all_reduce world count=4 in=x", "all_reduce world count=4 in=x op=max");
    for (first, second) in [(sum, max), (sum, sum), ("", "")] {
        undecided(HEAD, first, second, "neither schedule writes a buffer that was compared");
    }
}

#[test]
fn a_renamed_result_is_no_proof_and_scratch_memory_is_no_obstacle() {
    let filled = "compute tag=fill write=x";
    let into = |name| format!("buffer {name} f32 4; {filled}; all_reduce world count=4 in=x out={name}");
    undecided(HEAD, &into("y"), &into("z"), "leaves a result in `y`");
    same(HEAD, &format!("{}; copy from=y to=x", into("y")), &format!("{filled}; {SUM}"));
}

#[test]
fn a_rewrite_may_not_add_a_hang() {
    let [send, recv] = ["send world peer=(1 - rank) count=1", "recv world peer=(1 - rank) count=1"];
    let (safe, lucky) = (format!("{SUM}; group {{ {send}; {recv} }}"), format!("{SUM}; {send}; {recv}"));
    let added = equiv(HEAD, &safe, &lucky);
    assert!(added.equivalent() == Some(false) && added.to_string().contains("error[deadlock]"), "{added}");
    equiv(HEAD, &lucky, &safe).assert_equivalent();
    same(HEAD, &lucky, &format!("{lucky}; sync"));

    // Once connected, it needs `buffering` alone.
    let connected = format!("all_to_all world count=1; {lucky}");
    equiv(HEAD, &lucky, &connected).assert_equivalent();
    assert_eq!(equiv(HEAD, &connected, &lucky).equivalent(), Some(false));

    let assuming = format!("assume buffering; {connected}");
    same(HEAD, &assuming, &connected);
    assert!(
        equiv(HEAD, &safe, &assuming).to_string().contains("only the second schedule assumes `buffering`")
    );
}

#[test]
fn a_compute_that_reads_nothing_may_give_new_data_each_time() {
    let head = "ranks 2; buffer x f32 4; buffer w f32 4; buffer batch f32 4";
    let step = "compute tag=opt read=[w, x] write=w";
    let pair = |bwd: &str| {
        let sum = format!("compute tag=bwd {bwd} write=x; {SUM}");
        (format!("for k in 0..3 {{ {sum}; {step} }}"), format!("{sum}; for k in 0..3 {{ {step} }}"))
    };
    let (each_time, once) = pair("");
    undecided(head, &each_time, &once, "such as `bwd`, gives new data each time");
    undecided(head, &once, &each_time, "such as `bwd`, gives new data each time");
    same(head, &each_time, &format!("{each_time}; sync"));
    let (each_time, once) = pair("read=batch");
    same(head, &each_time, &once);
}

#[test]
fn a_put_writes_its_window() {
    let puts = "buffer inbox f32 4; register world window=x; register world window=inbox
        put world peer=(1 - rank) count=4 in=x out=inbox; wait_signal world peer=(1 - rank)";
    same(HEAD, puts, &format!("{puts}; sync"));
    undecided(HEAD, &format!("{puts}; {SUM}"), SUM, "leaves a result in `inbox`");
}
