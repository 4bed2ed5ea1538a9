//! The finding that a suspect explains, with what its reproducer showed.

use super::probed_run::ProbedRun;
use crate::base::{os, text};
use crate::diagnose::blame;
use crate::diagnose::blame::{LocatedAddress, OperationEnd, SuspectCall, Suspicion};
use crate::diagnose::triage::extent;
use crate::model::{
    Extent, Finding, Frame, Kind, Origin, Record, Reproducer, extend_unique, symbol,
};

pub struct ExplainedFinding<'a> {
    pub job: &'a ProbedRun,
    pub suspect: &'a SuspectCall,
    /// The run of the script that failed as the job did.
    pub confirming: Option<&'a ProbedRun>,
}

impl ExplainedFinding<'_> {
    /// None where the job ended in the operation, but not by a fault of it.
    pub fn build(&self, mut reproducer: Option<Reproducer>) -> Option<Finding> {
        let mut finding = match self.job.failure().finding {
            Some(reported) => reported.clone(),
            None if self.suspect.suspicion() == Suspicion::Fault || self.confirming.is_some() => {
                self.own_finding()
            }
            None => return None,
        };
        let mut located = blame::locate(
            &finding.record,
            &self.suspect.calls(),
            &self.suspect.earlier,
        );
        if !finding.is_the_sanitizers_own()
            && let Some(script) = self.confirming
            && let Some(seen) = script
                .evidence
                .findings
                .first()
                .filter(|seen| seen.is_the_sanitizers_own())
        {
            finding = with_record_of(seen, finding);
            located = self.locate_in_script(script, &seen.record);
            if let Some(reproducer) = &mut reproducer {
                reproducer.gave_the_address = true;
            }
        }
        let located = blame::locate_overrun(self.suspect).or(located);
        let mut operation = blame::operation(self.suspect);
        operation.only_running = self.is_only_running();
        if !operation.only_running && operation.source.is_some() {
            // A traceback's line may be innocent, but this one is not.
            finding.caller = Some(Frame {
                source: operation.source.clone(),
                ..Frame::default()
            });
            finding.snippet = None;
        }
        extend_unique(&mut finding.evidence, [Origin::Probe]);
        if !operation.only_running && extent::is_told_by_caller(&finding.record) {
            finding.widen(extent::of_operation(&operation));
        }
        let explanation = &mut finding.explanation;
        explanation.operation = Some(operation);
        explanation
            .bad_value
            .clone_from(&self.suspect.call.entry.bad_value);
        explanation.origin = self.job.origin();
        explanation.reproducer = reproducer;
        if let Some(LocatedAddress { tensor, place }) = located {
            explanation.tensor = tensor;
            explanation.tensor_place = Some(place);
        }
        Some(finding)
    }

    fn is_only_running(&self) -> bool {
        if self.confirming.is_some() || self.suspect.call.entry.bad_value.is_some() {
            return false;
        }
        // An operation that the probe did not wait for, such as a collective, can raise an earlier kernel's error.
        self.suspect.had_company || matches!(self.suspect.end, OperationEnd::Raised(_))
    }

    fn locate_in_script(&self, script: &ProbedRun, record: &Record) -> Option<LocatedAddress> {
        let mut suspect = script
            .suspect
            .clone()
            .filter(|suspect| suspect.has_operator_of(self.suspect));
        if suspect.is_none() {
            let mut ranks = script.ranks.iter();
            suspect = ranks.find_map(|rank| {
                rank.last_call(|call| self.suspect.has_operator(&call.operator.name))
            });
        }
        let mut suspect = suspect?;
        // An extension's arguments are named after the caller's variables, and the job's names are the known ones.
        for call in self.suspect.calls() {
            if call.operator.name == suspect.call.operator.name {
                suspect.call.entry.names.clone_from(&call.entry.names);
            }
        }
        blame::locate(record, &suspect.calls(), &[])
    }

    /// For a fault that only the probe saw.
    fn own_finding(&self) -> Finding {
        let suspect = self.suspect;
        let name = &suspect.call.operator.name;
        let mut record = match &suspect.end {
            OperationEnd::Overran(overrun) => blame::overrun_record(overrun, name),
            _ if suspect.call.entry.bad_value.is_some() => Record::new(
                Origin::Probe,
                Kind::BadValue,
                &format!("Bad value for {name}"),
            ),
            OperationEnd::Signal(signal) => {
                let message = if self.is_only_running() {
                    format!(
                        "Crash ({}) while {name} was running",
                        os::signal_name(*signal)
                    )
                } else {
                    format!("Crash ({}) in {name}", os::signal_name(*signal))
                };
                Record::new(Origin::Probe, Kind::Crash, &message)
            }
            _ => Record::new(
                Origin::Probe,
                Kind::KernelFailure,
                &format!("A kernel of {name} failed"),
            ),
        };
        if let OperationEnd::DeviceError(error) | OperationEnd::Raised(error) = &suspect.end {
            record
                .details
                .push(format!("{}: {}", error.class, error.message));
        }
        let ranks = self.ranks_that_failed_alike();
        Finding {
            id: text::digest([record.kind.name(), symbol::without_counters(name)]),
            count: ranks.len() as u64,
            summary: record.headline(),
            extent: Some(Extent::default()),
            record,
            ranks,
            host: self
                .job
                .ranks
                .iter()
                .find(|rank| rank.rank == suspect.rank)
                .map(|rank| rank.status.host.clone()),
            ..Finding::default()
        }
    }

    fn ranks_that_failed_alike(&self) -> Vec<u32> {
        let mut ranks = vec![self.suspect.rank];
        for rank in &self.job.ranks {
            let other = match self.suspect.end {
                OperationEnd::Overran(_) => blame::overrun_in(rank),
                _ => rank.suspect(),
            };
            if let Some(other) = other
                && other.has_operator_of(self.suspect)
                && other.suspicion() == self.suspect.suspicion()
            {
                extend_unique(&mut ranks, [rank.rank]);
            }
        }
        ranks
    }
}

/// The script's kernel and address, with the job's ranks and lines.
fn with_record_of(seen: &Finding, job: Finding) -> Finding {
    let mut finding = Finding {
        count: job.count,
        ranks: job.ranks,
        host: job.host,
        caller: job.caller,
        sites: Vec::new(),
        snippet: None,
        explains: job.explains,
        ..seen.clone()
    };
    finding.record.host_stack = job.record.host_stack;
    let with_caller = extent::is_told_by_caller(&finding.record);
    finding.extent = Some(extent::of_record(&finding.record, with_caller));
    finding.record.launch = finding.record.launch.or(job.record.launch);
    extend_unique(&mut finding.evidence, job.evidence);
    finding
}
