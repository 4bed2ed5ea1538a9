//! The ticket for a two-rank run by a user called scatter, on a machine called big-box-7.

use crate::support::*;
use serde_json::Value;
use std::sync::LazyLock;

struct Made {
    commit: String,
    home: String,
    /// With each run of spaces made one.
    markdown: String,
    every_file: String,
    every_file_without_source: String,
    /// From the run, from the bundle, and from the bundle's raw files.
    reports: [Value; 3],
}

fn every_file_of_ticket(sandbox: &Sandbox, out: &str, options: &str) -> String {
    let ticket = format!("env -u USER cutriage ticket o --out {out} {options} >/dev/null");
    let unpack = format!("tar -xzf {out}/bundle.tar.gz -C {out}");
    let read = format!("find {out} -type f ! -name '*.gz' -exec cat {{}} +");
    sandbox
        .sh(&format!("{ticket} && {unpack} && {read}"))
        .exits(0)
        .stdout
}

static TICKET: LazyLock<Made> = LazyLock::new(|| {
    let sandbox = Sandbox::with_stand_in().env("USER", "scatter");
    let names = "print(os.environ['HOME'], 'scatter on big-box-7', '/home/carol/data')";
    sandbox
        .program("nvidia-smi", "case $1 in *compute_cap) echo 9.0 ;; *) echo '0, GPU-1, NVIDIA H100, 570.86.10, 81559' ;; esac")
        .write("job.py", format!("{}{names}", crate::run::RANK_1_FAULTS))
        .write("kernels.cu", "a\nb\nPRIVATE CODE\n");
    let commit = sandbox.sh(
        "git init -q . && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t \
         && echo >>job.py && git rev-parse HEAD",
    );
    let run = format!("cutriage --out o {} job.py", torchrun(2));
    sandbox
        .sh(&format!(
            "unshare -ru sh -c 'hostname big-box-7; exec {run}'"
        ))
        .exits(99);
    Made {
        commit: commit.stdout.trim().to_owned(),
        home: sandbox.sh("printf %s $HOME").stdout,
        every_file: every_file_of_ticket(&sandbox, "t", ""),
        every_file_without_source: every_file_of_ticket(&sandbox, "u", "--no-source"),
        markdown: sandbox.sh("tr -s ' ' <t/ticket.md").stdout,
        reports: ["o", "t/bundle.tar.gz", "t/cutriage-bundle/evidence"]
            .map(|path| sandbox.report(path)),
    }
});

#[track_caller]
fn assert_says(words: &[&str]) {
    for words in words {
        assert!(
            TICKET.markdown.contains(words),
            "no `{words}` in:\n{}",
            TICKET.markdown
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn it_has_the_machine_and_the_software() {
    assert_says(&[
        "GPU 1 x NVIDIA H100",
        "Compute capability 9.0",
        "Driver 570.86.10",
        "torch 2.13",
        "Python 3.12",
        "cuDNN unknown",
        &format!("{} (dirty)", TICKET.commit),
        "CUDA_LAUNCH_BLOCKING 1 (set by cutriage)",
    ]);
}

#[test]
#[ignore = "needs the real tools"]
fn it_has_the_command_for_the_sanitizer_alone() {
    assert_says(&["--launch-timeout 0 torchrun --nproc-per-node 2"]);
}

#[test]
#[ignore = "needs the real tools"]
fn no_file_names_the_user_the_machine_or_a_home() {
    let words: Vec<&str> = TICKET
        .every_file
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .collect();
    assert!(!words.contains(&"scatter") && !words.contains(&"carol"));
    assert!(!TICKET.every_file.contains("big-box-7") && !TICKET.every_file.contains(&TICKET.home));
    assert_says(&["rank 1 on HOST1"]);
}

#[test]
#[ignore = "needs the real tools"]
fn a_kernel_keeps_a_name_that_has_the_users_in_it() {
    assert_says(&["scatter_rows<float>"]);
}

#[test]
#[ignore = "needs the real tools"]
fn no_source_takes_the_snippet_out_of_every_file() {
    assert_says(&["PRIVATE CODE"]);
    assert!(!TICKET.every_file_without_source.contains("PRIVATE"));
}

#[test]
#[ignore = "needs the real tools"]
fn the_bundle_and_its_raw_files_give_the_runs_findings() {
    let [of_run, of_bundle, of_raw_files] = TICKET.reports.each_ref().map(|report| {
        ["id", "kernel", "address", "ranks", "count"].map(|field| each(&report["findings"], field))
    });
    assert_eq!(of_bundle, of_run);
    assert_eq!(of_raw_files, of_run);
}
