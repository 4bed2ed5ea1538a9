//! Ending a job in steps, so that the sanitizers finish their logs and yet nothing survives.

use super::{Part, dumps};
use crate::os::process::{self, Process};
use crate::rundir::{self, Engine, Plan, RankRequest};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// Orphans that are about to exit by themselves get this long.
const SETTLE: Duration = Duration::from_millis(300);
/// srun kills its tasks outright when it is signalled, so the ranks are asked first.
const TELL_SRUN: Duration = Duration::from_millis(4500);
const KILL_JOB: Duration = Duration::from_secs(5);
const KILL_ALL_WHEN_STOPPED: Duration = Duration::from_millis(7500);
/// After a normal end there is no hurry, and a sanitizer may have a large XML file to write.
const KILL_ALL: Duration = Duration::from_secs(120);
const DUMP_ANSWER: Duration = Duration::from_secs(4);

/// The launch command's process.
#[derive(Clone, Copy)]
pub struct Child {
    pub pid: u32,
    pub has_own_group: bool,
    pub is_running: bool,
}

impl Child {
    pub fn signal(self, signal: i32) {
        match self {
            Child {
                has_own_group: true,
                pid,
                ..
            } => process::signal_group(pid, signal),
            Child {
                is_running: true,
                pid,
                ..
            } => process::signal(pid, signal),
            _ => {}
        }
    }
}

pub struct Ending<'a> {
    part: &'a Part,
    plan: &'a Plan,
    since: Instant,
    /// The signal that is still to be passed on, and whether the terminal has given it to our group already.
    to_send: Option<(i32, bool)>,
    for_srun: bool,
    stopped: bool,
    dump_asked: Option<Instant>,
    /// Processes that have had a signal.
    told: HashSet<u32>,
    pub leftovers: Vec<String>,
}

impl<'a> Ending<'a> {
    /// For a command that has ended by itself.
    pub fn new(part: &'a Part, plan: &'a Plan) -> Self {
        Ending {
            part,
            plan,
            since: Instant::now(),
            to_send: None,
            for_srun: false,
            stopped: false,
            dump_asked: None,
            told: HashSet::new(),
            leftovers: Vec::new(),
        }
    }

    /// For a job that we end. With `dump_first`, each rank is asked where it is.
    pub fn stop(
        part: &'a Part,
        plan: &'a Plan,
        signal: i32,
        from_keyboard: bool,
        dump_first: bool,
    ) -> Self {
        let ending = Ending {
            to_send: Some((signal, from_keyboard)),
            stopped: true,
            dump_asked: dump_first.then(Instant::now),
            ..Ending::new(part, plan)
        };
        if dump_first {
            ending.ask(RankRequest::Dump);
        }
        ending
    }

    fn ask(&self, request: RankRequest) {
        // On a full disk the signals still end the job.
        let _ = rundir::write_json(&self.part.folder.join(rundir::REQUEST), &request);
    }

    /// Kills the job now, and the sanitizers a moment later.
    pub fn hurry(&mut self, child: Child) {
        let since = Instant::now()
            .checked_sub(KILL_ALL_WHEN_STOPPED - Duration::from_millis(500))
            .unwrap_or(self.since);
        (self.since, self.to_send, self.dump_asked, self.stopped) = (since, None, None, true);
        // Killed outright, srun would leave its tasks running.
        if std::mem::take(&mut self.for_srun) {
            child.signal(libc::SIGTERM);
            std::thread::sleep(SETTLE);
        }
    }

    fn waits_for_dumps(&self) -> bool {
        let unanswered = || {
            self.part
                .ranks()
                .iter()
                .any(|(_, status)| !status.dump_answered && !status.finished)
        };
        self.plan.engine == Engine::Coredump
            && self.since.elapsed() < KILL_JOB
            && (self
                .dump_asked
                .is_some_and(|asked| asked.elapsed() < DUMP_ANSWER && unanswered())
                || dumps::in_progress(self.part))
    }

    /// Takes the next step, and returns how many processes are left to wait for.
    pub fn step(&mut self, child: Child) -> usize {
        let living = process::reap_orphans(child.pid);
        if living.is_empty() {
            return 0;
        } else if self.waits_for_dumps() {
            self.since = Instant::now();
            return living.len();
        }
        if let Some((signal, from_keyboard)) = self.to_send.take() {
            self.pass_on(signal, from_keyboard, child, &living);
        }
        let waited = self.since.elapsed();
        let kill_all = if self.stopped {
            KILL_ALL_WHEN_STOPPED
        } else {
            KILL_ALL
        };
        if waited > TELL_SRUN && std::mem::take(&mut self.for_srun) {
            child.signal(libc::SIGTERM);
        }
        if waited > kill_all {
            process::signal_all(&living, libc::SIGKILL);
        } else if waited > SETTLE {
            let shielded = self.shielded(&living);
            let me = std::process::id();
            for orphan in living.iter().filter(|found| {
                found.parent == me && found.pid != child.pid && self.told.insert(found.pid)
            }) {
                self.leftovers.extend(
                    (!self.stopped && !shielded.contains(&orphan.pid)).then(|| orphan.label()),
                );
                process::signal(orphan.pid, libc::SIGTERM);
            }
            let is_due = |found: &&Process| waited > KILL_JOB && !shielded.contains(&found.pid);
            process::signal_all(living.iter().filter(is_due), libc::SIGKILL);
        }
        // A process that is stuck in the driver cannot be killed at all.
        if waited > kill_all + Duration::from_secs(1) {
            0
        } else {
            living.len()
        }
    }

    fn pass_on(&mut self, signal: i32, from_keyboard: bool, child: Child, living: &[Process]) {
        self.for_srun = self
            .plan
            .any_launcher(|launcher| launcher.signals_by_request)
            && !self.part.ranks().is_empty();
        if self.for_srun {
            return self.ask(RankRequest::End(signal));
        }
        if child.has_own_group || !from_keyboard {
            child.signal(signal);
        }
        let group = if child.has_own_group {
            Some(child.pid)
        } else {
            from_keyboard.then(|| rustix::process::getpgrp().as_raw_nonzero().get() as u32)
        };
        self.told.extend(
            living
                .iter()
                .filter(|found| Some(found.group) == group)
                .map(|found| found.pid),
        );
    }

    /// Our own wrappers and keepers, and the sanitizers, which end by themselves once the program has.
    fn shielded(&self, living: &[Process]) -> HashSet<u32> {
        let groups: HashSet<u32> = self
            .part
            .ranks()
            .iter()
            .filter_map(|(_, status)| status.tool_group)
            .collect();
        let ours = crate::os::own_path().ok();
        let is_ours =
            |found: &Process| std::fs::read_link(format!("/proc/{}/exe", found.pid)).ok() == ours;
        living
            .iter()
            .filter(|found| groups.contains(&found.group) || is_ours(found))
            .map(|found| found.pid)
            .collect()
    }
}
