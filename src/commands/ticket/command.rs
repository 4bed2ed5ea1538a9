//! `cutriage ticket`.

use super::write::{BUNDLE, HTML, MARKDOWN, Ticket, TicketRequest, write};
use crate::base::text::{and_list, printable, quote};
use crate::base::{console, exit, os};
use crate::commands::shared;
use crate::commands::shared::{Known, Tools};
use crate::rundir;
use anyhow::Result;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct TicketArgs {
    /// A run, hunt or batch folder, or logs; - is standard input [default: the last run]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the three files go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Only the finding whose id starts with this
    #[arg(long, value_name = "ID")]
    finding: Option<String>,
    /// Leave out source snippets, config files and the reproducer
    #[arg(long)]
    no_source: bool,
    /// Put core dumps in the bundle. They are not redacted, and can hold model data
    #[arg(long)]
    include_cores: bool,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(args: TicketArgs) -> Result<i32> {
    os::remove_temporary_folders_at_a_signal()?;
    let config = args.known.config()?;
    let options = args
        .known
        .analysis(&args.tools, args.known.rules(&config)?)?;
    let mut paths = shared::or_last_run(args.paths)?;
    // A pipe can be read only once, and the bundle needs it again.
    let mut copies = Vec::new();
    for path in &mut paths {
        if is_pipe(path) {
            let copy = copy_of_pipe(path)?;
            path.clone_from(&copy.path);
            copies.push(copy);
        }
    }
    let request = TicketRequest {
        paths,
        out: args.out,
        finding: args.finding,
        no_source: args.no_source,
        include_cores: args.include_cores,
        private_words: config.private_words,
        has_named_config: args.known.config.is_some(),
    };
    let ticket = write(&request, &options)?;
    console::to_stdout(&summary(&ticket, request.include_cores))?;
    Ok(exit::CLEAN)
}

fn is_pipe(path: &Path) -> bool {
    path == "-" || (path.exists() && !path.is_file() && !path.is_dir())
}

fn copy_of_pipe(path: &Path) -> Result<os::TemporaryCopy> {
    if path == "-" {
        return os::temporary_copy("standard input", std::io::stdin());
    }
    os::temporary_copy(&rundir::shown(path), std::fs::File::open(path)?)
}

fn row(label: &str, value: &str) -> String {
    format!("{0}{label:10}{0:#}{1}\n", console::BOLD, printable(value))
}

fn rows_of_omissions(label: &str, omissions: &[String]) -> String {
    const MOST: usize = 8;
    let mut rows = String::new();
    for omission in omissions.iter().take(MOST) {
        rows += &row(label, omission);
    }
    if omissions.len() > MOST {
        rows += &row(label, "more, which the bundle's manifest.json lists");
    }
    rows
}

fn summary(ticket: &Ticket, include_cores: bool) -> String {
    let file = |name: &str| quote(rundir::shown(&ticket.folder.join(name)));
    let mut rows = row("Wrote", &file(MARKDOWN));
    rows += &row("", &file(HTML));
    rows += &row("", &file(BUNDLE));
    if !ticket.quoted_files.is_empty() {
        rows += &row("Quoted", &and_list(&ticket.quoted_files));
    }
    if ticket.redacted.is_empty() {
        rows += &row("Redacted", "nothing: no secret or name was recognised");
    } else {
        rows += &row("Redacted", &and_list(&ticket.redacted));
    }
    rows += &rows_of_omissions("Trimmed", &ticket.omissions.trimmed);
    rows += &rows_of_omissions("Missing", &ticket.omissions.unreadable);
    if include_cores {
        rows += &row(
            "Careful",
            "core dumps are not redacted, and can hold model data",
        );
    }
    if let Some(command) = &ticket.environment_command {
        let advice = format!(
            "the output of `{command}` into ticket.md, as the project asks. That is not redacted."
        );
        rows += &row("Paste", &advice);
    }
    let to_add = if ticket.has_reproducer {
        ""
    } else {
        " and add a reproducer"
    };
    rows += &row(
        "Before",
        &format!("you post it, read ticket.md{to_add}. Nothing was uploaded."),
    );
    let mut command = String::from("gh issue create");
    if let Some(repository) = &ticket.repository {
        command += &format!(" --repo {repository}");
    }
    command += &format!(
        " --title {} --body-file {}",
        quote(&ticket.title),
        file(MARKDOWN)
    );
    rows + &row("Next", &command)
}
