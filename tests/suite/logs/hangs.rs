//! What a log shows of a hang: the lines of NCCL's watchdog, of `fr_trace` and of NCCL's RAS.

use super::*;
use serde_json::json;

fn time_out(rank: u32, elements: u32) -> String {
    format!(
        "[rank{rank}]:[E105 04:22:00.1 ProcessGroupNCCL.cpp:600] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, NumelIn={elements}, NumelOut={elements}, Timeout(ms)=600000) ran for 600010 milliseconds before timing out.\n"
    )
}

fn dump_signal(rank: u32, sender: u32, called: u32) -> String {
    format!(
        "[rank{rank}]:[E105 04:22:00.1 ProcessGroupNCCL.cpp:1800] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout from  rank {sender} and we will try our best to dump the debug info. Last enqueued NCCL work: {called}, last completed NCCL work: 8.\n"
    )
}

#[test]
fn ranks_that_all_joined_are_not_taken_for_the_whole_job() {
    text_of(time_out(0, 64) + &time_out(1, 64))
        .says("The 2 ranks in the log are in the same place")
        .says("cannot tell a missing rank from a stalled network")
        .omits("never");
}

#[test]
fn one_ranks_line_names_its_collective_and_accuses_nobody() {
    for rank in [0, 40] {
        let hang = &report_of(time_out(rank, 64))["hang"];
        let summary = format!(
            "Rank {rank} is waiting in all_reduce #9, and no other rank says how far it got"
        );
        assert_eq!(
            json!([hang["summary"], hang["suspects"]]),
            json!([summary, []])
        );
    }
}

#[test]
fn a_wait_in_a_barrier_may_be_for_a_slow_rank() {
    text_of(time_out(1, 1) + &time_out(2, 1))
        .says("whether rank 0 joined")
        .says("may only be slow")
        .omits("--silence-timeout");
}

#[test]
fn a_dump_signal_names_the_rank_that_timed_out_and_does_not_accuse_it() {
    for called in [8, 10] {
        let hang = &report_of(dump_signal(0, 2, called))["hang"];
        assert!(
            hang["summary"]
                .as_str()
                .unwrap()
                .starts_with("Rank 2 timed out")
        );
        assert_eq!(json!([hang["suspects"], hang["unknown"]]), json!([[], [1]]));
    }
}

#[test]
fn a_dump_signal_shows_every_rank_that_had_not_made_the_call() {
    let log = time_out(1, 64) + &dump_signal(0, 1, 8) + &dump_signal(2, 1, 8);
    assert_eq!(report_of(log)["hang"]["suspects"], json!([0, 2]));
}

#[test]
fn the_stack_of_the_failed_collective_gives_the_waiting_line() {
    let stack = "[rank1]:[E105 04:22:00.2 ProcessGroupNCCL.cpp:700] Stack trace of the failed collective: \n#0 all_reduce from /env/site-packages/torch/distributed/distributed_c10d.py:2900\n#1 average from /job/stats.py:14\n\n";
    text_of(time_out(1, 64) + stack).says("/job/stats.py:14 in average, in all_reduce #9");
}

#[test]
fn an_exception_after_a_ranks_time_out_is_aftermath() {
    let exception = traceback("[rank1]: ", &["/job/a.py"], "FileNotFoundError: weights.pt");
    text_of(time_out(1, 64) + &exception)
        .says("Aftermath  FileNotFoundError followed the time-out on rank 1")
        .omits("reason of its own");
    text_of(exception + &time_out(0, 64)).says("Failed     rank 1: FileNotFoundError");
}

#[test]
fn a_stuck_watchdog_is_no_time_out_of_a_collective() {
    let stuck = |rank: u32| {
        format!(
            "[E ProcessGroupNCCL.cpp:1300] [PG 0 Rank {rank}] Heartbeat monitor timed out! Process will be terminated after dumping debug info.\n"
        )
    };
    let report = report_of(stuck(3) + &stuck(1));
    assert_eq!(each(&report["warnings"], "code"), json!(["watchdog-stuck"]));
    assert_eq!(report["warnings"][0]["ranks"], json!([3, 1]));
    assert_ne!(report["next"], MEMCHECK_NEXT);
}

fn traced(group: &str, members: &str, problem: &str) -> String {
    let heading = if problem.starts_with("missing") {
        "Not all ranks joining collective, sequence number: 5"
    } else {
        "Collective sequence number: 5 has errors"
    };
    format!(
        "{heading}\ngroup info: {group}\ncollective: nccl:all_reduce\nexpected ranks: {members}\n{problem}\ncollective state: scheduled\n"
    )
}

#[test]
fn fr_traces_missing_rank_is_no_suspect_if_it_waits_in_another_group() {
    let log = traced("3:tp", "{0, 1}", "missing ranks: {1}")
        + &traced("4:dp", "{1, 2}", "missing ranks: {2}");
    text_of(&log).says("HANG  Rank 2 never joined all_reduce #5 in group 4");
    assert_eq!(report_of(log)["hang"]["suspects"], json!([2]));
}

#[test]
fn fr_traces_culprits_are_suspects_only_if_they_are_the_fewer() {
    let culprit = |rank: u32| format!("Culprit rank {rank}; Error type: SIZE_OR_SYNTAX_MISMATCH, ");
    for (culprits, suspects) in [
        (culprit(2), json!([2])),
        (culprit(1) + &culprit(2), json!([])),
    ] {
        let log = traced(
            "0:default_pg",
            "{0, 1, 2}",
            &format!("error msg: {culprits}"),
        );
        assert_eq!(report_of(log)["hang"]["suspects"], suspects);
    }
}

#[test]
fn fr_traces_word_on_a_receive_accuses_nobody() {
    let receive =
        traced("3:pp", "{0, 1, 2}", "missing ranks: {0, 1}").replace("all_reduce", "recv 2<-1");
    let log = receive + &traced("4:tp", "{2, 3}", "missing ranks: {2}");
    assert_eq!(report_of(log)["hang"]["suspects"], json!([2]));
}

#[test]
fn an_older_fr_trace_is_read_too() {
    let log = "Not all ranks joining collective 5 at entry 4\ngroup info: 0:default_pg\ncollective: nccl:all_reduce\nmissing ranks: {1}\nexpected ranks: 3\n";
    text_of(log)
        .says("Rank 1 never joined all_reduce #5")
        .says("ranks 0 and 2");
}

#[test]
fn a_collective_that_fr_trace_shows_as_completed_is_no_hang() {
    let log = log_fixture("fr-trace").replace("scheduled", "completed");
    assert_eq!(report_of(log)["hang"], json!(null));
}

#[test]
fn ras_makes_suspects_of_the_ranks_behind_and_not_of_those_ahead() {
    let behind = log_fixture("nccl-ras");
    assert_eq!(report_of(&behind)["hang"]["suspects"], json!([6]));
    let ahead = behind.replace("operation 90", "operation 94");
    assert_eq!(report_of(&ahead)["hang"]["suspects"], json!([]));
    text_of(ahead).says("7 ranks have not launched reduce_scatter #94, which rank 6 has");
}

#[test]
fn a_rank_in_one_of_rass_smaller_communicators_is_not_taken_for_the_jobs() {
    let of_half = log_fixture("nccl-ras").replace("1          8        8", "1         16       16");
    assert_eq!(report_of(&of_half)["hang"]["suspects"], json!([]));
    text_of(of_half)
        .says("HANG")
        .says("among the ranks of communicator #0-0");
}

#[test]
fn ras_names_a_rank_that_does_not_answer() {
    let log = "#0-0 (00c0ffee12345678) INCOMPLETE\n  Missing communicator data from 1 rank\n  Rank 3 -- GPU 3 managed by process 51 on node 192.0.2.2\n\n";
    text_of(log).says("HANG  NCCL's RAS shows that rank 3 has stopped answering");
}
