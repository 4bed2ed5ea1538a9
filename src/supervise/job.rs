//! The supervisor: it starts the launch command, watches it, and sees to it that the job ends.

pub use super::early_report::JobEvents;
use super::early_report::{AlertReader, LiveReading, StopNews};
use super::ending::{Ending, EndingSignal, LaunchProcess};
use super::events::{CaughtSignal, ENDING, Event, Events, StopCount, StopSignals};
use super::heartbeat::StallClock;
use super::part::PartFolder;
use super::relay::{OutputDisplay, Relay};
use super::saved::SavedOutput;
use super::silence::SilenceClock;
use super::step_limit::StepLimit;
use super::traffic::Traffic;
use super::{debug_log, dumps, early_report, events, part, saved, silence, traffic};
use crate::base::exit::NotStarted;
use crate::base::os::{process, raw, terminal};
use crate::base::{console, os, text};
use crate::diagnose::ReadOptions;
use crate::launch::plan::Planned;
use crate::model::{CheckOptions, PlannedStop};
use crate::rundir;
use crate::rundir::{CommandEnd, Stop};
use anyhow::Result;
use rustix::process::Signal;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use tracing::debug;

const TICK: Duration = Duration::from_millis(100);
const TICK_WHILE_ENDING: Duration = Duration::from_millis(25);
/// After this much silence we say, once, where the ranks are.
const LONG_SILENCE: Duration = Duration::from_secs(300);
/// How long a stopped job's last output waits for a reader that is not reading.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// The spinner shows only once the job has been quiet for this long, so as never to draw over it.
const SPINNER_DELAY: Duration = Duration::from_secs(1);
/// After a planned stop, the job is killed if it still runs after this long. SGLang may take 20 s by design.
const STOP_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub silence: Option<Duration>,
    /// In place of `LONG_SILENCE`.
    pub stacks_after: Option<Duration>,
    pub fail_fast: bool,
    /// Stop the job, as planned, once every rank has finished this many optimizer steps.
    pub stop_after_step: Option<u64>,
    /// The steps that the job prints count too.
    pub counts_printed_steps: bool,
    /// End a job that still runs this long after a fault that it cannot survive.
    pub time_after_fault: Option<Duration>,
    /// The job's output is saved but not shown.
    pub quiet: bool,
}

impl Limits {
    pub fn of(check: &CheckOptions) -> Limits {
        Limits {
            timeout: check.timeout.map(Duration::from_secs_f64),
            silence: check.silence_timeout.map(Duration::from_secs_f64),
            fail_fast: check.fail_fast,
            ..Limits::default()
        }
    }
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
    stall: StallClock,
    has_noted_silence: bool,
    alerts: AlertReader,
    step_limit: Option<StepLimit>,
    /// When `Limits::time_after_fault` is over.
    fault_deadline: Option<Instant>,
    traffic: Option<Traffic<'a>>,
    /// When a planned stop began.
    asked_to_stop_at: Option<Instant>,
    end: CommandEnd,
    ending: Option<Ending<'a>>,
    stop_signals: StopSignals,
    news: Sender<StopNews>,
    /// A signal has come, and `news` has yet to hear that the stacks are in.
    owes_stack_news: bool,
    launch_exited_at: Option<Instant>,
}

/// Runs the job to its end.
pub fn run(
    planned: &Planned,
    part: &PartFolder,
    limits: Limits,
    options: &ReadOptions,
    events: &JobEvents,
    news: Sender<StopNews>,
) -> Result<CommandEnd> {
    debug_log::save_in(&part.folder);
    let server = planned.server.as_ref();
    if let Some(server) = server
        && let Err(error) = traffic::ensure_port_is_free(&server.url, traffic::PORT_RELEASE)
    {
        return Ok(CommandEnd {
            error: Some(error.to_string()),
            ..CommandEnd::default()
        });
    }
    // Before the launch, so that its message is not mixed with the job's output.
    let traffic = server.map(|server| Traffic::begin(server, part, &planned.secrets));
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
        stall: StallClock::start(),
        has_noted_silence: false,
        alerts: AlertReader::default(),
        step_limit: limits
            .stop_after_step
            .map(|steps| StepLimit::new(steps, limits.counts_printed_steps)),
        fault_deadline: None,
        traffic,
        asked_to_stop_at: None,
        end: CommandEnd::default(),
        ending: None,
        stop_signals: StopSignals::default(),
        news,
        owes_stack_news: false,
        launch_exited_at: None,
    };
    supervisor.limit_messages_to_timeout();
    supervisor.watch();
    part::wait_for_workers(part, supervisor.end.stop);
    supervisor.note_seconds();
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
            if self.job_has_time() {
                self.check_clocks();
                self.alerts.check(self.part, self.options, self.events);
            }
            if self.ending.is_none() {
                self.check_progress();
            }
            let Some(ending) = &mut self.ending else {
                self.handle_next_event(TICK);
                continue;
            };
            let left = ending.step(self.launch);
            if left == 0 && !self.launch.has_status_on_its_way() {
                break;
            }
            if self.owes_stack_news && !ending.is_taking_stacks() {
                self.owes_stack_news = false;
                let _ = self.news.send(StopNews::StacksTaken);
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

    /// Whether the job runs, or stops at its own pace.
    fn job_has_time(&self) -> bool {
        self.ending.as_ref().is_none_or(Ending::is_patient)
    }

    /// Stops a job that has done all that was wanted of it, or a server that cannot go on.
    fn check_progress(&mut self) {
        let mut stop = None;
        if self.fault_deadline.is_some_and(|at| Instant::now() > at) {
            console::say("the job still runs after its fault: ending it");
            stop = Some(Stop::WorkerFault);
        } else if let Some(limit) = &mut self.step_limit
            && limit.is_reached(self.part)
        {
            stop = Some(Stop::Planned(PlannedStop::Step));
        } else if let Some(traffic) = &mut self.traffic {
            stop = traffic.step().unwrap_or_else(|error| {
                self.end.error = Some(format!("{error:#}"));
                Some(Stop::Planned(PlannedStop::Client))
            });
        }
        if let Some(stop) = stop {
            self.begin_ending(stop, EndingSignal::TERM);
            self.asked_to_stop_at = matches!(stop, Stop::Planned(_)).then(Instant::now);
        }
    }

    fn check_time_to_stop(&mut self) {
        if self
            .asked_to_stop_at
            .is_some_and(|at| at.elapsed() > STOP_TIME)
            && let Some(ending) = &mut self.ending
            && ending.has_programs_left()
            && !dumps::in_progress(self.part)
        {
            ending.kill_now();
            self.end.killed_after = Some(STOP_TIME.as_secs_f64());
            console::say("the job did not stop: killing it");
        }
    }

    fn end_client(&mut self, signal: i32) {
        if let Some(traffic) = &mut self.traffic {
            traffic.end_client(signal);
            self.end.traffic = Some(traffic.record());
        }
    }

    fn note_seconds(&mut self) {
        let seconds = self.started.elapsed().as_secs_f64();
        self.end.seconds = (seconds * 1000.0).round() / 1000.0;
    }

    fn is_quietly_ending(&self) -> bool {
        self.launch_exited_at
            .is_some_and(|at| at.elapsed() > SPINNER_DELAY)
            && self.relay.silence() > SPINNER_DELAY
    }

    /// The reader of our output may take as long as it likes, until a signal or the time-out.
    fn pass_on_last_output(&mut self) {
        if self.planned.plan.is_watch && self.end.stop.is_none() {
            self.relay.serve_leftovers();
        }
        self.relay.close();
        while self.end.stop.is_none() {
            if self.relay.has_drained(TICK) {
                return;
            }
            self.handle_next_event(Duration::ZERO);
            if self.end.stop.is_none() {
                self.check_timeout();
            }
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
        let client_output = self.traffic.map_or(Ok(()), Traffic::finish);
        if let Err(error) = relayed.written.and(masked).and(client_output) {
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
                    self.end_client(libc::SIGTERM);
                    self.ending = Some(Ending::after_exit(self.part, &self.planned.plan));
                }
            }
            Some(Event::Signal(signal)) => self.handle_signal(signal),
            Some(Event::Other(reading)) => self.handle_reading(reading),
            Some(Event::Exited(..)) | None => {}
        }
    }

    fn begin_ending(&mut self, stop: Stop, signal: EndingSignal) {
        debug!(?stop, "ending the job");
        self.end.stop = Some(stop);
        self.ending = Some(Ending::stop(self.part, &self.planned.plan, stop, signal));
        self.end_client(signal.number);
    }

    /// For a time-out or --fail-fast. A job that has had its signal gets no other.
    fn end_job(&mut self, stop: Stop) {
        match &mut self.ending {
            Some(ending) if ending.is_patient() => {
                ending.kill_now();
                // In the exit code, a time-out counts for more than a signal.
                if stop.is_timeout() {
                    self.end.stop = Some(stop);
                }
            }
            _ => self.begin_ending(stop, EndingSignal::TERM),
        }
    }

    fn handle_signal(&mut self, signal: CaughtSignal) {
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
            _ => match (self.stop_signals.count(signal), &mut self.ending) {
                (StopCount::First, _) if self.end.stop.is_none() => self.let_job_stop(signal),
                // The job is stopping already, but the user does not want to wait for that.
                (StopCount::First, Some(ending)) if self.asked_to_stop_at.is_some() => {
                    ending.kill_now();
                    self.end.stop = Some(Stop::Signal(signal.number));
                    console::say(format!("{name}: ending the job"));
                }
                (StopCount::Second, Some(ending)) => {
                    ending.kill_now();
                    console::say(format!("{name}: ending the job"));
                }
                _ => {}
            },
        }
    }

    /// Passes the signal on, and sees to it that there is a report even if we are killed while we wait.
    fn let_job_stop(&mut self, signal: CaughtSignal) {
        let passed_on = EndingSignal {
            number: signal.number,
            from_keyboard: signal.from_keyboard,
        };
        self.begin_ending(Stop::Signal(signal.number), passed_on);
        self.note_seconds();
        let so_far = CommandEnd {
            unfinished: true,
            ..self.end.clone()
        };
        // Without this file the report says that the run has no recorded end, which is no less true.
        let _ = rundir::write_json(&self.part.folder.join(rundir::OUTCOME), &so_far);
        let _ = self.news.send(StopNews::Signalled);
        self.owes_stack_news = true;
        console::say(events::waiting_message(signal, "the job"));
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
        self.stall = StallClock::start();
        self.limit_messages_to_timeout();
    }

    /// A message to a stalled reader must not hold us past the time-out.
    fn limit_messages_to_timeout(&self) {
        let deadline = self.limits.timeout.map(|limit| self.started + limit);
        console::wait_for_reader_until(deadline);
    }

    fn time_out(&mut self, stop: Stop) {
        console::wait_for_reader_until(Some(Instant::now()));
        self.end_job(stop);
        console::say("time is up: ending the job");
    }

    fn check_timeout(&mut self) {
        if let Some(limit) = self.limits.timeout
            && self.started.elapsed() >= limit
        {
            self.time_out(Stop::Timeout(limit.as_secs_f64()));
        }
    }

    fn is_silent_for(&mut self, limit: Duration) -> bool {
        self.silence.has_reached(limit, &self.relay, self.part)
    }

    fn check_clocks(&mut self) {
        self.check_timeout();
        if !self.job_has_time() {
            return;
        }
        if self.asked_to_stop_at.is_some() {
            return self.check_time_to_stop();
        }
        // A server may print nothing while it serves.
        let quiet_for = self.limits.silence.unwrap_or(LONG_SILENCE);
        let traffic = self.traffic.as_ref();
        if traffic.is_some_and(|traffic| traffic.client_spoke_within(quiet_for)) {
            return;
        }
        if let Some(limit) = self.limits.silence
            && self.is_silent_for(limit)
        {
            return self.time_out(Stop::Silence(limit.as_secs_f64()));
        }
        if let Some(limit) = self.limits.silence
            && self.ending.is_none()
            && self.planned.plan.python_hook
            && self.stall.has_reached(limit, self.part.run_folder())
        {
            return self.time_out(Stop::Stall(limit.as_secs_f64()));
        }
        let long = self.limits.stacks_after.unwrap_or(LONG_SILENCE);
        let may_look = self.ending.is_none() && !self.has_noted_silence && !self.limits.quiet;
        if may_look && self.is_silent_for(long) {
            self.has_noted_silence = true;
            silence::explain_in_background(self.part, self.options, long);
        }
    }

    fn handle_reading(&mut self, reading: LiveReading) {
        let Some(fault) = self.alerts.accept(reading) else {
            return;
        };
        if !self.job_has_time() {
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
            self.end_job(Stop::FailFast);
            if self.limits.quiet {
                // Whoever hid the run says how it went.
                return;
            }
            message += ". Ending the job.";
        } else if let Some(traffic) = &mut self.traffic {
            if early_report::is_fatal(&fault) {
                traffic.note_fault();
            } else {
                self.alerts.go_on_until_fatal();
            }
        } else if let Some(time) = self.limits.time_after_fault {
            if early_report::is_fatal(&fault) {
                self.fault_deadline = Some(Instant::now() + time);
            } else {
                self.alerts.go_on_until_fatal();
            }
        } else if self.ending.is_none() && !self.limits.quiet {
            // A quiet run is our own, such as a reproducer's, and is meant to fault.
            message += ". If the job hangs now, Ctrl-C stops it and reports.";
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
