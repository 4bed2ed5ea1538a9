//! Whether a run failed as the job does, got past that point, or did neither.

use crate::base::text;
use crate::model::{Kind, NoteCode, PlannedStop, RunResult, symbol};
use crate::report::Report;

/// A run is stopped at twice the step of the failure, and at least this many steps after it.
const FEWEST_STEPS_PAST: u64 = 20;
const LONGEST_DETAIL: usize = 200;
/// So many words of its message tell one exception from another of its class.
const WORDS_COMPARED: usize = 3;

/// How a run failed, without what varies from one run to the next.
#[derive(Clone, Debug, PartialEq)]
enum Failure {
    GpuFault {
        kind: Kind,
        kernel: Option<String>,
    },
    Hang,
    /// It died with no GPU fault, perhaps of an exception that starts like this.
    Death {
        exit_code: Option<i32>,
        exception: Option<String>,
    },
}

impl Failure {
    /// A run can lose its dump, and with it the kernel and the exact kind of crash.
    fn is_like(&self, other: &Failure) -> bool {
        match (self, other) {
            (
                Failure::GpuFault { kind, kernel },
                Failure::GpuFault {
                    kind: other_kind,
                    kernel: other_kernel,
                },
            ) => match (kernel, other_kernel) {
                (Some(one), Some(other)) => one == other,
                (None, None) => kind == other_kind,
                _ => {
                    (*kind == Kind::Assert) == (*other_kind == Kind::Assert)
                        && kind.kills_context() == other_kind.kills_context()
                }
            },
            _ => self == other,
        }
    }

    fn is_on_the_gpu(&self) -> bool {
        matches!(self, Failure::GpuFault { .. })
    }
}

/// What one run came to, before it is compared with the others.
pub struct RunSummary {
    failure: Option<Failure>,
    /// The steps that every rank finished.
    steps: u64,
    /// We stopped it at the step that we had set.
    was_stopped: bool,
    words: String,
}

impl RunSummary {
    /// Unless it `must_serve`, a server may also end well without having answered.
    pub fn of(report: &Report, steps: u64, must_serve: bool) -> RunSummary {
        let was_stopped = was_stopped_at_its_step(report);
        let (failure, words) = match failure_in(report, must_serve) {
            Some((failure, words)) => (Some(failure), words),
            None if was_stopped => (None, format!("it was still going after step {steps}")),
            None => (None, "it ran to its end".into()),
        };
        RunSummary {
            failure,
            steps,
            was_stopped,
            words: text::clip(&words, LONGEST_DETAIL).into_owned(),
        }
    }

    pub fn has_gpu_fault(&self) -> bool {
        self.failure.as_ref().is_some_and(Failure::is_on_the_gpu)
    }
}

pub fn was_stopped_at_its_step(report: &Report) -> bool {
    report
        .runs()
        .any(|run| run.stopped_after == Some(PlannedStop::Step))
}

fn failure_in(report: &Report, must_serve: bool) -> Option<(Failure, String)> {
    if let Some(finding) = report.findings.first() {
        let failure = Failure::GpuFault {
            kind: finding.record.kind,
            kernel: finding.record.kernel.as_deref().map(kernel_name),
        };
        return Some((failure, finding.title()));
    }
    if report.runs().any(|run| run.timed_out) {
        return Some((Failure::Hang, "it hung, or was silent for too long".into()));
    }
    let exit_code = report.runs().find(|run| !run.ended_well())?.exit_code;
    if !must_serve && exit_code == Some(0) && report.exception.is_none() {
        return None;
    }
    let traffic_gap = report
        .gaps
        .iter()
        .find(|gap| matches!(gap.code, NoteCode::ServerFailed | NoteCode::ClientFailed));
    let exception = report.exception.as_ref();
    let message = exception
        .filter(|it| !it.is_only_an_ending)
        .map(|it| it.message.as_str());
    let failure = Failure::Death {
        exit_code,
        exception: message.map(start_of_exception),
    };
    let words = match message.or(traffic_gap.map(|gap| gap.message.as_str())) {
        Some(message) => message.to_owned(),
        None => format!("it exited with code {}", exit_code.unwrap_or_default()),
    };
    Some((failure, words))
}

/// Its class and first plain words, since numbers, paths and quoted values may differ each time.
fn start_of_exception(message: &str) -> String {
    let (class, rest) = message.split_once(':').unwrap_or((message, ""));
    let words = rest.split([' ', ':', ',']);
    let plain = words.filter(|word| !word.is_empty() && word.chars().all(char::is_alphabetic));
    let mut start = vec![class];
    start.extend(plain.take(WORDS_COMPARED));
    start.join(" ")
}

fn kernel_name(kernel: &str) -> String {
    symbol::without_counters(&symbol::base(kernel))
}

/// How the job has failed with no switch on.
#[derive(Default)]
pub struct KnownFailure {
    ways: Vec<Failure>,
    /// The most steps that it finished before it did.
    latest_step: u64,
}

pub struct JudgedRun {
    pub result: RunResult,
    pub detail: String,
}

impl KnownFailure {
    pub fn has_been_seen(&self) -> bool {
        !self.ways.is_empty()
    }

    /// Learns from a run of the job as it is. Corrupt memory can bring down another kernel each time, so all of its GPU
    /// faults count as the one that is being looked into.
    pub fn learn_from(&mut self, run: &RunSummary) {
        let Some(failure) = &run.failure else { return };
        let is_the_fault = self.ways.first().is_none_or(|first| {
            first.is_like(failure) || (first.is_on_the_gpu() && failure.is_on_the_gpu())
        });
        if is_the_fault {
            self.ways.push(failure.clone());
            self.latest_step = self.latest_step.max(run.steps);
        }
    }

    pub fn judge(&self, run: &RunSummary) -> JudgedRun {
        let mut detail = run.words.clone();
        let result = match &run.failure {
            Some(failure) if self.ways.iter().any(|way| way.is_like(failure)) => RunResult::Fault,
            Some(_) => RunResult::Broke,
            // A job that fails after its last step never finishes more steps than that.
            None if run.was_stopped || run.steps >= self.latest_step => RunResult::Passed,
            None => {
                let steps = text::count(run.steps, "step");
                detail = format!(
                    "it ended after {steps}, and the job fails only after {}",
                    self.latest_step
                );
                RunResult::Broke
            }
        };
        JudgedRun { result, detail }
    }
}

/// Where to stop the runs of a job that failed at this step. A change of layout often only puts a fault off a little.
pub fn step_well_past(failed_at: u64) -> u64 {
    failed_at.saturating_add(failed_at.max(FEWEST_STEPS_PAST))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(failure: Option<Failure>, steps: u64) -> RunSummary {
        RunSummary {
            failure,
            steps,
            was_stopped: false,
            words: String::new(),
        }
    }

    fn fault_in(kernel: Option<&str>) -> Option<Failure> {
        Some(Failure::GpuFault {
            kind: Kind::IllegalAddress,
            kernel: kernel.map(String::from),
        })
    }

    fn death(exception: &str) -> Option<Failure> {
        Some(Failure::Death {
            exit_code: Some(1),
            exception: Some(exception.into()),
        })
    }

    fn knowing(runs: &[RunSummary]) -> KnownFailure {
        let mut known = KnownFailure::default();
        runs.iter().for_each(|run| known.learn_from(run));
        known
    }

    #[test]
    fn only_the_same_fault_counts_as_the_fault_and_only_getting_as_far_counts_as_a_pass() {
        let known = knowing(&[run(fault_in(Some("conv")), 7)]);
        for (summary, expected) in [
            (run(fault_in(Some("conv")), 12), RunResult::Fault),
            (run(fault_in(None), 7), RunResult::Fault),
            (run(fault_in(Some("gemm")), 7), RunResult::Broke),
            (run(death("ValueError"), 30), RunResult::Broke),
            (run(Some(Failure::Hang), 30), RunResult::Broke),
            (run(None, 6), RunResult::Broke),
            (run(None, 7), RunResult::Passed),
        ] {
            assert_eq!(
                known.judge(&summary).result,
                expected,
                "{:?}",
                summary.failure
            );
        }
    }

    #[test]
    fn exceptions_differ_by_their_words_and_not_by_their_numbers_or_paths() {
        let start = start_of_exception;
        assert_eq!(
            start("RuntimeError: rank 3 lost /tmp/a1 after 'x'"),
            start("RuntimeError: rank 12 lost /tmp/b2 after 'y'")
        );
        assert_ne!(
            start("RuntimeError: NCCL communicator was aborted"),
            start("RuntimeError: No available kernel")
        );
    }

    #[test]
    fn every_gpu_fault_of_the_job_as_it_is_counts_but_not_a_port_that_was_in_use() {
        let runs = [
            run(fault_in(Some("conv")), 7),
            run(fault_in(Some("gemm")), 9),
            run(death("DistNetworkError"), 0),
        ];
        let known = knowing(&runs);
        let results = runs.each_ref().map(|run| known.judge(run).result);
        assert_eq!(
            results,
            [RunResult::Fault, RunResult::Fault, RunResult::Broke]
        );
        assert_eq!(known.judge(&run(None, 8)).result, RunResult::Broke);
    }
}
