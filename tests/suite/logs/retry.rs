//! Whether a log says to start its job again.

use super::{ILLEGAL_ACCESS, log_fixture, report_of, text_of, traceback};
use crate::support::*;
use serde_json::{Value, json};

const SRUN: &str = "srun: error: node1: task 0: Exited with exit code 1\n";
const CANCELLED: &str =
    "slurmstepd: error: *** STEP 12.0 ON node1 CANCELLED AT 2030-01-05T12:00:02 ***\n";
const PORT_DOWN: &str = "NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)";
const PORT_UP: &str = "NET/IB : mlx5_1:1 Got non-fatal async event: port active(9)";
const UNANSWERED: &str = "NET/IB: Got completion from peer 10.0.0.2<4242> with status=12 opcode=0 len=0 vendor err 129 (Recv)";

fn nccl_says(words: &str) -> String {
    format!("node1:812:901 [0] transport/net_ib.cc:2451 NCCL WARN {words}\n")
}

fn raised(rank: u32, exception: &str) -> String {
    traceback(&format!("[rank{rank}]: "), &["train.py"], exception)
}

fn nccl_fails(words: &str) -> String {
    let error = "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:2000, \
        remote process exited or there was a network error, NCCL version 2.21.5";
    nccl_says(words) + &raised(0, error)
}

fn gloo_fails(words: &str) -> String {
    let error = "RuntimeError: [third_party/gloo/gloo/transport/tcp/pair.cc:545] Read error [10.0.0.2]:4242";
    raised(0, &format!("{error}: {words}"))
}

#[track_caller]
fn all_answer(answer: Value, logs: &[String]) {
    for log in logs {
        assert_eq!(report_of(log).get("retry"), Some(&answer), "{log}");
    }
}

#[test]
fn a_fault_that_will_repeat_is_not_retried() {
    all_answer(
        json!("no"),
        &[
            log_fixture("torch-assert"),
            log_fixture("sanitizer-12"),
            raised(1, "IndexError: index out of range in self") + &nccl_fails(UNANSWERED) + SRUN,
            raised(
                0,
                "RuntimeError: CUDA error: invalid configuration argument",
            ),
        ],
    );
}

#[test]
fn a_fault_of_the_network_alone_is_retried() {
    let newest = "NET/IB: Got completion from peer 10.0.0.2<4242> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0)";
    let oldest = "NET/IB : Got completion from peer 10.0.0.2<4242> with error 12, opcode 0, len 0, vendor err 129";
    let lost_its_store = "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: \
        The connection to the C10d store has failed.";
    all_answer(
        json!("yes"),
        &[
            nccl_fails(UNANSWERED) + SRUN + CANCELLED + "srun: error: node2: task 1: Killed\n",
            nccl_fails(UNANSWERED) + SRUN + &traceback("", &["torchrun"], lost_its_store),
            nccl_fails(UNANSWERED) + SRUN,
            nccl_fails(newest) + SRUN,
            nccl_fails(oldest) + SRUN,
            nccl_says(PORT_DOWN) + &nccl_fails(UNANSWERED) + &nccl_says(PORT_UP),
            nccl_says(PORT_DOWN) + &log_fixture("nccl-timeout"),
            nccl_fails(
                "socketProgressOpt: Call to recv from 10.0.0.2<4242> failed : No route to host",
            ),
            gloo_fails("Connection timed out"),
        ],
    );
    text_of(nccl_fails(UNANSWERED) + SRUN)
        .says("Retry      yes")
        .says("the network failed: NET/IB");
}

#[test]
fn what_a_dead_peer_also_causes_is_no_fault_of_the_network() {
    let lost = nccl_fails(UNANSWERED) + SRUN;
    all_answer(
        Value::Null,
        &[
            // This may be one node's log.
            nccl_fails(UNANSWERED),
            nccl_fails("socketProgress: Connection closed by remote peer node2<4242>") + SRUN,
            gloo_fails("Connection reset by peer") + SRUN,
            raised(1, "ValueError: no such column") + &lost,
            nccl_fails(UNANSWERED) + &raised(1, "ValueError: no such column") + SRUN,
            raised(1, "torch.OutOfMemoryError: CUDA out of memory.") + &lost,
            raised(1, ILLEGAL_ACCESS) + &lost,
            format!("srun: error: node2: task 1: Exited with exit code 2\n{lost}"),
            nccl_fails(UNANSWERED) + "srun: error: node2: task 1: Killed\n",
            format!("{lost}srun: error: node2: task 1: Segmentation fault (core dumped)\n"),
            format!("{lost}srun: error: node2: task 1: Exited with exit code 139\n"),
            format!("{lost}srun: error: Node failure on node2\n"),
            format!("{CANCELLED}{lost}"),
            format!("double free or corruption (out)\n{lost}"),
            format!(
                "Fatal Python error: Segmentation fault\n\nCurrent thread 0x00007f00 (most recent call first):\n  \
                File \"train.py\", line 9 in <module>\n{lost}"
            ),
        ],
    );
}

#[test]
fn evidence_that_does_not_say_gives_no_answer() {
    let nan = "Loss.cu:94: operator(): block: [0,0,0], thread: [0,0,0] Assertion `input_val >= zero && input_val <= one` failed.\n";
    all_answer(
        Value::Null,
        &[
            log_fixture("torch-illegal-access"),
            log_fixture("nccl-timeout"),
            log_fixture("out-of-memory"),
            log_fixture("nccl-word"),
            log_fixture("nvlink-226"),
            log_fixture("xid-31"),
            nan.into(),
            nccl_says(PORT_DOWN),
            nccl_says(PORT_DOWN) + &nccl_says(PORT_UP) + &log_fixture("nccl-timeout") + SRUN,
        ],
    );
}

#[test]
fn a_failing_gpu_names_only_the_hosts_that_the_log_does() {
    let xid = |host: &str, xid: &str| {
        format!("Jan  5 12:00:00 {host} kernel: NVRM: Xid (PCI:0000:3b:00): {xid}\n")
    };
    let fell = "79, pid=812, name=python, GPU has fallen off the bus.";
    let failure = |host: &str, rank: u32| {
        format!(
            "  host      : {host}\n  rank      : {rank} (local_rank: 0)\n  exitcode  : 1 (pid: 812)\n"
        )
    };
    let ecc = "RuntimeError: CUDA error: uncorrectable ECC error encountered";
    let summary = format!(
        "Root Cause (first observed failure):\n{}",
        failure("node1", 0)
    );
    for (log, hosts) in [
        (log_fixture("gpu-lost"), json!([])),
        (
            xid("node7", fell) + &xid("node8", "31, pid=9, MMU Fault") + &xid("node9", fell),
            json!(["node7", "node9"]),
        ),
        (
            xid("node6", "63, pid=9, Row Remapper: New row marked")
                + &xid("node7", fell)
                + &xid("node8", "45, pid=9, Ch 00000008"),
            json!(["node7"]),
        ),
        (
            raised(8, ecc) + &summary + &failure("node2", 8),
            json!(["node2"]),
        ),
        // The launcher's root cause may only have lost its peer.
        (format!("{ecc}\n{summary}"), json!([])),
    ] {
        let report = report_of(&log);
        assert_eq!(report["retry"], "elsewhere", "{log}");
        assert_eq!(report["failing_hosts"], hosts, "{log}");
    }
    text_of(xid("node7", fell)).says("elsewhere: a GPU or its driver failed on node7");
}

#[test]
fn a_saved_report_gives_the_same_answer() {
    let sandbox = Sandbox::new();
    sandbox.write("log", nccl_fails(UNANSWERED) + SRUN);
    sandbox
        .sh("cutriage report --format json log >report.json")
        .exits(0);
    assert_eq!(sandbox.report("report.json")["retry"], "yes");
}
