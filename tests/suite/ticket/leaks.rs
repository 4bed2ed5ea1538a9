//! The ways other than a ticket's own text by which a secret or a private word could leave the machine.

use crate::support::*;

const FAULT: &str =
    "========= Illegal instruction\n=========     at blue_heron_fwd(int)+0x10 in k.cu:2\n";
const WORDS: &str = "[redact]\nwords = [\"Blue Heron\"]\n";

#[track_caller]
fn assert_ticket_has_no_heron(sandbox: &Sandbox, input: &str) {
    sandbox
        .sh(&format!(
            "rm -rf t; cutriage ticket {input} --out t && tar -xzf t/bundle.tar.gz -C t && grep -q _fwd t/ticket.md"
        ))
        .exits(0);
    sandbox.sh("grep -ri heron t").exits(1);
}

#[test]
fn a_runs_own_words_go_wherever_its_ticket_is_made() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("project/cutriage.toml", WORDS)
        .sh("cd project; cutriage --out ../o gpu fault blue_heron_fwd")
        .exits(99);
    assert_ticket_has_no_heron(&sandbox, "o/report.json");
    sandbox.sh("rm -r project").exits(0);
    assert_ticket_has_no_heron(&sandbox, "o");
}

#[test]
fn the_words_beside_a_log_go_though_the_ticket_is_made_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox
        .write("project/cutriage.toml", WORDS)
        .write("project/logs/a.log", FAULT);
    assert_ticket_has_no_heron(&sandbox, "project/logs/a.log");
}

#[test]
fn the_formats_that_are_published_hold_no_secret() {
    let [named, shaped] = [
        ["q7Zk2Rw9", "Lx4Tb8Vn"],
        ["hf_", "abcdefghijklmnopqrstuvwxyzABCD"],
    ]
    .map(|parts| parts.concat());
    let log = format!(
        "api_key: {named}\n/home/ann/k.cu:1: k: block: [0,0,0], thread: [0,0,0] \
         Assertion `{named} {shaped} pg://me:swordfish@db hunter2!` failed.\n"
    );
    let sandbox = Sandbox::new().env("DB_PASSWORD", "hunter2!");
    sandbox.write("log", log);
    for format in ["html", "markdown", "junit", "sarif"] {
        for input in ["log", "- <log"] {
            sandbox
                .sh(&format!("cutriage report --format {format} {input}"))
                .exits(0)
                .says("/home/ann/k.cu")
                .omits(&named)
                .omits(&shaped)
                .omits("swordfish")
                .omits("hunter2");
        }
    }
}

#[test]
fn a_dry_run_prints_no_password_in_a_url() {
    let batch = "[[job]]\nname = 'a'\ncommand = ['true', 'pg://me:qq1@db']\nenv = { DB = 'pg://me:qq2@db/x' }\n\
                 profiles = ['mine']\nsanitizer_args = ['--kernel-name=token=qq3']\n";
    Sandbox::with_stand_in()
        .write("b.toml", batch)
        .write(
            "cutriage.toml",
            "[profile.mine]\nextends = 'memcheck'\nenv = { CACHE = 'redis://:qq4@db' }\n",
        )
        .sh("cutriage batch b.toml --dry-run --slurm --sbatch-arg=--export=ALL,HF_TOKEN=qq5")
        .exits(0)
        .says("@db/x")
        .omits("qq");
}

#[test]
fn a_profiles_password_and_a_flags_token_reach_the_job_and_not_the_run_folder() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write(
            "cutriage.toml",
            "[profile.mine]\nextends = 'memcheck'\nenv = { DB = 'pg://me:swordfish@db' }\n",
        )
        .program("job", "echo $DB; gpu fault k")
        // A site's wrapper, which takes the token for itself.
        .program(
            "site",
            r#"echo "$@" >>"$SEEN"; exec "$CUTRIAGE_SANITIZER" "${@/token=letmein/kns=none}""#,
        );
    sandbox
        .sh("SEEN=$PWD/seen cutriage --out o --profile mine --sanitizer site --sanitizer-arg=--kernel-name-exclude=token=letmein job")
        .exits(99)
        .says("pg://me:swordfish@db");
    assert!(sandbox.read("seen").contains("-exclude token=letmein"));
    sandbox.sh("grep -r -e swordfish -e letmein o").exits(1);
}

#[test]
fn a_next_line_with_a_mask_in_it_is_refused() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "echo started; gpu ok");
    sandbox
        .sh("cutriage --out o job --password swordfish")
        .exits(0);
    let report = sandbox.json("o/report.json");
    sandbox
        .sh(report["next"].as_str().unwrap())
        .exits(125)
        .says("Put the value back")
        .omits("started");
    sandbox
        .sh("cutriage job 't.py::test_log[redacted]'")
        .exits(0);
}

#[test]
#[ignore = "needs the real tools"]
fn a_secret_that_is_passed_to_an_operator_reaches_no_file() {
    let job = "\
import os, torch

@torch.library.custom_op('mine::look_up', mutates_args=())
def look_up(x: torch.Tensor, account: str) -> torch.Tensor:
    raise ValueError('no access for ' + account)

try:
    look_up(torch.ones(1), 'Bearer ' + os.environ['HUB_TOKEN'])
finally:
    look_up(torch.ones(1), os.environ['HUB_TOKEN'])
";
    let sandbox = Sandbox::with_stand_in().on_path(&tool("torch/bin"));
    sandbox
        .write("job.py", job)
        .sh("HUB_TOKEN='sword\\fish' cutriage explain --out o python job.py; cutriage ticket o --out t; tar -xzf t/*.gz -C t");
    sandbox
        .sh("grep -q 'mine::look_up' o/report.json && grep -qF \"'[redacted]'\" o/report.json")
        .exits(0);
    sandbox.sh("grep -ra sword o t").exits(1);
}

#[test]
fn a_password_that_is_named_far_into_a_log_goes_from_its_error() {
    let log = "step\n".repeat(500_000)
        + "db_password: Summer2024!x\n"
        + "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nValueError: refused Summer2024!x\n";
    let sandbox = Sandbox::new();
    sandbox.write("log", log);
    for command in [
        "cutriage report --format html log",
        "gzip <log | cutriage report --format markdown -",
        "tail log >end; cutriage ticket end --out t; cat t/ticket.*",
    ] {
        sandbox.sh(command).says("refused").omits("Summer");
    }
}

#[test]
fn a_secret_that_only_a_runs_output_names_goes_from_its_published_report() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        r#"gpu ok; k=q7Zk2Rw9Lx4T; printf 'api_key: %s\nTraceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: refused %s\n' $k $k >&2; exit 1"#,
    );
    sandbox.sh("cutriage --out o job").exits(1);
    sandbox
        .sh("cutriage report --format markdown o")
        .says("refused")
        .omits("q7Zk2");
}
