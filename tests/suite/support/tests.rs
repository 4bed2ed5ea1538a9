//! The promises of the harness itself, on which every other test leans.

use super::helpers::eventually;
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
