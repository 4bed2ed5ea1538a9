//! The supervisor: it starts the launch command, watches it, and sees to it that the job ends.

use super::alerts::{AlertReader, LiveReading};
use super::ending::{Ending, EndingSignal, LaunchProcess};
use super::events::{self, ENDING, Event, Events};
use super::part::PartFolder;
use super::relay::{OutputDisplay, Relay};
use super::saved::{self, SavedOutput};
use super::silence::{self, SilenceClock};
use super::{cluster_workers, debug_log};
use crate::analysis::ReadOptions;
use crate::exit::NotStarted;
use crate::os::{self, process, raw, terminal};
use crate::plan::Planned;
use crate::rundir::{CommandEnd, Stop};
use crate::{console, text};
use anyhow::Result;
use rustix::process::Signal;
use std::time::{Duration, Instant};
use tracing::debug;

pub use super::alerts::JobEvents;

const TICK: Duration = Duration::from_millis(100);
const TICK_WHILE_ENDING: Duration = Duration::from_millis(25);
/// `timeout` and some shells send one signal twice, this close together.
const SAME_SIGNAL: Duration = Duration::from_millis(25);
/// After this much silence we say, once, where the ranks are.
const LONG_SILENCE: Duration = Duration::from_secs(300);
/// How long a stopped job's last output waits for a reader that is not reading.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// The spinner shows only once the job has been quiet for this long, so as never to draw over it.
const SPINNER_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub silence: Option<Duration>,
    /// In place of `LONG_SILENCE`.
    pub stacks_after: Option<Duration>,
    pub fail_fast: bool,
    /// The job's output is saved but not shown.
    pub quiet: bool,
}

pub fn catch_signals() -> Result<JobEvents> {
    Events::catching(&[&raw::SHIELDED[..], &[libc::SIGTSTP, libc::SIGWINCH]].concat())
}

struct Supervisor<'a> {
    planned: &'a Planned,
    part: &'a PartFolder,
    limits: Limits,
    options: &'a ReadOptions,
    events: &'a JobEvents,
    relay: Relay,
    launch: LaunchProcess,
    started: Instant,
    silence: SilenceClock,
    has_noted_silence: bool,
    alerts: AlertReader,
    end: CommandEnd,
    ending: Option<Ending<'a>>,
    first_signal_at: Option<Instant>,
    launch_exited_at: Option<Instant>,
}

/// Runs the job to its end.
pub fn run(
    planned: &Planned,
    part: &PartFolder,
    limits: Limits,
    options: &ReadOptions,
    events: &JobEvents,
) -> Result<CommandEnd> {
    debug_log::save_in(&part.folder);
    // With no launcher, the one rank's saved output is all there is.
    let mut saved = None;
    if !planned.plan.launchers.is_empty() {
        saved = Some(SavedOutput::create(&part.folder, &planned.secrets)?);
    }
    let mut relay = Relay::new(saved);
    let launch = start_launch(planned, part, limits, &mut relay, events)?;
    let mut supervisor = Supervisor {
        planned,
        part,
        limits,
        options,
        events,
        relay,
        launch,
        started: Instant::now(),
        silence: SilenceClock::start(),
        has_noted_silence: false,
        alerts: AlertReader::default(),
        end: CommandEnd::default(),
        ending: None,
        first_signal_at: None,
        launch_exited_at: None,
    };
    supervisor.limit_messages_to_timeout();
    supervisor.watch();
    cluster_workers::wait_for(part, supervisor.end.stop);
    let seconds = supervisor.started.elapsed().as_secs_f64();
    supervisor.end.seconds = (seconds * 1000.0).round() / 1000.0;
    supervisor.pass_on_last_output();
    Ok(supervisor.finish())
}

fn start_launch(
    planned: &Planned,
    part: &PartFolder,
    limits: Limits,
    relay: &mut Relay,
    events: &JobEvents,
) -> Result<LaunchProcess> {
    let launch = planned.launch(&os::own_path()?, &part.folder);
    let mut command = events::command(&launch.words);
    for (name, value) in &launch.variables {
        command = command.env(name, value);
    }
    let setup = raw::Setup {
        when_orphaned: Some(Signal::TERM),
        ..raw::Setup::default()
    };
    command = setup.apply(&command);
    // On a terminal the job shares our group, so that it can read the keyboard and gets Ctrl-C as it always did.
    let has_own_group = !terminal::is_controlled();
    if has_own_group {
        command = os::in_own_group(&command);
    }
    let display = if limits.quiet {
        OutputDisplay::Hidden
    } else {
        OutputDisplay::Shown
    };
    command = relay.attach(&command, display)?;
    process::adopt_orphans();
    let pid = events
        .start(command)
        .map_err(|error| NotStarted::new(&launch.words[0], &error))?;
    debug!(
        pid,
        has_own_group,
        "started the command: {}",
        text::shell_line(planned.secrets.mask_command(&launch.words))
    );
    Ok(LaunchProcess {
        pid,
        has_own_group,
        is_running: true,
    })
}

impl Supervisor<'_> {
    /// Returns when no process of the job is left that can be ended.
    fn watch(&mut self) {
        let spinner = console::bar("{spinner} waiting for {msg} to finish", 0);
        loop {
            let Some(ending) = &mut self.ending else {
                self.check_clocks();
                self.alerts.check(self.part, self.options, self.events);
                self.handle_next_event(TICK);
                continue;
            };
            let left = ending.step(self.launch);
            if left == 0 && !self.launch.has_status_on_its_way() {
                break;
            }
            if self.is_quietly_ending() {
                let noun = if left == 1 { "process" } else { "processes" };
                spinner.set_message(format!("{left} {noun}"));
                spinner.tick();
            }
            self.handle_next_event(TICK_WHILE_ENDING);
        }
        if !spinner.message().is_empty() {
            spinner.finish_and_clear();
        }
        spinner.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }

    fn is_quietly_ending(&self) -> bool {
        self.launch_exited_at
            .is_some_and(|at| at.elapsed() > SPINNER_DELAY)
            && self.relay.silence() > SPINNER_DELAY
    }

    /// The reader of our output may take as long as it likes, until a signal or the time-out.
    fn pass_on_last_output(&mut self) {
        self.relay.close();
        while self.end.stop.is_none() {
            if self.relay.has_drained(TICK) {
                return;
            }
            self.handle_next_event(Duration::ZERO);
            self.check_timeout();
        }
        if !self.relay.has_drained(LAST_OUTPUT) {
            debug!("the reader of our output has stalled; the rest is only saved");
        }
    }

    fn finish(mut self) -> CommandEnd {
        if let Some(ending) = self.ending.take() {
            self.end.leftovers = ending.leftovers.all;
            self.end.cut_off = ending.leftovers.cut_off;
        }
        let relayed = self.relay.finish();
        self.end.output_capped = relayed.lost_error_lines;
        let masked = mask_logs_of_killed_wrappers(self.part, self.planned);
        if let Err(error) = relayed.written.and(masked) {
            self.end.error = Some(format!("{error:#}"));
        }
        self.part.remove_messages();
        debug!("the job is over: {:?}", self.end);
        self.end
    }

    fn handle_next_event(&mut self, patience: Duration) {
        match self.events.next(patience) {
            Some(Event::Exited(pid, status)) if pid == self.launch.pid => {
                debug!("the command ended: {status}");
                self.launch.is_running = false;
                self.launch_exited_at = Some(Instant::now());
                self.end.exit_code = Some(os::shell_code(status));
                if self.ending.is_none() {
                    self.ending = Some(Ending::after_exit(self.part, &self.planned.plan));
                }
            }
            Some(Event::Signal {
                number,
                from_keyboard,
            }) => self.handle_signal(EndingSignal {
                number,
                from_keyboard,
            }),
            Some(Event::Other(reading)) => self.handle_reading(reading),
            Some(Event::Exited(..)) | None => {}
        }
    }

    fn stop(&mut self, stop: Stop, signal: EndingSignal) {
        debug!(?stop, "ending the job");
        self.end.stop = Some(stop);
        self.ending = Some(Ending::stop(self.part, &self.planned.plan, stop, signal));
    }

    fn handle_signal(&mut self, signal: EndingSignal) {
        let name = os::signal_name(signal.number);
        debug!(from_keyboard = signal.from_keyboard, "got {name}");
        match signal.number {
            libc::SIGWINCH => self.relay.resize(),
            libc::SIGTSTP => self.suspend(),
            number if !ENDING.contains(&number) => {
                if self.launch.is_running {
                    process::signal(self.launch.pid, number);
                }
            }
            libc::SIGINT if self.had_earlier_signal() => {
                if let Some(ending) = &mut self.ending {
                    ending.hurry(self.launch);
                }
            }
            number => {
                self.first_signal_at.get_or_insert_with(Instant::now);
                if self.end.stop.is_none() {
                    self.stop(Stop::Signal(number), signal);
                    let mut message = format!("{name}: ending the job, and waiting for its logs.");
                    if signal.from_keyboard {
                        message += " Press Ctrl-C again to kill it at once.";
                    }
                    console::say(message);
                }
            }
        }
    }

    fn had_earlier_signal(&self) -> bool {
        self.first_signal_at
            .is_some_and(|at| at.elapsed() > SAME_SIGNAL)
    }

    /// Ctrl-Z reaches only our own group, and launchers put their ranks in others.
    fn suspend(&mut self) {
        let me = std::process::id();
        let suspended = Instant::now();
        process::signal_all(&process::descendants(me), libc::SIGSTOP);
        raw::raise_with_default_action(libc::SIGTSTP);
        process::signal_all(process::descendants(me).iter().rev(), libc::SIGCONT);
        self.started += suspended.elapsed();
        self.silence = SilenceClock::start();
        self.limit_messages_to_timeout();
    }

    /// A message to a stalled reader must not hold us past the time-out.
    fn limit_messages_to_timeout(&self) {
        let deadline = self.limits.timeout.map(|limit| self.started + limit);
        console::wait_for_reader_until(deadline);
    }

    fn time_out(&mut self, stop: Stop) {
        console::wait_for_reader_until(Some(Instant::now()));
        self.stop(stop, EndingSignal::TERM);
        console::say("time is up: ending the job");
    }

    fn check_timeout(&mut self) {
        if let Some(limit) = self.limits.timeout
            && self.started.elapsed() >= limit
            && self.end.stop.is_none()
        {
            self.time_out(Stop::Timeout(limit.as_secs_f64()));
        }
    }

    fn is_silent_for(&mut self, limit: Duration) -> bool {
        self.silence.has_reached(limit, &self.relay, self.part)
    }

    fn check_clocks(&mut self) {
        self.check_timeout();
        if self.end.stop.is_some() {
            return;
        }
        if let Some(limit) = self.limits.silence
            && self.is_silent_for(limit)
        {
            return self.time_out(Stop::Silence(limit.as_secs_f64()));
        }
        let long = self.limits.stacks_after.unwrap_or(LONG_SILENCE);
        if !self.has_noted_silence && !self.limits.quiet && self.is_silent_for(long) {
            self.has_noted_silence = true;
            silence::explain_in_background(self.part, self.options, long);
        }
    }

    fn handle_reading(&mut self, reading: LiveReading) {
        let Some(fault) = self.alerts.accept(reading) else {
            return;
        };
        if self.ending.is_some() {
            return;
        }
        let mut message = fault.title();
        if let Some(address) = fault.record.address {
            message += &format!(" at {address}");
        }
        if let Some(rank) = fault.ranks.first()
            && !self.planned.plan.launchers.is_empty()
        {
            message += &format!(" on rank {rank}");
        }
        if self.limits.fail_fast {
            console::wait_for_reader_until(Some(Instant::now()));
            self.stop(Stop::FailFast, EndingSignal::TERM);
            message += ". Ending the job.";
        } else {
            message += ". If the job hangs now, Ctrl-C ends it and reports.";
        }
        console::announce_fault(&message);
    }
}

fn mask_logs_of_killed_wrappers(part: &PartFolder, planned: &Planned) -> Result<()> {
    for rank in part.ranks() {
        if !rank.status.finished {
            saved::mask_tool_logs(&rank.folder, &planned.secrets)?;
        }
    }
    Ok(())
}
