//! Healthy jobs that need PyTorch's cache, where nothing in the command says so.

use crate::support::*;
use serde_json::json;

/// Sharing a tensor fails with the cache off, and the hook cannot mend that. The command names no script.
const SHARES: &str = "import torch
from torch.multiprocessing.reductions import reduce_tensor
def run():
    values = torch.ones(8, device='cuda')
    reduce_tensor(values)
    print(values.tanh().sum().item())
";
const RUN_IT: &str = "python -c 'import job; job.run()'";

fn with_job(source: &str) -> Sandbox {
    let sandbox = Sandbox::on_one_gpu();
    sandbox.write("job.py", source);
    sandbox
}

#[test]
#[ignore = "needs the real tools"]
fn tensors_are_exact_until_a_mempool_is_made_and_children_start_exact_again() {
    let sandbox = with_job(
        "import os, torch
def run():
    before = torch.ones(1001, device='cuda')
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        after = torch.ones(1003, device='cuda')
    assert pool.snapshot()
    os.system('echo child has $PYTORCH_NO_CUDA_MEMORY_CACHING')
",
    );
    sandbox
        .sh(&format!("SIMULATED_LOG=device.log cutriage {RUN_IT}"))
        .exits(0)
        .says("child has 1")
        .says("but tensors were pooled")
        .says("since the job made a MemPool");
    sandbox
        .sh("grep allocate device.log")
        .says("allocate 4004\n")
        .omits("allocate 4012\n");
}

#[test]
#[ignore = "needs the real tools"]
fn a_training_step_is_captured_though_the_warm_ups_gradients_die_in_the_capture() {
    let sandbox = with_job(
        "import os, torch
def run():
    model = torch.nn.Linear(4, 4).cuda()
    inputs = torch.ones(2, 4, device='cuda')
    with torch.cuda.stream(torch.cuda.Stream()):
        model(inputs).sum().backward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model.zero_grad()
        model(inputs).sum().backward()
    graph.replay()
    print('gradient', model.bias.grad.tolist(), flush=True)
    # An autograd thread that drops the last backward pass while Python exits aborts the process.
    os._exit(0)
",
    );
    sandbox
        .sh(&format!("cutriage {RUN_IT}"))
        .exits(0)
        .says("gradient [2.0, 2.0, 2.0, 2.0]");
}

#[test]
#[ignore = "needs the real tools"]
fn the_hook_never_overrides_the_users_own_setting() {
    let sandbox = Sandbox::on_one_gpu().env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
    sandbox
        .sh("cutriage python $FIXTURES/gpu/graphs_job.py")
        .says("CUDA graph capture failed")
        .omits("pooled")
        .omits("our doing");
}

#[test]
#[ignore = "needs the real tools"]
fn each_way_in_which_no_cache_breaks_a_job_is_owned_up_to_and_the_next_step_cures_it() {
    let handles_lack_of_memory = "import torch
def run():
    try:
        torch.empty(1 << 40, device='cuda')
    except torch.OutOfMemoryError:
        print('halving the batch')
";
    let reads_statistics = "import torch
def run():
    values = torch.ones(8, device='cuda')
    print(torch.cuda.memory_allocated() / torch.cuda.memory_reserved())
";
    for (job, effect) in [
        (SHARES, "can be shared between processes"),
        (
            handles_lack_of_memory,
            "not raised as torch.OutOfMemoryError",
        ),
        (reads_statistics, "memory_reserved() are then 0"),
    ] {
        let sandbox = with_job(job);
        sandbox
            .sh(&format!("cutriage --out o {RUN_IT}"))
            .exits(1)
            .says(effect)
            .omits("a reason of its own")
            .omits("The sanitizer needs GPU memory");
        let next = sandbox.json("o/report.json")["next"].clone();
        assert_eq!(next, format!("cutriage --profile cached {RUN_IT}"));
        sandbox
            .sh(next.as_str().unwrap())
            .exits(0)
            .says("but tensors were pooled");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_hunt_reruns_with_the_cache_and_confirms_the_fault() {
    let sandbox = with_job(SHARES).env("SIMULATED_FAULT", "tanh");
    sandbox
        .sh(&format!("cutriage hunt --out o --attempts 1 {RUN_IT}"))
        .exits(99)
        .says("since the job failed without it");
    let hunt = &sandbox.json("o/report.json")["hunt"];
    assert_eq!(*hunt, json!({"faulted": 1, "reruns": 1, "confirmed": true}));
}

#[test]
#[ignore = "needs the real tools"]
fn a_hunt_whose_reruns_fail_early_says_so() {
    let sandbox = with_job(
        "import os, torch
def run():
    values = torch.ones(8, device='cuda')
    if 'CUDA_COREDUMP_FILE' not in os.environ:
        os.mkdir('.')
    print(values.tanh().sum().item())
",
    );
    sandbox
        .sh(&format!(
            "SIMULATED_FAULT=tanh cutriage hunt --attempts 1 --reruns 1 {RUN_IT}"
        ))
        .exits(99)
        .says("1 rerun under memcheck failed with FileExistsError")
        .omits("may have corrupted");
}

#[test]
#[ignore = "needs the real tools"]
fn explain_reruns_with_the_cache_and_names_the_operator() {
    let sandbox = with_job(SHARES).env("SIMULATED_FAULT", "tanh");
    sandbox
        .sh(&format!(
            "cutriage explain --out o --kernel elementwise {RUN_IT}"
        ))
        .exits(99)
        .says("so it now runs with the cache on");
    let finding = &sandbox.json("o/report.json")["findings"][0];
    assert_eq!(finding["operation"]["name"], "aten::tanh");
}

#[test]
#[ignore = "needs the real tools"]
fn a_batch_reruns_only_the_job_that_needs_the_cache() {
    let sandbox = with_job(SHARES);
    sandbox.write(
        "test_sharing.py",
        "import job\ndef test_shares(): job.run()\n",
    );
    sandbox.write(
        "nightly.toml",
        r#"[[job]]
name = "sharing"
command = ["python", "-m", "pytest", "test_sharing.py"]
[[job]]
name = "plain"
command = ["python", "-c", "import torch; torch.ones(8).cuda()"]
"#,
    );
    sandbox
        .sh("cutriage batch --out o nightly.toml")
        .exits(0)
        .says("but tensors were pooled");
    sandbox
        .sh("ls -d o/jobs/*/uncached")
        .says("sharing")
        .omits("plain");
}

#[test]
#[ignore = "needs the real tools"]
fn cupys_pool_is_off_until_it_captures_a_graph() {
    // CuPy has its own copy of the runtime, which cannot use the simulated device. So the capture itself fails.
    let sandbox = with_job(
        "import contextlib, cupy
def run():
    def is_pooled():
        return cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc
    print('at first', is_pooled())
    with contextlib.suppress(Exception):
        cupy.cuda.Stream.null.begin_capture()
    print('after a capture', is_pooled())
",
    );
    sandbox.sh(RUN_IT).says("at first True");
    sandbox
        .sh(&format!("cutriage {RUN_IT}"))
        .says("at first False")
        .says("after a capture True")
        .says("since CuPy captured a CUDA graph");
}
