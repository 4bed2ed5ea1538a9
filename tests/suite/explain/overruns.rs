//! Overruns in extensions and Triton kernels: the operator, the tensor and the reproducer.

use super::*;
use std::sync::LazyLock;

static FORWARD: LazyLock<Explained> =
    LazyLock::new(|| Explained::train("python train.py forward operator"));

#[test]
#[ignore = "needs the real tools"]
fn a_custom_operator_that_overruns_in_forward_is_named_and_reproduced() {
    FORWARD.names(
        "router::scatter_rows",
        "forward",
        FORWARD.line("router.py", "kernels.scatter_rows"),
    );
    FORWARD.is_reproduced_in("scatter_rows_kernel");
    let slots = &FORWARD.finding()["operation"]["arguments"][1];
    let layout = json!([
        slots["name"],
        slots["shape"],
        slots["strides"],
        slots["dtype"],
        slots["device"]
    ]);
    assert_eq!(layout, json!(["slots", [128], [1], "int64", "cpu"]));
}

#[test]
#[ignore = "needs the real tools"]
fn the_real_ranges_are_tried_when_made_up_values_do_not_fault() {
    let tried = json!([
        "with made-up values, it ran without a fault",
        "with the job's integer ranges, the same operator fails in the same way",
    ]);
    assert_eq!(FORWARD.finding()["reproducer"]["tried"], tried);
    assert_eq!(FORWARD.report["explain"]["job_runs"], 1);
}

#[test]
#[ignore = "needs the real tools"]
fn the_reproducer_is_short_and_crashes_by_itself_in_the_jobs_function() {
    assert!(FORWARD.text().contains("crashed in scatter_rows_kernel"));
    assert!(FORWARD.sandbox.read("o/repro.py").lines().count() <= 15);
    let elsewhere = format!("export {GUARDED}; cd .. && python work/o/repro.py");
    FORWARD
        .sandbox
        .sh(&format!("{elsewhere}; exit $?"))
        .exits(139)
        .says("crashed in scatter_rows_kernel");
}

#[test]
#[ignore = "needs the real tools"]
fn every_format_and_the_ticket_show_the_operator_the_tensor_and_the_script() {
    let sandbox = &FORWARD.sandbox;
    let call = "torch.ops.router.scatter_rows.default(out, slots, rows)";
    sandbox.sh("cutriage ticket --out t o").exits(0);
    let html = sandbox
        .sh("cutriage report --format html o")
        .exits(0)
        .stdout;
    let ticket = sandbox.read("t/ticket.md");
    for text in [&FORWARD.text(), &html, &ticket] {
        assert!(
            text.contains("router::scatter_rows in transformer.h.1.mlp.dropout"),
            "{text}"
        );
        assert!(text.contains("1 element past the end of `out`"), "{text}");
    }
    assert!(html.contains(call) && ticket.contains(call), "{ticket}");
    assert!(
        ticket.contains("cutriage explain python train.py forward operator"),
        "{ticket}"
    );
    assert!(FORWARD.text().contains("Next       cutriage ticket o"));
}

#[test]
#[ignore = "needs the real tools"]
fn the_folder_gives_the_same_report_later_and_elsewhere() {
    let elsewhere = Sandbox::new();
    elsewhere
        .sh(&format!("cp -r {}/o .", FORWARD.sandbox.cwd.display()))
        .exits(0);
    assert_eq!(elsewhere.report("o"), FORWARD.report);
}

#[test]
#[ignore = "needs the real tools"]
fn a_direct_call_that_overruns_in_backward_on_rank_1_has_its_forward_line() {
    let explained = Explained::train(&format!("{} train.py backward direct", torchrun(2)));
    explained.names(
        "rows.copy_rows",
        "backward",
        explained.line("router.py", "ctx.kernels.copy_rows"),
    );
    explained.is_reproduced_in("copy_rows_kernel");
    let finding = explained.finding();
    assert_eq!(
        finding["operation"]["forward_source"],
        explained.line("router.py", "Route.apply")
    );
    assert_eq!(finding["ranks"], json!([1]));
}

#[test]
#[ignore = "needs the real tools"]
fn a_direct_call_that_overruns_in_forward_is_named_and_reproduced() {
    let explained = Explained::train("python train.py forward direct");
    explained.names(
        "rows.scatter_rows",
        "forward",
        explained.line("router.py", "kernels.scatter_rows"),
    );
    explained.is_reproduced_in("scatter_rows_kernel");
}

#[test]
#[ignore = "needs the real tools"]
fn a_custom_operator_that_overruns_in_backward_is_named_and_reproduced() {
    let explained = Explained::train("python train.py backward operator");
    explained.names(
        "router::copy_rows",
        "backward",
        explained.line("router.py", "ctx.kernels.copy_rows"),
    );
    explained.is_reproduced_in("copy_rows_kernel");
}

#[test]
#[ignore = "needs the real tools"]
fn an_operator_with_one_compiled_kernel_for_every_device_is_named_and_reproduced() {
    let sandbox = with_torch(MIDDLE_TORCH, Sandbox::with_stand_in());
    sandbox.write(
        "job.py",
        "import torch\ntorch.ops.load_library('catch_all.so')\ntorch.ops.catch_all.fill(torch.zeros(1024), 1025)",
    );
    sandbox.sh("cp $FIXTURES/explain/catch_all.cpp . && python -c 'import build_catch_all as it; it.build()'").exits(0);
    let explained = Explained::by(
        sandbox,
        &format!("{GUARDED} GUARD_PAGES_KERNEL=fill cutriage explain --out o python job.py"),
    );
    assert_eq!(explained.finding()["operation"]["name"], "catch_all::fill");
    explained.is_reproduced_in("fill");

    // Without the guard pages, the write lands in the heap.
    let line = "mv o guarded && cutriage explain --out o python job.py";
    Explained::by(explained.sandbox, line)
        .blames_the_writer("catch_all::fill", "wrote 1 element past the end of `out`");
}

#[test]
#[ignore = "needs the real tools"]
fn an_interpreted_triton_kernel_that_overruns_is_named_and_reproduced() {
    let sandbox = with_torch(NEWEST_TORCH, Sandbox::with_stand_in());
    let variables = format!("{GUARDED} TRITON_INTERPRET=1 GUARD_PAGES_KERNEL=shift_kernel");
    let explained = Explained::by(
        sandbox,
        &format!("{variables} cutriage explain --out o python train.py triton"),
    );
    explained.names(
        "shift_kernel",
        "forward",
        explained.line("shift.py", "shift_kernel[lambda"),
    );
    explained.is_reproduced_in("shift_kernel");
}
