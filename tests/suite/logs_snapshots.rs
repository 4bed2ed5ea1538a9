//! The terminal report of every log and XML fixture, kept as snapshots.

use crate::support::*;

fn snapshot_folder(folder: &str) {
    let sandbox = Sandbox::new();
    // Copies keep the checkout's path out of the snapshots.
    sandbox.sh(&format!("cp $FIXTURES/{folder}/* .")).exits(0);
    for name in sandbox.sh("ls").stdout.lines() {
        let report = sandbox.sh(&format!("cutriage report {name}")).exits(0);
        insta::assert_snapshot!(name, report.stdout);
    }
}

#[test]
fn each_log_has_its_report() {
    snapshot_folder("logs");
}

#[test]
fn each_xml_file_has_its_report() {
    snapshot_folder("xml");
}
