//! From the inputs to a ticket's three files.

use super::attachments::Attachments;
use super::bundle::{Bundle, Omissions};
use super::evidence::{SEARCHED_BYTES, TicketFile};
use super::markdown::Issue;
use super::{attachments, evidence, packages, private_words};
use crate::analysis::Inputs;
use crate::base::os;
use crate::diagnose::ReadOptions;
use crate::model::{StringTree, symbol};
use crate::privacy::{People, Redactor, Secrets, Survey};
use crate::report::Report;
use crate::{render, rundir};
use anyhow::{Result, bail};
use serde_json::Value;
use std::io::Read;
use std::path::{Path, PathBuf};

pub const MARKDOWN: &str = "ticket.md";
pub const HTML: &str = "ticket.html";
pub const BUNDLE: &str = "bundle.tar.gz";

const MOST_KERNELS: usize = 64;

pub struct TicketRequest {
    pub paths: Vec<PathBuf>,
    pub out: Option<PathBuf>,
    /// The start of one finding's id.
    pub finding: Option<String>,
    pub no_source: bool,
    pub include_cores: bool,
    /// The user's own words to take out, from the config of this command.
    pub private_words: Vec<String>,
    /// The user named that config, so no other is looked for.
    pub has_named_config: bool,
}

pub struct Ticket {
    pub folder: PathBuf,
    pub title: String,
    /// Where on GitHub it belongs, if the kernel is a known library's.
    pub repository: Option<String>,
    /// The command whose output that project's template asks for.
    pub environment_command: Option<String>,
    /// The config files that it quotes.
    pub quoted_files: Vec<String>,
    /// What was taken out, in words.
    pub redacted: Vec<String>,
    pub omissions: Omissions,
    pub has_reproducer: bool,
}

pub fn write(request: &TicketRequest, options: &ReadOptions) -> Result<Ticket> {
    let mut inputs = Inputs::gather(&request.paths, options)?;
    let mut report = inputs.analyse(options)?;
    if let Some(id) = &request.finding {
        let id = whole_id(&report, id)?;
        report = report.about(|finding| finding.id == id);
    }
    if let Some(out) = &request.out {
        check_out_folder(out, &request.paths)?;
    }
    let mut files = evidence::files_of(&mut inputs);
    if request.no_source {
        files.retain(|file| {
            !rundir::SOURCE_FILES
                .iter()
                .any(|name| file.path.ends_with(name))
        });
    }

    let mut attachments = gather_attachments(&report, &files, request);
    let traceback = attachments.excerpt.traceback.join("\n");
    let report = report.for_maintainer(|run| packages::settings_in_use(&report, run, &traceback));
    let package = packages::at_fault(&report);
    let template = package.and_then(|package| package.template_for(&report));

    let mut survey = survey_of(&report, &files)?;
    let quoted = attachments.text();
    survey.read(&quoted);
    survey.search_logs(&(&report, quoted), evidence::logs_among(&files))?;
    survey.words = request.private_words.clone();
    survey.words.extend(private_words::recorded_in(&files));
    if !request.has_named_config {
        survey
            .words
            .extend(private_words::near(&request.paths, &files, &report)?);
    }
    let mut redactor = survey.into_redactor(Secrets::of_this_process::<&str>(&[], &[]))?;
    let report = redacted(&report, request, &mut redactor)?;
    attachments.redact(&mut redactor);

    let folder = make_folder(request.out.as_deref())?;
    let bundle = Bundle {
        report: &report,
        files: &files,
        include_cores: request.include_cores,
    };
    let omissions = bundle.write(&folder.join(BUNDLE), &mut redactor)?;
    let report = render::cleaned(&report)?;
    let page = render::render_for_ticket(&report, &attachments.quotations())?;
    rundir::write(&folder.join(HTML), page)?;
    let issue = Issue {
        report: &report,
        attachments: &attachments,
        template,
    };
    rundir::write(&folder.join(MARKDOWN), issue.render())?;
    Ok(Ticket {
        folder,
        title: issue.title(),
        repository: package.map(|package| package.repository.clone()),
        environment_command: template.map(|template| template.environment_command.clone()),
        quoted_files: attachments
            .configs
            .into_iter()
            .map(|config| config.name)
            .collect(),
        redacted: redactor.summary(),
        omissions,
        has_reproducer: report
            .findings
            .iter()
            .any(|finding| finding.explanation.reproducer.is_some()),
    })
}

fn gather_attachments(
    report: &Report,
    files: &[TicketFile],
    request: &TicketRequest,
) -> Attachments {
    let run = render::facts::run_of(report);
    let mut attachments = Attachments {
        excerpt: attachments::excerpt_for(report, run, files),
        ..Attachments::default()
    };
    if let Some(run) = run
        && !request.no_source
        && attachments::is_among(run, files, &request.paths)
    {
        attachments.configs = attachments::configs_named_by(run);
    }
    attachments
}

/// The one id of the report's that starts with `id`.
fn whole_id<'a>(report: &'a Report, id: &str) -> Result<&'a str> {
    if report.findings.is_empty() {
        bail!("there is no finding {id}: this report has none");
    }
    let mut choices = String::new();
    for finding in report.findings.iter().take(20) {
        choices += &format!("\n    {}  {}", finding.id, finding.title());
    }
    let start = id.to_lowercase();
    let mut matching = report
        .findings
        .iter()
        .filter(|finding| finding.id.starts_with(&start));
    let Some(first) = matching.next() else {
        bail!("there is no finding {id}. The findings are:{choices}");
    };
    if matching.any(|other| other.id != first.id) {
        bail!("{id} starts more than one id. The findings are:{choices}");
    }
    Ok(&first.id)
}

fn check_out_folder(out: &Path, inputs: &[PathBuf]) -> Result<()> {
    let shown = out.display();
    let is_out = |input: &PathBuf| input.canonicalize().ok() == out.canonicalize().ok();
    if out.join(rundir::MANIFEST).exists() && !inputs.iter().any(is_out) {
        bail!("{shown} holds another run. Choose another folder with --out");
    }
    if out.join(MARKDOWN).exists() {
        bail!(
            "{shown} already has a ticket, which you may have edited. Remove it, or choose another folder with --out"
        );
    }
    Ok(())
}

fn make_folder(out: Option<&Path>) -> Result<PathBuf> {
    let Some(out) = out else {
        return rundir::new_folder("-ticket");
    };
    rundir::make_private(out)?;
    Ok(out.to_owned())
}

fn redacted(report: &Report, request: &TicketRequest, redactor: &mut Redactor) -> Result<Report> {
    let mut tree = StringTree::of(report)?;
    if request.no_source {
        tree.remove_source_code();
    }
    redactor.tree(&mut tree);
    tree.to_value()
}

fn survey_of(report: &Report, files: &[TicketFile]) -> Result<Survey> {
    let mut survey = Survey::default();
    survey.kernels = kernel_spellings(report);
    // The people that a run recorded come first, so that they get the first placeholders.
    let mut trees: Vec<StringTree> = files.iter().filter_map(TicketFile::json).collect();
    for tree in &trees {
        add_recorded_people(&tree.to_value()?, &mut survey.people);
    }
    for host in report.ranks.iter().filter_map(|rank| rank.host.as_ref()) {
        survey.people.add_host(host);
    }
    for host in &report.failing_hosts {
        survey.people.add_host(host);
    }
    add_this_machine(&mut survey.people);
    trees.push(StringTree::of(report)?);
    for tree in &mut trees {
        survey.read_tree(tree);
    }
    for file in files {
        if file.is_text() && file.json().is_none() {
            survey.read(&start_of(file));
        }
    }
    Ok(survey)
}

/// What cannot be read cannot be packed either, and the bundle names it.
fn start_of(file: &TicketFile) -> String {
    let mut bytes = Vec::new();
    if let Ok(reader) = file.open() {
        let _ = reader.take(SEARCHED_BYTES as u64).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A plan says who ran the job and where, and a rank's status names its host.
fn add_recorded_people(document: &Value, people: &mut People) {
    if let Some(user) = document["user"].as_str() {
        people.add_user(user);
    }
    if let Some(home) = document["home"].as_str() {
        people.add_home(home);
    }
    for field in ["host", "node"] {
        if let Some(host) = document[field].as_str() {
            people.add_host(host);
        }
    }
}

fn add_this_machine(people: &mut People) {
    people.add_host(&os::host_name());
    if let Some(user) = os::user_name() {
        people.add_user(&user);
    }
    if let Some(home) = os::variable("HOME") {
        people.add_home(&home);
    }
}

/// Each kernel's name in full, in short, and as XML has it.
fn kernel_spellings(report: &Report) -> Vec<String> {
    let mut spellings = Vec::new();
    for findings in [&report.findings, &report.suppressed] {
        for finding in findings.iter().take(MOST_KERNELS) {
            if let Some(kernel) = &finding.record.kernel {
                spellings.push(kernel.clone());
                spellings.push(symbol::short(kernel));
                spellings.push(quick_xml::escape::partial_escape(kernel).into_owned());
            }
        }
    }
    spellings
}
