//! A report's outcome, in words.

use crate::model::{Finding, NoteCode, Outcome, Verdict};
use crate::report::Report;

pub const CUT_SHORT: &str =
    "a known or suppressed fault ended its CUDA context, and it is not checked past that point";

/// The word in capitals in front of a report or a finding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tag {
    Fault,
    /// A fault in a batch, where it stands beside known ones.
    New,
    Known,
    Suppressed,
    Failed,
    Inconclusive,
    Clean,
}

impl Tag {
    pub fn of(finding: &Finding) -> Tag {
        if finding.suppressed_by.is_some() {
            Tag::Suppressed
        } else if finding.known {
            Tag::Known
        } else {
            Tag::Fault
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Tag::Fault => "FAULT",
            Tag::New => "NEW",
            Tag::Known => "KNOWN",
            Tag::Suppressed => "SUPPRESSED",
            Tag::Failed => "FAILED",
            Tag::Inconclusive => "INCONCLUSIVE",
            Tag::Clean => "CLEAN",
        }
    }
}

pub struct Headline {
    pub tag: Tag,
    pub sentence: String,
}

pub fn headline(report: &Report) -> Headline {
    let plain = |tag, sentence: &str| Headline {
        tag,
        sentence: sentence.into(),
    };
    if report.has_new_fault() {
        return plain(Tag::Fault, "A GPU fault was found");
    }
    let new = if report.findings.is_empty() {
        ""
    } else {
        "new "
    };
    let what = if report.failed_runs().next().is_some() {
        "the command"
    } else {
        "a job"
    };
    match report.outcome {
        Outcome::Failed if report.is_of_a_watch() => {
            let code = report.failed_runs().find_map(|run| run.exit_code);
            let sentence = format!("No {new}GPU fault was caught, but {}", exit_message(code));
            plain(Tag::Failed, &sentence)
        }
        Outcome::TimedOut | Outcome::Interrupted if report.is_of_a_watch() => plain(
            Tag::Inconclusive,
            &format!("No {new}GPU fault was caught before the job was stopped"),
        ),
        Outcome::NoMemoryCheck if report.is_of_a_watch() => plain(
            Tag::Inconclusive,
            &format!("No {new}GPU fault was caught, but a watch checks no memory"),
        ),
        Outcome::Clean
            if report.jobs.is_some() && report.jobs().is_empty() && report.ranks.is_empty() =>
        {
            plain(
                Tag::Clean,
                "There was no job to run here, so nothing was checked",
            )
        }
        Outcome::Clean if report.has_warning(NoteCode::Pooled) => plain(
            Tag::Clean,
            "No GPU fault was found, but tensors were pooled, which can hide an overrun",
        ),
        Outcome::Clean => plain(Tag::Clean, "No GPU fault was found"),
        Outcome::KnownFaults => plain(Tag::Known, "Only known faults were found"),
        Outcome::CutShort if report.verdict == Verdict::Fault => plain(
            Tag::Known,
            "Only known faults were found, but nothing is checked past them",
        ),
        Outcome::CutShort => plain(Tag::Inconclusive, "A suppressed fault cut the check short"),
        Outcome::Failed if has_only_a_failed_client(report) => plain(
            Tag::Inconclusive,
            &format!("No {new}fault was found, but the server's client failed"),
        ),
        Outcome::Failed if report.verdict == Verdict::Inconclusive => plain(
            Tag::Inconclusive,
            &format!("No fault was found, but {what} failed and was not fully checked"),
        ),
        Outcome::Failed => plain(
            Tag::Failed,
            &format!("No {new}GPU fault was found, but {what} failed"),
        ),
        Outcome::OwnError
        | Outcome::NotStarted
        | Outcome::NewFault
        | Outcome::TimedOut
        | Outcome::Interrupted
        | Outcome::NoMemoryCheck
        | Outcome::Unchecked => plain(
            Tag::Inconclusive,
            &format!("No {new}fault was found, but the job was not fully checked"),
        ),
    }
}

fn has_only_a_failed_client(report: &Report) -> bool {
    report.has_gap(NoteCode::ClientFailed) && !report.has_gap(NoteCode::ServerFailed)
}

/// The first finding, or else a hang, or else the outcome.
pub fn title(report: &Report) -> String {
    match report.findings.first() {
        Some(finding) => finding.title(),
        None => match &report.hang {
            Some(hang) if hang.shows_waiting() && report.jobs.is_none() => hang.summary.clone(),
            _ => headline(report).sentence,
        },
    }
}

pub fn exit_message(code: Option<i32>) -> String {
    format!("the command exited with code {}", code.unwrap_or_default())
}
