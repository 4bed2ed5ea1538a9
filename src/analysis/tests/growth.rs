//! A bug that the baseline has is new again once it is more than it was.

use super::scene::*;
use crate::analysis::saved_report;
use crate::model::NoteCode;
use serde_json::{Value, json};

fn read_at(line: u32) -> String {
    overrun("scatter(int)", line).replace("write", "read")
}

fn race(write: u32, read: u32) -> String {
    RACE.replace(":12", &format!(":{write}"))
        .replace(":17", &format!(":{read}"))
}

fn leak(frames: &[(&str, u32)]) -> String {
    called_from(
        "========= Leaked 64 bytes at 0x7f0a10400000\n=========\n",
        frames,
    )
}

fn library_assert(caller: &str) -> String {
    let line = "/pytorch/aten/src/ATen/native/cuda/Indexing.cu:1422: indexSelectLargeIndex: block: [88,0,0], \
        thread: [32,0,0] Assertion `srcIndex < srcSelectDimSize` failed.\n";
    let error = crash_in(caller).replace(
        "an illegal memory access was encountered",
        "device-side assert triggered",
    );
    format!("{line}{error}")
}

/// Why the first finding of a log with `now` is new, against a log with each of `earlier`.
fn why_new(earlier: &[&str], now: &str) -> Option<String> {
    let mut scene = Scene::new();
    let mut paths = Vec::new();
    for (night, records) in earlier.iter().enumerate() {
        scene.write_log("old.log", records);
        scene.save("old.log", &format!("{night}.json"));
        paths.push(scene.path(&format!("{night}.json")));
    }
    scene.options.earlier.baseline = Some(saved_report::read_baseline(&paths).unwrap());
    scene.write_log("now.log", now);
    let finding = &scene.report("now.log").findings[0];
    assert_eq!(finding.known, finding.new_because.is_none(), "{finding:?}");
    finding.new_because.clone()
}

#[track_caller]
fn assert_new(earlier: &str, now: &str, why: &str) {
    let said = why_new(&[earlier], now).unwrap_or_default();
    assert!(said.contains(why), "{said}");
}

#[test]
fn a_line_that_only_moved_is_known() {
    assert_eq!(why_new(&[&read_at(40)], &read_at(52)), None);
    assert_eq!(why_new(&[&race(12, 17)], &race(22, 27)), None);
}

#[test]
fn another_site_or_kind_of_access_is_new() {
    assert_new(
        &read_at(40),
        &(read_at(40) + &read_at(310)),
        "kernels.cu:310",
    );
    assert_new(&read_at(40), &overrun("scatter(int)", 310), "no write");
}

#[test]
fn a_site_past_those_that_a_report_lists_is_new() {
    let sites = |count| (1..=count).map(read_at).collect::<String>();
    assert_new(&sites(40), &sites(41), "kernels.cu:41");
}

#[test]
fn a_second_race_in_a_kernel_is_new_whichever_side_it_shares() {
    for second in [race(30, 35), race(12, 35), race(30, 17)] {
        assert_new(&race(12, 17), &(race(12, 17) + &second), "more sites");
    }
}

#[test]
fn a_race_is_new_between_lines_that_had_only_other_races() {
    let known = race(12, 17) + &race(30, 35);
    assert_new(&known, &(known.clone() + &race(12, 35)), "more sites");
}

#[test]
fn two_calls_of_one_device_function_are_two_sites() {
    let from = |line| {
        let frame =
            format!("=========         Device Frame: scatter(int)+0x20 in kernels.cu:{line}\n");
        read_at(5).replace("=========\n", &(frame + "=========\n"))
    };
    assert_eq!(why_new(&[&from(40)], &from(44)), None);
    assert_new(&from(40), &(from(40) + &from(310)), "from kernels.cu:310");
}

#[test]
fn without_lines_the_offsets_are_counted() {
    let at = |offset| read_at(1).replace("+0x10 in kernels.cu:1", offset);
    assert_eq!(why_new(&[&at("+0x10")], &at("+0x30")), None);
    assert_new(&at("+0x10"), &(at("+0x10") + &at("+0x990")), "+0x990");
    let from =
        |offset| leak(&[("main", 1)]).replace("in train.py:1", &format!("[{offset}] in app"));
    assert_new(
        &from("0x100"),
        &(from("0x100") + &from("0x900")),
        "more lines",
    );
}

#[test]
fn a_leak_is_new_once_it_is_many_times_larger() {
    let known = leak(&[("main", 20)]);
    assert_eq!(
        why_new(&[&known], &known.replace("64 bytes", "256 bytes")),
        None
    );
    assert_new(
        &known,
        &known.replace("64 bytes", "21,474,836,480 bytes"),
        "only 64 bytes",
    );
}

#[test]
fn a_site_that_one_job_lost_makes_no_room_in_another() {
    let mut scene = Scene::new();
    let job = |records: String| MadeRank::with(&records);
    scene.batch("old", &[("a", job(race(12, 17))), ("b", job(race(30, 35)))]);
    scene.know("old");
    scene.batch("grown", &[("a", job(race(12, 17) + &race(50, 55)))]);
    scene.batch("shared", &[("a", job(race(12, 17) + &race(30, 35)))]);
    assert_eq!([scene.check("grown"), scene.check("shared")], [99, 0]);
}

#[test]
fn several_baselines_know_what_any_saw_and_no_more() {
    let (one, other) = (race(12, 17), race(30, 35));
    assert_eq!(why_new(&[&one, &other], &(one.clone() + &other)), None);
    assert!(why_new(&[&one, &other], &(one.clone() + &race(50, 55))).is_some());
}

#[test]
fn a_fault_in_the_users_kernel_is_known_whoever_calls_it() {
    let from = |caller| called_from(&read_at(40), &[(caller, 9)]);
    assert_eq!(
        why_new(&[&from("one")], &(from("one") + &from("two"))),
        None
    );
}

#[test]
fn a_librarys_assert_is_known_only_from_its_caller() {
    let known = library_assert("embed_tokens");
    assert_eq!(
        why_new(&[&known], &known.replace("line 9", "line 90")),
        None
    );
    assert_new(&known, &library_assert("route"), "route (train.py)");
    let (without_traceback, _) = known.split_once("Traceback").unwrap();
    assert_new(&known, without_traceback, "none is shown");
}

#[test]
fn each_ranks_caller_counts_in_one_log() {
    let of_rank = |rank, caller| -> String {
        let text = library_assert(caller);
        text.lines()
            .map(|line| format!("{rank}: {line}\n"))
            .collect()
    };
    let known = of_rank(0, "embed") + &of_rank(1, "embed");
    assert_new(
        &known,
        &(of_rank(0, "embed") + &of_rank(1, "route")),
        "route",
    );
}

#[test]
fn a_leak_is_told_from_another_through_the_same_allocator() {
    let known = leak(&[("allocate", 5), ("main", 20)]);
    assert_eq!(
        why_new(&[&known], &leak(&[("allocate", 6), ("main", 25)])),
        None
    );
    assert_new(&known, &leak(&[("allocate", 5), ("load", 40)]), "load");
    let twice = known.clone() + &leak(&[("allocate", 5), ("main", 21)]);
    assert_new(&known, &twice, "more lines");
}

#[test]
fn a_fault_of_the_machine_is_never_known() {
    let ecc = crash_in("step").replace(
        "an illegal memory access was encountered",
        "uncorrectable ECC error encountered",
    );
    assert_new(&ecc, &ecc, "machine");
}

#[test]
fn a_lost_gpu_is_not_clean() {
    let scene = Scene::new();
    let lost = "Unable to determine the device handle for GPU0000:3B:00.0: GPU is lost.\n";
    scene.run("run", &[MadeRank::clean().printing(lost)]);
    scene.write("log", sanitizer_log("") + lost);
    assert_eq!([scene.check("run"), scene.check("log")], [98, 98]);
}

const BAD_LAUNCH: &str = "RuntimeError: CUDA error: invalid configuration argument\n";

#[test]
fn a_bare_failed_launch_is_known_only_in_its_job() {
    assert_new(BAD_LAUNCH, BAD_LAUNCH, "no kernel, frame or job");
    let mut scene = Scene::new();
    let rank = MadeRank::clean().printing(BAD_LAUNCH);
    scene.batch("old", &[("a", rank.clone())]);
    scene.batch("other", &[("b", rank)]);
    scene.know("old");
    assert_eq!([scene.check("old"), scene.check("other")], [0, 99]);
}

#[test]
fn a_known_failed_launch_does_not_make_a_plain_log_a_check() {
    let mut scene = Scene::new();
    scene.write("log", crash_in("step").replace(CRASH, BAD_LAUNCH));
    scene.know("log");
    assert_eq!(scene.check("log"), 98);
}

#[test]
fn a_site_that_is_added_in_one_shard_is_new_in_the_merge() {
    let mut scene = Scene::new();
    let (first, second) = (race(12, 17), race(30, 35));
    scene.batch(
        "old",
        &[
            ("a", MadeRank::with(&first)),
            ("b", MadeRank::with(&second)),
        ],
    );
    scene.know("old");
    let shard = |index| json!({ "index": index, "count": 2 });
    scene.shard(
        "1",
        &[("a", MadeRank::with(&(first + &race(50, 55))))],
        shard(1),
    );
    scene.shard("2", &[("b", MadeRank::with(&second))], shard(2));
    assert_eq!(scene.check("1 2"), 99);
}

/// Takes from the baseline what release 0.1 did not write.
fn age_the_baseline(scene: &mut Scene) {
    let path = scene.path("baseline.json");
    let mut report: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    for finding in report["findings"].as_array_mut().unwrap() {
        let fields = finding.as_object_mut().unwrap();
        fields.retain(|name, _| name != "extent" && name != "crashes");
    }
    scene.write("baseline.json", report.to_string());
    scene.use_baseline(&path);
}

#[test]
fn an_old_baseline_that_lacks_the_callers_knows_a_leak_in_its_jobs_and_asks_to_be_renewed() {
    let mut scene = Scene::new();
    let leaks = leak(&[("allocate", 5), ("one", 20)]) + &leak(&[("allocate", 5), ("two", 30)]);
    scene.batch("old", &[("a", MadeRank::with(&leaks))]);
    scene.batch("other", &[("b", MadeRank::with(&leaks))]);
    scene.know("old");
    assert!(!scene.report("old").has_warning(NoteCode::OldBaseline));
    age_the_baseline(&mut scene);
    assert_eq!([scene.check("old"), scene.check("other")], [0, 99]);
    assert!(scene.report("old").has_warning(NoteCode::OldBaseline));
}

#[test]
fn an_old_baseline_still_tells_growth_and_another_job() {
    let mut scene = Scene::new();
    let night = |records: String| MadeRank::with(&records).exiting(1);
    scene.batch("old", &[("a", night(read_at(40)))]);
    scene.batch("moved", &[("a", night(read_at(44)))]);
    scene.batch("grown", &[("a", night(read_at(40) + &read_at(310)))]);
    scene.batch("spread", &[("b", night(read_at(40)))]);
    scene.know("old");
    age_the_baseline(&mut scene);
    let codes = ["moved", "grown", "spread"].map(|night| scene.check(night));
    assert_eq!(codes, [0, 99, 1]);
}

/// A library's assert, whose traceback goes from `script` to a `forward` in `file`.
fn assert_from(script: &str, file: &str) -> String {
    let frames = format!("File \"{script}\", line 3, in main\n    run()\n  File \"{file}\"");
    library_assert("forward").replace("File \"train.py\"", &frames)
}

#[test]
fn a_callers_namesake_in_another_folder_is_new_wherever_the_checkout_is() {
    let from = |top: &str, folder: &str| {
        assert_from(
            &format!("{top}/tests/t.py"),
            &format!("{top}/{folder}/model.py"),
        )
    };
    let known = from("/ci/17", "vision");
    assert_eq!(why_new(&[&known], &from("/home/a/b", "vision")), None);
    assert_new(&known, &from("/ci/17", "text"), "(model.py) in text");
    assert_new(&from("/ci/17", "a/net"), &from("/ci/17", "b/net"), "b/net");
    let at_the_top = |top| assert_from(&format!("{top}/t.py"), &format!("{top}/model.py"));
    assert_eq!(
        why_new(&[&at_the_top("/ci/17")], &at_the_top("/ci/18")),
        None
    );
}

#[test]
fn a_repository_tells_folders_apart_that_the_stack_does_not() {
    let disk = Scene::new();
    let from = |folder: &str| {
        let folder = disk.path(folder).display().to_string();
        assert_from(&format!("{folder}/t.py"), &format!("{folder}/model.py"))
    };
    disk.write("one/.git", "");
    disk.write("two/.git", "");
    assert_new(&from("one/a"), &from("one/b"), "(model.py) in b");
    assert_new(&from("one"), &from("one/b"), "(model.py) in b");
    for (old, now) in [("one/a", "two/a"), ("one", "two"), ("one/a", "copy/a")] {
        assert_eq!(why_new(&[&from(old)], &from(now)), None, "{old} {now}");
    }
}

#[test]
fn a_race_across_two_files_is_one_bug_whichever_side_is_printed_first() {
    let between = |one: &str, other: &str| {
        let writes = RACE.replace("Read", "Write");
        writes
            .replace("tiles.cu:12", one)
            .replace("tiles.cu:17", other)
    };
    let known = between("a.cu:1", "b.cuh:2");
    let mut scene = Scene::new();
    scene.write_log("old", &known);
    scene.write_log("turned", &between("b.cuh:5", "a.cu:4"));
    scene.write_log("both", &(known.clone() + &between("b.cuh:2", "a.cu:1")));
    scene.write_log("second", &(known + &between("b.cuh:9", "a.cu:8")));
    let id = scene.report("old").findings[0].id.clone();
    scene.know("old");
    assert_eq!(
        ["turned", "both", "second"].map(|log| scene.check(log)),
        [0, 0, 99]
    );
    assert!(scene.report("turned").gone.is_empty());
    scene.suppress(json!({ "id": id }));
    assert_eq!(scene.report("turned").suppressed.len(), 1);
}
