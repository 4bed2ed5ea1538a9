//! What each output format says, kept as snapshots. After a change that is meant, review them with `cargo insta review`.

use crate::support::*;

const FORMATS: [&str; 6] = ["text", "json", "markdown", "html", "junit", "sarif"];

/// Reports on copies of the fixtures, so that no path of the checkout gets into a snapshot.
fn snapshot_every_format(name: &str, arguments: &str) {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cp -r $FIXTURES/{format-1,release-0.1} $FIXTURES/logs $FIXTURES/xml $FIXTURES/real .")
        .exits(0);
    sandbox.write(
        "clean.log",
        "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n",
    );
    sandbox.write(
        "rules.toml",
        "[[suppress]]\nkind = 'race'\nreason = 'it is benign'\n",
    );
    for format in FORMATS {
        let output = sandbox
            .sh(&format!("cutriage report --format {format} {arguments}"))
            .exits(0)
            .stdout;
        insta::assert_snapshot!(format!("{name}.{format}"), output);
    }
}

#[test]
fn a_run_with_a_fault() {
    snapshot_every_format("run", "format-1/run");
}

#[test]
fn a_run_with_a_known_fault() {
    snapshot_every_format("known", "--baseline format-1/run/report.json format-1/run");
}

#[test]
fn a_batch() {
    snapshot_every_format("batch", "format-1/batch");
}

#[test]
fn a_log_with_a_fault() {
    snapshot_every_format("log", "logs/sanitizer-12.log");
}

#[test]
fn a_log_with_a_suppressed_race() {
    snapshot_every_format("suppressed", "--config rules.toml logs/racecheck.log");
}

#[test]
fn a_log_of_a_failed_attach() {
    snapshot_every_format("inconclusive", "real/no-attachable-process.log");
}

#[test]
fn a_clean_log() {
    snapshot_every_format("clean", "clean.log");
}

#[test]
fn an_explanation_with_its_reproducer() {
    snapshot_every_format("reproducer", "release-0.1/explain");
}

#[test]
fn a_hang() {
    snapshot_every_format("hang", "release-0.1/hang");
}

#[test]
fn a_batch_with_tests() {
    snapshot_every_format("tests", "release-0.1/night-2");
}

#[test]
fn a_hunt() {
    snapshot_every_format("hunt", "release-0.1/hunt");
}

#[test]
fn a_timeline_of_two_nights() {
    snapshot_every_format("timeline", "release-0.1/night-1 release-0.1/night-2");
}
