//! SARIF 2.1.0, for code scanning.

use super::facts;
use crate::model::{Finding, Report, Source};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// In a SARIF message, square brackets make links and braces make placeholders.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}") })
}

/// Relative to the working folder where it can be, which is how a host finds the file in a checkout.
fn uri(source: &Source) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let file = source.file.replace('\\', "/");
    let relative = std::path::Path::new(&file)
        .strip_prefix(here)
        .ok()
        .and_then(|relative| relative.to_str());
    let path = relative.unwrap_or(&file);
    let encoded: String = path
        .bytes()
        .map(|b| {
            if b.is_ascii_alphanumeric() || b"/-._~".contains(&b) {
                char::from(b).into()
            } else {
                format!("%{b:02X}")
            }
        })
        .collect();
    if path.starts_with('/') {
        format!("file://{encoded}")
    } else {
        encoded
    }
}

fn result(report: &Report, finding: &Finding, compared: bool) -> Value {
    let fingerprint = finding.variant.as_ref().map_or_else(
        || finding.id.clone(),
        |variant| format!("{}:{variant}", finding.id),
    );
    let mut location = json!({});
    if let Some(source) = finding.location() {
        location["physicalLocation"] = json!({ "artifactLocation": { "uri": uri(source) }, "region": { "startLine": source.line.max(1) } });
    }
    if let Some(kernel) = &finding.record.kernel {
        location["logicalLocations"] =
            json!([{ "fullyQualifiedName": kernel, "kind": "function" }]);
    }
    let mut result = json!({
        "ruleId": finding.record.kind.name(),
        "level": if finding.known { "warning" } else { "error" },
        "message": message(&format!("{}\n{}", finding.title(), facts::columns(&facts::finding_rows(report, finding)))),
        "locations": if location == json!({}) { json!([]) } else { json!([location]) },
        "partialFingerprints": { "cutriage/v1": fingerprint },
        "occurrenceCount": finding.count.max(1),
    });
    if compared {
        result["baselineState"] = json!(if finding.known { "unchanged" } else { "new" });
    }
    if let Some(reason) = &finding.suppressed_by {
        result["suppressions"] = json!([{ "kind": "external", "justification": reason }]);
    }
    result
}

pub fn render(report: &Report) -> Value {
    let findings = || report.findings.iter().chain(&report.suppressed);
    let compared = findings().any(|finding| finding.known)
        || !report.gone.is_empty()
        || !report.not_rechecked.is_empty();
    let rules: BTreeSet<String> = findings()
        .map(|finding| finding.record.kind.name())
        .collect();
    let rules: Vec<Value> = rules.iter().map(|rule| json!({ "id": rule, "shortDescription": { "text": format!("GPU fault: {}", rule.replace('-', " ")) } })).collect();
    let gaps: Vec<Value> = report
        .gaps
        .iter()
        .map(|gap| json!({ "level": "error", "message": message(&gap.sentence()) }))
        .collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "cutriage", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [{ "executionSuccessful": gaps.is_empty(), "toolExecutionNotifications": gaps }],
            "results": findings().map(|finding| result(report, finding, compared)).collect::<Vec<_>>(),
        }],
    })
}
