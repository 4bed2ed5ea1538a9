//! A bug ticket: Markdown, HTML and a bundle of the evidence, all safe to post in public.

mod bundle;
mod markdown;
mod names;
mod redact;
mod settings;
mod trim;

use crate::analysis::{self, Inputs};
use crate::model::Report;
use crate::render::{self, Format, View};
use crate::{rundir, text};
use anyhow::{Result, bail, ensure};
use redact::Redactor;
use std::path::{Path, PathBuf};

const MARKDOWN: &str = "ticket.md";

#[derive(Default)]
pub struct Wishes {
    /// The start of one finding's id.
    pub finding: Option<String>,
    pub no_source: bool,
    pub include_cores: bool,
}

pub struct Ticket {
    pub folder: PathBuf,
    pub title: String,
    /// What was taken out, in words.
    pub redacted: Vec<String>,
    pub trimmed: Vec<String>,
}

fn keep_one(report: &mut Report, id: &str) -> Result<()> {
    let all: Vec<String> = report
        .findings
        .iter()
        .take(20)
        .map(|finding| format!("\n    {}  {}", finding.id, finding.title()))
        .collect();
    report
        .findings
        .retain(|finding| finding.id.starts_with(&id.to_lowercase()));
    match report.findings.first() {
        None if all.is_empty() => bail!("there is no finding {id}: this report has none"),
        None => bail!(
            "there is no finding {id}. The findings are:{}",
            all.concat()
        ),
        Some(first) if report.findings.iter().any(|other| other.id != first.id) => {
            bail!(
                "{id} starts more than one id. The findings are:{}",
                all.concat()
            )
        }
        Some(_) => Ok(()),
    }
}

pub fn write(
    paths: &[PathBuf],
    out: Option<&Path>,
    wishes: &Wishes,
    options: &analysis::ReadOptions,
) -> Result<Ticket> {
    let mut inputs = Inputs::gather(paths, options)?;
    let mut report = inputs.analyse(options)?;
    wishes
        .finding
        .iter()
        .try_for_each(|id| keep_one(&mut report, id))?;
    if let Some(out) = out {
        let is_an_input = inputs
            .folders
            .iter()
            .any(|(_, folder)| folder.canonicalize().ok() == out.canonicalize().ok());
        ensure!(
            is_an_input || !out.join(rundir::MANIFEST).exists(),
            "{} holds another run. Choose another folder with --out",
            out.display()
        );
        ensure!(
            !out.join(MARKDOWN).exists(),
            "{} already has a ticket, which you may have edited. Remove it, or choose another folder with --out",
            out.display()
        );
    }
    report.next = None;
    for finding in [
        &mut report.findings,
        &mut report.suppressed,
        &mut report.gone,
        &mut report.not_rechecked,
    ]
    .into_iter()
    .flatten()
    {
        finding.snippet.take_if(|_| wishes.no_source);
    }
    let evidence = bundle::evidence(&inputs);
    let mut redactor = Redactor::new(&report, &inputs, &evidence)?;
    let report = report.map_strings(&mut |field, value| redactor.field(field, value))?;
    let folder = out.map_or_else(
        || rundir::new_folder("-ticket"),
        |out| rundir::make_private(out).map(|()| out.to_owned()),
    )?;
    let trimmed = bundle::write(
        &folder.join("bundle.tar.gz"),
        &report,
        &evidence,
        wishes.include_cores,
        &mut redactor,
    )?;
    rundir::write(
        &folder.join("ticket.html"),
        render::render(&report, Format::Html, View::default())?,
    )?;
    let report = render::cleaned(&report)?;
    rundir::write(&folder.join(MARKDOWN), markdown::render(&report))?;
    Ok(Ticket {
        folder,
        title: text::clip(&render::facts::title(&report), 200).into_owned(),
        redacted: redactor.summary(),
        trimmed,
    })
}
