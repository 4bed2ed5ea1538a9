//! `cutriage ticket`.

use super::shared::{self, Known, Tools};
use crate::text::{and_list, printable, quote};
use crate::ticket::{self, Wishes};
use crate::{console, exit, rundir};
use anyhow::{Context, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A run, hunt or batch folder, or logs; - is standard input [default: the last run]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the three files go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Only the finding whose id starts with this
    #[arg(long, value_name = "ID")]
    finding: Option<String>,
    /// Leave out source snippets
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

pub fn main(args: Args) -> Result<i32> {
    let options = args
        .known
        .analysis(&args.tools, args.known.rules(&args.known.config()?)?)?;
    let (mut paths, mut copies) = (shared::or_last_run(args.paths)?, Vec::new());
    // A pipe can be read only once, and the bundle needs it again.
    for path in paths
        .iter_mut()
        .filter(|path| *path == "-" || (path.exists() && !path.is_file() && !path.is_dir()))
    {
        let mut copy = tempfile::NamedTempFile::new()
            .context("cannot make a temporary file. Point TMPDIR at a writable folder")?;
        let mut input: Box<dyn std::io::Read> = if path.as_os_str() == "-" {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(&path)?)
        };
        std::io::copy(&mut input, &mut copy).context("cannot read the pipe")?;
        *path = copy.path().to_owned();
        copies.push(copy);
    }
    let ticket = ticket::write(
        &paths,
        args.out.as_deref(),
        &Wishes {
            finding: args.finding,
            no_source: args.no_source,
            include_cores: args.include_cores,
        },
        &options,
    )?;
    let file = |name: &str| quote(rundir::shown(&ticket.folder.join(name)));
    let mut rows = vec![
        ("Wrote", file("ticket.md")),
        ("", file("ticket.html")),
        ("", file("bundle.tar.gz")),
    ];
    rows.push((
        "Redacted",
        if ticket.redacted.is_empty() {
            "nothing: no secret or name was recognised".into()
        } else {
            and_list(&ticket.redacted)
        },
    ));
    rows.extend(
        ticket
            .trimmed
            .iter()
            .take(8)
            .map(|what| ("Trimmed", what.clone())),
    );
    rows.extend((ticket.trimmed.len() > 8).then(|| {
        (
            "Trimmed",
            "more, which the bundle's manifest.json lists".into(),
        )
    }));
    rows.extend(args.include_cores.then(|| {
        (
            "Careful",
            "core dumps are not redacted, and can hold model data".into(),
        )
    }));
    rows.push((
        "Before",
        "you post it, read ticket.md and add a reproducer. Nothing was uploaded.".into(),
    ));
    rows.push((
        "Next",
        format!(
            "gh issue create --title {} --body-file {}",
            quote(&ticket.title),
            file("ticket.md")
        ),
    ));
    let lines = rows
        .iter()
        .map(|(label, value)| format!("{0}{label:10}{0:#}{1}\n", console::BOLD, printable(value)));
    console::to_stdout(&lines.collect::<String>()).map(|()| exit::CLEAN)
}
