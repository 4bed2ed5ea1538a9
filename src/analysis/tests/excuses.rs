//! What a known or suppressed fault excuses, and what it does not.

use super::scene::*;
use crate::judge::judge;
use crate::model::{JobState, NoteCode, Outcome, RankState};
use crate::render::{Format, View, render};
use serde_json::json;

fn fatal() -> MadeRank {
    MadeRank::with(&overrun("scatter(int)", 3))
        .printing(&crash_in("forward"))
        .exiting(1)
}

/// A rank that has only the error of a later call.
fn crashed_in(function: &str) -> MadeRank {
    MadeRank::clean().printing(&crash_in(function)).exiting(1)
}

/// `text`, as a launcher prints one rank's.
fn of_rank(rank: u32, text: &str) -> String {
    text.lines()
        .map(|line| format!("{rank}: {line}\n"))
        .collect()
}

/// A scene in which `fatal` and `RACE` are known.
fn scene() -> Scene {
    let mut scene = Scene::new();
    scene.run("old", &[fatal(), MadeRank::with(RACE)]);
    scene.know("old");
    scene
}

#[test]
fn a_known_race_does_not_excuse_a_failed_command() {
    let scene = scene();
    scene.run("run", &[MadeRank::with(RACE).exiting(3)]);
    assert_eq!(judge(&scene.report("run"), None).exit_code, 3);
}

#[test]
fn a_suppressed_race_does_not_excuse_a_jobs_crash() {
    let mut scene = Scene::new();
    scene.suppress(json!({ "kind": "race" }));
    scene.batch("night", &[("a", MadeRank::with(RACE).exiting(139))]);
    assert_eq!(scene.report("night").jobs()[0].state, JobState::Failed);
}

#[test]
fn a_suppressed_api_error_does_not_excuse_a_failed_command() {
    let mut scene = Scene::new();
    scene.suppress(json!({ "kind": "api-error" }));
    let record = "========= Program hit cudaErrorInvalidValue (error 1) due to \"x\" on CUDA API call to cudaMemcpy.\n=========\n";
    scene.run("run", &[MadeRank::with(record).exiting(1)]);
    assert_eq!(scene.report("run").outcome, Outcome::Failed);
}

#[test]
fn a_known_race_does_not_excuse_a_crash_in_a_log() {
    let scene = scene();
    scene.write_log("log", &format!("{RACE}{KILLED}"));
    assert!(scene.report("log").has_gap(NoteCode::Crashed));
}

#[test]
fn a_known_fault_in_one_log_does_not_excuse_a_crash_in_another() {
    let scene = scene();
    scene.write_log("a.log", &fatal().records);
    scene.write_log("b.log", KILLED);
    assert_eq!([scene.check("a.log"), scene.check("a.log b.log")], [0, 98]);
}

#[test]
fn a_known_fault_excuses_its_own_rank_and_the_peers_that_follow() {
    let scene = scene();
    let lost_peer = MadeRank::clean()
        .printing("RuntimeError: Connection closed by peer [127.0.0.1]:5\n")
        .exiting(1);
    scene.run("run", &[fatal(), MadeRank::clean().exiting(143), lost_peer]);
    assert_eq!(scene.report("run").outcome, Outcome::CutShort);
}

#[test]
fn a_known_fault_does_not_excuse_another_ranks_own_failure() {
    let scene = scene();
    for exit_code in [7, 139] {
        scene.run("run", &[fatal(), MadeRank::clean().exiting(exit_code)]);
        assert_eq!(scene.report("run").outcome, Outcome::Failed);
    }
}

#[test]
fn a_rank_that_was_stopped_part_way_is_not_called_clean() {
    let scene = Scene::new();
    scene.run(
        "run",
        &[fatal(), MadeRank::clean().exiting(143), MadeRank::clean()],
    );
    let states: Vec<RankState> = scene
        .report("run")
        .ranks
        .iter()
        .map(|rank| rank.state)
        .collect();
    assert_eq!(
        states,
        [RankState::Fault, RankState::Stopped, RankState::Clean]
    );
}

#[test]
fn a_job_that_a_known_fault_cut_short_is_not_counted_as_checked() {
    let scene = scene();
    scene.batch("night", &[("a", fatal()), ("b", MadeRank::clean())]);
    assert_eq!(
        scene.report("night").coverage,
        "1 of 2 jobs (1 cut short by a known fault)"
    );
}

#[test]
fn a_job_that_a_known_fault_cut_short_is_skipped_in_junit() {
    let scene = scene();
    scene.batch("night", &[("a", fatal())]);
    let junit = render(&scene.report("night"), Format::Junit, View::default()).unwrap();
    assert!(
        junit.contains(r#"tests="1" skipped="1" failures="0" errors="0""#),
        "{junit}"
    );
}

#[test]
fn a_known_fault_does_not_absorb_another_logs_crash() {
    let scene = scene();
    scene.write_log("a.log", &fatal().records);
    scene.write("b.log", crash_in("backward"));
    assert_eq!([scene.check("b.log"), scene.check("a.log b.log")], [99, 99]);
}

#[test]
fn a_suppressed_fault_does_not_absorb_another_ranks_crash() {
    let mut scene = Scene::new();
    scene.suppress(json!({ "kernel": "scatter" }));
    scene.run("run", &[fatal(), crashed_in("forward")]);
    assert_eq!(scene.report("run").findings[0].ranks, [1]);
}

#[test]
fn a_known_fault_does_not_absorb_another_ranks_crash_in_the_same_log() {
    let scene = scene();
    let own = of_rank(0, &sanitizer_log(&fatal().records)) + &of_rank(0, &crash_in("forward"));
    scene.write("own.log", &own);
    scene.write("both.log", own + &of_rank(1, &crash_in("backward")));
    assert_eq!([scene.check("own.log"), scene.check("both.log")], [0, 99]);
}

#[test]
fn a_new_fault_still_has_other_ranks_errors_as_its_aftermath() {
    let scene = Scene::new();
    scene.run("run", &[fatal(), crashed_in("backward")]);
    let report = scene.report("run");
    assert_eq!(
        (report.findings.len(), &report.aftermath[0].ranks),
        (1, &vec![0, 1])
    );
}

#[test]
fn what_a_saved_report_put_down_to_a_fault_is_new_once_that_fault_is_known() {
    let mut scene = Scene::new();
    scene.run("run", &[fatal(), crashed_in("backward")]);
    scene.save("run", "saved.json");
    scene.run("old", &[fatal()]);
    scene.know("old");
    assert_eq!(scene.check("saved.json"), 99);
}

#[test]
fn a_run_passes_against_its_own_report_with_all_of_its_aftermath() {
    let mut scene = Scene::new();
    scene.run("run", &[fatal(), crashed_in("backward")]);
    scene.know("run");
    assert_eq!(scene.check("run"), 0);
}

#[test]
fn a_known_overrun_does_not_absorb_an_assert_of_the_same_process_tree() {
    let scene = scene();
    scene.run(
        "run",
        &[fatal().printing("RuntimeError: CUDA error: device-side assert triggered\n")],
    );
    assert_eq!(scene.check("run"), 99);
}

#[test]
fn a_known_fault_excuses_nothing_of_another_rank_or_run_in_its_log() {
    let scene = scene();
    let known = sanitizer_log(&fatal().records);
    let killed = sanitizer_log(KILLED);
    let unseen = sanitizer_log("").replace("0 errors", "7 errors");
    let crashed_later = sanitizer_log(&crash_in("backward"));
    for (other, code) in [(killed, 98), (unseen, 98), (crashed_later, 99)] {
        for log in [
            known.clone() + &other,
            other.clone() + &known,
            of_rank(0, &known) + &of_rank(1, &other),
        ] {
            scene.write("log", &log);
            assert_eq!(scene.check("log"), code, "{log}");
        }
    }
}

#[test]
fn a_known_race_does_not_excuse_the_failed_program_of_a_log() {
    let scene = scene();
    scene.write_log(
        "log",
        &format!("{RACE}========= Target application returned an error\n"),
    );
    assert_eq!(scene.check("log"), 98);
}

#[test]
fn a_known_fault_in_a_log_does_not_swallow_another_kernels_in_an_xml_file() {
    let scene = scene();
    let xml = "<ComputeSanitizerOutput><record><kind>Precise</kind><what><text>Invalid __global__ write of size 4 bytes</text></what>\
        <where><func>gather</func><path>kernels.cu</path><line>3</line></where></record></ComputeSanitizerOutput>";
    scene.write("a.xml", xml);
    scene.write_log("b.log", &fatal().records);
    assert_eq!(scene.check("a.xml b.log"), 99);
}

#[test]
fn a_crash_before_a_restart_is_named() {
    let scene = Scene::new();
    scene.run("run", &[MadeRank::clean().exiting(139)]);
    let first = std::fs::read_to_string(scene.path("run/ranks/0/status.json")).unwrap();
    let mut second: serde_json::Value = serde_json::from_str(&first).unwrap();
    second["restart"] = json!(1);
    second["exit_code"] = json!(0);
    second["signal"] = json!(null);
    scene.write("run/ranks/0-2/status.json", second.to_string());
    scene.write_log("run/ranks/0-2/sanitizer.log", "");
    assert!(scene.report("run").has_warning(NoteCode::Restarted));
}
