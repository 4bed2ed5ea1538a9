//! Where the ranks of a stopped job were, a line for each group of them.

use super::context::shown_frame;
use crate::base::text::{base_name, count, rank_list};
use crate::knowledge::is_framework;
use crate::model::{Frame, Hang, HangGroup, symbol};
use crate::render::view::View;
use crate::report::Report;

/// However many ranks there are, this many groups fit on a screen.
const MOST_GROUPS: usize = 6;
const MOST_CALLERS: usize = 2;

pub struct HangFacts<'a> {
    /// `HANG`, or `STACKS` where nothing shows that ranks wait for each other.
    pub word: &'static str,
    pub sentence: String,
    pub rows: Vec<HangRow<'a>>,
}

pub struct HangRow<'a> {
    /// Such as `ranks 0, 2 and 3`.
    pub label: String,
    pub value: String,
    pub ranks: Vec<u32>,
    pub standing: HangStanding,
    pub stack: &'a [Frame],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HangStanding {
    Suspect,
    OddOneOut,
    Ordinary,
    Unknown,
}

/// The report's hang, or else where its job had got to.
pub fn hang_facts(report: &Report, view: View) -> Option<HangFacts<'_>> {
    let hang = report.stacks()?;
    let most = view.most(MOST_GROUPS);
    let mut rows = Vec::new();
    for group in hang.groups.iter().take(most) {
        rows.push(HangRow {
            label: label(hang, &group.ranks),
            value: whereabouts(report, group),
            ranks: group.ranks.clone(),
            standing: standing(hang, group),
            stack: &group.stack,
        });
    }
    if let Some(rest @ [_, ..]) = hang.groups.get(most..) {
        let mut ranks = Vec::new();
        for group in rest {
            ranks.extend(&group.ranks);
        }
        rows.push(HangRow {
            label: count(ranks.len(), "more rank"),
            value: format!("in {} (--all shows them)", count(rest.len(), "other place")),
            ranks,
            standing: HangStanding::Ordinary,
            stack: &[],
        });
    }
    if !hang.unknown.is_empty() {
        rows.push(HangRow {
            label: rank_list(&hang.unknown),
            value: "unknown: gave no answer".into(),
            ranks: hang.unknown.clone(),
            standing: HangStanding::Unknown,
            stack: &[],
        });
    }
    let sentence = match &hang.job {
        Some(job) => format!("{job}: {}", hang.summary),
        None => hang.summary.clone(),
    };
    let word = if hang.shows_waiting() {
        "HANG"
    } else {
        "STACKS"
    };
    Some(HangFacts {
        word,
        sentence,
        rows,
    })
}

impl HangFacts<'_> {
    pub fn label_width(&self) -> usize {
        let widths = self.rows.iter().map(|row| row.label.chars().count());
        widths.max().unwrap_or(0)
    }

    /// The rows as plain text, in two columns.
    pub fn columns(&self) -> String {
        let width = self.label_width();
        let mut text = String::new();
        for HangRow { label, value, .. } in &self.rows {
            text += &format!("{label:width$}  {value}\n");
        }
        text
    }
}

fn label(hang: &Hang, ranks: &[u32]) -> String {
    let is_alone = hang.groups.len() == 1 && ranks == [0] && hang.unknown.is_empty();
    if is_alone && !hang.groups[0].stack.is_empty() {
        "at".into()
    } else {
        rank_list(ranks)
    }
}

fn standing(hang: &Hang, group: &HangGroup) -> HangStanding {
    let has_any = |sorted: &[u32]| {
        group
            .ranks
            .iter()
            .any(|rank| sorted.binary_search(rank).is_ok())
    };
    if has_any(&hang.suspects) {
        HangStanding::Suspect
    } else if has_any(&hang.odd_ones_out) {
        HangStanding::OddOneOut
    } else {
        HangStanding::Ordinary
    }
}

fn whereabouts(report: &Report, group: &HangGroup) -> String {
    let mut parts = users_lines(report, &group.stack);
    if let Some(collective) = &group.collective {
        parts.push(format!("in {}", collective.title_with_size()));
    } else if let Some(name) = &group.waits_in {
        parts.push(format!("in {name}"));
    } else if !group.worker_stack().is_empty() {
        let lines = users_lines(report, group.worker_stack()).join(", ");
        parts.push(format!("waiting for a DataLoader's worker at {lines}"));
    } else if group.loader.is_some() {
        parts.push("in a DataLoader".into());
    } else if let Some(inside) = framework_call(&group.stack) {
        parts.push(format!("inside {inside}"));
    }
    if let Some(kernel) = &group.kernel {
        parts.push(format!("running {}", symbol::short(kernel)));
    }
    if group.holds_gil {
        parts.push("holding the GIL".into());
    }
    if group.faulted {
        parts.push("after a GPU fault".into());
    }
    if let Some(code) = group.exit_code {
        parts.push(format!("exited with code {code}"));
    }
    if parts.is_empty() {
        return "in no collective".into();
    }
    parts.join(", ")
}

/// The user's innermost line, and the lines that led to it.
fn users_lines(report: &Report, stack: &[Frame]) -> Vec<String> {
    let mut frames: Vec<&Frame> = stack.iter().filter(|frame| !is_framework(frame)).collect();
    // A job may be all framework, as an installed trainer's is.
    if frames.is_empty() {
        frames.extend(stack.first());
    }
    let mut parts = Vec::new();
    for frame in frames.into_iter().take(1 + MOST_CALLERS) {
        let is_top_level = frame.function.as_deref() == Some("<module>");
        let mut shown = frame.clone();
        if is_top_level || !parts.is_empty() {
            shown.function = None;
        }
        let place = shown_frame(report, &shown);
        parts.push(if parts.is_empty() {
            place
        } else {
            format!("from {place}")
        });
    }
    parts
}

/// The innermost frame, where that is a framework's and is not shown already.
fn framework_call(stack: &[Frame]) -> Option<String> {
    let innermost = stack.first()?;
    if !is_framework(innermost) || stack.iter().all(is_framework) {
        return None;
    }
    let source = innermost.source.as_ref()?;
    Some(format!(
        "{} ({}:{})",
        innermost.function.as_deref()?,
        base_name(&source.file),
        source.line
    ))
}
