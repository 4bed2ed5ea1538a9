//! A ticket's title, which is what a maintainer searches and sorts by.

use crate::model::Finding;
use crate::render::facts;
use crate::report::Report;
use crate::text;

/// GitHub takes 256 characters.
const LONGEST: usize = 200;

pub fn of(report: &Report) -> String {
    let mut title = facts::title(report);
    if let Some(operator) = report.findings.first().and_then(operator_of)
        && !title.contains(&operator)
    {
        // In front, since a kernel's name can fill the whole title.
        title = format!("{operator}: {title}");
    }
    if let Some(place) = place_of_hang(report) {
        title = place;
    }
    text::clip(&title, LONGEST).into_owned()
}

fn operator_of(finding: &Finding) -> Option<String> {
    match &finding.explanation.operation {
        Some(operation) => Some(operation.name.clone()),
        None => finding.attribution.library_call.clone(),
    }
}

/// A job in which no rank waits for another has no hang in its headline, but that is what its ticket is about.
fn place_of_hang(report: &Report) -> Option<String> {
    let hang = report.hang.as_ref()?;
    if hang.shows_waiting() || !report.findings.is_empty() {
        return None;
    }
    let innermost = hang.groups.first()?.stack.first()?;
    let function = innermost.function.as_deref()?;
    let source = innermost.source.as_ref()?;
    let file = text::from_package(&source.file);
    Some(format!("Hang in {function} ({file}:{})", source.line))
}
