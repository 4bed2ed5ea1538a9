//! The report as one HTML file that needs no script and no network.

use super::facts::{self, Commands, FrameRun, Headline, RankGroup, Row, Tag};
use super::hang_grid::HangGrid;
use super::picture::Picture;
use super::view::View;
use crate::model::{Finding, Job, JobState, Rank, RankState, Setting, extend_unique};
use crate::report::Report;
use anyhow::Result;
use askama::Template;
use indexmap::IndexMap;

#[derive(Template)]
#[template(path = "page.html", config = "src/render/askama.toml")]
struct HtmlPage<'a> {
    report: &'a Report,
    title: String,
    headline: Headline,
    cards: Vec<Card<'a>>,
    hang: Option<HangGrid<'a>>,
    summary: Vec<Row>,
    legend: Vec<LegendEntry>,
    /// Each row starts at a round number, so that a cell can be found by counting.
    rank_rows: Vec<&'a [Rank]>,
    rank_groups: Vec<RankGroup<'a>>,
    profiles: Vec<&'a str>,
    job_rows: Vec<JobRow<'a>>,
    commands: Option<Commands>,
    settings: &'a [Setting],
    environment: Vec<Row>,
    quotations: &'a [Quotation],
}

/// Text that a ticket shows beside the report, such as a traceback.
pub struct Quotation {
    pub title: String,
    pub text: String,
}

struct Card<'a> {
    finding: &'a Finding,
    tag: Tag,
    rows: Vec<Row>,
    picture: Option<Picture>,
    stacks: Vec<TitledStack<'a>>,
}

struct TitledStack<'a> {
    title: &'static str,
    runs: Vec<FrameRun<'a>>,
}

/// How many ranks are in one state.
struct LegendEntry {
    state: RankState,
    ranks: usize,
}

/// One job, with a cell for each profile.
struct JobRow<'a> {
    name: &'a str,
    cells: Vec<Option<&'a Job>>,
}

pub fn render(report: &Report) -> Result<String> {
    Ok(page_of(report).render()? + "\n")
}

pub fn render_for_ticket(report: &Report, quotations: &[Quotation]) -> Result<String> {
    let mut page = page_of(report);
    page.quotations = quotations;
    // The command without cutriage has the variables already, and a maintainer does not need our reasons.
    if let Some(commands) = &page.commands
        && commands.without_cutriage.is_some()
    {
        page.settings = &[];
    }
    Ok(page.render()? + "\n")
}

fn page_of(report: &Report) -> HtmlPage<'_> {
    let mut profiles = Vec::new();
    extend_unique(
        &mut profiles,
        report.jobs().iter().map(|job| job.id.profile.as_str()),
    );
    let ranks_per_row = if report.ranks.len() > 256 { 64 } else { 16 };
    HtmlPage {
        report,
        title: facts::title(report),
        headline: facts::headline(report),
        cards: report
            .findings
            .iter()
            .map(|finding| card(report, finding))
            .collect(),
        hang: HangGrid::of(report),
        summary: facts::summary_rows(report, View::EVERYTHING),
        legend: legend(report),
        rank_rows: report.ranks.chunks(ranks_per_row).collect(),
        rank_groups: facts::rank_groups(report),
        job_rows: job_rows(report, &profiles),
        profiles,
        commands: facts::commands(report),
        settings: facts::run_of(report).map_or(&[], |run| &run.settings),
        environment: facts::environment_rows(report),
        quotations: &[],
    }
}

fn card<'a>(report: &Report, finding: &'a Finding) -> Card<'a> {
    let mut stacks = vec![
        TitledStack {
            title: "Device stack",
            runs: facts::device_stack_runs(&finding.record.device_stack),
        },
        TitledStack {
            title: "Host stack",
            runs: facts::host_stack_runs(&finding.record.host_stack),
        },
    ];
    stacks.retain(|stack| !stack.runs.is_empty());
    let is_new_in_a_batch = report.jobs.is_some() && finding.is_new();
    Card {
        finding,
        tag: if is_new_in_a_batch {
            Tag::New
        } else {
            Tag::of(finding)
        },
        rows: facts::finding_rows(report, finding),
        picture: Picture::of(finding),
        stacks,
    }
}

fn legend(report: &Report) -> Vec<LegendEntry> {
    use RankState::*;
    let mut legend = Vec::new();
    for state in [Fault, Unchecked, Stopped, Skipped, Clean] {
        let ranks = report
            .ranks
            .iter()
            .filter(|rank| rank.state == state)
            .count();
        if ranks > 0 {
            legend.push(LegendEntry { state, ranks });
        }
    }
    legend
}

/// The jobs that need attention come first. Of several tries of one job, the cell shows the worst.
fn job_rows<'a>(report: &'a Report, profiles: &[&str]) -> Vec<JobRow<'a>> {
    let mut jobs: Vec<&Job> = report.jobs().iter().collect();
    jobs.sort_by_key(|job| job.state);
    let mut rows = IndexMap::new();
    for job in jobs {
        let name = job.id.name.as_str();
        let row = rows.entry(name).or_insert_with(|| JobRow {
            name,
            cells: vec![None; profiles.len()],
        });
        if let Some(column) = profiles
            .iter()
            .position(|profile| *profile == job.id.profile)
        {
            row.cells[column].get_or_insert(job);
        }
    }
    rows.into_values().collect()
}

fn job_class(job: &Job) -> &'static str {
    match job.state {
        JobState::NewFault | JobState::Failed | JobState::TimedOut => "fault",
        JobState::Unchecked | JobState::KnownFault => "unchecked",
        JobState::Skipped => "skipped",
        JobState::Passed => "clean",
    }
}
