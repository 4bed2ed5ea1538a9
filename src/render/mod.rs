//! A file for each output format. All of them say the same things, from `facts`.

pub mod facts;
mod html;
mod junit;
pub mod markdown;
mod sarif;
pub mod terminal;

use crate::model::Report;
use crate::text::printable;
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

#[derive(Clone, Copy, Default)]
pub struct View {
    /// Also show follow-on, harmless and suppressed records, and whole stacks.
    pub all: bool,
    /// The terminal's width, to wrap prose at.
    pub width: Option<usize>,
}

/// Paths and earlier reports reach us without passing a reader that cleans them. Commands are quoted instead.
pub fn cleaned(report: &Report) -> Result<Report> {
    report.map_strings(&mut |field, text| {
        if matches!(field, "command" | "options") {
            text.to_owned()
        } else {
            printable(text).into_owned()
        }
    })
}

/// Text comes with colours, which `console` takes out where they are not wanted.
pub fn render(report: &Report, format: Format, view: View) -> Result<String> {
    Ok(match format {
        Format::Json => serde_json::to_string_pretty(report)? + "\n",
        Format::Text => terminal::render(&cleaned(report)?, view),
        Format::Markdown => markdown::render(&cleaned(report)?),
        Format::Html => html::render(&cleaned(report)?)?,
        Format::Junit => junit::render(&cleaned(report)?)?,
        Format::Sarif => serde_json::to_string_pretty(&sarif::render(&cleaned(report)?))? + "\n",
    })
}
