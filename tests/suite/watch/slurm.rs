//! Watches in a real Slurm of two nodes.

use super::{ECC, UNANSWERED};
use crate::support::*;
use serde_json::json;
use std::collections::HashSet;

fn script_in_the_manual() -> String {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/watch.md")).unwrap();
    let (_, script) = page.split_once("```bash\n").unwrap();
    script.split_once("```").unwrap().0.to_owned()
}

/// Submits the manual's script, with `train` in place of its Python, and returns the node of each try.
fn nodes_tried(sandbox: &Sandbox, train: &str) -> Vec<String> {
    let note_node = "echo $SLURMD_NODENAME >>tries-$SLURM_JOB_ID";
    sandbox.program("python", &format!("{note_node}\n{train}"));
    sandbox.write("job.sh", script_in_the_manual());
    let submitted = sandbox.sh("sbatch --parsable job.sh").exits(0).stdout;
    let job = submitted.trim();
    let mut hurried = HashSet::new();
    eventually("the job's last try ends", || {
        let listing = sandbox.sh("squeue --noheader --Format State,RestartCnt");
        let state = listing.exits(0).stdout;
        // Slurm would hold a requeued job for two minutes. In the same second, a node would still refuse it.
        if let ["PENDING", restarts] = Vec::from_iter(state.split_whitespace())[..]
            && restarts != "0"
            && hurried.insert(restarts.to_owned())
        {
            sandbox.sh(&format!("scontrol update JobId={job} StartTime=now+2"));
        }
        state.is_empty()
    });
    let tries = sandbox.read(&format!("tries-{job}"));
    tries.lines().map(String::from).collect()
}

#[test]
#[ignore = "needs the real tools"]
fn the_manuals_script_avoids_a_failing_node_and_stops_requeueing() {
    let slurm = Slurm::start();
    let sandbox = slurm
        .sandbox()
        .env("ECC", ECC)
        .env("UNANSWERED", UNANSWERED);
    let train = "if ((SLURM_RESTART_COUNT)); then echo \"$UNANSWERED\"; else echo $ECC; fi; exit 1";
    let nodes = nodes_tried(&sandbox, train);
    assert_eq!(nodes.len(), 4, "{}", sandbox.read("slurm-1.out"));
    assert!(!nodes[1..].contains(&nodes[0]), "{nodes:?}");
    let bad_index = "echo 'RuntimeError: CUDA error: device-side assert triggered'; exit 1";
    assert_eq!(nodes_tried(&sandbox, bad_index).len(), 1);
}

#[test]
#[ignore = "needs the real tools"]
fn the_tasks_of_one_srun_share_a_folder_and_one_report() {
    let slurm = Slurm::start();
    let sandbox = slurm.sandbox().env("ECC", ECC);
    sandbox.program("job", "((SLURM_PROCID < 3)) || { echo $ECC; exit 1; }");
    for (out, folder) in [("", "cutriage-runs/*"), ("--out o", "o"), ("--out o", "o")] {
        sandbox
            .sh(&format!(
                "srun --nodes 2 --ntasks 4 cutriage watch {out} job"
            ))
            .exits(1)
            .omits("warning");
        let report = sandbox.report(&format!("{folder}/report.json"));
        assert_eq!(each(&report["ranks"], "exit_code"), json!([0, 0, 0, 1]));
        assert_eq!(report["failing_hosts"], json!(["b"]));
    }
}
