//! Files that are damaged, too large, old or from elsewhere, and the schema.

use super::*;
use serde_json::{Value, json};

#[test]
fn input_past_a_limit_is_skipped_or_refused_and_says_so() {
    let sandbox = Sandbox::new();
    let root = "<?xml version=\"1.0\"?><ComputeSanitizerOutput>";
    let long_line = "x".repeat(3 << 20) + "CUDA error: an illegal memory access was encountered\n";
    sandbox
        .write("log", long_line)
        .sh("cutriage report --check log")
        .exits(99)
        .says("longer than the limit");
    sandbox
        .write("log", root.to_owned() + &"<record>".repeat(100_000))
        .sh("cutriage report --check log")
        .exits(98)
        .says("deeper than the limit");
    sandbox
        .write(
            "log",
            format!("{root}<record><kind>{}", "x".repeat(9 << 20)),
        )
        .sh("cutriage report --check log")
        .exits(98)
        .says("limit of 4 MiB");
    let many: String = (0..1100)
        .map(|n| format!("========= Illegal instruction\n=========     at k{n}x()+0x10\n"))
        .collect();
    sandbox
        .write("log", many)
        .sh("cutriage report log")
        .says("100 records past it");
    sandbox
        .sh("gzip <$FIXTURES/logs/sanitizer-12.log | head -c -12 | cutriage report --check -")
        .exits(99)
        .says("could not be read to its end");
    sandbox
        .sh("printf 'PK\\3\\4' | cutriage report -")
        .exits(125)
        .says("cut or damaged");
    sandbox
        .sh("cutriage report nothing.log")
        .exits(125)
        .says("cannot read nothing.log");
}

#[test]
fn entities_are_not_expanded_and_control_characters_are_not_shown() {
    let sandbox = Sandbox::new();
    let xml = "<?xml version=\"1.0\"?><!DOCTYPE d [<!ENTITY e SYSTEM \"private\">]><ComputeSanitizerOutput><record><kind>New</kind><what><text>a &e; &lt;b&gt; &#27;[2J&#7;c</text></what></record></ComputeSanitizerOutput>";
    sandbox
        .write("private", "CONTENTS")
        .write("log", xml)
        .sh("CLICOLOR_FORCE=1 cutriage report log")
        .says("a &e; <b> c")
        .omits("CONTENTS")
        .omits("\x1b[2J")
        .omits("\x07");
}

#[test]
fn folders_and_bundles_of_format_1_still_open() {
    let sandbox = Sandbox::new();
    for path in ["run", "run/report.json", "batch", "bundle.tar.gz"] {
        let report = sandbox.report(&format!(
            "--baseline $FIXTURES/format-1/run/report.json $FIXTURES/format-1/{path}"
        ));
        assert_eq!(
            first_finding(&report),
            "out-of-bounds | void scatter_rows<float>(T1 *, int) | 0x7f3a1c000400 | kernels.cu:3",
            "{path}"
        );
        assert_eq!(
            (&report["findings"][0]["known"], &report["gaps"]),
            (&json!(true), &json!([])),
            "{path}"
        );
    }
    sandbox.sh("cp -r $FIXTURES/format-1/run new; sed -i 's/\"format\": 1/\"format\": 99/' new/manifest.json; cutriage report new").exits(125).says("newer cutriage");
}

/// What a script would act on.
fn findings_and_outcome(report: &Value) -> Value {
    let fields = [
        "id",
        "variant",
        "known",
        "kernel",
        "address",
        "ranks",
        "tests",
        "operation",
        "bad_value",
        "reproducer",
    ];
    let no_jobs = json!([]);
    json!({
        "findings": fields.map(|field| each(&report["findings"], field)),
        "outcome": [&report["outcome"], &report["verdict"], &report["hang"]["suspects"], &report["hunt"]],
        "jobs": each(report.get("jobs").unwrap_or(&no_jobs), "state"),
    })
}

#[test]
fn all_that_release_0_1_wrote_opens_with_the_findings_and_outcome_that_it_had() {
    let sandbox = Sandbox::new();
    sandbox.sh("cp -r $FIXTURES/release-0.1/* .").exits(0);
    for folder in ["run", "hang", "hunt", "explain", "night-1", "night-2"] {
        let saved = format!("{folder}/report.json");
        let expected = findings_and_outcome(&sandbox.json(&saved));
        for path in [folder, &saved] {
            assert_eq!(
                findings_and_outcome(&sandbox.report(path)),
                expected,
                "{path}"
            );
        }
        let compared = sandbox.report(&format!("--baseline {saved} {folder}"));
        let known = each(&compared["findings"], "known");
        assert!(
            !known.as_array().unwrap().contains(&json!(false)),
            "{folder}"
        );
    }
    let bundled = sandbox.report("bundle.tar.gz");
    let explained = sandbox.json("explain/report.json");
    assert_eq!(
        each(&bundled["findings"], "id"),
        each(&explained["findings"], "id")
    );
    assert_eq!(bundled["outcome"], explained["outcome"]);
}

#[test]
fn the_schema_in_the_docs_is_the_commands_own() {
    assert_eq!(
        Sandbox::new().sh("cutriage schema").stdout,
        std::fs::read_to_string(format!("{ROOT}/docs/report.schema.json")).unwrap()
    );
}

#[test]
#[ignore = "needs the real tools"]
fn every_report_fits_the_schema() {
    let check = format!(
        "import json, glob, jsonschema\nschema = json.load(open('{ROOT}/docs/report.schema.json'))\nfor path in glob.glob('*.json'): jsonschema.validate(json.load(open(path)), schema); print(path)"
    );
    let line = "for input in $FIXTURES/logs/* $FIXTURES/xml/* $FIXTURES/format-1/*; do cutriage report --format json $input >$(basename $input).json; done; python check.py";
    Sandbox::new()
        .on_path(&tool("torch/bin"))
        .write("check.py", check)
        .sh(line)
        .exits(0)
        .says("batch.json");
}

#[test]
fn the_xml_of_a_copy_from_uninitialised_memory_names_the_users_line_and_no_kernel() {
    let report = Sandbox::new().report("$FIXTURES/initcheck/host-copy.xml");
    let finding = &report["findings"][0];
    assert_eq!(
        json!([
            finding["kernel"],
            finding["address"],
            finding["size"],
            finding["caller"]["function"],
            finding["caller"]["source"]["line"]
        ]),
        json!([null, "0x7f3a1bff0000", 2, "log_loss", 31])
    );
}

#[test]
fn a_suppression_file_excuses_only_the_copy_that_it_describes() {
    let sandbox = Sandbox::new();
    sandbox.sh("cp $FIXTURES/initcheck/* .").exits(0);
    let others = "--suppressions rules-for-others.xml";
    let verdict = |file: &str| sandbox.report(&format!("{others} {file}"))["verdict"].clone();
    assert_eq!(verdict("clean.xml"), "clean");
    assert_eq!(verdict("host-copy.xml"), "fault");
    sandbox
        .sh(&format!(
            "cutriage report --check {others} --suppressions rule-for-the-copy.xml host-copy.xml"
        ))
        .exits(0)
        .says("1 suppressed record");
}
