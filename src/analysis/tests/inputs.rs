//! What a folder or a list of files holds is read, or named as unchecked.

use super::scene::*;
use crate::model::NoteCode;
use std::os::unix::fs::symlink;

/// A folder of logs that is clean so far.
fn scene() -> Scene {
    let scene = Scene::new();
    scene.write_log("logs/clean.log", "");
    scene
}

fn first_gap(scene: &Scene, names: &str) -> String {
    scene.report(names).gaps[0].message.clone()
}

#[test]
fn a_link_is_followed() {
    let scene = scene();
    scene.write_log("elsewhere/a.log", RACE);
    symlink(scene.path("elsewhere"), scene.path("logs/link")).unwrap();
    assert_eq!(scene.check("logs"), 99);
}

#[test]
fn a_link_that_leads_in_a_circle_ends() {
    let scene = scene();
    symlink(scene.path("logs"), scene.path("logs/again")).unwrap();
    assert_eq!(scene.check("logs"), 0);
}

#[test]
fn a_file_that_cannot_be_opened_is_named() {
    let scene = scene();
    symlink(scene.path("gone"), scene.path("logs/broken.log")).unwrap();
    assert!(first_gap(&scene, "logs").contains("broken.log"));
}

#[test]
fn a_pipe_in_a_folder_is_named_and_not_waited_for() {
    let scene = scene();
    duct::cmd!("mkfifo", scene.path("logs/pipe")).run().unwrap();
    assert!(first_gap(&scene, "logs").contains("pipe"));
}

#[test]
fn compression_that_we_cannot_read_is_named() {
    let scene = scene();
    scene.write("logs/a.log.lz4", b"\x04\x22\x4d\x18\x64\x40\xa7");
    assert!(first_gap(&scene, "logs").contains("a.log.lz4"));
}

#[test]
fn an_archive_in_a_folder_is_read() {
    let scene = scene();
    scene.write_log("a.log", RACE);
    duct::cmd!("tar", "czf", "logs/more.tar.gz", "a.log")
        .dir(scene.path(""))
        .run()
        .unwrap();
    assert_eq!(scene.check("logs"), 99);
}

#[test]
fn deep_and_hidden_folders_are_read() {
    for folder in ["1/2/3/4/5/6/7/8/9", ".hidden"] {
        let scene = scene();
        scene.write_log(&format!("logs/{folder}/a.log"), RACE);
        assert_eq!(scene.check("logs"), 99, "{folder}");
    }
}

#[test]
fn a_named_file_with_no_sanitizers_work_is_unchecked() {
    let scene = scene();
    scene.write("plain.log", "step 1\n");
    let gap = &scene.report("logs/clean.log plain.log").gaps[0];
    assert!(
        gap.message.contains("plain.log") && gap.fix.as_ref().unwrap().contains("leave it out"),
        "{gap:?}"
    );
}

#[test]
fn a_folder_with_no_sanitizers_work_is_unchecked_beside_a_clean_one() {
    let scene = scene();
    scene.write("other/plain.log", "step 1\n");
    assert_eq!(scene.check("logs other"), 98);
}

#[test]
fn a_rank_whose_only_log_in_a_folder_shows_nothing_is_unchecked() {
    let scene = Scene::new();
    scene.write_log("logs/rank0.log", "");
    scene.write("logs/rank1.log", "step 1\n");
    assert!(first_gap(&scene, "logs").contains("rank1.log"));
}

#[test]
fn any_other_text_in_a_folder_is_only_noted() {
    let scene = scene();
    scene.write("logs/notes.txt", "nothing\n");
    let report = scene.report("logs");
    assert!(report.outcome.passes() && report.has_warning(NoteCode::NoEvidence));
}

#[test]
fn one_sanitizers_summary_does_not_stand_for_anothers() {
    let banner = "========= COMPUTE-SANITIZER\n";
    let summary = "========= ERROR SUMMARY: 0 errors\n";
    for log in [
        format!("{summary}{banner}"),
        format!("0: {banner}1: {banner}0: {summary}0: {summary}"),
    ] {
        let scene = Scene::new();
        scene.write("log", &log);
        assert_eq!(scene.check("log"), 98, "{log}");
    }
}
