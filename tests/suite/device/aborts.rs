//! With PyTorch's cache off, a fault makes a tensor's destructor abort Python, and there is no traceback.

use super::planted_finding;
use crate::support::*;
use serde_json::json;

const MODEL: &str = "import torch
def forward(x):
    return x.tanh().sum()
def step():
    loss = forward(torch.ones(8, device='cuda', requires_grad=True))
    loss.backward()
";

fn with_fault_in(kernel: &str) -> Sandbox {
    let sandbox = Sandbox::on_one_gpu().env("SIMULATED_FAULT", kernel);
    let log = sandbox.cwd.join("device.log");
    sandbox.write("model.py", MODEL);
    sandbox.env("SIMULATED_LOG", log.to_str().unwrap())
}

#[test]
#[ignore = "needs the real tools"]
fn an_abort_in_forward_or_backward_gives_the_users_line() {
    for (kernel, line) in [
        ("tanh_kernel", "model.py:3 in forward"),
        ("tanh_backward", "model.py:6 in step"),
    ] {
        let sandbox = with_fault_in(kernel);
        sandbox
            .sh("cutriage --out o python -c 'import model; model.step()'")
            .exits(99)
            .says("Fatal Python error: Aborted")
            .says(line);
        planted_finding(&sandbox);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn the_stack_of_an_abort_does_not_change_a_findings_id() {
    // A launch failure has no record of the sanitizer's, so the id has no kernel in it.
    let sandbox = with_fault_in("tanh_kernel").env("SIMULATED_ERROR", "719");
    for hook in ["on", "off"] {
        sandbox
            .sh(&format!(
                "cutriage --out {hook} --python-hook {hook} python -c 'import model; model.step()'"
            ))
            .exits(99);
    }
    let [with, without] = ["on", "off"].map(|hook| sandbox.report(hook)["findings"][0].clone());
    assert_eq!(with["caller"]["source"]["line"], 3);
    assert_eq!(without["caller"], json!(null));
    assert_eq!(
        (&with["id"], &with["variant"]),
        (&without["id"], &without["variant"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn an_abort_under_pytest_gives_the_test_and_the_line() {
    let sandbox = with_fault_in("tanh_kernel");
    sandbox.write(
        "test_model.py",
        "import model, pytest
@pytest.mark.parametrize('steps', [0, 1, 2])
def test_step(steps):
    for _ in range(steps): model.step()
",
    );
    sandbox
        .sh("cutriage --out o pytest test_model.py")
        .exits(99)
        .says("model.py:3 in forward");
    assert_eq!(
        planted_finding(&sandbox)["tests"],
        json!(["test_model.py::test_step[1]"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn an_abort_of_the_jupyter_kernel_gives_its_cell() {
    let sandbox = with_fault_in("tanh_kernel");
    sandbox.write(
        "session.py",
        "import nbclient, nbformat
cells = [nbformat.v4.new_code_cell(code) for code in ['import model', 'x = 1', 'x = 2\\nmodel.step()']]
nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name='cutriage').execute()
",
    );
    sandbox
        .sh("cutriage install-kernel && python session.py")
        .says("Kernel died");
    let finding = &sandbox.report("")["findings"][0];
    assert_eq!(finding["cell"], 3);
    assert_eq!(finding["caller"]["function"], "forward");
}
