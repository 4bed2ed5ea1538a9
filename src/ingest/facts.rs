//! What every reader gives: a stream of records, and then the other facts that its file holds.

use super::limits;
use super::limits::InputLimit;
use super::test_journal::TestAccount;
use crate::diagnose::hang::analysers::{RasWarning, TracedCollective};
use crate::diagnose::hang::collectives::SavedCollectives;
use crate::diagnose::hang::recorder::WatchdogLine;
use crate::knowledge::{Symptom, is_about_peers};
use crate::model::{
    CountedError, Frame, GpuEvent, Note, ProgramException, Record, Snapshot, extend_unique,
};
use std::collections::BTreeMap;

pub trait Records {
    fn next_record(&mut self) -> Option<Record>;
    /// Meaningful once the records have run out.
    fn finish(self: Box<Self>) -> Facts;
}

/// How far to trust a launcher's word on which rank failed first, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlameTrust {
    /// The first rank that it saw exit, which may only have lost its peer.
    FirstToExit,
    /// The rank that aborted the job.
    Aborted,
    /// The rank whose error has the earliest time, as in torchrun's "Root Cause".
    RootCause,
}

/// The rank that the launcher says failed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlamedRank {
    pub rank: u32,
    pub trust: BlameTrust,
}

/// A process that a launcher or faulthandler says has died. Each part is missing where they do not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessDeath {
    pub rank: Option<u32>,
    pub signal: Option<i32>,
    pub exit_code: Option<i32>,
    /// The launcher names it as the first of the job's failures.
    pub is_root_cause: bool,
}

fn is_a_crash(signal: i32) -> bool {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal)
}

impl ProcessDeath {
    /// Whether the signal is one that neither an exception, a watchdog nor a request to stop brings about.
    pub fn is_sudden(self) -> bool {
        self.signal == Some(libc::SIGKILL) || self.signal.is_some_and(is_a_crash)
    }

    /// Each node's torchrun names a root cause, though its rank may only have lost a peer, or been stopped.
    fn says_more_than(self, earlier: ProcessDeath) -> bool {
        let was_stopped = |death: ProcessDeath| death.signal == Some(libc::SIGTERM);
        self.is_root_cause
            && (!earlier.is_root_cause
                || (self.is_sudden() && !earlier.is_sudden())
                || (was_stopped(earlier) && !was_stopped(self)))
    }
}

/// Where a Python process was when a signal ended it, as faulthandler printed.
#[derive(Clone, Debug)]
pub struct FatalStack {
    pub offset: u64,
    pub rank: Option<u32>,
    pub signal: i32,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

/// A symptom, and the lines that showed it.
#[derive(Clone, Debug)]
pub struct SeenSymptom {
    pub symptom: &'static Symptom,
    pub lines: CountedError,
}

/// What the sanitizer said of one rank in one of the runs that a log holds.
#[derive(Clone, Debug, Default)]
pub struct SanitizerAccount {
    /// Runs count from 0. A new one starts with a banner that comes after all earlier sanitizers have finished.
    pub run: u32,
    pub rank: Option<u32>,
    /// How many banners have had no summary.
    pub unfinished: u32,
    /// The errors that its summaries count, and those that the log shows.
    pub counted: u64,
    pub shown: u64,
    /// The program was killed, or returned an error.
    pub program_failed: bool,
}

/// The GPUs and versions that a log names, as in pasted output of nvidia-smi or collect_env.
#[derive(Clone, Debug, Default)]
pub struct MentionedMachine {
    pub gpus: Vec<String>,
    pub driver: Option<String>,
    /// The CUDA version of PyTorch's wheel.
    pub torch_cuda: Option<String>,
    pub sanitizer: Option<String>,
}

impl MentionedMachine {
    fn absorb(&mut self, other: MentionedMachine) {
        let MentionedMachine {
            gpus,
            driver,
            torch_cuda,
            sanitizer,
        } = other;
        extend_unique(&mut self.gpus, gpus);
        self.driver = self.driver.take().or(driver);
        self.torch_cuda = self.torch_cuda.take().or(torch_cuda);
        self.sanitizer = self.sanitizer.take().or(sanitizer);
    }
}

/// What bears on whether the network failed.
#[derive(Debug, Default)]
pub struct NetworkSigns {
    /// A line that no process's death brings about.
    pub outage: Option<String>,
    /// A line that says that a peer did not answer, as is so when it has died.
    pub unanswered: Option<String>,
    pub log_is_of_whole_job: bool,
    /// A process ended before those lines, or any crashed, lost its node or raised an exception that is not about its peers.
    pub has_other_failure: bool,
}

impl NetworkSigns {
    fn absorb(&mut self, other: NetworkSigns) {
        self.outage = self.outage.take().or(other.outage);
        self.unanswered = self.unanswered.take().or(other.unanswered);
        self.log_is_of_whole_job |= other.log_is_of_whole_job;
        self.has_other_failure |= other.has_other_failure;
    }
}

/// What a file says besides its records.
#[derive(Debug, Default)]
pub struct Facts {
    /// How many sanitizers started, and how many gave their summary.
    pub banners: u32,
    pub summaries: u32,
    /// The same by rank, where the lines say.
    pub started_ranks: Vec<u32>,
    pub finished_ranks: Vec<u32>,
    /// The same for each run and rank by itself, in order.
    pub accounts: Vec<SanitizerAccount>,
    /// The sanitizer's own count.
    pub total: Option<u64>,
    pub unprinted: u64,
    pub text_records: u64,
    pub xml_records: u64,
    /// Whether the XML, if there was any, reached its end.
    pub xml_whole: Option<bool>,
    /// Reasons why something went unchecked or unread.
    pub problems: Vec<Note>,
    pub warnings: Vec<Note>,
    pub symptoms: Vec<SeenSymptom>,
    pub blamed: Option<BlamedRank>,
    pub death: Option<ProcessDeath>,
    pub snapshots: Vec<Snapshot>,
    pub watchdog_lines: Vec<WatchdogLine>,
    /// What `fr_trace` and NCCL's RAS have found.
    pub traced_collectives: Vec<TracedCollective>,
    pub ras_warning: Option<RasWarning>,
    pub recorder_dumps: Vec<SavedCollectives>,
    /// Core dumps that the driver says it wrote.
    pub dumps: Vec<String>,
    /// What may be the launch command, as the log echoes it: the words after `compute-sanitizer`, flags included.
    pub commands: Vec<Vec<String>>,
    /// What a test runner says of its tests.
    pub tests: Option<TestAccount>,
    /// The kernel log's events, in order.
    pub gpu_events: Vec<GpuEvent>,
    /// The exception that the program seems to have died of, if that is no CUDA fault.
    pub exception: Option<ProgramException>,
    /// Exceptions that ranks raised after their collectives had timed out.
    pub late_exceptions: Vec<CountedError>,
    pub fatal_stacks: Vec<FatalStack>,
    pub machine: MentionedMachine,
    pub network: NetworkSigns,
    /// The machine of each rank that torchrun lists as having failed.
    pub hosts_of_ranks: BTreeMap<u32, String>,
}

impl Facts {
    /// The run that the log has come to.
    pub(super) fn current_run(&self) -> u32 {
        self.accounts.last().map_or(0, |account| account.run)
    }

    /// This rank's account in the current run. Past the limit, the last account stands for all the rest.
    pub(super) fn account(&mut self, rank: Option<u32>) -> &mut SanitizerAccount {
        self.account_in(self.current_run(), rank)
    }

    fn account_in(&mut self, run: u32, rank: Option<u32>) -> &mut SanitizerAccount {
        let first_of_run = self.accounts.partition_point(|account| account.run < run);
        let at = match self.accounts[first_of_run..]
            .iter()
            .position(|account| account.rank == rank)
        {
            Some(at) => first_of_run + at,
            None if self.accounts.len() >= limits::WRITERS => self.accounts.len() - 1,
            None => {
                self.accounts.push(SanitizerAccount {
                    run,
                    rank,
                    ..SanitizerAccount::default()
                });
                self.accounts.len() - 1
            }
        };
        &mut self.accounts[at]
    }

    pub(super) fn open_account(&mut self, rank: Option<u32>) {
        let mut run = self.current_run();
        let mut current = self
            .accounts
            .iter()
            .rev()
            .take_while(|account| account.run == run);
        if self.summaries > 0 && current.all(|account| account.unfinished == 0) {
            run += 1;
        }
        self.account_in(run, rank).unfinished += 1;
    }

    pub(super) fn problem(&mut self, note: Note, rank: Option<u32>) {
        if self.problems.len() < limits::NOTES {
            note.add_to(&mut self.problems, rank);
        }
    }

    pub(super) fn warning(&mut self, note: Note) {
        if self.warnings.len() < limits::NOTES {
            note.add_to(&mut self.warnings, None);
        }
    }

    pub(super) fn snapshot(&mut self, snapshot: Snapshot) {
        if self.snapshots.len() < limits::NOTES {
            self.snapshots.push(snapshot);
        }
    }

    pub(super) fn fatal_stack(&mut self, stack: FatalStack) {
        self.network.has_other_failure |= is_a_crash(stack.signal);
        if self.fatal_stacks.len() < limits::NOTES {
            self.fatal_stacks.push(stack);
        }
    }

    pub(super) fn watchdog_line(&mut self, line: WatchdogLine) {
        if self.watchdog_lines.len() < limits::WATCHDOG_LINES {
            self.watchdog_lines.push(line);
        }
    }

    pub(super) fn command(&mut self, words: Vec<String>) {
        if self.commands.len() < limits::NOTES && !self.commands.contains(&words) {
            self.commands.push(words);
        }
    }

    /// The latest events say most about a GPU, so the oldest make way.
    pub(super) fn gpu_event(&mut self, event: GpuEvent) {
        if self.gpu_events.len() == limits::FINDINGS {
            self.gpu_events.remove(0);
        }
        self.gpu_events.push(event);
    }

    pub(super) fn blame(&mut self, blamed: BlamedRank) {
        if self.blamed.is_none_or(|best| blamed.trust > best.trust) {
            self.blamed = Some(blamed);
        }
    }

    /// For a limit that only a parser can see.
    pub(super) fn note_if_reached(&mut self, limit: InputLimit, count: usize) {
        if let Some(note) = limit.reached_by(count) {
            self.warning(note);
        }
    }

    /// A note on each of its lists that is full.
    pub fn limits_reached(&self) -> Vec<Note> {
        let tests = self.tests.as_ref().map_or(0, |account| account.tests.len());
        let mut lengths = vec![
            (InputLimit::Notes, self.problems.len()),
            (InputLimit::Notes, self.warnings.len()),
            (InputLimit::Notes, self.snapshots.len()),
            (InputLimit::Notes, self.fatal_stacks.len()),
            (InputLimit::Notes, self.traced_collectives.len()),
            (InputLimit::Notes, self.late_exceptions.len()),
            (InputLimit::Notes, self.commands.len()),
            (InputLimit::Writers, self.accounts.len()),
            (InputLimit::WatchdogLines, self.watchdog_lines.len()),
            (InputLimit::GpuEvents, self.gpu_events.len()),
            (InputLimit::Tests, tests),
        ];
        for seen in &self.symptoms {
            lengths.push((InputLimit::Writers, seen.lines.ranks.len()));
        }
        let reached = lengths.into_iter();
        reached
            .filter_map(|(limit, length)| limit.reached_by(length))
            .collect()
    }

    pub(super) fn note_death(&mut self, death: ProcessDeath) {
        // A launcher may tell of a crash after the peers that it took with it. A shell adds 128 to the signal.
        let by_a_shell = death.exit_code.map(|code| code - 128);
        self.network.has_other_failure |= death.signal.or(by_a_shell).is_some_and(is_a_crash);
        if self.death.is_none_or(|first| death.says_more_than(first)) {
            self.death = Some(death);
        }
    }

    pub fn has_sanitizer_output(&self) -> bool {
        self.banners + self.summaries > 0 || self.text_records > 0 || self.xml_whole.is_some()
    }

    pub fn absorb(&mut self, other: Facts) {
        let Facts {
            banners,
            summaries,
            started_ranks,
            finished_ranks,
            accounts,
            total,
            unprinted,
            text_records,
            xml_records,
            xml_whole,
            problems,
            warnings,
            symptoms,
            blamed,
            death,
            snapshots,
            watchdog_lines,
            traced_collectives,
            ras_warning,
            recorder_dumps,
            dumps,
            commands,
            tests,
            gpu_events,
            exception,
            late_exceptions,
            fatal_stacks,
            machine,
            network,
            hosts_of_ranks,
        } = other;
        if let Some(account) = tests {
            account.add_to(&mut self.tests);
        }
        self.banners += banners;
        self.summaries += summaries;
        extend_unique(&mut self.started_ranks, started_ranks);
        extend_unique(&mut self.finished_ranks, finished_ranks);
        self.accounts.extend(accounts);
        if let Some(total) = total {
            self.total = Some(self.total.unwrap_or(0).saturating_add(total));
        }
        self.unprinted = self.unprinted.saturating_add(unprinted);
        self.text_records += text_records;
        self.xml_records += xml_records;
        if let Some(whole) = xml_whole {
            self.xml_whole = Some(whole && self.xml_whole.unwrap_or(true));
        }
        for note in problems {
            self.problem(note, None);
        }
        for note in warnings {
            self.warning(note);
        }
        self.symptoms.extend(symptoms);
        if let Some(blamed) = blamed {
            self.blame(blamed);
        }
        if let Some(death) = death {
            self.note_death(death);
        }
        for snapshot in snapshots {
            self.snapshot(snapshot);
        }
        for line in watchdog_lines {
            self.watchdog_line(line);
        }
        self.traced_collectives.extend(traced_collectives);
        self.ras_warning = ras_warning.or(self.ras_warning.take());
        self.recorder_dumps.extend(recorder_dumps);
        self.dumps.extend(dumps);
        for words in commands {
            self.command(words);
        }
        for event in gpu_events {
            self.gpu_event(event);
        }
        // Files come in no order of time, and a rank that fails by itself takes its peers with it.
        let exceptions = self.exception.take().into_iter().chain(exception);
        self.exception = exceptions.min_by_key(|exception| is_about_peers(&exception.message));
        self.late_exceptions.extend(late_exceptions);
        for stack in fatal_stacks {
            self.fatal_stack(stack);
        }
        self.machine.absorb(machine);
        self.network.absorb(network);
        self.hosts_of_ranks.extend(hosts_of_ranks);
    }
}
