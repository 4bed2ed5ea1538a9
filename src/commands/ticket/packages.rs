//! The table in `profiles/tickets.toml`: which frameworks a job uses, and where their bugs go.

use crate::knowledge::table;
use crate::model::{KernelOwner, Run, Setting};
use crate::report::Report;
use serde::Deserialize;

table!(TABLE: PackageTable = "tickets.toml");

const MOST_FINDINGS_SEARCHED: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PackageTable {
    package: Vec<TicketPackage>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TicketPackage {
    name: String,
    pub repository: String,
    #[serde(default)]
    variables: Vec<String>,
    #[serde(default)]
    signs: Vec<String>,
    template: Option<BugTemplate>,
    template_for_generated: Option<BugTemplate>,
}

/// The headings of a project's form for bugs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BugTemplate {
    #[serde(default)]
    pub title_start: String,
    pub description: String,
    pub reproduction: Option<String>,
    pub logs: Option<String>,
    pub environment: String,
    #[serde(default)]
    pub environment_comes_first: bool,
    pub environment_command: String,
}

/// The package that a bug in the first finding's kernel is filed against.
pub fn at_fault(report: &Report) -> Option<&'static TicketPackage> {
    let name = report.findings.first()?.attribution.package.as_deref()?;
    TABLE.package.iter().find(|package| package.name == name)
}

impl TicketPackage {
    pub fn template_for(&self, report: &Report) -> Option<&BugTemplate> {
        let is_generated =
            report.findings.first()?.attribution.owner == Some(KernelOwner::Generated);
        let special = self
            .template_for_generated
            .as_ref()
            .filter(|_| is_generated);
        special.or(self.template.as_ref())
    }

    fn shows_in(&self, lower_case_text: &str) -> bool {
        if self.signs.is_empty() {
            return lower_case_text.contains(&self.name);
        }
        self.signs.iter().any(|sign| lower_case_text.contains(sign))
    }

    fn is_installed(&self, report: &Report) -> bool {
        let python = report
            .environment
            .as_ref()
            .and_then(|environment| environment.python.as_ref());
        // Some packages have their CUDA version in their name, as cupy-cuda12x does.
        let is_this = |name: &String| name.split('-').next() == Some(&self.name);
        python.is_some_and(|python| python.packages.keys().any(is_this))
    }

    fn owns(&self, setting: &Setting) -> bool {
        self.variables
            .iter()
            .any(|start| setting.name.starts_with(start))
    }
}

/// A run's settings, less those for frameworks that it does not use.
pub fn settings_in_use(report: &Report, run: &Run, output: &str) -> Vec<Setting> {
    let mut evidence = run.command.join(" ") + output;
    for finding in report.findings.iter().take(MOST_FINDINGS_SEARCHED) {
        evidence += finding.record.kernel.as_deref().unwrap_or_default();
        for frame in &finding.record.host_stack {
            evidence += &format!(" {frame} {}", frame.module.as_deref().unwrap_or_default());
        }
    }
    let evidence = evidence.to_lowercase();
    let mut frameworks = TABLE
        .package
        .iter()
        .filter(|package| !package.variables.is_empty());
    let any_shows = frameworks.any(|package| package.shows_in(&evidence));
    let mut settings = run.settings.clone();
    // These steer our own Python code, and mean nothing without it.
    settings.retain(|setting| !setting.name.starts_with("CUTRIAGE_"));
    for package in &TABLE.package {
        // Where the evidence shows no framework at all, whatever is installed may be in use.
        let is_used = package.shows_in(&evidence) || (!any_shows && package.is_installed(report));
        if !is_used {
            settings.retain(|setting| !package.owns(setting));
        }
    }
    settings
}
