//! The supervisor: it starts the launch command, watches it, and sees to it that the job ends.

use super::Part;
use super::ending::{Child, Ending};
use super::events::{self, ENDING, Event, Events};
use super::relay::Relay;
use super::saved::{self, SavedOutput};
use crate::exit::NotStarted;
use crate::model::Finding;
use crate::os::{self, process, raw, terminal};
use crate::plan::{BLOCKING, Planned};
use crate::rundir::{self, CommandEnd, Engine, Stop};
use crate::{analysis, console, text};
use anyhow::Result;
use rustix::process::Signal;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// After this much silence we say, once, that our CUDA_LAUNCH_BLOCKING may be the cause.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub silence: Option<Duration>,
    pub fail_fast: bool,
    /// The job's output is saved but not shown.
    pub quiet: bool,
}

/// The other event is a look at the evidence so far, and the first new fault in it.
pub type JobEvents = Events<Option<Box<Finding>>>;

pub fn catch_signals() -> Result<JobEvents> {
    Events::catching(&[&raw::SHIELDED[..], &[libc::SIGTSTP, libc::SIGWINCH]].concat())
}

struct Supervisor<'a> {
    planned: &'a Planned,
    part: &'a Part,
    limits: Limits,
    options: &'a analysis::ReadOptions,
    events: &'a JobEvents,
    relay: Relay,
    child: Child,
    started: Instant,
    /// No silence counts from before this.
    awake: Instant,
    outcome: CommandEnd,
    ending: Option<Ending<'a>>,
    interrupted: Option<Instant>,
    /// The size of the alerts file when we last looked.
    alerts: u64,
    /// A look is under way, or has found the fault.
    looking: bool,
    hinted: bool,
}

/// Runs the job to its end.
pub fn run(
    planned: &Planned,
    part: &Part,
    limits: Limits,
    options: &analysis::ReadOptions,
    events: &JobEvents,
) -> Result<CommandEnd> {
    let launch = planned.launch(&os::own_path()?, &part.folder);
    let command = launch
        .variables
        .iter()
        .fold(events::command(&launch.words), |command, (name, value)| {
            command.env(name, value)
        });
    let command = raw::Setup {
        when_orphaned: Some(Signal::TERM),
        ..raw::Setup::default()
    }
    .apply(&command);
    // On a terminal the job shares our group, so that it can read the keyboard and gets Ctrl-C as it always did.
    let has_own_group = !terminal::is_controlled();
    let command = if has_own_group {
        os::in_own_group(&command)
    } else {
        command
    };
    // With no launcher, the one rank's saved output is all there is.
    let saved = (!planned.plan.launchers.is_empty())
        .then(|| SavedOutput::create(&part.folder, &planned.secrets))
        .transpose()?;
    let (command, relay) = Relay::attach(command, saved, !limits.quiet)?;
    process::adopt_orphans();
    let pid = events
        .start(command)
        .map_err(|error| NotStarted::new(&launch.words[0], &error))?;
    let (child, now) = (
        Child {
            pid,
            has_own_group,
            is_running: true,
        },
        Instant::now(),
    );
    let outcome = CommandEnd::default();
    let mut supervisor = Supervisor {
        planned,
        part,
        limits,
        options,
        events,
        relay,
        child,
        started: now,
        awake: now,
        outcome,
        ending: None,
        interrupted: None,
        alerts: 0,
        looking: false,
        hinted: false,
    };
    supervisor.watch();

    let Supervisor {
        relay,
        mut outcome,
        ending,
        started,
        ..
    } = supervisor;
    outcome.seconds = (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
    outcome.leftovers = ending.map(|ending| ending.leftovers).unwrap_or_default();
    let relayed = relay.finish(if outcome.stop.is_some() {
        Duration::from_millis(500)
    } else {
        Duration::MAX
    });
    // A wrapper that was killed has left its logs unmasked.
    let mut unfinished = part
        .ranks()
        .into_iter()
        .filter(|(_, status)| !status.finished);
    let masked =
        unfinished.try_for_each(|(folder, _)| saved::mask_tool_logs(&folder, &planned.secrets));
    outcome.error = relayed.and(masked).err().map(|error| format!("{error:#}"));
    [rundir::ALERTS, rundir::REQUEST]
        .iter()
        .for_each(|name| drop(std::fs::remove_file(part.folder.join(name))));
    Ok(outcome)
}

impl Supervisor<'_> {
    fn watch(&mut self) {
        let spinner = console::bar("{spinner} waiting for {msg} to finish", 0);
        let mut exited: Option<Instant> = None;
        loop {
            match self.events.next(if self.ending.is_some() {
                TICK / 4
            } else {
                TICK
            }) {
                Some(Event::Exited(pid, status)) if pid == self.child.pid => {
                    (self.child.is_running, self.outcome.exit_code, exited) =
                        (false, Some(os::shell_code(status)), Some(Instant::now()));
                    self.ending
                        .get_or_insert_with(|| Ending::new(self.part, &self.planned.plan));
                }
                Some(Event::Signal {
                    number,
                    from_keyboard,
                }) => self.signalled(number, from_keyboard),
                Some(Event::Other(fault)) => self.looked(fault),
                _ => {}
            }
            let Some(ending) = &mut self.ending else {
                self.check_clocks();
                self.check_alerts();
                continue;
            };
            match ending.step(self.child) {
                0 if !self.child.is_running
                    || process::Process::read(self.child.pid)
                        .is_some_and(|stuck| !stuck.has_ended()) =>
                {
                    break;
                }
                // Only once the job has stopped printing, so as never to draw over it.
                left if exited.is_some_and(|at| at.elapsed() > 10 * TICK)
                    && self.relay.silence() > 10 * TICK =>
                {
                    spinner.set_message(if left == 1 {
                        "1 process".into()
                    } else {
                        format!("{left} processes")
                    });
                    spinner.tick();
                }
                _ => {}
            }
        }
        if !spinner.message().is_empty() {
            spinner.finish_and_clear();
        }
        spinner.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }

    fn stop(&mut self, stop: Stop, signal: i32, from_keyboard: bool) {
        let dump_first = stop.is_timeout() && self.planned.plan.engine == Engine::Coredump;
        self.outcome.stop = Some(stop);
        self.ending = Some(Ending::stop(
            self.part,
            &self.planned.plan,
            signal,
            from_keyboard,
            dump_first,
        ));
    }

    fn signalled(&mut self, signal: i32, from_keyboard: bool) {
        match signal {
            libc::SIGWINCH => self.relay.resize(),
            libc::SIGTSTP => self.suspend(),
            _ if !ENDING.contains(&signal) => process::signal(self.child.pid, signal),
            // `timeout` and some shells send one signal twice.
            libc::SIGINT
                if self
                    .interrupted
                    .is_some_and(|first| first.elapsed() > TICK / 4) =>
            {
                self.ending
                    .iter_mut()
                    .for_each(|ending| ending.hurry(self.child))
            }
            _ => {
                self.interrupted.get_or_insert_with(Instant::now);
                if self.outcome.stop.is_none() {
                    let again = if from_keyboard {
                        " Press Ctrl-C again to kill it at once."
                    } else {
                        ""
                    };
                    console::say(format!(
                        "{}: ending the job, and waiting for its logs.{again}",
                        os::signal_name(signal)
                    ));
                    self.stop(Stop::Signal(signal), signal, from_keyboard);
                }
            }
        }
    }

    /// Ctrl-Z reaches only our own group, and launchers put their ranks in others.
    fn suspend(&mut self) {
        let (me, since) = (std::process::id(), Instant::now());
        process::signal_all(&process::descendants(me), libc::SIGSTOP);
        raw::raise_with_default_action(libc::SIGTSTP);
        process::signal_all(process::descendants(me).iter().rev(), libc::SIGCONT);
        (self.started, self.awake) = (self.started + since.elapsed(), Instant::now());
    }

    /// Whether nothing has been printed for `long`. A launcher may send its ranks' output to files, which we never see.
    fn is_silent_for(&mut self, long: Duration) -> bool {
        if self.relay.silence().min(self.awake.elapsed()) < long {
            return false;
        }
        let logs = self
            .part
            .ranks()
            .into_iter()
            .flat_map(|(folder, _)| rundir::OUTPUT.map(|name| folder.join(name)));
        let written = logs.filter_map(|log| {
            log.metadata()
                .ok()
                .filter(|about| about.len() > 0)?
                .modified()
                .ok()
        });
        let recent = written
            .map(|at| at.elapsed().unwrap_or_default())
            .min()
            .filter(|ago| *ago < long);
        self.awake = recent
            .and_then(|ago| Instant::now().checked_sub(ago))
            .unwrap_or(self.awake);
        recent.is_none()
    }

    fn check_clocks(&mut self) {
        let stop = match (self.limits.timeout, self.limits.silence) {
            (Some(limit), _) if self.started.elapsed() >= limit => {
                Some(Stop::Timeout(limit.as_secs_f64()))
            }
            (_, Some(limit)) if self.is_silent_for(limit) => {
                Some(Stop::Silence(limit.as_secs_f64()))
            }
            _ => None,
        };
        if let Some(stop) = stop {
            console::say("time is up: ending the job");
            return self.stop(stop, libc::SIGTERM, false);
        }
        let suspicious = self.limits.silence.map_or(SUSPICIOUS_SILENCE, |limit| {
            SUSPICIOUS_SILENCE.min(limit / 2)
        });
        if !self.hinted && self.is_silent_for(suspicious) {
            self.hinted = true;
            if self.part.ranks().iter().any(|(_, status)| {
                status
                    .settings
                    .iter()
                    .any(|setting| setting.name == BLOCKING && setting.value == "1")
            }) {
                let silence = text::duration(suspicious.as_secs_f64());
                console::say(format!(
                    "no output for {silence}. cutriage set {BLOCKING}=1, which can deadlock NCCL; if the job is stuck, retry with --launch-blocking off"
                ));
            }
        }
    }

    /// A rank's alert knows nothing of suppressions or baselines, so the evidence is read properly, on another thread.
    fn check_alerts(&mut self) {
        let size = std::fs::File::open(self.part.folder.join(rundir::ALERTS))
            .and_then(|alerts| alerts.metadata())
            .map_or(0, |about| about.len());
        if self.looking || size == self.alerts {
            return;
        }
        (self.alerts, self.looking) = (size, true);
        let (part, sender) = (self.part.clone(), self.events.sender.clone());
        let options = analysis::ReadOptions {
            live: true,
            progress: indicatif::ProgressBar::hidden(),
            ..self.options.clone()
        };
        std::thread::spawn(move || {
            // Time for the tool to finish the record that it has begun.
            std::thread::sleep(2 * TICK);
            let since = Instant::now();
            let findings = analysis::read_part(part.run_folder(), &part.name(), &options)
                .map(|report| report.findings)
                .unwrap_or_default();
            let fault = findings
                .into_iter()
                .find(|finding| !finding.known)
                .map(Box::new);
            // A job that keeps hitting a known fault must not keep us busy.
            std::thread::sleep(if fault.is_none() {
                since.elapsed() * 10
            } else {
                Duration::ZERO
            });
            let _ = sender.send(Event::Other(fault));
        });
    }

    fn looked(&mut self, fault: Option<Box<Finding>>) {
        // An answer that nobody waits for is from an earlier run of a hunt.
        if !self.looking || self.ending.is_some() {
            return;
        }
        let Some(fault) = fault else {
            return self.looking = false;
        };
        let rank = fault
            .ranks
            .first()
            .filter(|_| !self.planned.plan.launchers.is_empty())
            .map(|rank| format!(" on rank {rank}"))
            .unwrap_or_default();
        let address = fault
            .record
            .address
            .map(|address| format!(" at {address}"))
            .unwrap_or_default();
        let then = if self.limits.fail_fast {
            "Ending the job."
        } else {
            "If the job hangs now, Ctrl-C ends it and reports."
        };
        console::announce_fault(&format!("{}{address}{rank}. {then}", fault.title()));
        if self.limits.fail_fast {
            self.stop(Stop::FailFast, libc::SIGTERM, false);
        }
    }
}
