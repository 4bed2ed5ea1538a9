//! What watches keep, and what they never remove.

use super::ILLEGAL_ACCESS;
use crate::support::*;

/// The last word of each command in `cutriage-runs`, in order.
fn kept_runs(sandbox: &Sandbox) -> String {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(sandbox.cwd.join("cutriage-runs")).unwrap() {
        let report = entry.unwrap().path().join("report.json");
        if report.exists() {
            let report = sandbox.json(report.to_str().unwrap());
            let command = report["run"]["command"].as_array().unwrap();
            names.push(command.last().unwrap().as_str().unwrap().to_owned());
        }
    }
    names.sort();
    names.join(" ")
}

#[test]
fn only_the_newest_runs_of_each_kind_stay() {
    let sandbox = Sandbox::new().env("FAULT", ILLEGAL_ACCESS);
    sandbox.sh(
        "for n in {1..6}; do cutriage watch sh -c 'echo $FAULT' fault$n; done
        for n in {1..6}; do cutriage watch false fail$n; done
        for n in {1..3}; do cutriage watch true well$n; done",
    );
    assert_eq!(
        kept_runs(&sandbox),
        "fail2 fail3 fail4 fail5 fail6 fault2 fault3 fault4 fault5 fault6 well2 well3"
    );
}

#[test]
fn a_folder_that_is_the_users_or_in_use_stays() {
    let sandbox = Sandbox::new();
    sandbox.program("job", "touch up; until [[ -e go ]]; do sleep 0.1; done");
    sandbox.sh("cutriage --profile coredump true run
        cutriage watch --out cutriage-runs/named true named
        cutriage watch true renamed; mv cutriage-runs/*-watch cutriage-runs/mine
        cutriage watch true annotated; touch $(echo cutriage-runs/*-watch)/notes.txt");
    let running = sandbox.start("cutriage watch job running");
    sandbox.wait_for(&["up"]);
    sandbox.sh("for n in {1..3}; do cutriage watch true well$n; done; touch go");
    assert_eq!(finish(running).exits(0).stderr, "");
    assert_eq!(
        kept_runs(&sandbox),
        "annotated named renamed run running well2 well3"
    );
}

#[test]
fn a_watch_on_another_node_counts_as_running_until_its_lease_has_expired() {
    let sandbox = Sandbox::new();
    let far = r#"{"holder": {"pid": 1, "started": 1, "machine": "another"}}"#;
    sandbox.sh(&format!(
        "cutriage watch true far; lease=$(echo cutriage-runs/*/.watches/0); echo '{far}' >$lease
        touch -d '-2 hours' $lease; echo $lease >lease
        for n in {{1..6}}; do cutriage watch false fail$n; done"
    ));
    assert!(kept_runs(&sandbox).ends_with("far"));
    sandbox.sh("touch -d '-2 days' $(<lease); cutriage watch true well");
    assert!(kept_runs(&sandbox).ends_with("fail6 well"));
}

#[test]
fn an_out_that_is_named_many_times_keeps_only_the_newest_of_each_kind() {
    let sandbox = Sandbox::new();
    let kept = sandbox.sh(
        "for code in 9 0; do cutriage watch --out o sh -c \"exit $code\"; done; mv o/earlier/* o/earlier/mine
        for code in 1 2 3 4 5 6 0 0 0; do cutriage watch --out o sh -c \"exit $code\"; done
        for run in o/earlier/*; do grep -om1 'exit [0-9]' $run/report.json | head -1; done | sort | xargs",
    );
    let expected = "exit 0 exit 2 exit 3 exit 4 exit 5 exit 6 exit 9\n";
    assert_eq!(kept.stdout, expected);
}

#[test]
fn an_out_that_is_named_again_has_the_newest_run_and_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sh("cutriage watch --out o sh -c 'exit 3'").exits(3);
    let done = sandbox.sh("cutriage watch --out o true").exits(0);
    assert_eq!(done.stderr, "");
    assert_eq!(sandbox.report("o")["run"]["exit_code"], 0);
    assert_eq!(sandbox.report("o/earlier/*")["run"]["exit_code"], 3);
    sandbox
        .sh("cutriage --profile coredump --out other true run; cutriage watch --out other true")
        .exits(0)
        .says("this run is saved in cutriage-runs/");
    assert_eq!(sandbox.report("other")["run"]["command"][1], "run");
}

#[test]
fn a_fault_in_the_middle_of_a_long_output_survives_its_bound() {
    let sandbox = Sandbox::new().env("FAULT", ILLEGAL_ACCESS);
    sandbox.program("job", "seq 1000000; echo $FAULT; seq 3000000");
    sandbox
        .sh("cutriage watch --out o job >/dev/null")
        .exits(99);
    let saved = sandbox.read("o/ranks/tree/output.log");
    assert!(saved.len() < 13 << 20 && saved.contains("cutriage left out"));
}

#[test]
fn many_restarts_keep_the_first_fault_and_the_last_starts() {
    let sandbox = Sandbox::new();
    sandbox.program(
        "srun",
        "for try in {0..7}; do SLURM_STEP_ID=0 SLURM_PROCID=0 TRY=$try \"$@\"; done",
    );
    sandbox.program("job", "echo try $TRY; ((TRY != 1)) || make_core.py fault");
    sandbox.sh("cutriage watch --out o srun job").exits(99);
    let kept = sandbox.sh("cat o/ranks/*/output.log | sort | xargs").stdout;
    assert_eq!(kept, "try 1 try 4 try 5 try 6 try 7\n");
}

#[test]
fn many_processes_of_one_rank_leave_bounded_files() {
    let sandbox = Sandbox::new();
    // No process has a pid this high.
    sandbox.program(
        "job",
        r#"make_core.py fault; cd "$CUTRIAGE_RANK_FOLDER"; first=$(echo gpu.*); touch -d -1hour "$first"
        for pid in {5000001..5000030}; do cp "$first" gpu.$pid.nvcudmp; : >steps-$pid; done
        seq -f $'%.0f\tloaded\t3.12' 5000001 5100000 >>python-notes.tsv; test -e "$first""#,
    );
    sandbox
        .sh("cutriage watch --out o job")
        .exits(99)
        .omits("may be lost");
    let counts = sandbox.sh("cd o/ranks/tree; ls gpu.* | wc -l; ls steps-* | wc -l");
    assert_eq!(counts.stdout, "9\n16\n");
    assert!(sandbox.read("o/ranks/tree/python-notes.tsv").len() < 1 << 20);
}
