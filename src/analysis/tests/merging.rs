//! Reports on several runs and nights.

use super::scene::*;
use crate::model::{JobState, NoteCode};
use serde_json::json;

#[test]
fn one_runs_rules_do_not_cover_another_run() {
    let mut scene = Scene::new();
    scene.run("strict", &[MadeRank::with(RACE)]);
    scene.own_rules = vec![rule(json!({ "kind": "race" }))];
    scene.run("lenient", &[MadeRank::with(RACE)]);
    assert_eq!(
        [
            scene.check("lenient"),
            scene.check("lenient strict"),
            scene.check("strict lenient")
        ],
        [0, 99, 99]
    );
}

#[test]
fn one_nodes_rules_do_not_cover_another_node() {
    let mut scene = Scene::new();
    scene.node("strict", 1, &[MadeRank::with(RACE)], 2);
    scene.own_rules = vec![rule(json!({ "kind": "race" }))];
    scene.node("lenient", 0, &[MadeRank::with(RACE)], 2);
    assert_eq!(scene.report("lenient strict").findings[0].ranks, [1]);
}

#[test]
fn a_run_that_passed_does_not_stand_for_one_that_failed() {
    let scene = Scene::new();
    scene.run("good", &[MadeRank::clean()]);
    scene.run("poor", &[MadeRank::clean().exiting(3)]);
    assert_eq!([scene.check("good poor"), scene.check("poor good")], [3, 3]);
}

#[test]
fn the_folders_of_two_nodes_make_one_job() {
    let scene = Scene::new();
    scene.node("first", 0, &[MadeRank::clean()], 2);
    scene.node("second", 1, &[MadeRank::clean()], 2);
    assert_eq!([scene.check("first"), scene.check("second first")], [98, 0]);
}

fn night_that_knew_its_race() -> Scene {
    let mut scene = Scene::new();
    scene.batch("night", &[("a", MadeRank::with(RACE))]);
    scene.know("night");
    scene.save("night", "night/report.json");
    scene
}

#[test]
fn a_saved_night_remembers_its_baseline() {
    let mut scene = night_that_knew_its_race();
    scene.options.earlier.baseline = None;
    assert_eq!(scene.check("night"), 0);
}

#[test]
fn a_baseline_that_is_given_replaces_the_nights_own() {
    let mut scene = night_that_knew_its_race();
    scene.batch("clean", &[("a", MadeRank::clean())]);
    scene.know("clean");
    assert_eq!(scene.check("night"), 99);
}

#[test]
fn a_job_that_passed_one_night_is_not_blamed_for_the_next() {
    let scene = Scene::new();
    scene.batch("one", &[("a", MadeRank::clean())]);
    scene.batch("two", &[("a", MadeRank::with(RACE))]);
    scene.save("one two", "both.json");
    for inputs in ["one two", "both.json"] {
        let mut states: Vec<JobState> = scene
            .report(inputs)
            .jobs()
            .iter()
            .map(|job| job.state)
            .collect();
        states.sort();
        assert_eq!(states, [JobState::NewFault, JobState::Passed], "{inputs}");
    }
}

#[test]
fn another_batchs_shard_does_not_supply_a_missing_one() {
    let scene = Scene::new();
    let jobs = [("a", MadeRank::clean())];
    scene.shard(
        "ours",
        &jobs,
        json!({ "index": 1, "count": 2, "batch": "one" }),
    );
    scene.shard(
        "theirs",
        &jobs,
        json!({ "index": 2, "count": 2, "batch": "other" }),
    );
    assert!(scene.report("ours theirs").has_gap(NoteCode::MissingShard));
}

#[test]
fn a_shard_that_a_saved_report_lacked_can_be_supplied() {
    let scene = Scene::new();
    scene.shard(
        "first",
        &[("a", MadeRank::clean())],
        json!({ "index": 1, "count": 2 }),
    );
    scene.shard(
        "second",
        &[("b", MadeRank::clean())],
        json!({ "index": 2, "count": 2 }),
    );
    scene.save("first", "saved.json");
    assert_eq!(
        [scene.check("saved.json"), scene.check("saved.json second")],
        [98, 0]
    );
}
