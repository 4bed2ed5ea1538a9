//! cutriage runs a GPU job under compute-sanitizer or cuda-gdb, and names the kernel and address that killed it.
//!
//! It is a command; this library offers only that command's entry point.

mod analysis;
mod base;
mod commands;
mod diagnose;
mod ingest;
mod judge;
mod keeping;
mod knowledge;
mod launch;
mod model;
mod privacy;
mod python;
mod render;
mod report;
mod rundir;
mod supervise;

/// Runs the `cutriage` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(commands::main() as u8)
}

/// For the targets in `tests/fuzz`: reads `bytes` as XML or text, by `name`, and words the findings.
#[cfg(fuzzing)]
pub fn fuzz(name: &str, bytes: &[u8]) {
    let mut tally = diagnose::triage::Tally::new(None);
    tally.begin(diagnose::triage::Unit::default(), &[]);
    tally.read(ingest::Input::evidence(
        name,
        Box::new(std::io::Cursor::new(bytes.to_vec())),
    ));
    tally.end();
    let piece = judge::Piece::new(tally.finish().evidence, Vec::new());
    let report = report::Report::of(judge::conclude(vec![piece], None), &[], None);
    for finding in &report.findings {
        let rows = render::facts::finding_rows(&report, finding);
        assert!(rows.iter().all(|row| !row.value.contains('\x1b')));
    }
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(700);
    proptest::test_runner::Config {
        cases: 128,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
