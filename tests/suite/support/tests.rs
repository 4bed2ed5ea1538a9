//! The promises of the harness itself, on which every other test leans.

use super::helpers::{eventually, fixture};
use super::running::finish;
use super::sandbox::Sandbox;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

fn impatient() -> Sandbox {
    Sandbox::new().time_limit(Duration::from_secs(2))
}

fn is_alive(pid: &str) -> bool {
    let process = procfs::process::Process::new(pid.parse().unwrap());
    process.is_ok_and(|process| process.is_alive())
}

#[test]
#[should_panic(expected = "was ended at its time limit of 2s\nstdout:\nso far")]
fn a_command_that_hangs_fails_its_test_with_its_output() {
    impatient().sh("echo so far; sleep 600");
}

#[test]
fn a_time_limit_also_ends_processes_that_left_the_session_or_cleared_their_environment() {
    let sandbox = impatient();
    let line = "setsid sleep 600 & echo $! > pids; env -i sleep 600 & echo $! >> pids";
    assert!(catch_unwind(AssertUnwindSafe(|| sandbox.sh(line))).is_err());
    let pids = sandbox.read("pids");
    assert_eq!(pids.lines().count(), 2);
    eventually("both end", || !pids.lines().any(is_alive));
}

#[test]
#[should_panic(expected = "was ended at its time limit")]
fn a_time_limit_frees_a_test_that_reads_the_output_itself() {
    let sandbox = impatient();
    let mut running = sandbox.start("sleep 600");
    let mut stdout = running.stdout.take().unwrap();
    stdout.read_to_end(&mut Vec::new()).unwrap();
    finish(running);
}

#[test]
fn a_command_starts_with_no_signal_ignored_or_blocked() {
    let sandbox = Sandbox::new();
    let status = sandbox.sh("exec cat /proc/self/status").stdout;
    for line in status.lines() {
        if let Some(("SigIgn" | "SigBlk", mask)) = line.split_once(":\t") {
            // The C library keeps the signals above 31 that it uses to itself.
            let ordinary = u64::from_str_radix(mask, 16).unwrap() & 0x7fff_ffff;
            assert_eq!(ordinary, 0, "{line}");
        }
    }
}

#[test]
fn that_holds_when_the_tests_themselves_inherit_such_signals() {
    let tests = std::env::current_exe().unwrap();
    let test = "a_command_starts_with_no_signal_ignored_or_blocked";
    let inherited = "--ignore-signal=HUP,INT,QUIT --block-signal=TERM,USR1";
    Sandbox::new()
        .sh(&format!("env {inherited} {} {test}", tests.display()))
        .exits(0)
        .says("1 passed");
}

/// Shows which of the sanitizer's files have the fault while the job still runs.
const LOOKS_AT_ITS_RECORDS: &str =
    "gpu fault; cd o/ranks/tree; grep -ls scatter_rows sanitizer.log sanitizer.xml";

#[test]
fn the_stand_in_writes_its_xml_only_at_the_end_and_its_log_too_when_it_is_late() {
    for (setting, written_early) in [("", "sanitizer.log\n"), ("STAND_IN_LATE=1", "")] {
        let sandbox = Sandbox::with_stand_in();
        sandbox.program("job", LOOKS_AT_ITS_RECORDS);
        let done = sandbox.sh(&format!("{setting} cutriage --out o job"));
        assert_eq!(done.exits(99).stdout, written_early);
        for file in ["sanitizer.log", "sanitizer.xml"] {
            let records = sandbox.read(&format!("o/ranks/tree/{file}"));
            assert!(records.contains("scatter_rows"), "{setting} {file}");
        }
    }
}

/// Under `tests/run` this is the real one, so the stand-in cannot drift from it unseen.
#[test]
fn a_sanitizer_that_never_attached_gets_into_children_hides_the_status_and_logs_the_same() {
    let sandbox = Sandbox::with_any_sanitizer("13.2");
    sandbox
        .program(
            "job",
            "grep -o libsanitizer-collection /proc/self/maps; exit 3",
        )
        .sh("compute-sanitizer --target-processes all --log-file log $(command -v job)")
        .exits(255)
        .says("libsanitizer-collection");
    let captured = std::fs::read_to_string(fixture("real/no-cuda-call.log")).unwrap();
    assert_eq!(sandbox.read("log"), captured);
}
