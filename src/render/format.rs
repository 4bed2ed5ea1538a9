//! Choosing a format.

use super::view::View;
use super::{html, junit, markdown, sarif, terminal};
use crate::base::text::printable;
use crate::model::{Hang, Observed, StringRole, StringTree};
use crate::privacy::{Secrets, Survey};
use crate::report::Report;
use anyhow::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
    Junit,
    Sarif,
}

impl Format {
    /// These are for a CI page or a pull request, which more people read than may know the job's secrets.
    pub fn is_for_publishing(self) -> bool {
        !matches!(self, Format::Text | Format::Json)
    }
}

/// `survey` may have read the logs that the report is about.
pub fn without_secrets(report: &Report, survey: Survey) -> Result<Report> {
    survey.redact(report, Secrets::of_this_process::<&str>(&[], &[]))
}

/// The report without control characters. Paths and earlier reports reach us without passing a reader that removes them.
pub fn cleaned(report: &Report) -> Result<Report> {
    let mut tree = StringTree::of(report)?;
    tree.change(|role, texts| {
        // A command's words are quoted where they are shown.
        if role != StringRole::Command {
            for text in texts {
                **text = printable(text).into_owned();
            }
        }
    });
    tree.to_value()
}

pub fn published(report: &Report) -> Result<Report> {
    without_secrets(&cleaned(report)?, Survey::of_only_secrets())
}

/// Only `hang`, for the terminal of a job that goes on. `observed` is that job so far.
pub fn hang_as_text(observed: &Observed, hang: &Hang, view: View) -> Result<String> {
    let alone = Report::of_stacks(observed, hang);
    let mut page = terminal::Page::new(view.width);
    page.hang(&cleaned(&alone)?, view);
    Ok(page.text)
}

/// Text comes with colours, which `console` takes out where they are not wanted.
pub fn render(report: &Report, format: Format, view: View) -> Result<String> {
    Ok(match format {
        Format::Json => serde_json::to_string_pretty(report)? + "\n",
        Format::Text => terminal::render(&cleaned(report)?, view),
        Format::Markdown => markdown::render(&published(report)?),
        Format::Html => html::render(&published(report)?)?,
        Format::Junit => junit::render(&published(report)?)?,
        Format::Sarif => serde_json::to_string_pretty(&sarif::render(&published(report)?))? + "\n",
    })
}
