//! A script or a notebook is a whole command.

use crate::support::*;
use serde_json::{Value, json};

/// A notebook that was never run, with a title and these code cells.
pub fn notebook(sources: &[&str]) -> Value {
    let mut cells = vec![json!({"cell_type": "markdown", "metadata": {}, "source": "# A title"})];
    for source in sources {
        cells.push(json!({"cell_type": "code", "metadata": {}, "source": source, "execution_count": null, "outputs": []}));
    }
    json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})
}

#[test]
fn a_script_that_cannot_be_run_by_itself_gets_the_active_python() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write(
        "train.py",
        "import os, sys\nos.system('gpu ok')\nprint(sys.argv)",
    );
    sandbox
        .sh("cutriage ./train.py --lr 1")
        .exits(0)
        .says("['./train.py', '--lr', '1']");
    sandbox
        .sh("chmod -x train.py; cutriage train.py")
        .exits(0)
        .says("['train.py']");
}

#[test]
fn a_script_that_names_its_interpreter_keeps_it() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("train.py", "#!/bin/sh\ngpu ok; echo from a shell");
    sandbox
        .sh("cutriage ./train.py")
        .exits(0)
        .says("from a shell");
}

#[test]
#[ignore = "needs the real tools"]
fn a_notebook_runs_with_its_magics_in_its_own_folder_and_is_left_as_it_was() {
    let sandbox = Sandbox::with_stand_in();
    let cells = [
        "%env COLOUR=red\n!gpu ok",
        "import os\nos.environ['COLOUR'], os.listdir()",
    ];
    let saved = notebook(&cells).to_string();
    sandbox.write("study/gan.ipynb", &saved);
    sandbox
        .sh("cutriage study/gan.ipynb")
        .exits(0)
        .says("('red', ['gan.ipynb'])");
    assert_eq!(sandbox.read("study/gan.ipynb"), saved);
}

#[test]
#[ignore = "needs the real tools"]
fn a_notebook_stops_at_its_first_error_with_or_without_ipython() {
    for python in ["torch/bin", "python-3.8/bin"] {
        let sandbox = Sandbox::with_stand_in().on_path(&tool(python));
        let cells = [
            "import os; os.system('gpu ok')",
            "x = 1\nx / 0",
            "print('went ' + 'on')",
        ];
        sandbox.write("gan.ipynb", notebook(&cells).to_string());
        let done = sandbox.sh("cutriage gan.ipynb").exits(1);
        done.says("gan.ipynb#cell2\", line 2")
            .says("x / 0")
            .omits("went on");
    }
}

#[test]
fn an_error_that_the_saved_session_went_on_from_does_not_stop_the_notebook() {
    let sandbox = Sandbox::with_stand_in();
    let mut history = notebook(&["pirnt(1)", "import os; os.system('gpu fault')"]);
    history["cells"][1]["execution_count"] = json!(1);
    history["cells"][2]["execution_count"] = json!(2);
    sandbox.write("history.ipynb", history.to_string());
    sandbox
        .sh("cutriage history.ipynb")
        .exits(99)
        .says("going on past the NameError in cell 1");
}

#[test]
#[ignore = "needs the real tools"]
fn only_the_lines_that_install_or_call_cutriage_are_skipped() {
    let sandbox = Sandbox::with_stand_in();
    let cells = [
        "if True:\n    !cutriage gan.ipynb",
        "!gpu fault; echo runs/cutriage-debug",
    ];
    sandbox.write("gan.ipynb", notebook(&cells).to_string());
    sandbox
        .sh("cutriage gan.ipynb")
        .exits(99)
        .says("skipping `!cutriage gan.ipynb` in cell 1");
}

#[test]
#[ignore = "needs the real tools"]
fn an_error_inside_a_magic_fails_the_notebook() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("bad.py", "raise SystemExit(3)");
    for (cell, exit_code) in [("%%capture\n1 / 0", 1), ("%run bad.py", 3)] {
        sandbox.write("gan.ipynb", notebook(&["!gpu ok", cell]).to_string());
        sandbox.sh("cutriage gan.ipynb").exits(exit_code);
    }
}

#[test]
fn a_notebook_that_exits_before_its_last_cell_is_not_clean() {
    let sandbox = Sandbox::with_stand_in();
    let cells = [
        "import os; os.system('gpu ok')",
        "raise SystemExit(0)",
        "os.system('gpu fault')",
    ];
    sandbox.write("gan.ipynb", notebook(&cells).to_string());
    sandbox
        .sh("cutriage gan.ipynb")
        .exits(1)
        .says("the cells after it never ran");
}

#[test]
fn a_notebook_that_cannot_be_run_is_refused_with_the_reason() {
    let sandbox = Sandbox::with_stand_in();
    let mut julia = notebook(&[]);
    julia["metadata"] = json!({"kernelspec": {"language": "julia"}});
    sandbox
        .write("julia.ipynb", julia.to_string())
        .write("cut.ipynb", "{\"cells\": [");
    sandbox
        .sh("cutriage julia.ipynb")
        .exits(125)
        .says("cutriage jupyter execute julia.ipynb");
    sandbox
        .sh("cutriage cut.ipynb")
        .exits(125)
        .says("is not a notebook");
    sandbox
        .sh("cutriage julia.ipynb --all")
        .exits(125)
        .says("options go before the notebook");
}
