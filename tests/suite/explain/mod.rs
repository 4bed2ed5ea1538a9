//! `cutriage explain`, with real PyTorch on the CPU. An overrun is a real one, into a guard page, and the stand-in
//! sanitizer reports its real address.

mod device;
mod origins;
mod overruns;
mod workflow;
mod writers;

use crate::support::*;
use serde_json::{Value, json};

/// The folders of the versions of PyTorch that `explain` is tested with.
const OLDEST_TORCH: &str = "torch-2.4";
const MIDDLE_TORCH: &str = "torch-2.9";
const NEWEST_TORCH: &str = "torch-newest";

/// With that PyTorch, and with the C extension, its guard pages and the planted bugs in the working folder.
fn with_torch(torch: &str, sandbox: Sandbox) -> Sandbox {
    let include = tool("torch/include/python3.12");
    sandbox
        .sh(&format!(
            "cp $FIXTURES/explain/*.py . && cc -shared -fPIC -I{include} -o rows.so $FIXTURES/explain/rows.c \
             && cc -shared -fPIC -o guard_pages.so {ROOT}/tests/support/guard_pages.c"
        ))
        .exits(0);
    sandbox
        .on_path(&tool(&format!("{torch}/bin")))
        .env("OMP_NUM_THREADS", "1")
}

const GUARDED: &str = "LD_PRELOAD=$PWD/guard_pages.so";

/// One `explain` that found a fault, with its folder `o`.
struct Explained {
    sandbox: Sandbox,
    done: Done,
    report: Value,
}

impl Explained {
    #[track_caller]
    fn by(sandbox: Sandbox, line: &str) -> Explained {
        let done = sandbox.sh(line).exits(99);
        let report = sandbox.json("o/report.json");
        Explained {
            sandbox,
            done,
            report,
        }
    }

    fn train(command: &str) -> Explained {
        let sandbox = with_torch(NEWEST_TORCH, Sandbox::with_stand_in());
        Explained::by(
            sandbox,
            &format!("{GUARDED} cutriage explain --out o {command}"),
        )
    }

    fn finding(&self) -> &Value {
        &self.report["findings"][0]
    }

    fn text(&self) -> String {
        self.done.output()
    }

    /// The JSON of the one line of `file` that holds `code`.
    #[track_caller]
    fn line(&self, file: &str, code: &str) -> Value {
        let at = self
            .sandbox
            .read(file)
            .lines()
            .position(|line| line.contains(code));
        json!({"file": self.sandbox.cwd.join(file), "line": at.unwrap() + 1})
    }

    #[track_caller]
    fn names(&self, operator: &str, direction: &str, source: Value) {
        let operation = &self.finding()["operation"];
        let named = json!([
            operation["name"],
            operation["module"],
            operation["direction"],
            operation["source"]
        ]);
        assert_eq!(
            named,
            json!([operator, "transformer.h.1.mlp.dropout", direction, source]),
            "{}",
            self.text()
        );
    }

    /// The stand-in's kernel is the function that the script really crashed in.
    #[track_caller]
    fn is_reproduced_in(&self, function: &str) {
        let finding = self.finding();
        assert_eq!(finding["reproducer"]["confirmed"], true, "{}", self.text());
        assert_eq!(
            finding["kernel"],
            format!("void {function}<float>(T1 *, int)")
        );
        assert_eq!(finding["tensor"], "out", "{}", self.text());
        assert_eq!(finding["tensor_place"]["elements_out"], 1);
    }
}
