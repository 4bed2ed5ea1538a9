//! What a ticket leads with, what it folds, and the templates that it follows.

use crate::support::*;

/// The command that a ticket of `log` prints, and its Markdown.
fn ticket_of(log: &str) -> (String, String) {
    let sandbox = Sandbox::new();
    let done = sandbox.write("log", log).sh("cutriage ticket log --out t");
    (done.exits(0).stdout, sandbox.read("t/ticket.md"))
}

fn fault_in(kernel: &str, frames: &[&str]) -> String {
    let mut log = format!("========= Illegal instruction\n=========     at {kernel}(int)+0x10\n");
    for frame in frames {
        log += &format!("=========         Host Frame: {frame}\n");
    }
    log
}

#[test]
fn a_ticket_has_the_headings_and_title_of_its_projects_template() {
    let site = "launch [0x2b1c] in /env/lib/python3.12/site-packages";
    for (log, printed, headings) in [
        (
            fault_in(
                "vllm::rms_norm_kernel",
                &[&format!("{site}/vllm/_C.abi3.so")],
            ),
            [
                "vllm-project/vllm --title '[Bug]: Illegal",
                "`vllm collect-env`",
            ],
            &["Your current environment", "🐛 Describe the bug"][..],
        ),
        (
            fault_in("step", &[&format!("{site}/sgl_kernel/common_ops.abi3.so")]),
            [
                "sgl-project/sglang --title '[Bug] Illegal",
                "`python3 -m sglang.check_env`",
            ],
            &["Describe the bug", "Reproduction", "Environment"],
        ),
        (
            fault_in("triton_poi_fused_add_0", &[]),
            [
                "pytorch/pytorch --title 'Illegal",
                "`python -m torch.utils.collect_env`",
            ],
            &["🐛 Describe the bug", "Error logs", "Versions"],
        ),
    ] {
        let (command, markdown) = ticket_of(&log);
        assert!(
            printed.iter().all(|part| command.contains(part)),
            "{command}"
        );
        assert!(markdown.contains(printed[1]), "{markdown}");
        let lines = markdown.lines();
        let found: Vec<&str> = lines.filter_map(|line| line.strip_prefix("### ")).collect();
        assert_eq!(found, headings);
    }
}

#[test]
fn our_own_frames_are_left_out_of_a_stack() {
    let frames = [
        "run in /o/.python-0.2.0/cutriage_probe/recorder.py:73",
        "forward in /job/model.py:8",
    ];
    let (_, markdown) = ticket_of(&fault_in("step", &frames));
    assert!(
        markdown.contains("model.py:8") && !markdown.contains("recorder.py"),
        "{markdown}"
    );
}

#[test]
fn the_ticket_of_a_hang_leads_with_it_and_its_stacks() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage ticket $FIXTURES/release-0.1/hang --out t")
        .exits(0);
    let markdown = sandbox.read("t/ticket.md");
    let page = sandbox.read("t/ticket.html");
    assert_eq!(page.matches("<details open><summary>The whole").count(), 2);
    let (_, body) = markdown.split_once("## What happened\n\n").unwrap();
    let (opening, _) = body.split_once("\n## ").unwrap();
    assert!(opening.starts_with("### "), "{opening}");
    assert_eq!(
        opening.matches("innermost call first").count(),
        2,
        "{opening}"
    );
}
