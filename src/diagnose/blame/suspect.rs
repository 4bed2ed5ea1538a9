//! Which operation a rank failed in, and how.

use crate::ingest::probe::{
    ProbeFailure, ProbeFailureKind, ProbeNotes, PythonError, PythonProcess, RecordedCall,
    SeenOverrun,
};
use crate::model::{OperatorKind, symbol};
use crate::rundir;
use crate::rundir::Status;
use std::path::{Path, PathBuf};

/// A program raises these on itself, at the instruction at fault.
const CRASH_SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
const OUTPUT_TAIL_BYTES: u64 = 16 << 10;

/// One start of one rank, as the probe saw it.
pub struct ProbedRank {
    pub rank: u32,
    pub folder: PathBuf,
    pub status: Status,
    pub notes: ProbeNotes,
    pub processes: Vec<PythonProcess>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OperationEnd {
    /// The GPU's context died in it.
    DeviceError(PythonError),
    /// Its process died of this signal.
    Signal(i32),
    /// It got a bad value on a GPU, and no error followed.
    SilentBadValue,
    /// It wrote beside an argument, and finished.
    Overran(SeenOverrun),
    /// Its exception ended the program.
    Raised(PythonError),
    /// It was running when a time-out or a signal to cutriage ended the job.
    Unfinished,
    /// It finished. Only its name, which is the kernel's, ties it to a fault.
    Finished,
}

#[derive(Clone, Debug)]
pub struct SuspectCall {
    pub rank: u32,
    pub rank_folder: PathBuf,
    pub process: PythonProcess,
    pub end: OperationEnd,
    pub call: RecordedCall,
    /// For a custom operator: the extension function that it was running.
    pub function: Option<RecordedCall>,
    /// The name of the operator that called it.
    pub within: Option<String>,
    /// The calls that had finished before it, oldest first.
    pub earlier: Vec<RecordedCall>,
    /// A signal ended the process, and another thread may have raised it.
    pub had_company: bool,
}

/// How strongly a suspect is accused, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// A fault, whatever else is known.
    Fault,
    /// Killed or aborted, which may have come from outside the operation.
    Killed,
    /// An exception such as a mismatch of shapes, or a peer that went away.
    OrdinaryError,
    /// Told to end, by its launcher or by us.
    Stopped,
}

impl SuspectCall {
    pub fn suspicion(&self) -> Suspicion {
        let has_bad_value = self.call.entry.bad_value.is_some();
        // The probe cannot tell which thread crashed, and a background thread is often in an operation by chance.
        let is_in_background =
            self.had_company && self.call.entry.thread != self.process.main_thread;
        match &self.end {
            OperationEnd::Signal(signal) if CRASH_SIGNALS.contains(signal) && is_in_background => {
                Suspicion::Killed
            }
            OperationEnd::DeviceError(_)
            | OperationEnd::SilentBadValue
            | OperationEnd::Overran(_)
            | OperationEnd::Finished => Suspicion::Fault,
            OperationEnd::Signal(signal) if CRASH_SIGNALS.contains(signal) => Suspicion::Fault,
            OperationEnd::Signal(libc::SIGABRT) | OperationEnd::Raised(_) if has_bad_value => {
                Suspicion::Fault
            }
            OperationEnd::Signal(libc::SIGABRT | libc::SIGKILL) => Suspicion::Killed,
            OperationEnd::Signal(_) | OperationEnd::Unfinished => Suspicion::Stopped,
            OperationEnd::Raised(_) => Suspicion::OrdinaryError,
        }
    }

    /// The calls that a script could repeat: the operator, then the function inside it.
    pub fn calls(&self) -> Vec<&RecordedCall> {
        let mut calls = vec![&self.call];
        calls.extend(&self.function);
        calls
    }

    pub fn has_operator(&self, name: &str) -> bool {
        self.calls().iter().any(|call| call.operator.name == name)
    }

    pub fn has_operator_of(&self, other: &SuspectCall) -> bool {
        other
            .calls()
            .iter()
            .any(|call| self.has_operator(&call.operator.name))
    }
}

impl ProbedRank {
    pub fn read(folder: &Path, rank: u32, status: Status) -> ProbedRank {
        ProbedRank {
            rank,
            folder: folder.to_owned(),
            status,
            notes: ProbeNotes::read(folder),
            processes: PythonProcess::all_in(folder),
        }
    }

    pub fn failed(&self) -> bool {
        self.status.exit_code != Some(0)
    }

    /// The most strongly accused operation of any of its processes.
    pub fn suspect(&self) -> Option<SuspectCall> {
        let suspects = self.suspects().into_iter();
        suspects.min_by_key(SuspectCall::suspicion)
    }

    /// At most one for each of its processes.
    pub fn suspects(&self) -> Vec<SuspectCall> {
        let processes = self.processes.iter();
        processes
            .filter_map(|process| self.suspect_in(process))
            .collect()
    }

    /// The last launch of a Triton or Inductor kernel of this name, for a fault that stopped nothing.
    pub fn launch_of(&self, kernel: &str) -> Option<SuspectCall> {
        let name = symbol::base(kernel);
        self.last_call(|call| {
            matches!(
                call.operator.kind,
                OperatorKind::Triton | OperatorKind::Inductor
            ) && call.operator.name == name
        })
    }

    pub fn last_call(&self, is_wanted: impl Fn(&RecordedCall) -> bool) -> Option<SuspectCall> {
        for process in &self.processes {
            let calls = process.calls();
            if let Some(call) = calls.iter().rfind(|call| is_wanted(call)) {
                return self.accuse(process, &calls, call.entry.number, OperationEnd::Finished);
            }
        }
        None
    }

    /// The last call before a context died with no operation running.
    pub fn last_call_before_unseen_fault(&self) -> Option<RecordedCall> {
        for process in &self.processes {
            for failure in process.failures() {
                if failure.kind == ProbeFailureKind::BetweenOperations {
                    return last_that_ran(failure.calls);
                }
            }
        }
        None
    }

    /// The last call of a process that was aborted with no operation running, as the driver does after its dump.
    pub fn last_call_before_abort(&self) -> Option<RecordedCall> {
        for process in &self.processes {
            if self.signal_that_killed(process) == Some(libc::SIGABRT) {
                let calls = process.calls();
                if !calls.iter().any(|call| call.is_running) {
                    return last_that_ran(calls);
                }
            }
        }
        None
    }

    /// What it was running when the job was ended. A data loader's workers are often in some operation on the CPU.
    pub fn unfinished_call(&self) -> Option<SuspectCall> {
        let mut unfinished = Vec::new();
        for process in &self.processes {
            let calls = process.calls();
            if let Some(newest) = calls.iter().rfind(|call| call.is_running) {
                let number = newest.entry.number;
                unfinished.extend(self.accuse(process, &calls, number, OperationEnd::Unfinished));
            }
        }
        unfinished
            .into_iter()
            .min_by_key(|suspect| !suspect.call.uses_a_gpu())
    }

    fn suspect_in(&self, process: &PythonProcess) -> Option<SuspectCall> {
        let failures = process.failures();
        let first = |kind| failures.iter().find(|failure| failure.kind == kind);
        let from =
            |failure: &ProbeFailure, end| self.accuse(process, &failure.calls, failure.number, end);
        if let Some(failure) = first(ProbeFailureKind::Device) {
            return from(failure, OperationEnd::DeviceError(failure.error.clone()));
        }
        let mut suspects = Vec::new();
        suspects.extend(self.running_at_death(process));
        if let Some(failure) = failures
            .iter()
            .rfind(|failure| self.ended_the_program(process, failure))
        {
            suspects.extend(from(failure, OperationEnd::Raised(failure.error.clone())));
        }
        if let Some(failure) = first(ProbeFailureKind::BadValue) {
            suspects.extend(from(failure, OperationEnd::SilentBadValue));
        }
        suspects.into_iter().min_by_key(SuspectCall::suspicion)
    }

    fn running_at_death(&self, process: &PythonProcess) -> Option<SuspectCall> {
        let signal = self.signal_that_killed(process)?;
        let calls = process.calls();
        let newest = &calls.iter().rfind(|call| call.is_running)?.entry;
        let mut suspect =
            self.accuse(process, &calls, newest.number, OperationEnd::Signal(signal))?;
        suspect.had_company = calls
            .iter()
            .any(|call| call.is_running && call.entry.thread != newest.thread);
        if CRASH_SIGNALS.contains(&signal) && newest.other_threads {
            suspect.had_company = true;
        }
        Some(suspect)
    }

    fn signal_that_killed(&self, process: &PythonProcess) -> Option<i32> {
        if let Some(signal) = self.notes.killed.get(&process.pid) {
            return Some(*signal);
        }
        // The rank's own status says nothing about a worker whose parent is Python and noted no signal.
        let parent = process.parent;
        if self.notes.loaded.contains(&parent)
            || self.processes.iter().any(|other| other.pid == parent)
        {
            return None;
        }
        // A shell passes on its child's signal as 128+N.
        let through_a_shell = self
            .status
            .exit_code
            .filter(|code| (129..160).contains(code));
        self.status
            .signal
            .or(through_a_shell.map(|code| code - 128))
    }

    fn ended_the_program(&self, process: &PythonProcess, failure: &ProbeFailure) -> bool {
        if failure.kind != ProbeFailureKind::Raised || !self.failed() {
            return false;
        }
        if self.notes.uncaught.contains_key(&process.pid) {
            let numbers = self.notes.uncaught_operations.get(&process.pid);
            return numbers.is_some_and(|numbers| numbers.contains(&failure.number));
        }
        let words = format!("{}: {}", failure.error.class, failure.error.message);
        if !self.notes.uncaught.is_empty() {
            // A parent raises its worker's error again, with the worker's traceback as its message.
            let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
            return self
                .notes
                .uncaught
                .values()
                .any(|text| text.contains(&words));
        }
        // Hydra and others print the traceback themselves, and exit.
        let last_number = |calls: &[RecordedCall]| calls.last().map(|call| call.entry.number);
        last_number(&process.calls()) == last_number(&failure.calls)
            && self.output_tail().contains(&words)
    }

    fn output_tail(&self) -> String {
        rundir::read_tail(&self.folder.join(rundir::OUTPUT[0]), OUTPUT_TAIL_BYTES)
            .unwrap_or_default()
    }

    pub(super) fn accuse(
        &self,
        process: &PythonProcess,
        calls: &[RecordedCall],
        number: u64,
        end: OperationEnd,
    ) -> Option<SuspectCall> {
        let mut call = calls
            .iter()
            .find(|call| call.entry.number == number)?
            .clone();
        let mut enclosing = Vec::new();
        let mut earlier = Vec::new();
        for other in calls.iter().filter(|other| other.entry.number < number) {
            if !other.is_running {
                earlier.push(other.clone());
            } else if other.entry.thread == call.entry.thread {
                enclosing.push(other.clone());
            }
        }
        // People know a custom operator by its own name, not by the function that implements it.
        let mut function = None;
        if call.operator.kind == OperatorKind::Extension
            && let Some(operator) =
                enclosing.pop_if(|outer| outer.operator.kind == OperatorKind::Custom)
        {
            function = Some(std::mem::replace(&mut call, operator));
        }
        Some(SuspectCall {
            rank: self.rank,
            rank_folder: self.folder.clone(),
            process: process.clone(),
            end,
            call,
            function,
            within: enclosing.pop().map(|outer| outer.operator.name),
            earlier,
            had_company: false,
        })
    }
}

fn last_that_ran(calls: Vec<RecordedCall>) -> Option<RecordedCall> {
    calls
        .into_iter()
        .rfind(|call| !call.is_running && !call.entry.captured)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;
    use std::fs;

    const OPERATORS: &str = r#"{"number":0,"name":"aten::ones","kind":"builtin"}
{"number":1,"name":"moe::scatter","kind":"custom"}
{"number":2,"name":"moe._C.scatter","kind":"extension"}
{"number":3,"name":"aten::embedding","kind":"builtin"}"#;

    /// A rank with one process, whose pid is 20 and whose parent is 10.
    struct Evidence(tempfile::TempDir);

    impl Evidence {
        /// Each call is its state and the number of its operator.
        fn with_ring(calls: &[(char, u64)]) -> Evidence {
            let evidence = Evidence(tempfile::tempdir().unwrap());
            fs::create_dir_all(evidence.0.path().join("probe/20")).unwrap();
            let mut ring = String::new();
            for (number, (state, operator)) in calls.iter().enumerate() {
                ring += &format!(
                    "{:<2048}",
                    format!(
                        "{state}{}\n",
                        json!({"number": number, "operator": operator})
                    )
                );
            }
            evidence.write("probe/20/ring", &ring);
            evidence.write("probe/20/operators.jsonl", OPERATORS);
            evidence.write("probe/20/process.json", r#"{"pid":20,"parent":10}"#);
            evidence
        }

        fn with_bad_index(kind: &str, ring: &[(char, u64)]) -> Evidence {
            let evidence = Evidence::with_ring(ring);
            let slot =
                json!({"running": true, "entry": {"number": 0, "operator": 3, "bad_value": {}}});
            let error = json!({"class": "IndexError", "message": "out of range"});
            let failure = json!({"kind": kind, "number": 0, "error": error, "slots": [slot]});
            evidence.write("probe/20/failure-last-0.json", &failure.to_string());
            evidence
        }

        fn write(&self, name: &str, text: &str) {
            fs::write(self.0.path().join(name), text).unwrap();
        }

        fn suspect(&self, exit_code: i32, notes: &str) -> Option<SuspectCall> {
            self.write(rundir::PYTHON_NOTES, notes);
            let status = Status {
                exit_code: Some(exit_code),
                ..Status::default()
            };
            ProbedRank::read(self.0.path(), 0, status).suspect()
        }

        fn suspicion(&self, exit_code: i32, notes: &str) -> Option<Suspicion> {
            self.suspect(exit_code, notes)
                .map(|suspect| suspect.suspicion())
        }
    }

    #[test]
    fn a_custom_operator_is_named_rather_than_the_function_inside_it() {
        let suspect = Evidence::with_ring(&[('D', 0), ('R', 1), ('R', 2)])
            .suspect(139, "")
            .unwrap();
        assert_eq!(suspect.call.operator.name, "moe::scatter");
        assert_eq!(suspect.function.unwrap().operator.name, "moe._C.scatter");
        assert_eq!(suspect.earlier.len(), 1);
    }

    #[test]
    fn only_a_crash_makes_a_running_operation_a_fault() {
        let evidence = Evidence::with_ring(&[('R', 0)]);
        assert_eq!(
            evidence.suspicion(128 + libc::SIGSEGV, ""),
            Some(Suspicion::Fault)
        );
        assert_eq!(
            evidence.suspicion(128 + libc::SIGKILL, ""),
            Some(Suspicion::Killed)
        );
        assert_eq!(
            evidence.suspicion(128 + libc::SIGTERM, ""),
            Some(Suspicion::Stopped)
        );
        assert_eq!(evidence.suspicion(0, ""), None);
    }

    #[test]
    fn a_crash_is_not_put_down_to_an_operation_that_a_background_thread_was_in() {
        let evidence = Evidence::with_ring(&[]);
        for (thread, expected) in [(0, Suspicion::Fault), (7, Suspicion::Killed)] {
            let entry = json!({"operator": 0, "thread": thread, "other_threads": true});
            evidence.write("probe/20/ring", &format!("R{entry}\n"));
            let suspect = evidence.suspect(139, "").unwrap();
            assert_eq!((suspect.suspicion(), suspect.had_company), (expected, true));
        }
    }

    #[test]
    fn a_crash_between_operations_accuses_none() {
        assert_eq!(Evidence::with_ring(&[('D', 0)]).suspicion(139, ""), None);
    }

    #[test]
    fn a_dead_context_that_is_found_inside_an_operation_of_the_same_thread_is_that_operations() {
        let evidence = Evidence::with_ring(&[]);
        let slot = json!({"running": true, "entry": {"number": 0, "operator": 1, "thread": 7}});
        for (thread, expected) in [
            (json!(7), Some(Suspicion::Fault)),
            (json!(8), None),
            (json!(null), None),
        ] {
            let failure = json!({"kind": "between-operations", "number": 1, "thread": thread, "slots": [slot]});
            evidence.write("probe/20/failure-first-0.json", &failure.to_string());
            assert_eq!(evidence.suspicion(1, ""), expected);
        }
    }

    #[test]
    fn a_worker_is_judged_by_its_own_death_and_not_its_parents() {
        let evidence = Evidence::with_ring(&[('R', 0)]);
        assert_eq!(evidence.suspicion(139, "10\tloaded\t3.12\n"), None);
        assert_eq!(
            evidence.suspicion(1, "10\tloaded\t3.12\n10\tchild-killed\t20 11\n"),
            Some(Suspicion::Fault)
        );
    }

    #[test]
    fn a_bad_value_on_the_cpu_counts_only_if_its_error_ended_the_program() {
        let evidence = Evidence::with_bad_index("raised", &[('D', 3), ('D', 0)]);
        let own = "20\tuncaught\tIndexError: out of range\n20\tuncaught-operation\t0\n";
        let parents = "10\tuncaught\tProcessRaisedException: Traceback IndexError: out of range\n";
        assert_eq!(evidence.suspicion(1, own), Some(Suspicion::Fault));
        assert_eq!(evidence.suspicion(1, parents), Some(Suspicion::Fault));
        assert_eq!(
            evidence.suspicion(1, "20\tuncaught\tIndexError: out of range\n"),
            None
        );
        assert_eq!(evidence.suspicion(0, ""), None);
    }

    #[test]
    fn an_error_that_the_program_printed_counts_only_if_it_ran_nothing_more() {
        for (ring, expected) in [
            (&[('D', 3)][..], Some(Suspicion::Fault)),
            (&[('D', 3), ('D', 0)], None),
        ] {
            let evidence = Evidence::with_bad_index("raised", ring);
            evidence.write(rundir::OUTPUT[0], "IndexError: out of range\n");
            assert_eq!(evidence.suspicion(1, ""), expected);
        }
    }

    #[test]
    fn a_bad_value_on_a_gpu_counts_even_if_the_job_ends_well() {
        let suspect = Evidence::with_bad_index("bad-value", &[('D', 3)])
            .suspect(0, "")
            .unwrap();
        assert_eq!(suspect.end, OperationEnd::SilentBadValue);
    }
}
