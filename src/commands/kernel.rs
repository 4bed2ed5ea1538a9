//! `cutriage install-kernel`, and what that kernel shows under a cell.

use super::shared::Scope;
use crate::base::{console, exit, text};
use crate::diagnose::ReadOptions;
use crate::launch::notebook::kernel::KernelSpec;
use crate::launch::plan;
use crate::launch::plan::Request;
use crate::launch::profile::Config;
use crate::launch::toolkit::{Sanitizer, python};
use crate::model::Finding;
use crate::render::{Format, View};
use crate::report::Report;
use crate::rundir::Engine;
use crate::{analysis, render, rundir};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The hidden command that the kernel's extension runs: `cutriage __cell RUN_FOLDER SHOWN_FINDING...`.
pub const CELL_COMMAND: &str = "__cell";

const CELL_WIDTH: usize = 100;
const RESTART: &str =
    "The GPU does no more work for this kernel. Fix the cause, then restart the kernel.";

#[derive(clap::Args)]
pub struct InstallKernelArgs {
    /// The kernel's name, for having several
    #[arg(long, default_value = "cutriage")]
    name: String,
    /// The Python that runs the cells [default: the active one]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Remove the kernel again
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    scope: Scope,
    /// Use this compute-sanitizer, or a site's script around one
    #[arg(long, value_name = "PATH", env = "CUTRIAGE_SANITIZER")]
    sanitizer: Option<PathBuf>,
}

pub fn install(args: InstallKernelArgs) -> Result<i32> {
    let spec = KernelSpec::named(&args.name)?;
    let folder = spec.folder.display();
    if args.remove {
        let done = if spec.remove()? {
            "removed"
        } else {
            "there is no kernel in"
        };
        console::say(format!("{done} {folder}"));
        return Ok(exit::CLEAN);
    }
    let python = match &args.python {
        Some(named) => which::which(named)
            .with_context(|| format!("--python {} cannot be run", named.display()))?,
        None => {
            python::active().context("there is no Python on the PATH. Name one with --python")?
        }
    };
    let python = std::path::absolute(python)?;
    let mut options = checked_options(Request {
        command: vec![python.clone().into()],
        check: args.scope.options(),
        ..Request::default()
    })?;
    // Jupyter's server may have another PATH, so the sanitizer that works now is written down.
    match Sanitizer::choose(args.sanitizer.as_deref()) {
        Ok(sanitizer) => options.extend([
            "--sanitizer".into(),
            sanitizer.path.to_string_lossy().into_owned(),
        ]),
        Err(error) if args.sanitizer.is_some() => return Err(error),
        Err(error) => console::warn(format!(
            "the kernel will look for a sanitizer each time it starts, since {error:#}"
        )),
    }
    spec.install(&python, &options)?;
    let name = &args.name;
    console::say(format!(
        "installed {folder}.\nIn Jupyter or VS Code, choose the kernel \"Python ({name})\". `cutriage install-kernel --name {name} --remove` removes it."
    ));
    Ok(exit::CLEAN)
}

/// The options for `request`, once it is known that a kernel can start with them.
fn checked_options(request: Request) -> Result<Vec<String>> {
    let config = Config::find(None, &std::env::current_dir()?)?;
    let plan = plan::make(&request, &config)?.plan;
    ensure!(
        plan.engine == Engine::Sanitizer,
        "the {0} profile ends the process at a fault, so nothing could be shown under the cell. Run the whole notebook:\n    cutriage --profile {0} NOTEBOOK.ipynb",
        plan.profile
    );
    Ok(request.check.words())
}

/// What has been found since the last cell.
#[derive(Serialize)]
struct CellNews {
    /// Their keys, which come back as arguments the next time.
    findings: Vec<String>,
    context_is_dead: bool,
    text: String,
}

/// What `CELL_COMMAND` does.
pub fn print_cell_news(run_folder: &Path, shown: &[OsString]) -> Result<i32> {
    let options = ReadOptions {
        live: true,
        next_step: Some(format!(
            "cutriage ticket {}",
            text::quote(rundir::shown(run_folder))
        )),
        ..ReadOptions::default()
    };
    let report = analysis::read(&[run_folder.to_owned()], &options)?;
    let mut news = CellNews {
        findings: Vec::new(),
        context_is_dead: report
            .all_findings()
            .any(|finding| finding.record.ended_context()),
        text: String::new(),
    };
    let key_of = |finding: &Finding| {
        text::digest([&finding.id, finding.variant.as_deref().unwrap_or_default()])
    };
    let report = report.about(|finding| !shown.contains(&key_of(finding).into()));
    news.findings = report.findings.iter().map(key_of).collect();
    if !report.findings.is_empty() {
        news.text = words_under_the_cell(&report, run_folder)?;
        if news.context_is_dead {
            news.text += &format!("{RESTART}\n");
        }
    }
    console::to_stdout(&serde_json::to_string(&news)?)?;
    Ok(exit::CLEAN)
}

fn words_under_the_cell(report: &Report, run_folder: &Path) -> Result<String> {
    let folder = text::quote(rundir::shown(run_folder));
    if report
        .findings
        .iter()
        .all(|finding| finding.record.is_second_hand())
    {
        return Ok(format!(
            "cutriage: {}\nThe sanitizer has not written its log yet, and may do so only when this kernel ends. \
             The kernel and address will then be in:\n    cutriage report {folder}\n",
            report.findings[0].record.message
        ));
    }
    let view = View {
        all: false,
        width: Some(CELL_WIDTH),
    };
    let styled = render::render(&report.while_running(), Format::Text, view)?;
    Ok(anstream::adapter::strip_str(&styled).to_string())
}
