//! Findings in notebooks name their cell, and the `cutriage` kernel shows them there.

use super::scripts::notebook;
use crate::support::*;
use serde_json::{Value, json};
use std::sync::LazyLock;

const CELLS: [&str; 3] = [
    "import stand_in_gpu as gpu",
    "\ndef step():\n    gpu.fault()",
    "step()",
];

/// The stand-in, with its Python side importable. Several of a job's processes may call it at once.
pub fn with_python_stand_in() -> Sandbox {
    let sandbox = Sandbox::with_stand_in_over("13.2");
    let source = include_str!("../../support/stand_in_gpu.py");
    sandbox.write("stand_in_gpu.py", source);
    sandbox
}

#[track_caller]
fn assert_in_line_3_of_cell_2(finding: &Value) {
    assert_eq!(finding["cell"], 2, "{finding:#}");
    assert_eq!(finding["cell_code"], "gpu.fault()");
    assert_eq!(
        finding["caller"]["source"],
        json!({"file": "gan.ipynb, cell 2", "line": 3})
    );
}

#[test]
fn a_finding_in_a_notebook_gives_the_cell_and_its_line() {
    let sandbox = with_python_stand_in();
    sandbox.write("gan.ipynb", notebook(&CELLS).to_string());
    let done = sandbox.sh("cutriage --out o gan.ipynb").exits(99);
    done.says("from     gan.ipynb, cell 2:3")
        .says("code     gpu.fault()");
    assert_in_line_3_of_cell_2(&sandbox.json("o/report.json")["findings"][0]);
}

#[test]
#[ignore = "needs the real tools"]
fn so_does_one_in_a_notebook_that_jupyter_runs() {
    let sandbox = with_python_stand_in();
    sandbox.write("gan.ipynb", notebook(&CELLS).to_string());
    sandbox
        .sh("cutriage --out o jupyter execute gan.ipynb")
        .exits(99);
    assert_in_line_3_of_cell_2(&sandbox.json("o/report.json")["findings"][0]);
}

#[test]
fn a_hunt_takes_a_notebook() {
    let sandbox = with_python_stand_in();
    sandbox.write("gan.ipynb", notebook(&CELLS).to_string());
    sandbox
        .sh("cutriage hunt --attempts 1 gan.ipynb")
        .exits(99)
        .says("gan.ipynb, cell 2:3");
}

#[test]
#[ignore = "needs the real tools"]
fn explain_takes_a_history_and_names_the_cell_of_the_bad_index() {
    let mut history = notebook(&[
        "import torch\ntable = torch.nn.Embedding(10, 4)",
        "table(torch.tensor([1, 12]))",
        "%pip install ./cutriage.whl\nprint('later')",
    ]);
    for count in 1..=3 {
        history["cells"][count]["execution_count"] = json!(count);
    }
    let sandbox = Sandbox::with_sanitizer("13.2");
    sandbox.write("history.ipynb", history.to_string());
    let done = sandbox
        .sh("cutriage explain --out o history.ipynb")
        .exits(99);
    done.says("aten::embedding, from history.ipynb, cell 2:1");
    assert_eq!(sandbox.json("o/report.json")["findings"][0]["cell"], 2);
}

#[test]
fn the_error_in_a_saved_notebook_gives_its_cell() {
    let mut saved = notebook(&["import torch", "x = 1\ny = net(x)"]);
    let message = "CUDA error: an illegal memory access was encountered";
    let traceback = [
        "RuntimeError   Traceback (most recent call last)",
        "Cell In[7], line 2",
        "----> 2 y = net(x)",
    ];
    saved["cells"][2]["execution_count"] = json!(7);
    saved["cells"][2]["outputs"] =
        json!([{"ename": "RuntimeError", "evalue": message, "traceback": traceback}]);
    let sandbox = Sandbox::new();
    sandbox.write("gan.ipynb", saved.to_string());
    let report = sandbox.report("gan.ipynb");
    assert_eq!(report["findings"][0]["cell"], 2);
}

/// One session of the real ipykernel: what each cell showed, and what the session left behind.
struct KernelSession {
    cells: Value,
    late_report: Value,
    exported_history: Done,
    survivors: Vec<u32>,
}

impl KernelSession {
    fn under(&self, cell: &str) -> &str {
        self.cells[cell].as_str().unwrap()
    }
}

static SESSION: LazyLock<KernelSession> = LazyLock::new(|| {
    let sandbox = with_python_stand_in();
    // With this, the stand-in's records reach the run folder only when the sanitizer ends.
    let late =
        "import os, stand_in_gpu as gpu\nos.environ['STAND_IN_LOG'] = '/dev/null'\ngpu.fault()";
    let steps = json!([
        ["import", CELLS[0]],
        ["define", CELLS[1]],
        [
            "stop",
            "kept = 42\nimport time\nprint('press stop', flush=True)\ntime.sleep(100)"
        ],
        ["after stop", "print(kept)"],
        ["mistake", "pirnt(kept)"],
        ["fault", CELLS[2]],
        ["after fault", "raise RuntimeError(gpu.ERROR)"],
        ["export", "%notebook history.ipynb"],
        ["restart", "RESTART"],
        ["after restart", "print('kept' in dir())"],
        ["late log", late],
    ]);
    // The history is run again below, and must not wait to be stopped.
    let skip_the_sleep = "sed -i 's/time.sleep(100)/pass/' history.ipynb";
    sandbox.write("steps.json", steps.to_string());
    sandbox.sh("cutriage install-kernel").exits(0);
    sandbox
        .sh(&format!(
            "python {ROOT}/tests/support/drive_kernel.py <steps.json >cells.json"
        ))
        .exits(0);
    KernelSession {
        cells: sandbox.json("cells.json"),
        survivors: sandbox.survivors(),
        late_report: sandbox.report(""),
        exported_history: sandbox.sh(&format!("{skip_the_sleep} && cutriage history.ipynb")),
    }
});

#[test]
#[ignore = "needs the real tools"]
fn the_kernel_reports_under_the_cell_that_faulted_and_says_to_restart() {
    let shown = SESSION.under("fault");
    for words in [
        "scatter_rows",
        "0x7f3a1c000400",
        "cell 2:3",
        "gpu.fault()",
        "restart the kernel",
    ] {
        assert!(shown.contains(words), "no `{words}` in {shown}");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn the_kernel_adds_nothing_to_any_other_cell() {
    assert_eq!(SESSION.under("mistake"), "NameError");
    assert_eq!(SESSION.under("after fault"), "RuntimeError");
}

#[test]
#[ignore = "needs the real tools"]
fn stop_keeps_the_kernel_and_its_variables() {
    assert!(SESSION.under("stop").ends_with("KeyboardInterrupt"));
    assert_eq!(SESSION.under("after stop"), "42\n");
}

#[test]
#[ignore = "needs the real tools"]
fn restart_starts_afresh_with_no_old_fault() {
    assert_eq!(SESSION.under("after restart"), "False\n");
}

#[test]
#[ignore = "needs the real tools"]
fn when_the_log_is_late_the_cell_shows_the_error_and_where_the_report_will_be() {
    let shown = SESSION.under("late log");
    let folder = SESSION.late_report["run"]["folder"].as_str().unwrap();
    assert!(shown.contains("an illegal memory access"), "{shown}");
    assert!(
        shown.contains(&format!("cutriage report {folder}\n")),
        "{shown}"
    );
    let finding = &SESSION.late_report["findings"][0];
    assert_eq!(
        json!([finding["kernel"], finding["cell"]]),
        json!(["scatter_rows", 2])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn the_kernel_leaves_no_process_behind() {
    assert_eq!(SESSION.survivors, [0; 0]);
}

#[test]
#[ignore = "needs the real tools"]
fn the_history_that_a_dead_session_exports_faults_again_in_the_same_cell() {
    let done = &SESSION.exported_history;
    assert_eq!(done.code, 99, "{}", done.output());
    assert!(
        done.stderr.contains("history.ipynb, cell 2:3"),
        "{}",
        done.output()
    );
}

#[test]
#[ignore = "needs the real tools"]
fn the_kernel_can_be_removed_again() {
    let sandbox = Sandbox::with_sanitizer("12.1");
    sandbox
        .sh("cutriage install-kernel && jupyter kernelspec list")
        .exits(0)
        .says("kernels/cutriage\n");
    sandbox.sh("cutriage install-kernel --remove").exits(0);
    sandbox
        .sh("jupyter kernelspec list")
        .exits(0)
        .omits("kernels/cutriage");
}

#[test]
fn a_kernel_that_is_not_ours_is_never_removed() {
    let sandbox = Sandbox::new();
    sandbox.write("data/kernels/mine/kernel.json", r#"{"argv": ["python"]}"#);
    let done = sandbox.sh("JUPYTER_DATA_DIR=data cutriage install-kernel --name mine --remove");
    done.exits(125).says("is not cutriage's");
    assert!(sandbox.cwd.join("data/kernels/mine/kernel.json").exists());
}

#[test]
#[ignore = "needs the real tools"]
fn a_python_without_ipykernel_is_refused_with_the_command_that_installs_it() {
    let python = tool("python-3.8/bin/python");
    let done =
        Sandbox::with_sanitizer("12.1").sh(&format!("cutriage install-kernel --python {python}"));
    done.exits(125).says("-m pip install ipykernel");
}
