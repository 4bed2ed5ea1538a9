//! `--resume`.

use super::{job, of_jobs};
use crate::support::*;
use serde_json::json;

/// `job NAME` notes in `ran` that it ran. The first `job stuck` never ends.
fn with_counting_job() -> Sandbox {
    let sandbox = Sandbox::with_stand_in();
    let body = "echo $1 >>ran; gpu ok; if [[ $1 == stuck ]] && mkdir stuck; then sleep 99; fi";
    sandbox.program("job", body);
    sandbox
}

/// A batch of three in `o`, whose second job is running.
fn start_stuck_batch(sandbox: &Sandbox) -> Running {
    let file = [job("a", "job a"), job("b", "job stuck"), job("c", "job c")];
    sandbox.write("n.toml", file.concat());
    let running = sandbox.start("exec cutriage batch n.toml --out o");
    sandbox.wait_for(&["stuck"]);
    running
}

#[test]
fn a_killed_batch_resumes_without_repeating_a_finished_job() {
    let sandbox = with_counting_job();
    let running = start_stuck_batch(&sandbox);
    kill("KILL", running.id());
    finish(running);
    assert_eq!(
        of_jobs(&sandbox, "o", "verdict"),
        json!(["clean", "inconclusive", "inconclusive"])
    );
    sandbox
        .sh("cutriage batch n.toml b --resume")
        .says("2 of 3 jobs");
    sandbox
        .sh("cutriage batch n.toml --resume")
        .exits(0)
        .says("3 of 3 jobs");
    assert_eq!(sandbox.read("ran"), "a\nstuck\nstuck\nc\n");
}

#[test]
fn a_signal_ends_the_running_job_and_starts_no_other() {
    let sandbox = with_counting_job();
    let running = start_stuck_batch(&sandbox);
    kill("TERM", running.id());
    finish(running).exits(143);
    assert_eq!(sandbox.read("ran"), "a\nstuck\n");
}

#[test]
fn a_folder_that_is_in_use_is_refused() {
    let sandbox = with_counting_job();
    let running = start_stuck_batch(&sandbox);
    let again = "cutriage batch n.toml --out o";
    sandbox.sh(again).exits(125).says("--resume");
    sandbox
        .sh(&format!("{again} --resume"))
        .exits(125)
        .says("another batch is running");
    kill("TERM", running.id());
    finish(running);
}

#[test]
fn exactly_the_edited_jobs_run_again() {
    let sandbox = with_counting_job();
    let write = |number: u32, blocking: &str| {
        let file = [
            job("same", "job same"),
            job("timeout", "job timeout") + &format!("timeout = '{number}h'\n"),
            job("gpus", "job gpus") + &format!("gpus = {number}\n"),
            job("blocking", "job blocking") + &format!("launch_blocking = '{blocking}'\n"),
            job("profile", "job profile") + "profiles = ['own']\n",
            job("secret", "job secret") + &format!("env.HF_TOKEN = 'Xk29fjq0Lm{number}'\n"),
            job("hidden", "job hidden") + "profiles = ['keyed']\n",
        ];
        let profiles = format!(
            "profile.own.flags.padding = {number}\nprofile.keyed.env.API_KEY = 'p7Rw3nZc81{number}'"
        );
        sandbox
            .write("n.toml", file.concat())
            .write("cutriage.toml", profiles);
    };
    write(1, "on");
    sandbox
        .sh("cutriage batch n.toml --out o && rm ran")
        .exits(0);
    sandbox
        .sh("cutriage batch n.toml --resume")
        .says("7 of 7 jobs finished");
    write(2, "off");
    sandbox.sh("cutriage batch n.toml --resume").exits(0);
    assert_eq!(
        sandbox.read("ran"),
        "timeout\ngpus\nblocking\nprofile\nsecret\nhidden\n"
    );
}

#[test]
fn a_fault_of_a_try_that_timed_out_stays_when_the_job_gets_longer() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "gpu ok; if mkdir first; then gpu race tile_sum; sleep 99; fi",
    );
    let file = |timeout: &str| job("a", "job") + &format!("timeout = '{timeout}'");
    sandbox
        .write("n.toml", file("5s"))
        .sh("cutriage batch n.toml --out o")
        .exits(99);
    sandbox
        .write("n.toml", file("1h"))
        .sh("cutriage batch n.toml --resume")
        .exits(99)
        .says("seen only in another attempt");
}

#[test]
fn no_result_of_another_commit_is_resumed() {
    let sandbox = Sandbox::with_stand_in();
    let commit = "git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m";
    sandbox
        .write("n.toml", job("a", "sh -c 'gpu $WHAT'"))
        .sh(&format!(
            "git init -q; {commit} one; WHAT=ok cutriage batch n.toml --out o"
        ))
        .exits(0);
    sandbox
        .sh(&format!(
            "{commit} two; WHAT=fault cutriage batch n.toml --resume"
        ))
        .exits(99);
    sandbox
        .sh(&format!(
            "{commit} three; WHAT=ok cutriage batch n.toml --resume"
        ))
        .exits(0);
}

#[test]
fn an_uncommitted_edit_of_the_code_reruns_every_job_and_an_output_or_a_new_job_does_not() {
    let sandbox = with_counting_job();
    let commit = "git -c user.name=test -c user.email=test@example.com commit -qm one";
    sandbox
        .write("n.toml", job("a", "job a"))
        .sh(&format!(
            "git init -q; touch table; git add .; {commit}; cutriage batch n.toml --out o"
        ))
        .exits(0);
    sandbox.write("n.toml", job("a", "job a") + &job("b", "job b"));
    for (edit, finished) in [
        ("touch night.log", 1),
        ("echo 1 >table", 0),
        ("true", 2),
        ("echo 2 >table", 0),
        ("touch conftest.py", 0),
    ] {
        sandbox
            .sh(&format!("{edit}; cutriage batch n.toml --resume"))
            .says(&format!("{finished} of 2 jobs finished"));
    }
}
