//! The GPU suite's own cases, run with no GPU, so that its one run on a GPU is not lost to a slip in them.
//! tests/python/test_gpu_suite.py tests its driver.

use crate::support::*;
use serde_json::{Value, json};
use std::time::Duration;

/// Makes every Python process of a job look like one that the sanitizer attached to.
const PYTHON_USES_A_GPU: &str = "import subprocess; subprocess.run(['gpu', 'ok'], check=True)";

/// What fixtures/gpu/records.cu does, but for three records at most.
const RECORDS: &str = r#"#!/bin/bash
touch launching
gpu ok
if [[ $1 != none ]]; then
  for _ in $(seq $(($2 > 3 ? 3 : $2))); do gpu fault; done
fi
if [[ -n $3 ]]; then
  touch "$3"
  exec 9<> <(:)
  until [[ -e go ]]; do read -rt 0.1 -u 9; done
fi
exit 0
"#;

fn rehearsal() -> Sandbox {
    let sandbox = Sandbox::with_stand_in_over("13.2").time_limit(Duration::from_secs(600));
    let site = sandbox.cwd.join("site");
    sandbox
        .write("site/sitecustomize.py", PYTHON_USES_A_GPU)
        .write("programs/records", RECORDS);
    sandbox.env("PYTHONPATH", site.to_str().unwrap())
}

fn run_suite(sandbox: &Sandbox, cases: &str) -> Done {
    sandbox.sh(&format!(
        "python {ROOT}/tests/gpu/run.py --cpu --programs programs --out out {cases}"
    ))
}

/// One field of each case in the summary.
fn results(sandbox: &Sandbox, field: &str) -> Value {
    let summary = sandbox.json("out/summary.json");
    let cases = summary["cases"].as_object().unwrap();
    cases
        .iter()
        .map(|(name, result)| (name.clone(), result[field].clone()))
        .collect()
}

#[test]
#[ignore = "needs the real tools"]
fn the_self_tests_ptx_compiles_for_old_and_new_gpus() {
    let sandbox = Sandbox::new().on_path(&tool("nvcc/bin"));
    for gpu in ["sm_50", "sm_90"] {
        let compile = format!("ptxas -arch {gpu} $FIXTURES/selftest.ptx -o {gpu}");
        sandbox
            .sh(&format!("{compile} && grep cutriage_planted_overrun {gpu}"))
            .exits(0);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn the_real_programs_build_and_none_passes_where_the_sanitizer_never_attaches() {
    let sandbox = Sandbox::with_sanitizer("13.2")
        .on_path(&tool("nvcc/bin"))
        .env("CUDA_VISIBLE_DEVICES", "");
    sandbox
        .sh(&format!(
            "python {ROOT}/tests/gpu/run.py --build-only --programs programs"
        ))
        .exits(0);
    let planted = "planted.hang planted.wild_write.hunt planted.leak planted.clean.memcheck planted.clean.coredump";
    let questions = "question.flush.memcheck question.killed-child.kill question.many-processes.default \
                     question.records.small-program";
    run_suite(&sandbox, &format!("doctor.self-test {planted} {questions}"))
        .exits(1)
        .says("\n10 failed in ");
    sandbox
        .sh("tar -xOf out/gpu-suite.tar.gz gpu-suite/planted.leak.leaks/run/ranks/tree/sanitizer.log")
        .says("before first instrumented API call");
}

#[test]
#[ignore = "needs the real tools"]
fn a_planted_bug_passes_only_with_its_own_kind_kernel_and_address() {
    let sandbox = rehearsal();
    let program = |address: &str, kernel: &str| {
        format!("#!/bin/sh\necho address {address}\ngpu fault {kernel}\n")
    };
    sandbox
        .write("programs/clean", "#!/bin/sh\ngpu ok\n")
        .write(
            "programs/out_of_bounds",
            program("0x7f3a1c000400", "out_of_bounds_kernel"),
        )
        .write(
            "programs/wild_write",
            program("0x7f3a1c000404", "wild_write_kernel"),
        )
        .write(
            "programs/misaligned",
            program("0x7f3a1c000400", "misaligned_kernel"),
        );
    run_suite(
        &sandbox,
        "planted.{clean,out_of_bounds,wild_write,misaligned}.memcheck planted.out_of_bounds.narrowed",
    )
    .exits(1);
    assert_eq!(
        results(&sandbox, "detail"),
        json!({
            "planted.clean.memcheck": "",
            "planted.out_of_bounds.memcheck": "",
            "planted.out_of_bounds.narrowed": "",
            "planted.wild_write.memcheck": "the address is 0x7f3a1c000400, not 0x7f3a1c000404",
            "planted.misaligned.memcheck": "the first finding is out-of-bounds, not misaligned",
        })
    );
}

#[test]
#[ignore = "needs the real tools"]
fn the_jax_and_numba_jobs_run_to_their_end_on_the_cpu() {
    run_suite(&rehearsal(), "healthy.jax healthy.numba")
        .exits(0)
        .says("\n2 passed in ");
}

#[test]
#[ignore = "needs the real tools"]
fn every_question_gets_its_answer_from_what_the_tools_wrote() {
    run_suite(
        &rehearsal(),
        "question.{flush,killed-child,many-processes,records.small-program}",
    )
    .exits(0)
    .says("with the program alive, the log had 1 of its 1 records, and the XML 0 of its 1.")
    .says("Yes: 12 of 12 ran their kernel and were alive together, and the log has 12 records")
    .says("s for 3 records")
    .says("\n7 answered in ");
}

fn run_on_the_device(cases: &str) -> Done {
    let sandbox = Sandbox::on_device()
        .on_path(&tool("gdb-13.2/bin"))
        .on_path(&tool("device/bin"))
        .time_limit(Duration::from_secs(600));
    sandbox.sh(&format!("python {ROOT}/tests/gpu/run.py --out out {cases}"))
}

#[test]
#[ignore = "needs the real tools"]
fn the_healthy_pytorch_jobs_come_out_clean_on_the_simulated_device() {
    // device/trainer.rs has the Trainer, and device/compile.rs the compiled jobs.
    run_on_the_device(
        "healthy.{graphs,late-graphs,sharing,triton,nccl,nccl-narrowed,data-parallel}",
    )
    .exits(0)
    .says("\n7 passed in ");
}

#[test]
#[ignore = "needs the real tools"]
fn the_faults_in_pytorch_jobs_are_found_on_the_simulated_device() {
    run_on_the_device("planted.torch.{memcheck,coredump,abort,replay} reach nightly")
        .exits(0)
        .says("Python aborted.")
        .says("\n7 passed in ");
}

#[test]
#[ignore = "needs the real tools"]
fn the_questions_about_pytorch_get_their_answers_on_the_simulated_device() {
    run_on_the_device(
        "question.{records.pytorch,open-dump} slowdown.{none,memcheck.no-backtraces}",
    )
    .exits(0)
    .says("MB, and exited 0. `cutriage report` on it took")
    .says("times as long")
    .says("\n4 answered in ");
}

#[test]
#[ignore = "needs the real tools"]
fn the_server_cases_pass_on_the_simulated_device() {
    run_on_the_device("server").exits(0).says("\n2 passed in ");
}

#[test]
#[ignore = "needs the real tools"]
fn an_endless_job_that_sets_cudnn_benchmark_itself_gets_its_cure_on_the_simulated_device() {
    run_on_the_device("isolate").exits(0).says("\n1 passed in ");
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu_the_whole_suite_passes() {
    // The machine's own Python, sanitizer and driver, since the ones for the other tests are for a CPU.
    let sandbox = Sandbox::new().time_limit(Duration::from_secs(480));
    let nvcc = tool("nvcc/bin");
    let line = format!("PATH=$PATH:{nvcc} python3 {ROOT}/tests/gpu/run.py --cutriage {CUTRIAGE}");
    let mut command = sandbox.command(&line);
    // The results must outlive the sandbox.
    command
        .envs(std::env::vars_os())
        .current_dir(env!("CARGO_TARGET_TMPDIR"));
    finish(sandbox.spawn(&mut command)).exits(0);
}
