//! What must hold for any mix of logs, runs, batches and saved reports, with any baseline and rules.

use super::scene::*;
use crate::judge::judge;
use crate::model::Outcome;
use crate::render::{Format, View, render};
use crate::report::Report;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Logs,
    OutputAlone,
    Run,
    RunWithRules,
    Batch,
    SavedRun,
    SavedBatch,
}

#[derive(Clone, Debug)]
struct MadeInput {
    form: Form,
    ranks: Vec<MadeRank>,
}

/// The inputs, and what the user excuses.
#[derive(Clone, Debug)]
struct Case {
    inputs: Vec<MadeInput>,
    known: Option<MadeInput>,
    rule: Option<Value>,
}

fn any_rank() -> impl Strategy<Value = MadeRank> {
    let fatal = overrun("scatter(int)", 3);
    // Mostly what can pass, or nearly every case would be a new fault.
    let records = [
        "",
        "",
        "",
        "",
        RACE,
        RACE,
        &fatal,
        &fatal,
        &overrun("ns::scatter(int)", 3),
    ]
    .map(String::from);
    let outputs = [
        "",
        "",
        "",
        "",
        "",
        "",
        "",
        &crash_in("forward"),
        &crash_in("backward"),
        CRASH,
    ]
    .map(String::from);
    let exit_codes = vec![0, 0, 0, 0, 0, 0, 1, 139, 143];
    let parts = (
        select(records.to_vec()),
        select(outputs.to_vec()),
        select(exit_codes),
        prop::bool::weighted(0.05),
    );
    parts.prop_map(|(records, output, exit_code, lacks_summary)| MadeRank {
        records,
        output,
        exit_code,
        lacks_summary,
        ..MadeRank::default()
    })
}

fn any_input() -> impl Strategy<Value = MadeInput> {
    use Form::*;
    let forms = vec![
        Logs,
        Logs,
        OutputAlone,
        Run,
        Run,
        RunWithRules,
        Batch,
        Batch,
        SavedRun,
        SavedBatch,
    ];
    (select(forms), prop::collection::vec(any_rank(), 1..3))
        .prop_map(|(form, ranks)| MadeInput { form, ranks })
}

fn any_case() -> impl Strategy<Value = Case> {
    let fatal = MadeRank::with(&overrun("scatter(int)", 3));
    let ranks = vec![
        fatal,
        MadeRank::with(RACE),
        MadeRank::clean().printing(&crash_in("forward")),
    ];
    let known = prop::option::weighted(
        0.8,
        Just(MadeInput {
            form: Form::Batch,
            ranks,
        }),
    );
    let rules = vec![
        json!({ "kind": "race" }),
        json!({ "kernel": "scatter" }),
        json!({ "frame": "backward" }),
    ];
    let parts = (
        prop::collection::vec(any_input(), 1..4),
        known,
        prop::option::weighted(0.4, select(rules)),
    );
    parts.prop_map(|(inputs, known, rule)| Case {
        inputs,
        known,
        rule,
    })
}

/// Writes an input, and returns its paths.
fn write_input(scene: &mut Scene, name: &str, input: &MadeInput) -> String {
    let jobs: Vec<(&str, MadeRank)> = ["a", "b", "c"]
        .into_iter()
        .zip(input.ranks.iter().cloned())
        .collect();
    scene.own_rules.clear();
    match input.form {
        Form::Logs | Form::OutputAlone => return write_logs(scene, name, input),
        Form::Run | Form::SavedRun => scene.run(name, &input.ranks),
        Form::Batch | Form::SavedBatch => scene.batch(name, &jobs),
        Form::RunWithRules => {
            scene.own_rules.push(rule(json!({ "kernel": "*" })));
            scene.run(name, &input.ranks);
        }
    }
    if !matches!(input.form, Form::SavedRun | Form::SavedBatch) {
        return name.to_owned();
    }
    // Saved before the user had a baseline or rules.
    let options = std::mem::take(&mut scene.options);
    let saved = format!("{name}.json");
    scene.save(name, &saved);
    scene.options = options;
    saved
}

fn write_logs(scene: &Scene, name: &str, input: &MadeInput) -> String {
    let mut paths = Vec::new();
    for (at, rank) in input.ranks.iter().enumerate() {
        let mut text = format!("step 1\n{}", rank.output);
        if input.form == Form::Logs {
            let crash = if rank.exit_code > 128 { KILLED } else { "" };
            text = sanitizer_log(&format!("{}{crash}", rank.records)) + &text;
        }
        paths.push(format!("{name}-{at}.log"));
        scene.write(&paths[at], text);
    }
    paths.join(" ")
}

/// The scene of a case, with the paths of each input.
fn set_up(case: &Case) -> (Scene, Vec<String>) {
    let mut scene = Scene::new();
    if let Some(known) = &case.known {
        let paths = write_input(&mut scene, "known", known);
        scene.know(&paths);
    }
    if let Some(fields) = &case.rule {
        scene.suppress(fields.clone());
    }
    let mut paths = Vec::new();
    for (at, input) in case.inputs.iter().enumerate() {
        paths.push(write_input(&mut scene, &format!("input{at}"), input));
    }
    (scene, paths)
}

/// Ranks the outcomes as a reader of a nightly does: from a new fault, through any other red, to clean.
fn greenness(report: &Report) -> u8 {
    match report.outcome {
        _ if report.has_new_fault() => 0,
        Outcome::CutShort => 2,
        Outcome::KnownFaults => 3,
        Outcome::Clean => 4,
        _ => 1,
    }
}

fn junit_count(junit: &str, name: &str) -> u32 {
    let (_, rest) = junit.split_once(&format!(" {name}=\"")).unwrap();
    rest.split('"').next().unwrap().parse().unwrap()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_order_of_the_inputs_makes_no_difference(case in any_case(), turn in any::<Index>()) {
        let (scene, paths) = set_up(&case);
        let paths = paths.join(" ");
        let mut shuffled: Vec<&str> = paths.split(' ').rev().collect();
        let by = turn.index(shuffled.len());
        shuffled.rotate_left(by);
        prop_assert_eq!(judge(&scene.report(&paths), None), judge(&scene.report(&shuffled.join(" ")), None));
    }

    #[test]
    fn a_merge_is_no_greener_than_any_of_its_inputs(case in any_case()) {
        let (scene, paths) = set_up(&case);
        let paths = paths.join(" ");
        let merged = greenness(&scene.report(&paths));
        for path in paths.split(' ') {
            prop_assert!(merged <= greenness(&scene.report(path)), "{}", path);
        }
    }

    #[test]
    fn one_more_rank_or_job_that_fails_by_itself_never_passes(
        mut case in any_case(), which in any::<Index>(), exit_code in select(vec![134, 139]),
    ) {
        let (scene, paths) = set_up(&case);
        let before = greenness(&scene.report(&paths.join(" ")));
        which.get_mut(&mut case.inputs).ranks.push(MadeRank::clean().exiting(exit_code));
        let (scene, paths) = set_up(&case);
        prop_assert!(greenness(&scene.report(&paths.join(" "))) <= before.min(1));
    }

    #[test]
    fn a_saved_report_is_judged_as_its_evidence_was(case in any_case()) {
        let (scene, paths) = set_up(&case);
        let paths = paths.join(" ");
        scene.save(&paths, "saved.json");
        prop_assert_eq!(scene.check("saved.json"), scene.check(&paths));
    }

    #[test]
    fn every_format_and_the_exit_code_agree(case in any_case()) {
        let (scene, paths) = set_up(&case);
        let report = scene.report(&paths.join(" "));
        let shown = |format| anstream::adapter::strip_str(&render(&report, format, View::default()).unwrap()).to_string();
        let judgement = judge(&report, None);
        let passes = judgement.check_code == 0;
        prop_assert_eq!(judgement.exit_code == 0, passes);

        let json: Value = serde_json::from_str(&shown(Format::Json)).unwrap();
        let outcome = json["outcome"].as_str().unwrap();
        prop_assert_eq!(["clean", "known-faults", "cut-short"].contains(&outcome), passes);

        let text = shown(Format::Text);
        let is_red = |line: &str| {
            line.starts_with("FAULT") || line.starts_with("FAILED") || line.starts_with("INCONCLUSIVE  No")
        };
        prop_assert_eq!(!text.lines().any(is_red), passes, "{}", text);
        prop_assert_eq!(text.contains("CLEAN"), outcome == "clean", "{}", text);
        prop_assert_eq!(text.contains("ended its CUDA context"), judgement.cut_short, "{}", text);

        let junit = shown(Format::Junit);
        prop_assert_eq!(junit_count(&junit, "failures") + junit_count(&junit, "errors") == 0, passes, "{}", junit);
        if passes {
            prop_assert_eq!(junit_count(&junit, "skipped") > 0, judgement.cut_short, "{}", junit);
        }

        let sarif: Value = serde_json::from_str(&shown(Format::Sarif)).unwrap();
        let results = sarif["runs"][0]["results"].as_array().unwrap();
        let has_error = results.iter().any(|result| result["level"] == "error");
        prop_assert_eq!(has_error, judgement.check_code == 99);
        prop_assert_eq!(!has_error && sarif["runs"][0]["invocations"][0]["executionSuccessful"] == true, passes);
        for result in results {
            prop_assert!(result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].is_string());
        }
    }
}
