//! Jobs that hang, with real gloo ranks, and the dumps and logs that people already have.

use crate::support::*;
use serde_json::{Value, json};
use std::sync::LazyLock;
use std::time::Duration;

/// `FILE:N` for the line of a job in `fixtures/hangs` that ends in this comment.
pub fn line_in(file: &str, comment: &str) -> String {
    let source = std::fs::read_to_string(fixture(&format!("hangs/{file}"))).unwrap();
    let index = source.lines().position(|line| line.ends_with(comment));
    format!("{file}:{}", index.unwrap() + 1)
}

pub fn line(comment: &str) -> String {
    line_in("train.py", comment)
}

pub fn with_job(sandbox: Sandbox) -> Sandbox {
    sandbox.sh("cp $FIXTURES/hangs/*.py .").exits(0);
    sandbox
}

fn wait_until_stuck(sandbox: &Sandbox, ranks: u32) {
    for rank in 0..ranks {
        sandbox.wait_for(&[&format!("stuck.{rank}")]);
    }
    // A wait counts only once it is longer than the job's usual pauses, which a busy machine stretches.
    std::thread::sleep(Duration::from_secs(1));
}

/// Starts `train.py`, lets it get stuck, and interrupts cutriage. A time-out would have to guess how long the start takes.
pub fn interrupt(sandbox: &Sandbox, launch: &str, ranks: u32) -> Done {
    let running = sandbox.start(&format!("exec cutriage --out o {launch}"));
    wait_until_stuck(sandbox, ranks);
    kill("INT", running.id());
    finish(running).exits(130)
}

fn interrupt_torchrun(sandbox: &Sandbox, way: &str, ranks: u32) -> Done {
    interrupt(
        sandbox,
        &format!("{} train.py {way}", torchrun(ranks)),
        ranks,
    )
}

/// One job in which rank 1 of 3 sleeps, seen in every way.
struct SleepingJob {
    asked: Done,
    ended: Done,
    report: Value,
    formats: Vec<Done>,
    ticket: String,
}

static SLEEPING: LazyLock<SleepingJob> = LazyLock::new(|| {
    let sandbox = with_job(Sandbox::with_stand_in());
    let running = sandbox.start(&format!(
        "exec cutriage --out o --timeout 1h {} train.py sleeps",
        torchrun(3)
    ));
    wait_until_stuck(&sandbox, 3);
    let asked = sandbox.sh("cutriage stacks");
    kill("INT", running.id());
    let ended = finish(running);
    let formats = ["markdown", "junit", "sarif", "html"]
        .map(|format| sandbox.sh(&format!("cutriage report --format {format} o")));
    sandbox.sh("cutriage ticket --out t o").exits(0);
    SleepingJob {
        asked,
        ended,
        report: sandbox.json("o/report.json"),
        formats: formats.into(),
        ticket: sandbox.read("t/ticket.md"),
    }
});

const NEVER_JOINED: &str = "Rank 1 never joined all_reduce #41, which 2 ranks are waiting in";

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in:\n{text}");
}

#[test]
#[ignore = "needs the real tools"]
fn a_rank_that_sleeps_is_named_with_both_source_lines() {
    let report = &SLEEPING.ended.stderr;
    assert_has(report, &format!("HANG  {NEVER_JOINED}"));
    assert_has(
        report,
        &format!("{} in load_batch", line("the sleeping line")),
    );
    assert_has(report, &format!("{} in step", line("the waiting line")));
    assert_has(report, "in all_reduce #41 of 1,024 float32");
}

#[test]
#[ignore = "needs the real tools"]
fn the_json_has_the_suspects_and_the_groups() {
    let hang = &SLEEPING.report["hang"];
    assert_eq!(hang["suspects"], json!([1]));
    assert_eq!(each(&hang["groups"], "ranks"), json!([[1], [0, 2]]));
    assert_eq!(
        each(&hang["groups"], "waits_in"),
        json!([null, "all_reduce"])
    );
    assert_eq!(hang["groups"][0]["stack"][0]["function"], "load_batch");
}

#[test]
#[ignore = "needs the real tools"]
fn a_running_job_can_be_asked_from_another_terminal() {
    assert_has(&SLEEPING.asked.stdout, NEVER_JOINED);
    assert_eq!(SLEEPING.ended.code, 130);
}

#[test]
#[ignore = "needs the real tools"]
fn every_format_and_the_ticket_name_the_suspect() {
    for format in &SLEEPING.formats {
        assert_has(&format.stdout, "Rank 1 never joined");
    }
    assert_has(&SLEEPING.ticket, &line("the sleeping line"));
}

#[test]
#[ignore = "needs the real tools"]
fn the_html_shows_the_groups_on_the_rank_grid() {
    let html = &SLEEPING.formats[3].stdout;
    assert_has(html, r#"<b class="fault" title="rank 1: group A">"#);
    assert_has(html, r#"<b class="place-1" title="rank 2: group B">"#);
}

#[test]
#[ignore = "needs the real tools"]
fn a_gloo_hang_is_not_blamed_on_our_settings() {
    let report = &SLEEPING.ended.stderr;
    assert!(
        !report.contains("launch-blocking") && !report.contains("deadlock NCCL"),
        "{report}"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn the_next_step_keeps_the_users_time_out() {
    assert_has(SLEEPING.report["next"].as_str().unwrap(), "--timeout 1h");
}

#[test]
#[ignore = "needs the real tools"]
fn a_rank_that_holds_the_gil_is_named_with_both_source_lines() {
    interrupt_torchrun(&with_job(Sandbox::with_stand_in()), "holds-gil", 2)
        .says("Rank 1 never joined all_reduce #41")
        .says(&line("the line that holds the GIL"))
        .says("holding the GIL")
        .says(&line("the waiting line"));
}

#[test]
#[ignore = "needs the real tools"]
fn a_rank_that_calls_another_collective_is_named_with_both_source_lines() {
    interrupt_torchrun(&with_job(Sandbox::with_stand_in()), "broadcasts", 3)
        .says("Rank 1 called broadcast #41, where the others called all_reduce #41")
        .says(&line("the broadcast's line"))
        .says(&line("the waiting line"));
}

#[test]
#[ignore = "needs the real tools"]
fn the_waiting_is_followed_through_overlapping_groups() {
    let sandbox = with_job(Sandbox::with_stand_in());
    interrupt_torchrun(&sandbox, "overlaps", 3)
        .says(&line("the line at the chain's end"))
        .says(&line("the chain's line"));
    assert_eq!(
        sandbox.json("o/report.json")["hang"]["suspects"],
        json!([2])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_suspect_on_another_slurm_node_is_named() {
    let slurm = Slurm::start();
    let sandbox = with_job(slurm.sandbox());
    interrupt(&sandbox, "srun -N2 -n2 python train.py sleeps", 2)
        .says("Rank 1 never joined all_reduce #41")
        .says(&line("the sleeping line"));
}

#[test]
#[ignore = "needs the real tools"]
fn ranks_that_a_script_launches_are_told_apart_with_no_sanitizer() {
    let sandbox = with_job(Sandbox::with_stand_in());
    sandbox.program("job", &format!("{} train.py sleeps", torchrun(2)));
    interrupt(&sandbox, "--profile coredump job", 2).says("Rank 1 never joined all_reduce #41");
}

#[test]
#[ignore = "needs the real tools"]
fn ctrl_c_on_a_terminal_takes_the_stacks_before_the_launcher_ends_the_ranks() {
    let sandbox = with_job(Sandbox::with_stand_in());
    let running = sandbox.start(&format!(
        "python {ROOT}/tests/support/press_ctrl_c.py cutriage {} train.py sleeps",
        torchrun(2)
    ));
    wait_until_stuck(&sandbox, 2);
    sandbox.write("press", "");
    finish(running)
        .exits(130)
        .says("Rank 1 never joined all_reduce #41")
        .says("KeyboardInterrupt");
}

#[test]
#[ignore = "needs the real tools"]
fn a_healthy_job_with_one_slow_rank_is_no_hang() {
    let sandbox = with_job(Sandbox::with_stand_in());
    interrupt_torchrun(&sandbox, "is-healthy", 2)
        .says("still making progress")
        .omits("HANG");
    assert_eq!(sandbox.json("o/report.json")["hang"], Value::Null);
}

#[test]
#[ignore = "needs the real tools"]
fn a_straggler_passes_the_jobs_own_collective_time_outs_under_the_sanitizer() {
    let sandbox = with_job(Sandbox::with_stand_in());
    sandbox.program("job", "gpu ok; python train.py straggles");
    sandbox
        .sh(&format!("cutriage {} --no-python job", torchrun(2)))
        .exits(0);
}

#[test]
fn a_dry_run_states_the_factor_only_under_a_sanitizer() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage --dry-run python a.py")
        .says("collective time-outs by 50");
    sandbox
        .sh("cutriage --dry-run --profile coredump python a.py")
        .exits(0)
        .omits("collective time-outs");
}

/// Ranks with no PyTorch, under a stand-in for mpirun. Rank 1 does what its argument says, and the others wait.
fn three_plain_ranks(rank_1: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.program("mpirun", "shift 2; for rank in 0 1 2; do OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=3 \"$@\" & done; wait");
    sandbox.program("job", &format!("if [[ $OMPI_COMM_WORLD_RANK == 1 ]]; then touch stuck.1; {rank_1}; else exec python3 wait.py; fi"));
    sandbox.write("wait.py", "import os, time\nopen('stuck.' + os.environ['OMPI_COMM_WORLD_RANK'], 'w')\ntime.sleep(600)");
    sandbox.write("load.py", "import time\ntime.sleep(600)");
    sandbox
}

const PLAIN_RANKS: &str = "--profile coredump mpirun -n 3 job";

#[test]
fn without_a_recorder_the_odd_one_out_is_shown_but_not_accused() {
    let sandbox = three_plain_ranks("exec python3 load.py");
    interrupt(&sandbox, PLAIN_RANKS, 3)
        .says("Rank 1 is the odd one out")
        .says("load.py:2")
        .says("wait.py:3");
    assert_eq!(sandbox.json("o/report.json")["hang"]["suspects"], json!([]));
}

#[test]
fn a_rank_that_has_failed_while_the_others_wait_is_the_suspect() {
    interrupt(&three_plain_ranks("exit 3"), PLAIN_RANKS, 3)
        .says("Rank 1 has exited")
        .says("exited with code 3");
}

#[test]
fn a_process_without_the_hook_is_unknown_and_is_never_sent_the_signal() {
    let became_another_program =
        "python3 -c 'import os; os.execvp(\"sleep\", [\"sleep\", \"600\"])'";
    for program in ["python3 -I load.py", became_another_program] {
        let sandbox = three_plain_ranks(&format!("exec {program}"));
        let running = sandbox.start(&format!("exec cutriage --out o {PLAIN_RANKS}"));
        wait_until_stuck(&sandbox, 3);
        let hang: Value =
            serde_json::from_str(&sandbox.sh("cutriage stacks --json o").stdout).unwrap();
        assert_eq!(hang["unknown"], json!([1]));
        assert_eq!(
            sandbox.json("o/ranks/1/status.json")["exit_code"],
            Value::Null
        );
        kill("TERM", running.id());
        finish(running);
    }
}

#[test]
fn a_time_out_adds_the_kernel_that_a_dump_shows_running() {
    Sandbox::new().write("job.py", "import subprocess, time\nsubprocess.Popen(['make_core.py', 'running', '--on-request'])\ntime.sleep(600)").sh("cutriage --profile coredump --timeout 3s python3 job.py").exits(124).says("job.py:3, running lookup_tokens");
}

#[test]
fn a_long_silence_prints_the_stacks_once_and_lets_the_job_go_on() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.py",
        "import time\nwhile 'job.py:3' not in open('stderr').read():\n    time.sleep(4)",
    );
    sandbox
        .sh("cutriage --profile coredump --stacks-after 1s python3 job.py 2>stderr")
        .exits(0);
    assert_eq!(
        sandbox.read("stderr").matches("no output for 1s").count(),
        1
    );
}

#[test]
fn with_no_sanitizer_the_error_gives_the_command_that_finds_the_hang() {
    let sandbox = three_plain_ranks("exit 3");
    let refused = sandbox
        .sh("cutriage run --kernel k --profile=racecheck --silence-timeout 3s --out 'my run' mpirun -n 3 job --kernel 'a b'")
        .exits(125)
        .says("compute-sanitizer was not found");
    let advised = refused.stderr.lines().last().unwrap().trim();
    assert_eq!(
        advised,
        "cutriage --profile coredump --out 'my run' --silence-timeout 3s mpirun -n 3 job --kernel 'a b'"
    );
    sandbox.sh(advised).exits(124).says("Rank 1 has exited");
}

#[test]
fn with_no_sanitizer_the_readmes_hang_command_is_answered_with_one_that_needs_none() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let mut commands = readme
        .lines()
        .filter_map(|line| line.strip_prefix("cutriage "));
    let line = commands.find(|line| line.starts_with("--silence-timeout"));
    let typed = line.unwrap().split(" #").next().unwrap().trim();
    Sandbox::new()
        .sh(&format!("cutriage {typed}"))
        .exits(125)
        .says(&format!("    cutriage --profile coredump {typed}\n"));
}

#[test]
fn asking_a_job_that_has_ended_says_so() {
    Sandbox::new()
        .sh("cutriage --profile coredump --out o true; cutriage stacks o")
        .exits(125)
        .says("no rank of o is running");
}

#[test]
fn a_time_out_with_no_stacks_says_that_they_are_missing() {
    Sandbox::new().sh("cutriage --profile coredump --python-hook off --timeout 1s python3 -c 'import time; time.sleep(60)'").exits(124).says("There are no Python stacks");
}

#[test]
#[ignore = "needs the real tools"]
fn real_flight_recorder_dumps_name_the_rank_that_fell_behind() {
    let sandbox = with_job(Sandbox::with_stand_in());
    sandbox
        .sh(&format!("{} dump_recorder.py", torchrun(2)))
        .exits(0);
    for folder in ["pickle", "json", "afterwards"] {
        sandbox
            .sh(&format!("cutriage report {folder}"))
            .exits(0)
            .says("Rank 1 never joined all_reduce #2");
    }
    sandbox
        .sh("cutriage report pickle/*")
        .says(&line_in("dump_recorder.py", "the waiting line"));
}

#[test]
fn a_pickle_that_would_run_code_is_refused_and_not_run() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "make.py",
        "import os, pickle
class Marker:
    def __reduce__(self): return os.mkdir, ('ran',)
pickle.dump({'pg_config': {}, 'entries': [Marker()]}, open('trace_0', 'wb'))",
    );
    sandbox
        .sh("python3 make.py && cutriage report trace_0")
        .exits(125)
        .says("never runs a pickle");
    assert!(!sandbox.cwd.join("ran").exists());
}

#[test]
fn a_dump_that_was_taken_inside_a_blocking_launch_names_the_missing_rank() {
    let sandbox = Sandbox::new();
    let write = |rank: u32, last: u64| {
        let entry = |number: u64| {
            json!({"process_group": ["0", ""], "collective_seq_id": number, "profiling_name": "nccl:all_reduce",
                   "state": "completed", "retired": number < last})
        };
        let entries: Vec<Value> = (1..=last).map(entry).collect();
        sandbox.write(
            &format!("trace_{rank}"),
            json!({"entries": entries}).to_string(),
        );
    };
    write(0, 3);
    write(1, 3);
    assert_eq!(sandbox.report("trace_*")["hang"], Value::Null);
    write(1, 2);
    assert_eq!(sandbox.report("trace_*")["hang"]["suspects"], json!([1]));
}
