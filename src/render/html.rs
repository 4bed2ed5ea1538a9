//! The report as one HTML file that needs no script and no network.

use super::facts;
use super::facts::{Commands, FrameRun, HangStanding, Headline, RankGroup, Row, Tag};
use super::view::View;
use crate::base::text;
use crate::model::{
    Access, Allocation, Finding, Job, JobState, Rank, RankState, Setting, extend_unique,
};
use crate::report::Report;
use anyhow::Result;
use askama::Template;
use indexmap::IndexMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// Where `page.html` draws the allocation, on a line 640 wide.
const ALLOCATION_START: u32 = 150;
const ALLOCATION_END: u32 = 490;
const ACCESS_WIDTH: u32 = 12;

/// Ordinary groups of a hang take these colours in turn. Each group also has a letter, so colour is never the only sign.
const ORDINARY_CLASSES: [&str; 4] = ["place-1", "place-2", "place-3", "place-4"];
const MOST_CELLS: usize = 16_384;
const MOST_STACKS: usize = 26;

#[derive(Template)]
#[template(path = "page.html", config = "src/render/askama.toml")]
struct HtmlPage<'a> {
    report: &'a Report,
    title: String,
    headline: Headline,
    cards: Vec<Card<'a>>,
    hang: Option<HangGrid<'a>>,
    isolation: Option<facts::IsolationFacts>,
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
    pub is_folded: bool,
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
    // With a fault, the hang is what came of it.
    if let Some(hang) = &mut page.hang {
        hang.shows_stacks = report.findings.is_empty();
    }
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
        isolation: facts::isolation_facts(report),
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

struct Picture {
    /// The left edge of the mark for the access.
    access: u32,
    label: String,
    /// Which end of the label stands over the mark.
    anchor: &'static str,
    allocation: String,
    /// The stretch between the two, if there is one.
    gap: Option<Range<u32>>,
}

/// Four pixels for each doubling, up to 4 GiB.
fn drawn_length(bytes: u64) -> u32 {
    (u64::BITS - bytes.leading_zeros()).min(32) * 4
}

impl Picture {
    fn of(finding: &Finding) -> Option<Picture> {
        let address = finding.record.address?;
        let Allocation { base, size } = finding.record.allocation?;
        let end = base.0.saturating_add(size);
        let mut picture = Picture {
            access: 0,
            label: format!("{} at {address}", Access::word(finding.record.access)),
            anchor: "middle",
            allocation: format!("{} at {base}", text::count(size, "byte")),
            gap: None,
        };
        if address.0 < base.0 {
            let gap_start = ALLOCATION_START - drawn_length(base.0 - address.0 - 1);
            picture.access = gap_start - ACCESS_WIDTH;
            picture.anchor = "start";
            picture.gap = Some(gap_start..ALLOCATION_START);
        } else if address.0 < end {
            let room = ALLOCATION_END - ALLOCATION_START - ACCESS_WIDTH / 2;
            let fraction = (address.0 - base.0) as f64 / size as f64;
            picture.access = ALLOCATION_START + (fraction * f64::from(room)) as u32;
        } else {
            picture.access = ALLOCATION_END + drawn_length(address.0 - end);
            picture.anchor = "end";
            picture.gap = Some(ALLOCATION_END..picture.access);
        }
        Some(picture)
    }
}

struct HangGrid<'a> {
    word: &'static str,
    sentence: String,
    groups: Vec<GridGroup<'a>>,
    /// Each row starts at a round number, so that a cell can be found by counting.
    rows: Vec<Vec<GridCell>>,
    is_dense: bool,
    shows_stacks: bool,
}

struct GridGroup<'a> {
    class: &'static str,
    letter: char,
    label: String,
    value: String,
    stack: Vec<FrameRun<'a>>,
}

#[derive(Clone)]
struct GridCell {
    rank: u32,
    class: &'static str,
    letter: char,
}

impl HangGrid<'_> {
    fn of(report: &Report) -> Option<HangGrid<'_>> {
        let facts = facts::hang_facts(report, View::EVERYTHING)?;
        let mut groups = Vec::new();
        let mut cells = BTreeMap::new();
        let mut ordinary = ORDINARY_CLASSES.iter().cycle();
        let mut letters = 'A'..='Z';
        for row in facts.rows {
            let class = match row.standing {
                HangStanding::Suspect => "fault",
                HangStanding::OddOneOut => "stopped",
                HangStanding::Unknown => "skipped",
                HangStanding::Ordinary => ordinary.next()?,
            };
            let letter = letters.next().unwrap_or('+');
            for rank in row.ranks {
                cells.insert(
                    rank,
                    GridCell {
                        rank,
                        class,
                        letter,
                    },
                );
            }
            let stack = if groups.len() < MOST_STACKS {
                row.stack
            } else {
                &[]
            };
            groups.push(GridGroup {
                class,
                letter,
                label: row.label,
                value: row.value,
                stack: facts::host_stack_runs(stack),
            });
        }
        let cells: Vec<GridCell> = cells.into_values().take(MOST_CELLS).collect();
        let is_dense = cells.len() > 256;
        let mut rows = Vec::new();
        if cells.len() > 1 {
            rows.extend(
                cells
                    .chunks(if is_dense { 64 } else { 16 })
                    .map(<[GridCell]>::to_vec),
            );
        }
        Some(HangGrid {
            word: facts.word,
            sentence: facts.sentence,
            groups,
            rows,
            is_dense,
            shows_stacks: false,
        })
    }
}
