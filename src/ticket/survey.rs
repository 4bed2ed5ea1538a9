//! Gathering what must be taken out of a ticket, from all of its files and from this machine.

use super::evidence::TicketFile;
use crate::model::{StringTree, symbol};
use crate::os;
use crate::privacy::{People, Survey};
use crate::report::Report;
use anyhow::Result;
use serde_json::Value;
use std::io::Read;

/// Of each text file, this much is searched for names. They show up early, and the files can be huge.
const SEARCHED_BYTES: u64 = 32 << 20;
const MOST_KERNELS: usize = 64;

pub fn of(report: &Report, files: &[TicketFile]) -> Result<Survey> {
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
        let _ = reader.take(SEARCHED_BYTES).read_to_end(&mut bytes);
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
    if let Some(host) = document["host"].as_str() {
        people.add_host(host);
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
