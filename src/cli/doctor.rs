//! `cutriage doctor` and `cutriage demo`.

use super::shared::Tools;
use crate::console::{self, BAD, BOLD, DIM, DOUBT, GOOD};
use crate::doctor::install::{self, Installer};
use crate::doctor::{self, Diagnosis, Status, sample, selftest};
use crate::render::terminal::Page;
use crate::render::{self, View};
use crate::text::printable;
use crate::{exit, toolkit};
use anyhow::Result;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// First put a sanitizer that suits this GPU and driver in your data folder; needs no root
    #[arg(long)]
    install: bool,
    /// What to install with [default: whichever has a suitable release]
    #[arg(long, value_enum, value_name = "INSTALLER", requires = "install")]
    with: Option<Installer>,
    #[command(flatten)]
    tools: Tools,
}

#[derive(clap::Args)]
pub struct DemoArgs {
    /// Show the sample even if there is a GPU
    #[arg(long)]
    sample: bool,
    #[arg(long, value_enum, default_value_t)]
    format: render::Format,
    #[command(flatten)]
    tools: Tools,
}

fn as_text(diagnosis: &Diagnosis) -> String {
    let mut page = Page::new(console::width(std::io::stdout()));
    for check in &diagnosis.checks {
        let (style, word) = match check.status {
            Status::Ok => (GOOD, "ok"),
            Status::Warning => (DOUBT, "warning"),
            Status::Problem => (BAD, "PROBLEM"),
            Status::Unknown => (DIM, "unknown"),
        };
        page.row(
            0,
            20,
            style,
            &format!("{word:9}{}", check.name),
            &printable(&check.detail),
        );
        check
            .fix
            .iter()
            .for_each(|fix| page.row(9, 11, BOLD, "fix", &printable(fix)));
    }
    page.line(if diagnosis.ready {
        format!("\n{GOOD}This machine can check a job.{GOOD:#}")
    } else {
        format!("\n{BAD}This machine cannot check a job yet.{BAD:#}")
    });
    page.text
}

pub fn main(args: Args) -> Result<i32> {
    if args.install {
        install::install(args.with)?;
    }
    let diagnosis = doctor::diagnose(
        args.tools.sanitizer.as_deref(),
        args.tools.cuda_gdb.as_deref(),
    )?;
    console::to_stdout(&if args.format == Format::Json {
        serde_json::to_string_pretty(&diagnosis)? + "\n"
    } else {
        as_text(&diagnosis)
    })?;
    Ok(if diagnosis.ready {
        exit::CLEAN
    } else {
        exit::FAILED
    })
}

pub fn demo(args: DemoArgs) -> Result<i32> {
    let sample_label = format!(
        "This is a sample: the report on an invented run of `cutriage {}`.",
        sample::COMMAND
    );
    let (label, report) =
        match (!args.sample && toolkit::gpu::any_visible()).then(|| selftest::run(args.tools.sanitizer.as_deref())) {
            Some(Ok(report)) => (
                "This ran on your GPU: a planted out-of-bounds write, found at the right kernel and address.".into(),
                report,
            ),
            Some(Err(error)) => (
                format!("The live test did not work ({}).\n{sample_label}", printable(&format!("{error:#}"))),
                sample::report()?,
            ),
            None if args.sample => (sample_label, sample::report()?),
            None => (format!("No GPU is visible here, so nothing was run.\n{sample_label}"), sample::report()?),
        };
    if args.format == render::Format::Text {
        console::to_stdout(&format!("{label}\n\n"))?
    } else {
        console::say(label)
    }
    console::to_stdout(&render::render(
        &report,
        args.format,
        View {
            all: false,
            width: console::width(std::io::stdout()),
        },
    )?)
    .map(|()| exit::CLEAN)
}
