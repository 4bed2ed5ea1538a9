//! `explain` with PyTorch's CUDA build, on the simulated device.

use super::*;

/// Its jobs launch their kernels through a custom operator, which leaves the error for someone else to meet.
const LAUNCHER: &str = "
import ctypes, torch

def launch():
    ctypes.CDLL('libcuda.so.1').simulated_launch(b'my_kernel')

library = torch.library.Library('mine', 'DEF')
library.define('silent(Tensor x) -> ()')
library.impl('silent', lambda x: launch(), 'CUDA')
library.define('then_sum(Tensor x) -> Tensor')
library.impl('then_sum', lambda x: launch() or x.sum(), 'CompositeImplicitAutograd')
";

fn explain_fault_in(kernel: &str, sandbox: Sandbox, options: &str, job: &str) -> Explained {
    sandbox.write("job.py", job);
    Explained::by(
        sandbox.env("SIMULATED_FAULT", kernel),
        &format!("cutriage explain --out o {options} python job.py"),
    )
}

fn run_gpu_suite(sandbox: &Sandbox, cases: &str) -> Done {
    sandbox.sh(&format!(
        "python {ROOT}/tests/gpu/run.py --programs . --out out {cases}"
    ))
}

#[test]
#[ignore = "needs the real tools"]
fn the_gpu_suites_cases_of_the_probes_waits_and_of_a_bad_index_pass() {
    run_gpu_suite(&Sandbox::on_device(), "probe explain.embedding")
        .exits(0)
        .says("\n7 passed in ");
}

#[test]
#[ignore = "needs the real tools"]
fn the_gpu_suites_triton_case_passes_up_to_the_address_which_the_device_makes_up() {
    let sandbox = Sandbox::on_device().env("SIMULATED_FAULT", "shift_kernel");
    let said = run_gpu_suite(&sandbox, "explain.triton").stdout;
    // The address is the case's last check, and by chance it may lie beside the right tensor.
    assert!(
        said.contains("the address is {") || said.contains("\n1 passed in "),
        "{said}"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn an_operator_that_leaves_its_kernels_error_to_a_later_or_an_inner_one_is_still_named() {
    for operator in ["silent", "then_sum"] {
        let sandbox = Sandbox::on_one_gpu().env("SIMULATED_DUMP", "unsupported");
        sandbox.write("launcher.py", LAUNCHER);
        let job = format!(
            "import launcher, torch\nx = torch.ones(2, device='cuda')\ntorch.ops.mine.{operator}(x)\nx.neg().cpu()"
        );
        let explained = explain_fault_in("my_kernel", sandbox, "--launch-blocking off", &job);
        let finding = explained.finding();
        assert_eq!(
            json!([
                finding["operation"]["name"],
                finding["reproducer"]["confirmed"]
            ]),
            json!([format!("mine::{operator}"), true]),
            "{}",
            explained.text()
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn an_inductor_kernel_that_aborts_the_job_with_no_dump_is_confirmed_by_its_reproducer() {
    let sandbox = Sandbox::on_one_gpu().env("SIMULATED_DUMP", "lost");
    let job = "import torch\nwave = torch.compile(lambda x: x.sin() + 1)\nwave(torch.ones(64, device='cuda'))";
    let explained = explain_fault_in("triton_poi", sandbox, "", job);
    let finding = explained.finding();
    let operation = &finding["operation"];
    assert_eq!(
        json!([
            operation["kind"],
            operation["arguments"][0]["name"],
            finding["reproducer"]["confirmed"]
        ]),
        json!(["inductor", "in_ptr0", true]),
        "{}",
        explained.text()
    );
    assert_eq!(finding["kernel"], operation["name"]);
    explained.done.omits("a reason of its own");
}

#[test]
#[ignore = "needs the real tools"]
fn each_list_of_a_fused_optimizer_is_shown() {
    let job = "import torch
model = torch.nn.Sequential(*[torch.nn.Linear(4, 4) for _ in range(5)]).cuda()
model(torch.ones(2, 4, device='cuda')).sum().backward()
torch.optim.AdamW(model.parameters(), fused=True).step()";
    explain_fault_in("FusedAdam", Sandbox::on_one_gpu(), "", job)
        .done
        .says("self[0] float32[4, 4] (first of 10); grads[0] float32[4, 4] (first of 10); exp_avgs[0]")
        .says("state_steps[0] float32[] (first of 10)");
}

#[test]
#[ignore = "needs the real tools"]
fn a_time_out_names_the_operator_whose_kernel_never_ends_and_not_the_collective_that_waits_for_it()
{
    let sandbox = Sandbox::on_device()
        .env("SIMULATED_FAULT", "tanh")
        .env("SIMULATED_ERROR", "never-ends")
        .env("SIMULATED_RANK", "1");
    sandbox.write(
        "job.py",
        "print('starting', flush=True)
import torch, torch.distributed as dist; print('imported', flush=True)
dist.init_process_group('nccl')
x = torch.ones(8, device=dist.get_rank())
dist.all_reduce(x)
print('connected', flush=True)
dist.all_reduce(x.tanh())
x.cpu()",
    );
    sandbox
        .sh(&format!(
            "cutriage explain --out o --silence-timeout 20s {} job.py",
            torchrun(2)
        ))
        .exits(124)
        .says("Ended in   aten::tanh, from job.py:7")
        .says("rank 1: an operation had not finished")
        .says("Next       cutriage --silence-timeout 20s torchrun")
        .omits("trying a reproducer");
}

#[test]
#[ignore = "needs the real tools"]
fn a_wait_that_fails_for_another_reason_is_a_lost_part_and_no_fault() {
    let sandbox = Sandbox::on_one_gpu();
    let job = "import torch\ndel torch.cuda.get_sync_debug_mode\ntorch.ones(2, device='cuda').sin().tanh()";
    let explained = explain_fault_in("tanh", sandbox, "", job);
    assert_eq!(explained.finding()["operation"]["name"], "aten::tanh");
    explained
        .done
        .says("the probe's part `waits` failed, so a fault may show in a later operation");
}
