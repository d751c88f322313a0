//! `collcheck reproduce`, and with it the model's rules held to real NCCL.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::device::{Device, Ran};

const SEND_FIRST: &str = "ranks 2\nall_to_all world count=1\nsend world peer=(1 - rank) count=8\nrecv world peer=(1 - rank) count=8";

fn reproduce(device: &Device, schedule: &str, flags: &str) -> Ran {
    fs::write(device.path("job.sched"), schedule).unwrap();
    let mut command = device.collcheck(&format!("reproduce job.sched --format=json {flags}"));
    Ran::of(command.arg("--nccl-library").arg(&device.library))
}

#[track_caller]
pub fn shows(schedule: &str, flags: &str, outcome: &str, telltale: &str) {
    let ran = reproduce(&Device::newest(), schedule, flags);
    let is_shown = ran.status == 1 && ran.report["reproduced"] == true && ran.report["outcome"] == outcome;
    let told = format!("{} {}", ran.report["settings"], ran.report["notes"]);
    assert!(is_shown && told.contains(telltale), "{:#}\n{}", ran.report, ran.stderr);
}

/// A `safe` one must finish, and any other must show its finding.
macro_rules! rules {
    ($($name:ident: $status:literal $outcome:literal,)*) => {$(
        #[test]
        #[ignore = "needs NCCL: run tests/run"]
        fn $name() {
            let path = Path::new("tests/rules").join(stringify!($name).replace('_', "-")).with_extension("sched");
            let ran = reproduce(&Device::newest(), &fs::read_to_string(path).unwrap(), "");
            assert!(ran.status == $status && ran.report["outcome"] == $outcome, "{:#}\n{}", ran.report, ran.stderr);
        }
    )*

        #[test]
        fn every_rule_is_run_and_named_in_the_manual() {
            let page = fs::read_to_string("docs/reference/model.md").unwrap();
            $(assert!(page.contains(&format!("`{}`", stringify!($name).replace('_', "-"))), stringify!($name));)*
            assert_eq!(fs::read_dir("tests/rules").unwrap().count(), [$($status),*].len());
        }
    };
}

#[test]
fn every_way_to_break_a_rule_still_fits_the_source() {
    let breaks = fs::read_to_string("scripts/broken-rules.toml").unwrap();
    let values = |key| {
        let texts = breaks.lines().filter_map(move |line| line.strip_prefix(key));
        texts.map(|text| serde_json::from_str::<String>(text).unwrap())
    };
    for (file, old) in values("file = ").zip(values("old = ")) {
        assert!(fs::read_to_string(&file).unwrap().contains(&old), "{file} no longer has `{old}`");
    }
}

rules! {
    abort_does_not_stop_a_wait_for_a_signal: 1 "hung",
    abort_of_an_unfinished_split_leaves_the_parent_busy: 1 "failed",
    abort_returns_when_its_peers_have_ended: 0 "finished",
    abort_waits_for_its_peers: 1 "hung",
    aborting_shrink_stops_the_parent: 0 "finished",
    all_reduce_waits_for_every_member: 1 "hung",
    all_to_all_met_by_messages: 0 "finished",
    barrier_lets_data_arrive_before_an_abort: 0 "finished",
    blocking_and_nonblocking_in_one_group: 1 "hung",
    broadcast_root_goes_ahead: 0 "finished",
    broadcast_waits_for_a_relay: 1 "hung",
    broadcast_waits_for_its_root: 1 "hung",
    call_before_the_poll: 1 "failed",
    capture_holds_the_host: 1 "hung",
    collectives_must_agree: 1 "hung",
    collectives_must_be_grouped_alike: 1 "hung",
    compute_waits_behind_a_kernel: 1 "hung",
    copy_overtakes_a_launch_whose_poll_timed_out: 1 "finished",
    crash_drops_what_is_on_its_way: 1 "hung",
    deregister_ahead_of_a_put: 1 "failed",
    destroy_waits_for_every_member: 1 "hung",
    eight_messages_fit_on_a_link: 0 "finished",
    eight_peers_share_a_batch: 0 "finished",
    empty_collective_is_dropped: 0 "finished",
    empty_part_is_a_message: 1 "failed",
    empty_recv_waits_on_the_network: 1 "hung",
    first_collective_holds_the_host: 1 "hung",
    first_messages_grouped_on_one_side: 1 "failed",
    full_queue_holds_the_host: 1 "hung",
    gather_leaves_other_links_alone: 0 "finished",
    group_is_one_launch: 0 "finished",
    group_takes_communicators_in_any_order: 1 "hung",
    grouped_abort_of_a_launch_on_two_communicators: 1 "hung",
    grouped_aborts_stop_all_first: 0 "finished",
    groups_need_not_name_communicators_alike: 0 "finished",
    init_waits_for_every_member: 1 "hung",
    kernels_keep_communicator_order: 1 "hung",
    kernels_keep_stream_order: 1 "hung",
    kernels_run_in_launch_order: 1 "hung",
    large_messages_fill_a_link: 1 "hung",
    lone_collective_is_a_copy: 0 "finished",
    lone_send_to_itself: 1 "failed",
    many_peers_in_one_group: 1 "hung",
    messages_must_agree: 1 "hung",
    new_link_holds_the_host: 1 "hung",
    nine_messages_fill_a_link: 1 "hung",
    nonblocking_launch_returns_at_once: 0 "finished",
    one_sided_calls_of_a_group_go_in_order: 1 "hung",
    poll_waits_for_the_background: 1 "hung",
    recv_waits_for_its_send: 1 "hung",
    register_waits_for_every_member: 1 "hung",
    replay_does_not_connect: 0 "finished",
    replayed_signals_are_counted_apart: 1 "hung",
    replays_keep_communicator_order: 1 "hung",
    revoke_stops_the_work: 0 "finished",
    root_outside_the_communicator: 1 "failed",
    second_send_of_a_group_waits_for_the_first_recv: 1 "hung",
    send_to_a_destroyed_peer: 1 "hung",
    send_waits_without_buffering: 1 "hung",
    shared_thread_destroys_one_communicator_at_a_time: 1 "hung",
    shared_thread_finalizes_in_a_group: 0 "finished",
    shared_thread_finalizes_one_rank_at_a_time: 1 "hung",
    shared_thread_makes_one_call_at_a_time: 1 "hung",
    shrink_that_leaves_nobody_out: 1 "failed",
    split_of_a_blocking_parent_never_times_out: 1 "hung",
    splits_in_opposite_orders: 1 "failed",
    stray_send_shifts_an_all_to_all: 3 "finished",
    teardown_waits_for_a_live_graph: 1 "hung",
    teardown_waits_for_the_device: 1 "hung",
    threads_go_in_any_order: 1 "hung",
    unordered_copy_is_a_race: 1 "finished",
    wait_follows_its_record: 1 "hung",
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn each_favour_is_withheld_for_real() {
    shows(SEND_FIRST, "", "hung", "larger");
    let crossed = fs::read_to_string("tests/cases/crossed-streams.sched").unwrap();
    shows(&crossed, "--assume async-host", "hung", "1 kernel at a time, in launch order");
    shows(&crossed, "--assume concurrency", "hung", "connect at first use");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_collective_that_is_already_connected_can_hold_the_host() {
    let call = "broadcast world root=0 count";
    let schedule = format!(
        "ranks 2; assume buffering, concurrency; {call}=8; on 1 {{ {call}=0 }}
        on 0 {{ {call}=4; host_barrier world }}; on 1 {{ host_barrier world; {call}=4 }}"
    );
    shows(&schedule, "", "hung", "rank 1 is in `host_barrier world`");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn threads_and_kernels_go_in_the_witness_s_order() {
    let comms = "ranks 2\ncomm a = [0, 1]\ncomm b = [0, 1]";
    let threads = format!("{comms}\nspawn t {{ all_reduce a count=4 }}\nall_reduce b count=4\njoin t");
    shows(&threads, "--assume async-host", "hung", "thread is held back");
    let streams = format!("{comms}\nall_reduce a count=4 stream=s\nall_reduce b count=4");
    shows(&streams, "--slots 1", "hung", "stream is held back");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_race_leaves_other_values() {
    let race = "ranks 2\nbuffer x f32 4 = rank + 1\nbuffer y f32 4\nall_reduce world count=4 in=x out=x stream=s\ncopy from=x to=y";
    shows(race, "", "finished", "element 0 of `y` is 3.0 in the first, and 1.0 in the second");
    let freed = race.replace("copy from=x to=y", "free x");
    shows(&freed, "", "finished", "of `x` is");
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn the_log_is_nccl_s_and_replaces_no_other() {
    let device = Device::newest();
    for _ in 0..2 {
        assert_eq!(reproduce(&device, SEND_FIRST, "--log nccl.log").status, 1);
    }
    let log = fs::read_to_string(device.path("nccl.log")).unwrap();
    assert_eq!(log.matches("Init COMPLETE").count(), 2, "one run of two ranks:\n{log}");
    fs::write(device.path("cluster.log"), &log[log.find('\n').unwrap()..]).unwrap();
    assert_eq!(reproduce(&device, SEND_FIRST, "--log cluster.log").status, 2);
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn what_cannot_be_run_is_no_answer() {
    let device = Device::newest();
    for (flags, reason) in [("--ranks 17", "more than 16 ranks"), ("--memory-limit 1KiB", "--memory-limit")] {
        let ran = reproduce(&device, "ranks 2\non 0 { all_reduce world count=4096 }", flags);
        assert!(
            ran.status == 3 && ran.report["undecided"].as_str().unwrap().contains(reason),
            "{:#}",
            ran.report
        );
    }
}

/// CUDA's own headers are not in NCCL's wheel, so `cuda/` declares what the program and nccl.h use.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn the_c_program_compiles_against_nccl_s_header() {
    let device = Device::newest();
    let headers = device.library.ancestors().nth(2).unwrap().join("include");
    let hostile = "ranks 2\nsend world peer=(1 - rank) count=1 at=\"*/ a.py:1: @RANKS@ \\\\\"".to_owned();
    let newer =
        "ranks 3\nbuffer x f32 8\ncomm a = [0, 1]\ncomm b = grow a with [2]\ninit b; register b window=x
        begin_capture g mixing=0; put b peer=0 count=1 in=x[7..8] out=x[rank..rank + 1]; end_capture g
        replay g; destroy_graph g; signal b peer=0; wait_signal b peer=0 count=2
        deregister b window=x; revoke b; begin_capture left_open"
            .to_owned();
    let files = ["tests/frozen/schedule-1.sched", "tests/frozen/schedule-1-recovery.sched"];
    for schedule in files.map(|path| fs::read_to_string(path).unwrap()).into_iter().chain([hostile, newer]) {
        let ran = reproduce(&device, &schedule, "--emit-c job.c --memory-limit 0");
        assert_eq!(ran.report["program"], "job.c", "{}", ran.stderr);
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Werror", "-fsyntax-only", "-Itests/nccl/cuda", "-I"]).arg(&headers);
        let compiled = compiler.arg(device.path("job.c")).output().unwrap();
        assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    }
}

#[test]
#[ignore = "needs NCCL: run tests/run"]
fn a_warm_up_does_not_queue_behind_the_schedules_kernels() {
    let schedule = "ranks 3; assume async-host; comm a = [0, 1]; comm b = [1, 2]
        on 0 { host_barrier world; all_reduce a count=4 }
        on 1 { all_reduce a count=4; init b; host_barrier world }
        on 2 { init b; host_barrier world }";
    let ran = reproduce(&Device::newest(), schedule, "");
    assert!(ran.status == 0 && ran.report["outcome"] == "finished", "{:#}", ran.report);
}
