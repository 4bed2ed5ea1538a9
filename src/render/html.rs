//! The report as one HTML file that needs no script and no network.

use super::facts::{self, Row};
use crate::model::{
    Access, Allocation, Finding, Job, JobState, Rank, RankState, Report, Setting, extend_unique,
};
use crate::text;
use anyhow::Result;
use askama::Template;

#[derive(Template)]
#[template(path = "page.html", config = "src/render/askama.toml")]
struct Page<'a> {
    report: &'a Report,
    title: String,
    verdict: (&'static str, &'static str),
    cards: Vec<Card<'a>>,
    summary: Vec<Row>,
    /// How many ranks are in each state.
    legend: Vec<(&'static str, usize)>,
    /// Each row starts at a round number, so that a cell can be found by counting.
    rank_rows: Vec<&'a [Rank]>,
    rank_groups: Vec<[String; 4]>,
    profiles: Vec<&'a str>,
    job_rows: Vec<(&'a str, Vec<Option<&'a Job>>)>,
    commands: Option<(String, Option<String>)>,
    settings: &'a [Setting],
    environment: Vec<Row>,
}

/// Frames in a row, which are folded if they are a framework's.
type Frames = (bool, Vec<String>);

struct Card<'a> {
    finding: &'a Finding,
    tag: &'static str,
    rows: Vec<Row>,
    picture: Option<Picture>,
    stacks: Vec<(&'static str, Vec<Frames>)>,
}

/// The allocation is drawn from 150 to 490 on a line 640 wide. Distances outside it are not to scale.
struct Picture {
    access: u32,
    label: String,
    anchor: &'static str,
    allocation: String,
    /// The stretch between the two, if there is one.
    gap: Option<(u32, u32)>,
}

fn picture(finding: &Finding) -> Option<Picture> {
    let (address, Allocation { base, size }) =
        (finding.record.address?.0, finding.record.allocation?);
    let end = base.0.saturating_add(size);
    let away = |distance: u64| (u64::BITS - distance.leading_zeros()).min(32) * 4;
    let (access, anchor, gap) = match address {
        _ if address < base.0 => (
            138 - away(base.0 - address - 1),
            "start",
            Some((150 - away(base.0 - address - 1), 150)),
        ),
        _ if address < end => (
            150 + ((address - base.0) as f64 / size as f64 * 334.0) as u32,
            "middle",
            None,
        ),
        _ => (
            490 + away(address - end),
            "end",
            Some((490, 490 + away(address - end))),
        ),
    };
    let label = format!(
        "{} at {}",
        Access::word(finding.record.access),
        finding.record.address?
    );
    Some(Picture {
        access,
        label,
        anchor,
        allocation: format!("{} at {base}", text::count(size, "byte")),
        gap,
    })
}

fn card<'a>(report: &Report, finding: &'a Finding) -> Card<'a> {
    let stack = |title, frames, on_host| {
        let runs = facts::stack_runs(frames, on_host).into_iter();
        (
            title,
            runs.map(|(folded, run)| (folded, run.iter().map(ToString::to_string).collect()))
                .collect::<Vec<_>>(),
        )
    };
    let stacks = [
        stack("Device stack", &finding.record.device_stack, false),
        stack("Host stack", &finding.record.host_stack, true),
    ];
    let tag = if report.jobs.is_some() && !finding.known {
        "NEW"
    } else {
        facts::tag(finding)
    };
    Card {
        finding,
        tag,
        rows: facts::finding_rows(report, finding),
        picture: picture(finding),
        stacks: stacks
            .into_iter()
            .filter(|(_, runs)| !runs.is_empty())
            .collect(),
    }
}

pub fn render(report: &Report) -> Result<String> {
    let (mut profiles, mut names) = (Vec::new(), Vec::new());
    let mut jobs: Vec<&Job> = report.jobs().iter().collect();
    extend_unique(
        &mut profiles,
        jobs.iter().map(|job| job.id.profile.as_str()),
    );
    jobs.sort_by_key(|job| job.state as u8);
    extend_unique(&mut names, jobs.iter().map(|job| job.id.name.as_str()));
    let job_row = |name| {
        (
            name,
            profiles
                .iter()
                .map(|profile| {
                    jobs.iter()
                        .copied()
                        .find(|job| job.id.name == name && job.id.profile == *profile)
                })
                .collect(),
        )
    };
    let states = [
        RankState::Fault,
        RankState::Unchecked,
        RankState::Skipped,
        RankState::Clean,
    ];
    let legend = states.map(|state| {
        (
            state.word(),
            report
                .ranks
                .iter()
                .filter(|rank| rank.state == state)
                .count(),
        )
    });
    let page = Page {
        report,
        title: facts::title(report),
        verdict: facts::verdict_line(report),
        cards: report
            .findings
            .iter()
            .map(|finding| card(report, finding))
            .collect(),
        summary: facts::summary_rows(report, true),
        legend: legend.into_iter().filter(|(_, count)| *count > 0).collect(),
        rank_rows: report
            .ranks
            .chunks(if report.ranks.len() > 256 { 64 } else { 16 })
            .collect(),
        rank_groups: facts::rank_groups(report),
        job_rows: names.into_iter().map(job_row).collect(),
        profiles: profiles.clone(),
        commands: facts::commands(report),
        settings: facts::run_of(report).map_or(&[], |run| &run.settings),
        environment: facts::environment_rows(report),
    };
    Ok(page.render()? + "\n")
}

fn job_class(job: &Job) -> &'static str {
    match job.state {
        JobState::NewFault | JobState::Failed | JobState::TimedOut => "fault",
        JobState::Unchecked | JobState::KnownFault => "unchecked",
        JobState::Skipped => "skipped",
        JobState::Passed => "clean",
    }
}
