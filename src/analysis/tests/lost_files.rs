//! Folders of the last release, with files gzipped or deleted.

use super::scene::*;
use crate::model::NoteCode;
use serde_json::Value;

fn with_released(name: &str) -> Scene {
    let scene = Scene::new();
    let source = format!("{}/fixtures/release-0.1/{name}", env!("CARGO_MANIFEST_DIR"));
    duct::cmd!("cp", "-r", source, scene.path("old"))
        .run()
        .unwrap();
    scene
}

#[test]
fn a_released_folder_gives_the_same_report_once_it_is_gzipped() {
    for name in ["run", "hang", "hunt", "explain", "night-2"] {
        let scene = with_released(name);
        let report = || -> Value { serde_json::to_value(scene.report("old")).unwrap() };
        let before = report();
        assert!(!before.to_string().contains("may be lost"), "{name}");
        duct::cmd!("gzip", "-r", scene.path("old")).run().unwrap();
        let after = report().to_string().replace(".gz", "");
        assert_eq!(after, before.to_string(), "{name}");
    }
}

#[test]
fn a_released_run_misses_each_file_that_it_must_have_had() {
    for file in [
        "ranks/1/output.log",
        "ranks/0/sanitizer.log",
        "parts/13d2fb00930d/output.log",
    ] {
        let scene = with_released("run");
        std::fs::remove_file(scene.path("old").join(file)).unwrap();
        assert!(scene.report("old").has_gap(NoteCode::Damaged), "{file}");
    }
}

#[test]
fn a_released_night_misses_the_journal_of_a_job_that_had_a_fault() {
    let scene = with_released("night-2");
    std::fs::remove_file(scene.path("old/jobs/ops.cached/ranks/tree/tests.jsonl")).unwrap();
    let reason = scene.report("old").jobs()[0].reason.clone().unwrap();
    assert!(reason.contains("tests.jsonl is missing"), "{reason}");
}
