//! `cutriage doctor` and `cutriage demo`.

use super::diagnosis::{Diagnosis, diagnose};
use super::install::Installer;
use super::observation::Health;
use super::{install, sample, selftest};
use crate::base::console::{BAD, BOLD, DIM, DOUBT, GOOD};
use crate::base::text::printable;
use crate::base::{console, exit};
use crate::commands::shared::Tools;
use crate::launch::toolkit;
use crate::render;
use crate::render::View;
use crate::render::terminal::Page;
use crate::report::Report;
use anyhow::Result;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum DoctorFormat {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    #[arg(long, value_enum, default_value_t)]
    format: DoctorFormat,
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
            Health::Ok => (GOOD, "ok"),
            Health::Warning => (DOUBT, "warning"),
            Health::Problem => (BAD, "PROBLEM"),
            Health::Unknown => (DIM, "unknown"),
        };
        let label = format!("{word:9}{}", check.name);
        page.row(0, 20, style, &label, &printable(&check.detail));
        if let Some(fix) = &check.fix {
            page.row(9, 11, BOLD, "fix", &printable(fix));
        }
    }
    page.line(if diagnosis.ready {
        format!("\n{GOOD}This machine can check a job.{GOOD:#}")
    } else {
        format!("\n{BAD}This machine cannot check a job yet.{BAD:#}")
    });
    page.text
}

pub fn main(args: DoctorArgs) -> Result<i32> {
    if args.install {
        install::install(args.with)?;
    }
    let diagnosis = diagnose(
        args.tools.sanitizer.as_deref(),
        args.tools.cuda_gdb.as_deref(),
    )?;
    let text = match args.format {
        DoctorFormat::Text => as_text(&diagnosis),
        DoctorFormat::Json => serde_json::to_string_pretty(&diagnosis)? + "\n",
    };
    console::to_stdout(&text)?;
    Ok(if diagnosis.ready {
        exit::CLEAN
    } else {
        exit::FAILED
    })
}

/// A report, and a sentence on where it came from.
struct Demonstration {
    label: String,
    report: Report,
}

fn demonstration(args: &DemoArgs) -> Result<Demonstration> {
    if args.sample {
        return from_the_sample("");
    }
    if !toolkit::gpu::any_visible() {
        return from_the_sample("No GPU is visible here, so nothing was run.\n");
    }
    match selftest::run(args.tools.sanitizer.as_deref()) {
        Ok(report) => Ok(Demonstration {
            label: "This ran on your GPU: a planted out-of-bounds write, found at the right kernel and address.".into(),
            report,
        }),
        Err(error) => {
            let why = format!("{error:#}");
            from_the_sample(&format!("The live test did not work ({}).\n", printable(&why)))
        }
    }
}

fn from_the_sample(reason: &str) -> Result<Demonstration> {
    let command = sample::COMMAND;
    Ok(Demonstration {
        label: format!(
            "{reason}This is a sample: the report on an invented run of `cutriage {command}`,\n\
             after `cutriage explain` has repeated it."
        ),
        report: sample::report()?,
    })
}

pub fn demo(args: DemoArgs) -> Result<i32> {
    let Demonstration { label, report } = demonstration(&args)?;
    if args.format == render::Format::Text {
        console::to_stdout(&format!("{label}\n\n"))?;
    } else {
        console::say(label);
    }
    let view = View {
        all: false,
        width: console::width(std::io::stdout()),
    };
    console::to_stdout(&render::render(&report, args.format, view)?)?;
    Ok(exit::CLEAN)
}
