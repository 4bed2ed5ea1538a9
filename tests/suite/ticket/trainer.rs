//! The ticket for a crash of a real Trainer, as a maintainer of PyTorch would read it.

use crate::support::*;
use std::sync::LazyLock;

/// In its third step, rank 1 has the record that a GPU would give for its embedding, with its real Python stack.
const JOB: &str = r#"
import os, subprocess, sys, traceback
sys.path.insert(0, os.environ["FIXTURES"] + "gpu")
import torch, trainer_job, transformers

RECORD = """\
========= Invalid __global__ read of size 4 bytes
=========     at void at::native::indexSelectLargeIndex<float, long>(T1 *, T2 *)+0x4d0
=========     by thread (0,0,0) in block (3,0,0)
=========     Access to 0x7f3a1c000400 is out of bounds
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: cudaLaunchKernel [0x7a2d1] in libcudart.so.12
=========         Host Frame: at::native::index_select_cuda(at::Tensor const&, long, at::Tensor const&) [0x2b1c] in libtorch_cuda.so
=========         Host Frame: at::_ops::index_select::call(at::Tensor const&, long, at::Tensor const&) [0x2b2c] in libtorch_cpu.so
=========         Host Frame: at::native::embedding_symint(at::Tensor const&, at::Tensor const&) [0x2b3c] in libtorch_cpu.so
=========         Host Frame: at::_ops::embedding::call(at::Tensor const&, at::Tensor const&) [0x2b4c] in libtorch_cpu.so
"""
step = 0
embedding = torch.embedding

def embedding_on_a_gpu(*arguments):
    if step < 3 or os.environ["RANK"] != "1":
        return embedding(*arguments)
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        log.write(RECORD)
        for frame in reversed(traceback.extract_stack()[:-1]):
            log.write(f"=========         Host Frame: {frame.name} in {frame.filename}:{frame.lineno}\n")
        log.write("=========\n")
    with open(os.environ["STAND_IN_RECORDS"], "a") as records:
        records.write("<record>\n")
    raise RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

class Steps(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        global step
        step += 1
        subprocess.run(["gpu", "ok"], check=True)
        print(f"step {step} on rank {args.process_index}", flush=True)

torch.embedding = embedding_on_a_gpu
trainer_job.train(callbacks=[Steps()])
"#;

const CONFIG: &str = "\
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
mixed_precision: 'no'
use_cpu: false
# hub_token: swordfish
";

struct Posted {
    printed: String,
    markdown: String,
    page: String,
}

/// One crash serves every test here.
static TICKET: LazyLock<Posted> = LazyLock::new(|| {
    let sandbox = Sandbox::with_stand_in().env("STAND_IN_WRITES", "text");
    sandbox.write("job.py", JOB).write("acc.yaml", CONFIG);
    let launch = format!(
        "accelerate launch --config_file acc.yaml --main_process_port {}",
        free_port()
    );
    sandbox
        .sh(&format!(
            "JOB_DEVICE=cpu ACCELERATE_USE_CPU=true cutriage --out o {launch} job.py"
        ))
        .exits(99);
    Posted {
        printed: sandbox.sh("cutriage ticket --out t").exits(0).stdout,
        markdown: sandbox.read("t/ticket.md"),
        page: sandbox.read("t/ticket.html"),
    }
});

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("no `{part}` in its place in:\n{text}");
        };
        rest = after;
    }
}

/// What a reader sees before clicking on anything.
fn unfolded(markdown: &str) -> String {
    let mut visible = String::new();
    for part in markdown.split("</details>") {
        visible += part.split("<details>").next().unwrap();
    }
    visible
}

#[test]
#[ignore = "needs the real tools"]
fn the_command_files_it_with_pytorch_under_the_operators_name() {
    assert_has(
        &TICKET.printed,
        &[
            "gh issue create --repo pytorch/pytorch --title",
            "aten::embedding",
            "--body-file",
        ],
    );
}

#[test]
#[ignore = "needs the real tools"]
fn it_has_the_headings_of_pytorchs_template() {
    assert_has(
        &TICKET.markdown,
        &["### 🐛 Describe the bug\n", "### Versions\n", "torch "],
    );
}

#[test]
#[ignore = "needs the real tools"]
fn the_frames_from_the_launch_to_the_model_are_not_folded() {
    let frames = [
        "cudaLaunchKernel",
        "index_select_cuda",
        "index_select::call",
        "embedding_symint",
        "embedding::call",
        "functional.py",
        "sparse.py",
        "modeling_gpt2.py",
        "```",
    ];
    assert_has(&unfolded(&TICKET.markdown), &frames);
}

#[test]
#[ignore = "needs the real tools"]
fn it_quotes_the_failing_ranks_last_output_and_traceback() {
    let parts = [
        "step 3 on rank 1",
        "Traceback (most recent call last):",
        "modeling_gpt2.py",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "For debugging consider",
    ];
    assert_has(&TICKET.page, &parts);
    assert_has(&TICKET.markdown, &parts);
    let visible = unfolded(&TICKET.markdown);
    assert_has(&visible, &[parts[0], parts[3], parts[4]]);
    assert!(!visible.contains(parts[1]), "{visible}");
}

#[test]
#[ignore = "needs the real tools"]
fn it_quotes_the_config_without_its_secret() {
    assert_has(
        &unfolded(&TICKET.markdown),
        &["acc.yaml", "num_processes: 2", "hub_token: [redacted]"],
    );
}

#[test]
#[ignore = "needs the real tools"]
fn it_lists_only_pytorchs_variables_and_each_once() {
    let times = |name: &str| TICKET.markdown.matches(name).count();
    let names = [
        "PYTORCH_NO_CUDA_MEMORY_CACHING",
        "DEEPSPEED_",
        "HOROVOD_",
        "VLLM_",
        "XLA_",
        "TF_",
    ];
    assert_eq!(names.map(times), [1, 0, 0, 0, 0, 0], "{}", TICKET.markdown);
}

#[test]
#[ignore = "needs the real tools"]
fn the_rank_that_was_killed_part_way_is_not_clean() {
    let row = TICKET
        .markdown
        .lines()
        .find(|line| line.starts_with("| rank 0 |"));
    assert!(
        row.is_some_and(|row| !row.contains("clean")),
        "{}",
        TICKET.markdown
    );
}
