//! SARIF 2.1.0, for code scanning. GitHub rejects a whole file if one result has no file, and ignores
//! `suppressions`, so every result has a file and suppressed findings are left out.

use super::facts;
use super::facts::{CUT_SHORT, exit_message};
use super::view::View;
use crate::base::text;
use crate::model::{Finding, JobState, Source};
use crate::report::Report;
use crate::rundir;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;

pub fn render(report: &Report) -> Value {
    let mut notifications: Vec<Value> = errors(report)
        .iter()
        .map(|error| notification("error", error))
        .collect();
    let is_successful = notifications.is_empty();
    if report.cut_short {
        notifications.push(notification(
            "warning",
            &format!("the program: {CUT_SHORT}"),
        ));
    }
    if let Some(hang) = facts::hang_facts(report, View::default()) {
        let text = format!("{}\n{}", hang.sentence, hang.columns());
        notifications.push(notification("note", &text));
    }
    let retry = facts::retry_rows(report, View::default());
    if !retry.is_empty() {
        notifications.push(notification("note", &facts::columns(&retry)));
    }
    let had_baseline = report.findings.iter().any(|finding| finding.known)
        || !report.gone.is_empty()
        || report.not_rechecked.iter().any(|finding| finding.known);
    let mut results = Vec::new();
    for finding in &report.findings {
        let mut result = result(report, finding);
        if had_baseline {
            result["baselineState"] = json!(if finding.known { "unchanged" } else { "new" });
        }
        results.push(result);
    }
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "cutriage", "version": env!("CARGO_PKG_VERSION"), "rules": rules(report) } },
            "invocations": [{ "executionSuccessful": is_successful, "toolExecutionNotifications": notifications }],
            "results": results,
            "properties": { "outcome": report.outcome },
        }],
    })
}

/// Everything but a fault that keeps the report from passing.
fn errors(report: &Report) -> Vec<String> {
    let mut errors: Vec<String> = report.gaps.iter().map(|gap| gap.sentence()).collect();
    // After a new fault, the command's failure is no news.
    if !report.has_new_fault() {
        for run in report.failed_commands() {
            errors.push(exit_message(run.exit_code));
        }
    }
    for job in report
        .jobs()
        .iter()
        .filter(|job| job.state == JobState::Failed)
    {
        errors.push(format!("{}: {}", job.id, exit_message(job.exit_code)));
    }
    errors
}

fn notification(level: &str, text: &str) -> Value {
    json!({ "level": level, "message": message(text) })
}

fn rules(report: &Report) -> Vec<Value> {
    let kinds: BTreeSet<String> = report
        .findings
        .iter()
        .map(|finding| finding.record.kind.name())
        .collect();
    let mut rules = Vec::new();
    for kind in kinds {
        let description = format!("GPU fault: {}", kind.replace('-', " "));
        rules.push(json!({ "id": kind, "shortDescription": { "text": description } }));
    }
    rules
}

/// In a SARIF message, square brackets make links and braces make placeholders.
fn message(text: &str) -> Value {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '\\' | '[' | ']' => escaped.extend(['\\', c]),
            '{' | '}' => escaped.extend([c, c]),
            c => escaped.push(c),
        }
    }
    json!({ "text": escaped })
}

fn result(report: &Report, finding: &Finding) -> Value {
    let fingerprint = match &finding.variant {
        Some(variant) => format!("{}:{variant}", finding.id),
        None => finding.id.clone(),
    };
    // GitHub reads only this key, whose value is a hash and the count of equal ones. Left to itself it would hash the
    // line's text, and open a new alert when that is edited.
    let for_github = format!("{}:1", text::digest([&fingerprint]));
    let source = place_of(report, finding);
    let mut location = json!({
        "physicalLocation": {
            "artifactLocation": { "uri": uri(&source.file) },
            "region": { "startLine": source.line.max(1) },
        },
    });
    if let Some(kernel) = &finding.record.kernel {
        location["logicalLocations"] =
            json!([{ "fullyQualifiedName": kernel, "kind": "function" }]);
    }
    let rows = facts::columns(&facts::finding_rows(report, finding));
    json!({
        "ruleId": finding.record.kind.name(),
        "level": if finding.known { "warning" } else { "error" },
        "message": message(&format!("{}\n{rows}", finding.title())),
        "locations": [location],
        "partialFingerprints": { "cutriage/v1": fingerprint, "primaryLocationLineHash": for_github },
        "occurrenceCount": finding.count.max(1),
    })
}

/// The finding's own line, or else any line of its host stack, the job's script, or the report itself.
fn place_of(report: &Report, finding: &Finding) -> Source {
    let in_stack = || {
        finding
            .record
            .host_stack
            .iter()
            .find_map(|frame| frame.source.as_ref())
    };
    if let Some(source) = finding.location().or_else(in_stack) {
        return source.clone();
    }
    let own_job = report
        .jobs()
        .iter()
        .find(|job| finding.jobs.contains(&job.id));
    let run = own_job
        .and_then(|job| job.run.as_ref())
        .or(report.run.as_ref());
    let is_script =
        |word: &&String| word.ends_with(".py") || word.ends_with(".sh") || word.starts_with("./");
    let script = run.and_then(|run| run.command.iter().find(is_script));
    let file = script.map_or(rundir::REPORT, |script| script.trim_start_matches("./"));
    Source {
        file: file.into(),
        line: 1,
    }
}

/// Relative to the working folder where it can be, which is how a host finds the file in a checkout.
fn uri(file: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let file = file.replace('\\', "/");
    let path = Path::new(&file)
        .strip_prefix(here)
        .unwrap_or(Path::new(&file));
    let scheme = if path.is_absolute() { "file://" } else { "" };
    scheme.to_owned() + &text::url_encoded(path.as_os_str().as_encoded_bytes(), b"/")
}
