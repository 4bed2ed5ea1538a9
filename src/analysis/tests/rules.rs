//! What a suppression covers, in evidence and in saved reports.

use super::scene::*;
use serde_json::json;

/// A log with one bug on lines 3 and 9, and its saved report.
fn scene() -> Scene {
    let scene = Scene::new();
    scene.write_log(
        "log",
        &(overrun("scatter(int)", 3) + &overrun("scatter(int)", 9)),
    );
    scene.save("log", "saved.json");
    scene
}

fn lines_left(scene: &Scene, input: &str) -> Vec<u32> {
    scene
        .report(input)
        .findings
        .iter()
        .map(|finding| finding.location().unwrap().line)
        .collect()
}

#[test]
fn a_rule_with_an_id_and_a_line_covers_only_that_line() {
    for (covered, left) in [(3, 9), (9, 3)] {
        let mut scene = scene();
        scene.suppress(json!({ "id": scene.report("log").findings[0].id, "file": format!("kernels.cu:{covered}") }));
        for input in ["log", "saved.json"] {
            assert_eq!(lines_left(&scene, input), [left], "{input}");
        }
    }
}

#[test]
fn rules_apply_to_a_saved_report() {
    let mut scene = scene();
    scene.suppress(json!({ "kernel": "scatter" }));
    assert_eq!(scene.check("saved.json"), 0);
}

#[test]
fn rules_apply_to_a_bundle() {
    let mut scene = Scene::new();
    let bundle = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/format-1/bundle.tar.gz"
    );
    scene.write("bundle.tar.gz", std::fs::read(bundle).unwrap());
    scene.suppress(json!({ "kernel": "scatter_rows" }));
    assert_eq!(scene.report("bundle.tar.gz").suppressed.len(), 1);
}

#[test]
fn the_rules_given_replace_a_saved_reports_own() {
    let mut scene = scene();
    scene.suppress(json!({ "kernel": "scatter" }));
    scene.save("log", "suppressed.json");
    scene.suppress(json!({ "kernel": "gather" }));
    assert_eq!(scene.check("suppressed.json"), 99);
}

#[test]
fn a_line_number_in_a_rule_is_matched_whole() {
    let mut scene = Scene::new();
    scene.write_log(
        "log",
        &(overrun("scatter(int)", 3) + &overrun("scatter(int)", 31)),
    );
    scene.suppress(json!({ "file": "kernels.cu:3" }));
    assert_eq!(lines_left(&scene, "log"), [31]);
}

#[test]
fn a_rule_about_one_caller_does_not_cover_another_in_a_saved_report() {
    let called_from = |function: &str| {
        let stack = format!(
            "=========     Saved host backtrace up to driver entry point at kernel launch time\n=========     Host Frame: {function} in train.py:9\n=========\n"
        );
        overrun("scatter(int)", 3).replace("=========\n", &stack)
    };
    let mut scene = Scene::new();
    scene.write_log("one.log", &called_from("warm_up").repeat(2));
    scene.write_log(
        "two.log",
        &(called_from("warm_up") + &called_from("train_step")),
    );
    scene.save("one.log", "one.json");
    scene.save("two.log", "two.json");
    scene.suppress(json!({ "frame": "warm_up" }));
    assert_eq!([scene.check("one.json"), scene.check("two.json")], [0, 99]);
}
