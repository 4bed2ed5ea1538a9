//! Ending a job in steps, so that the sanitizers finish their logs and yet nothing survives.
//!
//! The steps are stacks, core dumps, the signal, killing the programs, and killing the sanitizers. After a signal
//! to cutriage or a planned stop, nothing is killed until the job has stopped by itself, or `kill_now` is called.

use super::dumps;
use super::known_processes::Leftovers;
use super::part::{PartFolder, StartedRank};
use super::silence::StackWait;
use crate::base::os;
use crate::base::os::process;
use crate::base::os::process::Process;
use crate::diagnose::hang::sample::SamplePurpose;
use crate::rundir::{Engine, Plan, RankRequest, Status, Stop};
use std::collections::HashSet;
use std::time::{Duration, Instant};
use tracing::debug;

/// Orphans that are about to exit by themselves get this long.
const SETTLE: Duration = Duration::from_millis(300);
/// srun kills its tasks outright when it is signalled, so the ranks are asked first.
const TELL_LAUNCHER: Duration = Duration::from_millis(4500);
const KILL_JOB: Duration = Duration::from_secs(5);
/// What the sanitizers get to finish their logs, once a job that we end has been killed.
const LAST_WRITING: Duration = Duration::from_millis(2500);
/// After a normal end there is no hurry, and a sanitizer may have a large XML file to write.
const KILL_ALL: Duration = Duration::from_secs(120);
/// A process that is stuck in the driver cannot be killed at all.
const GIVE_UP_AFTER_KILL: Duration = Duration::from_secs(1);
pub const STACK_ANSWER: Duration = Duration::from_millis(2500);
/// The steps wait for the stacks by no more than this, so that a report is still out within 10 s.
const STEPS_WAIT_FOR_STACKS: Duration = Duration::from_secs(1);
const DUMP_ANSWER: Duration = Duration::from_secs(4);

/// The launch command's process.
#[derive(Clone, Copy)]
pub struct LaunchProcess {
    pub pid: u32,
    pub has_own_group: bool,
    /// Its exit status has not come yet.
    pub is_running: bool,
}

impl LaunchProcess {
    fn signal(self, signal: i32) {
        debug!("sending {} to the command", os::signal_name(signal));
        if self.has_own_group {
            process::signal_group(self.pid, signal);
        } else if self.is_running {
            process::signal(self.pid, signal);
        }
    }

    /// Whether it has ended, and the event that says how is still to be read.
    pub fn has_status_on_its_way(self) -> bool {
        self.is_running && Process::read(self.pid).is_none_or(|process| process.has_ended())
    }
}

#[derive(Clone, Copy)]
pub struct EndingSignal {
    pub number: i32,
    /// The terminal has given it to our whole group already.
    pub from_keyboard: bool,
}

impl EndingSignal {
    pub const TERM: EndingSignal = EndingSignal {
        number: libc::SIGTERM,
        from_keyboard: false,
    };
}

pub struct Ending<'a> {
    part: &'a PartFolder,
    plan: &'a Plan,
    /// The steps are timed from this.
    since: Instant,
    /// The signal that is still to be passed on.
    unsent: Option<EndingSignal>,
    /// The ranks were asked to end through the run folder, and their launcher has had no signal yet.
    launcher_is_untold: bool,
    /// We are ending the job, rather than clearing up after it.
    is_stopped: bool,
    /// The job may take as long as it likes to stop, as when it saves a checkpoint.
    is_patient: bool,
    /// Only the command gets the signal, so that it can stop its workers in its own order.
    is_planned: bool,
    /// How long after `since` the programs are killed.
    kill_job_after: Duration,
    /// Some rank had had no signal when the ending began.
    had_untold_ranks: bool,
    stacks: Option<StackWait>,
    /// The launcher's processes, stopped until the stacks are taken.
    paused: Vec<Process>,
    wants_dumps: bool,
    dumps_asked_at: Option<Instant>,
    /// Processes that have had a signal.
    told: HashSet<u32>,
    pub leftovers: Leftovers,
}

impl<'a> Ending<'a> {
    /// For a command that has ended by itself.
    pub fn after_exit(part: &'a PartFolder, plan: &'a Plan) -> Self {
        Ending {
            part,
            plan,
            since: Instant::now(),
            unsent: None,
            launcher_is_untold: false,
            is_stopped: false,
            is_patient: false,
            is_planned: false,
            kill_job_after: KILL_JOB,
            had_untold_ranks: false,
            stacks: None,
            paused: Vec::new(),
            wants_dumps: false,
            dumps_asked_at: None,
            told: HashSet::new(),
            leftovers: Leftovers::default(),
        }
    }

    /// For a job that we end.
    pub fn stop(part: &'a PartFolder, plan: &'a Plan, stop: Stop, signal: EndingSignal) -> Self {
        let mut ending = Ending::after_exit(part, plan);
        ending.unsent = Some(signal);
        ending.is_stopped = true;
        ending.is_patient = matches!(stop, Stop::Signal(_) | Stop::Planned(_));
        ending.is_planned = matches!(stop, Stop::Planned(_));
        ending.had_untold_ranks = has_untold_ranks(&part.ranks());
        // A dump says which kernel a hung rank is in.
        ending.wants_dumps = stop.is_timeout() && plan.engine == Engine::Coredump;
        if stop.is_interruption() && plan.python_hook {
            // On a full disk the job must still end.
            ending.stacks =
                StackWait::ask(part.run_folder(), SamplePurpose::Ending).unwrap_or_default();
        }
        if ending.stacks.is_some() && signal.from_keyboard {
            ending.pause_launcher();
        }
        ending
    }

    pub fn is_patient(&self) -> bool {
        self.is_patient
    }

    /// Whether anything still runs but our own processes and the sanitizers, which may have much to write.
    pub fn has_programs_left(&self) -> bool {
        let ranks = self.part.ranks();
        let living = process::descendants(std::process::id());
        living.iter().any(|process| !is_shielded(process, &ranks))
    }

    pub fn is_taking_stacks(&self) -> bool {
        self.stacks.is_some()
    }

    /// Kills the job now, and the sanitizers a little later. Only a core dump is still waited for.
    pub fn kill_now(&mut self) {
        debug!("killing the job");
        if self.is_patient {
            self.is_patient = false;
            self.since = Instant::now();
        }
        self.unsent = None;
        self.stacks = None;
        self.resume_launcher();
        self.wants_dumps = false;
        self.dumps_asked_at = None;
        if self.signals_by_request() {
            // Killed outright, srun would leave its tasks running.
            self.part.ask_ranks(RankRequest::End(libc::SIGKILL));
            self.launcher_is_untold = true;
        } else {
            self.kill_job_after = self.kill_job_after.min(self.since.elapsed());
        }
    }

    /// Takes the next step, and returns how many processes are left to wait for.
    pub fn step(&mut self, launch: LaunchProcess) -> usize {
        let living = process::reap_orphans(Some(launch.pid));
        // A watched job may leave an upload running, for example.
        let lets_leftovers_run = self.plan.is_watch && !self.is_stopped;
        if living.is_empty() || (lets_leftovers_run && !living.iter().any(Process::is_cutriage)) {
            return 0;
        }
        if self.waits_for_stacks() {
            return living.len();
        }
        // After the stacks, since the driver ends a process that it has dumped.
        if self.wants_dumps {
            self.wants_dumps = false;
            self.part.ask_ranks(RankRequest::Dump);
            self.dumps_asked_at = Some(Instant::now());
        }
        if self.waits_for_dumps() {
            self.since = Instant::now();
            return living.len();
        }
        if let Some(signal) = self.unsent.take() {
            self.pass_on(signal, launch, &living);
        }
        if self.is_patient {
            self.wait_patiently(&living, launch);
            return living.len();
        }
        let waited = self.since.elapsed();
        if waited > TELL_LAUNCHER && self.launcher_is_untold {
            self.tell_launcher(launch);
        }
        let kill_all = if self.is_stopped {
            self.kill_job_after + LAST_WRITING
        } else {
            KILL_ALL
        };
        if waited > kill_all {
            process::signal_all(&living, libc::SIGKILL);
        } else if waited > SETTLE.min(self.kill_job_after) {
            self.end_stragglers(&living, launch, waited > self.kill_job_after);
        }
        if waited > kill_all + GIVE_UP_AFTER_KILL {
            debug!("giving up on {:?}", process::labels(&living));
            return 0;
        }
        living.len()
    }

    /// The job's time lasts while its command or one of its ranks runs. A launcher may well die of the signal
    /// at once, and leave its ranks to us.
    fn wait_patiently(&mut self, living: &[Process], launch: LaunchProcess) {
        if launch.is_running {
            self.since = Instant::now();
        } else if !living.iter().any(Process::is_cutriage) {
            self.is_patient = false;
            self.since = Instant::now();
        } else if self.since.elapsed() > SETTLE {
            self.end_stragglers(living, launch, false);
        }
    }

    /// A launcher that has had Ctrl-C may kill its ranks within half a second, as mpirun does.
    fn pause_launcher(&mut self) {
        let mut in_our_group = process::descendants(std::process::id());
        in_our_group.retain(|process| process.group == process::own_group());
        // Ranks that share the group have had the Ctrl-C themselves.
        if !in_our_group.iter().any(Process::is_cutriage) {
            process::signal_all(&in_our_group, libc::SIGSTOP);
            self.paused = in_our_group;
        }
    }

    fn resume_launcher(&mut self) {
        process::signal_all(&std::mem::take(&mut self.paused), libc::SIGCONT);
    }

    fn waits_for_stacks(&mut self) -> bool {
        let Some(stacks) = &mut self.stacks else {
            return false;
        };
        if !stacks.is_over(STACK_ANSWER) {
            return true;
        }
        self.stacks = None;
        self.resume_launcher();
        self.since += self.since.elapsed().min(STEPS_WAIT_FOR_STACKS);
        false
    }

    fn waits_for_dumps(&self) -> bool {
        let has_killed = !self.is_patient && self.since.elapsed() >= KILL_JOB;
        if self.plan.engine != Engine::Coredump || has_killed {
            return false;
        }
        if let Some(asked) = self.dumps_asked_at
            && asked.elapsed() < DUMP_ANSWER
        {
            let is_done = |rank: &StartedRank| rank.status.dump_answered || rank.status.finished;
            if !self.part.ranks().iter().all(is_done) {
                return true;
            }
        }
        dumps::in_progress(self.part)
    }

    /// Whether the ranks get a signal through the run folder, and not from their launcher.
    fn signals_by_request(&self) -> bool {
        self.plan
            .any_launcher(|launcher| launcher.signals_by_request)
            && !self.part.ranks().is_empty()
    }

    fn pass_on(&mut self, signal: EndingSignal, launch: LaunchProcess, living: &[Process]) {
        let request = if self.is_patient {
            RankRequest::Signal(signal.number)
        } else {
            RankRequest::End(signal.number)
        };
        if self.signals_by_request() && self.part.ask_ranks(request) {
            self.launcher_is_untold = true;
            return;
        }
        let alone = LaunchProcess {
            has_own_group: false,
            ..launch
        };
        if self.is_planned {
            return alone.signal(signal.number);
        }
        // A scheduler signals every process of a job. Our copy would interrupt the checkpoint.
        if self.is_patient && self.had_untold_ranks && self.all_ranks_were_told() {
            debug!("the ranks have had the signal already");
            self.told.extend(living.iter().map(|process| process.pid));
            return;
        }
        // Without cutriage, only the command would have had it. Its data loader's workers must outlive its checkpoint.
        if self.is_patient && self.plan.is_watch && !signal.from_keyboard {
            return alone.signal(signal.number);
        }
        let group_that_has_it = if launch.has_own_group {
            launch.signal(signal.number);
            launch.pid
        } else if signal.from_keyboard {
            process::own_group()
        } else {
            return launch.signal(signal.number);
        };
        for process in living {
            // A rank that a shell started with `&` ignores INT, and needs an orphan's TERM.
            if process.group == group_that_has_it && !process.ignores(signal.number) {
                self.told.insert(process.pid);
            }
        }
    }

    fn all_ranks_were_told(&self) -> bool {
        let ranks = self.part.ranks();
        !has_untold_ranks(&ranks) && ranks.iter().any(|rank| rank.status.told_to_end)
    }

    fn tell_launcher(&mut self, launch: LaunchProcess) {
        self.launcher_is_untold = false;
        launch.signal(libc::SIGTERM);
    }

    /// Asks orphans to end. With `kills`, it also kills all but the wrappers and their tools.
    fn end_stragglers(&mut self, living: &[Process], launch: LaunchProcess, kills: bool) {
        let ranks = self.part.ranks();
        for process in living {
            let is_shielded = is_shielded(process, &ranks);
            let is_orphan = process.parent == std::process::id() && process.pid != launch.pid;
            let status = status_of_wrapper(process, &ranks);
            let was_told = self.is_patient && status.is_some_and(|status| status.told_to_end);
            if is_orphan && !was_told && self.told.insert(process.pid) {
                debug!("asking the orphan {} to end", process.label());
                let wraps_a_running_rank = status.is_some_and(|status| status.exit_code.is_none());
                if !self.is_stopped && (!is_shielded || wraps_a_running_rank) {
                    self.leftovers.add(process);
                }
                process::signal(process.pid, libc::SIGTERM);
            }
            if kills && !is_shielded {
                debug!("killing {}", process.label());
                // An orphan's own children are killed without having been orphans.
                if !self.is_stopped && self.told.insert(process.pid) && !is_in_a_rank(process) {
                    self.leftovers.add(process);
                }
                process::signal(process.pid, libc::SIGKILL);
            }
        }
    }
}

fn has_untold_ranks(ranks: &[StartedRank]) -> bool {
    ranks
        .iter()
        .any(|rank| rank.may_be_running() && !rank.status.told_to_end)
}

/// Our own wrappers and keepers, and the sanitizers, end by themselves once the program has.
fn is_shielded(process: &Process, ranks: &[StartedRank]) -> bool {
    let is_a_tool = ranks
        .iter()
        .any(|rank| rank.status.tool_group == Some(process.group));
    is_a_tool || process.is_cutriage()
}

/// Whether a keeper above it answers for this process.
fn is_in_a_rank(process: &Process) -> bool {
    let mut above = Process::read(process.parent);
    while let Some(ancestor) = above {
        if ancestor.pid == std::process::id() {
            return false;
        }
        if ancestor.is_cutriage() {
            return true;
        }
        above = Process::read(ancestor.parent);
    }
    false
}

fn status_of_wrapper<'a>(process: &Process, ranks: &'a [StartedRank]) -> Option<&'a Status> {
    let mut statuses = ranks.iter().map(|rank| &rank.status);
    statuses.find(|status| {
        status
            .wrapper
            .as_ref()
            .is_some_and(|it| it.pid == process.pid)
    })
}
