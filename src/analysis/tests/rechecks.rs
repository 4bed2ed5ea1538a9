//! What a night did not check again, and which nights may be joined.

use super::scene::MadeResult::*;
use super::scene::*;
use crate::analysis::saved_report;
use crate::model::NoteCode;
use serde_json::{Value, json};

fn shard(index: u32) -> Value {
    json!({ "index": index, "count": 2 })
}

fn left_out(scene: &Scene, night: &str) -> String {
    let report = scene.report(night);
    let notes = report.warnings.iter();
    let notes = notes.filter(|note| note.code == NoteCode::LeftOut);
    notes.map(|note| note.message.clone()).collect()
}

#[test]
fn a_job_that_stops_using_the_gpu_is_a_gap() {
    let mut scene = Scene::new();
    let on_the_gpu = MadeRank::clean().test("t", Passes);
    scene.batch(
        "old",
        &[("a", on_the_gpu.clone()), ("b", on_the_gpu.clone())],
    );
    let skipping = MadeRank::on_the_cpu().test("t", Skips);
    scene.batch("now", &[("a", on_the_gpu), ("b", skipping)]);
    assert_eq!(scene.check("now"), 0);
    scene.know("old");
    assert_eq!(scene.check("now"), 98);
    scene.save("now", "now/report.json");
    scene.options.earlier.baseline = None;
    assert_eq!(scene.check("now"), 98);
    scene.use_baseline(&scene.path("now/report.json"));
    assert_eq!(scene.check("now"), 0);
}

#[test]
fn a_job_that_looks_for_the_gpu_and_then_skips_everything_is_a_gap() {
    let mut scene = Scene::new();
    scene.batch("old", &[("a", MadeRank::clean().test("t", Passes))]);
    scene.batch("now", &[("a", MadeRank::clean().test("t", Skips))]);
    scene.know("old");
    assert_eq!(scene.check("now"), 98);
    scene.know("now");
    assert_eq!(scene.check("now"), 0);
}

#[test]
fn a_shard_with_no_cuda_call_passes_only_if_no_test_skipped() {
    let scene = Scene::new();
    scene.shard("gpu", &[("a", MadeRank::clean())], shard(1));
    for (name, result) in [("cpu", Passes), ("lost", Skips)] {
        let rank = MadeRank::on_the_cpu().test("t", result);
        scene.shard(name, &[("b", rank)], shard(2));
    }
    assert_eq!([scene.check("gpu cpu"), scene.check("gpu lost")], [0, 98]);
    let alone = crate::analysis::read_batch(&scene.path("cpu"), &scene.options).unwrap();
    assert!(alone.outcome.passes());
}

#[test]
fn a_merge_needs_one_checked_job() {
    let scene = Scene::new();
    scene.shard(
        "1",
        &[("a", MadeRank::on_the_cpu().test("t", Passes))],
        shard(1),
    );
    scene.shard("2", &[], shard(2));
    assert!(scene.report("1 2").has_gap(NoteCode::NoJobChecked));
}

#[test]
fn a_shard_of_another_commit_does_not_stand_in() {
    let mut scene = Scene::new();
    scene.commit = Some("aaaa");
    scene.shard("monday", &[("a", MadeRank::clean())], shard(1));
    scene.commit = Some("bbbb");
    scene.shard("tuesday", &[("b", MadeRank::clean())], shard(2));
    scene.save("monday", "monday.json");
    for inputs in ["monday tuesday", "monday.json tuesday"] {
        let report = scene.report(inputs);
        let names_it =
            |gap: &crate::model::Note| gap.message.contains("shard 1/2 of nightly.toml at bbbb");
        assert!(report.gaps.iter().any(names_it), "{:?}", report.gaps);
    }
}

#[test]
fn a_finding_is_gone_only_if_its_test_ran() {
    let mut scene = Scene::new();
    scene.run("old", &[MadeRank::with(RACE).test("racy", Passes)]);
    scene.know("old");
    let other = MadeRank::clean().test("other", Passes);
    scene.run("fixed", &[other.clone().test("racy", Passes)]);
    scene.run("skipped", &[other.clone().test("racy", Skips)]);
    scene.run("deselected", &[other]);
    let gone = ["fixed", "skipped", "deselected"].map(|night| scene.report(night).gone.len());
    assert_eq!(gone, [1, 0, 0]);
    assert_eq!(left_out(&scene, "fixed"), "");
    assert!(left_out(&scene, "skipped").ends_with("test_k.py::racy (skipped)"));
    assert!(left_out(&scene, "deselected").ends_with("test_k.py::racy (not collected)"));
}

#[test]
fn a_job_that_the_batch_no_longer_has_is_named_but_not_by_one_shard() {
    let mut scene = Scene::new();
    scene.batch("old", &[("a", MadeRank::clean()), ("b", MadeRank::clean())]);
    scene.know("old");
    scene.batch("now", &[("a", MadeRank::clean())]);
    scene.shard("part", &[("a", MadeRank::clean())], shard(1));
    assert!(left_out(&scene, "now").ends_with(": b (memcheck)"));
    assert_eq!(left_out(&scene, "part"), "");
}

#[test]
fn a_fault_that_only_a_rerun_met_is_a_finding() {
    let scene = Scene::new();
    scene.batch("night", &[("a", MadeRank::clean())]);
    scene.run("night/jobs/a/reruns/1", &[MadeRank::with(RACE)]);
    assert_eq!(scene.check("night"), 99);
    assert!(scene.report("night").has_warning(NoteCode::OtherAttempt));
}

#[test]
fn the_previous_report_gives_dates_across_an_unchecked_night_and_accepts_nothing() {
    let mut scene = Scene::new();
    scene.batch("one", &[("a", MadeRank::with(RACE))]);
    scene.batch("two", &[("a", MadeRank::clean().exiting(3))]);
    scene.batch("three", &[("a", MadeRank::with(RACE))]);
    let first = serde_json::to_string(&scene.report("one")).unwrap();
    scene.write("one.json", first.replace("2030-01-01", "2029-06-06"));
    for (previous, night) in [("one.json", "two"), ("two.json", "three")] {
        let previous = saved_report::read_baseline(&[scene.path(previous)]).unwrap();
        scene.options.earlier.previous = Some(previous);
        scene.save(night, &format!("{night}.json"));
    }
    scene.options.earlier.previous = None;
    std::fs::copy(scene.path("three.json"), scene.path("three/report.json")).unwrap();
    let report = scene.report("three");
    let first_seen = report.findings[0].first_seen.as_ref().unwrap();
    assert_eq!(first_seen.date.as_deref(), Some("2029-06-06"));
    assert!(report.has_new_fault());
    // What a report only carried along is not accepted when it becomes a baseline.
    scene.use_baseline(&scene.path("two.json"));
    assert_eq!(scene.check("three"), 99);
}
