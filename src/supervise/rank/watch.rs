//! The wrapper's loop while its rank runs.

use super::sampling::StackAnswerer;
use super::state::WrappedRank;
use super::trimming;
use crate::base::os::process;
use crate::base::{os, text};
use crate::keeping::life::LifeSigns;
use crate::python::notes;
use crate::python::notes::{HookEvent, HookNote};
use crate::rundir::{Engine, RankRequest};
use crate::supervise::events::{ENDING, Event, Events};
use crate::supervise::link::{KeeperMessage, KeeperSocket, LinkEvent, WrapperMessage};
use crate::supervise::relay::Relay;
use crate::supervise::{debug_log, debugger, dumps};
use crate::{ingest, rundir};
use anyhow::{Result, bail};
use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};
use tracing::debug;

const TICK: Duration = Duration::from_millis(100);
/// After we end the program ourselves, before we kill it.
const GRACE: Duration = Duration::from_secs(3);
/// For the sanitizer to write its report, once the program and all that it started are gone.
const WRITING: Duration = Duration::from_secs(120);
/// The keeper's last words may arrive just after the tool's end.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long the last output of a rank that must end waits for a reader that is not reading.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
const DUMP_START: Duration = Duration::from_secs(3);
/// Time for the supervisor, which got the same Ctrl-C, to ask for stacks.
const HOLD_FOR_REQUEST: Duration = Duration::from_millis(150);
const BETWEEN_TRIMS: Duration = Duration::from_secs(10);
const MOST_ESCAPES: usize = 8;

/// Of the tool's log, in one tick.
const LONGEST_READ: u64 = 4 << 20;
/// A line longer than this is passed without waiting for its end.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Clone, Copy)]
struct DumpRequest {
    asked_at: Instant,
    /// How many processes heard it.
    listeners: usize,
}

struct HeldSignal {
    number: i32,
    since: Instant,
}

pub struct RankWatch<'a, 'plan> {
    rank: &'a mut WrappedRank<'plan>,
    /// The sanitizer, the debugger or the keeper itself.
    tool: u32,
    events: &'a Events<LinkEvent<KeeperMessage>>,
    relay: &'a mut Relay,
    log: LogTail,
    xml_size: u64,
    keeper: Option<KeeperSocket>,
    /// Signals that came before the keeper did.
    early_signals: Vec<i32>,
    can_hold_signals: bool,
    held_signals: Vec<HeldSignal>,
    stacks: StackAnswerer,
    life_signs: LifeSigns,
    keeper_left_at: Option<Instant>,
    tool_left_at: Option<Instant>,
    kill_at: Option<Instant>,
    dump_request: Option<DumpRequest>,
    supervisor_is_here: bool,
    status_is_unsaved: bool,
    trimmed_at: Instant,
    joined_clusters: BTreeSet<String>,
    own_clusters: BTreeSet<String>,
}

impl<'a, 'plan> RankWatch<'a, 'plan> {
    pub fn new(
        rank: &'a mut WrappedRank<'plan>,
        tool: u32,
        events: &'a Events<LinkEvent<KeeperMessage>>,
        relay: &'a mut Relay,
    ) -> Self {
        let log_name = if rank.runs_under(Engine::Gdb) {
            rundir::GDB_LOG
        } else {
            rundir::SANITIZER_LOG
        };
        let supervisor = rank.plan.supervisor.as_ref();
        RankWatch {
            log: LogTail::new(rank.folder.join(log_name)),
            supervisor_is_here: supervisor.is_some_and(|supervisor| supervisor.is_here()),
            can_hold_signals: rank.can_hold_signals(),
            held_signals: Vec::new(),
            stacks: StackAnswerer::new(rank),
            life_signs: LifeSigns::new(rank.part.run_folder(), &rank.folder),
            rank,
            tool,
            events,
            relay,
            xml_size: 0,
            keeper: None,
            early_signals: Vec::new(),
            keeper_left_at: None,
            tool_left_at: None,
            kill_at: None,
            dump_request: None,
            status_is_unsaved: true,
            trimmed_at: Instant::now(),
            joined_clusters: BTreeSet::new(),
            own_clusters: BTreeSet::new(),
        }
    }

    pub fn until_tool_ends(&mut self) -> Result<()> {
        let mut next_tick = Instant::now() + TICK;
        // A status that cannot be saved is no reason to stop watching.
        let mut saved = Ok(());
        while !self.is_over() {
            let patience = next_tick.saturating_duration_since(Instant::now());
            if let Some(event) = self.events.next(patience) {
                self.handle(event);
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                saved = saved.and(self.tick());
            }
        }
        self.life_signs.give();
        self.stacks.finish(self.rank, self.relay);
        self.rank.note_fault(self.log.new_fault());
        self.note_joined_clusters();
        saved.and(self.settle_exit_status())
    }

    /// Whether what the program left running goes on, as it would without us.
    pub fn lets_leftovers_run(&self) -> bool {
        self.rank.plan.is_watch && !self.rank.status.told_to_end
    }

    /// The reader of our output may take as long as it likes, until someone wants the rank gone.
    pub fn pass_on_last_output(&mut self) {
        if self.lets_leftovers_run() {
            self.relay.serve_leftovers();
        }
        self.relay.close();
        let mut must_go = self.rank.status.told_to_end;
        while !must_go {
            if self.relay.has_drained(TICK) {
                return;
            }
            let was_signalled = matches!(
                self.events.next(Duration::ZERO),
                Some(Event::Signal(signal)) if ENDING.contains(&signal.number)
            );
            let request = self.request();
            must_go = was_signalled
                || matches!(request, Some(RankRequest::Signal(_)))
                || self.signal_to_end_with(request).is_some();
        }
        if !self.relay.has_drained(LAST_OUTPUT) {
            debug!("the reader of our output has stalled; the rest is only saved");
        }
    }

    fn is_over(&self) -> bool {
        match self.tool_left_at {
            Some(at) => self.keeper_left_at.is_some() || at.elapsed() > LAST_WORDS,
            None => false,
        }
    }

    fn handle(&mut self, event: Event<LinkEvent<KeeperMessage>>) {
        match event {
            Event::Exited(_, status) => {
                debug!("the tool ended: {status}");
                self.tool_left_at = Some(Instant::now());
            }
            Event::Signal(signal) if signal.number == libc::SIGWINCH => self.relay.resize(),
            Event::Signal(signal) => {
                debug!("got {}", os::signal_name(signal.number));
                self.forward_or_hold(signal.number);
            }
            Event::Other(LinkEvent::Connected(keeper)) => {
                debug!("the keeper has connected");
                for signal in self.early_signals.drain(..) {
                    keeper.send(&WrapperMessage::Signal(signal));
                }
                self.keeper = Some(keeper);
            }
            Event::Other(LinkEvent::Message(message)) => self.handle_message(message),
            Event::Other(LinkEvent::Closed) => {
                debug!("the keeper has left");
                self.keeper_left_at = Some(Instant::now());
            }
        }
    }

    fn handle_message(&mut self, message: KeeperMessage) {
        self.status_is_unsaved = true;
        let status = &mut self.rank.status;
        match message {
            KeeperMessage::Injected(injected) => status.injected = injected,
            KeeperMessage::NotStarted { code, message } => {
                status.exit_code = Some(code);
                status.not_started = Some(self.rank.secrets.mask_text(&message));
            }
            KeeperMessage::Process(pid) => self.rank.pids.push(pid),
            KeeperMessage::Python(path) => self.rank.note_python(&path),
            KeeperMessage::Escaped(process) => {
                if status.escaped.len() < MOST_ESCAPES {
                    status.escaped.push(process);
                }
            }
            KeeperMessage::JoinedCluster(name) => {
                self.joined_clusters.insert(name);
            }
            KeeperMessage::OwnsCluster(name) => {
                self.own_clusters.insert(name);
            }
            KeeperMessage::Exited(raw) => self.note_exit(ExitStatus::from_raw(raw)),
            KeeperMessage::Leftovers(leftovers) => {
                // A program that was told to end had no time to end its own children.
                if !status.told_to_end {
                    status.leftovers = leftovers.all;
                    status.cut_off = leftovers.cut_off;
                }
            }
            KeeperMessage::DebugLine(line) => debug_log::add_line(&line),
        }
    }

    fn tick(&mut self) -> Result<()> {
        let mut fault_at = self.log.new_fault().or(self.relay.take_fault());
        if self.rank.plan.is_watch {
            // Each alert adds to a file, and has the evidence read again.
            fault_at = fault_at.filter(|_| self.rank.status.first_fault_at.is_none());
            if self.trimmed_at.elapsed() > BETWEEN_TRIMS {
                self.trimmed_at = Instant::now();
                trimming::trim(&self.rank.folder);
            }
        }
        if fault_at.is_some() && self.rank.status.first_fault_at.is_none() {
            debug!("the rank has shown a fault");
            self.rank.note_fault(fault_at);
            self.status_is_unsaved = true;
        }
        self.life_signs.tick();
        self.stacks.tick(self.rank, self.relay);
        self.release_held_signals();
        self.obey_supervisor();
        let mut saved = Ok(());
        if self.status_is_unsaved {
            self.status_is_unsaved = false;
            saved = self.rank.save();
        }
        if self.xml_has_changed() || fault_at.is_some() {
            self.rank.part.raise_alert();
        }
        if self.keeper_left_at.is_some_and(|at| at.elapsed() > WRITING) {
            process::signal_group(self.tool, libc::SIGKILL);
        }
        saved
    }

    fn xml_has_changed(&mut self) -> bool {
        let before = self.xml_size;
        if let Ok(about) = self.rank.folder.join(rundir::SANITIZER_XML).metadata() {
            self.xml_size = about.len();
        }
        self.xml_size != before
    }

    fn note_exit(&mut self, status: ExitStatus) {
        self.rank.note_exit(status);
        let was_ending = self.rank.status.told_to_end || self.stacks.job_is_ending(self.rank);
        self.rank.status.exited_before_ending = !was_ending;
    }

    fn forward_or_hold(&mut self, number: i32) {
        if self.can_hold_signals && ENDING.contains(&number) {
            self.held_signals.push(HeldSignal {
                number,
                since: Instant::now(),
            });
        } else {
            self.forward(number);
        }
    }

    fn release_held_signals(&mut self) {
        let Some(first) = self.held_signals.first() else {
            return;
        };
        if first.since.elapsed() > HOLD_FOR_REQUEST && !self.stacks.is_busy() {
            for signal in std::mem::take(&mut self.held_signals) {
                self.forward(signal.number);
            }
        }
    }

    fn forward(&mut self, signal: i32) {
        let ends_it = ENDING.contains(&signal) || signal == libc::SIGKILL;
        if ends_it && !self.rank.status.told_to_end {
            self.rank.status.told_to_end = true;
            self.stacks.program_was_signalled = true;
            self.status_is_unsaved = true;
        }
        if let Some(keeper) = &self.keeper {
            keeper.send(&WrapperMessage::Signal(signal));
        } else if self.rank.runs_under(Engine::Gdb) {
            self.forward_past_debugger(signal);
        } else {
            self.early_signals.push(signal);
        }
    }

    fn forward_past_debugger(&self, signal: i32) {
        let mut programs = process::descendants(self.tool);
        programs.retain(|process| process.parent == self.tool);
        process::signal_all(&programs, signal);
        if programs.is_empty() && self.rank.status.told_to_end && self.tool_left_at.is_none() {
            process::signal(self.tool, libc::SIGTERM);
        }
    }

    fn request(&self) -> Option<RankRequest> {
        let plan = self.rank.plan;
        let is_far = plan.spans_nodes || self.rank.status.place.is_worker;
        if is_far || plan.engine == Engine::Coredump {
            self.rank.part.request()
        } else {
            None
        }
    }

    /// The signal to end the rank with, if the supervisor asks for that or has died.
    fn signal_to_end_with(&self, request: Option<RankRequest>) -> Option<i32> {
        if let Some(RankRequest::End(signal)) = request {
            return Some(signal);
        }
        match &self.rank.plan.supervisor {
            Some(supervisor) if self.supervisor_is_here && !supervisor.is_alive() => {
                Some(libc::SIGTERM)
            }
            _ => None,
        }
    }

    fn obey_supervisor(&mut self) {
        let request = self.request();
        if let Some(RankRequest::Signal(signal)) = request
            && !self.rank.status.told_to_end
        {
            self.forward(signal);
        }
        if let Some(signal) = self.signal_to_end_with(request)
            && self.kill_at.is_none()
        {
            debug!(?request, "the supervisor has asked for an end, or has died");
            self.kill_at = Some(Instant::now() + GRACE);
            if !self.rank.status.told_to_end {
                self.forward(signal);
            }
        }
        let is_overdue = self.kill_at.is_some_and(|at| Instant::now() > at);
        if is_overdue || request == Some(RankRequest::End(libc::SIGKILL)) {
            self.forward(libc::SIGKILL);
        }
        if request == Some(RankRequest::Dump) && !self.rank.status.dump_answered {
            self.ask_for_dumps();
        }
    }

    fn ask_for_dumps(&mut self) {
        let folder = &self.rank.folder;
        let request = *self.dump_request.get_or_insert_with(|| DumpRequest {
            asked_at: Instant::now(),
            listeners: dumps::request(folder),
        });
        let dumps = rundir::dumps(folder).len();
        if dumps >= request.listeners || request.asked_at.elapsed() > DUMP_START {
            debug!(dumps, request.listeners, "asked for core dumps");
            self.rank.status.dump_answered = true;
            self.status_is_unsaved = true;
        }
    }

    /// A cluster that the job did not start does its work out of the sanitizer's sight.
    fn note_joined_clusters(&mut self) {
        if !self.rank.runs_under(Engine::Sanitizer) {
            return;
        }
        // Each process that joined a cluster must also have accounted for its workers.
        let mut uncovered = Vec::new();
        for note in notes::read(&self.rank.folder) {
            let escaped = &mut self.rank.status.escaped;
            match note.event {
                HookEvent::Joined => uncovered.push(note),
                HookEvent::Covered => {
                    self.joined_clusters.remove(&note.detail);
                    let is_its_join =
                        |join: &HookNote| join.pid == note.pid && join.detail == note.detail;
                    if let Some(at) = uncovered.iter().position(is_its_join) {
                        uncovered.remove(at);
                    }
                }
                HookEvent::Unreached
                    if escaped.len() < MOST_ESCAPES && !escaped.contains(&note.detail) =>
                {
                    escaped.push(note.detail);
                }
                _ => {}
            }
        }
        self.joined_clusters
            .extend(uncovered.into_iter().map(|join| join.detail));
        for name in self.joined_clusters.difference(&self.own_clusters) {
            debug!("the job joined a running {name} cluster");
            let escaped = &mut self.rank.status.escaped;
            escaped.push(format!("the {name} {}", rundir::JOINED_CLUSTER));
        }
    }

    /// Settles the program's status where the keeper did not give it.
    fn settle_exit_status(&mut self) -> Result<()> {
        if self.rank.status.exit_code.is_some() {
            return Ok(());
        }
        let log = std::fs::read(&self.log.path).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let is_debugged = self.rank.runs_under(Engine::Gdb);
        // cuda-gdb kills a program that has had a GPU exception, and then may have no status for it.
        let was_killed = self.keeper.is_some()
            || self.rank.status.told_to_end
            || (is_debugged && self.rank.status.first_fault_at.is_some());
        let status = match debugger::status_in(&log) {
            Some(status) => status,
            None if was_killed => ExitStatus::from_raw(libc::SIGKILL),
            None if is_debugged => bail!(
                "cuda-gdb ended before the program did. Its log is {}; `cutriage doctor` checks it",
                self.log.path.display()
            ),
            None => bail!(
                "the sanitizer never started the program on {}{}. Its own message is above; `cutriage doctor` checks the install",
                self.rank.status.host,
                quoted_last_line(&log)
            ),
        };
        self.note_exit(status);
        Ok(())
    }
}

fn quoted_last_line(log: &str) -> String {
    match log.lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => format!(" (\"{}\")", text::clip(line, 200)),
        None => String::new(),
    }
}

struct LogTail {
    path: PathBuf,
    offset: u64,
}

impl LogTail {
    fn new(path: PathBuf) -> Self {
        LogTail { path, offset: 0 }
    }

    /// When the log gained a fault, if it has since the last call.
    fn new_fault(&mut self) -> Option<f64> {
        let file = std::fs::File::open(&self.path).ok()?;
        let about = file.metadata().ok()?;
        if about.len() == self.offset {
            return None;
        }
        if about.len() < self.offset {
            self.offset = 0;
        }
        let mut bytes = vec![0; (about.len() - self.offset).min(LONGEST_READ) as usize];
        let length = file.read_at(&mut bytes, self.offset).ok()?;
        let whole_lines = match memchr::memrchr(b'\n', &bytes[..length]) {
            Some(line_end) => line_end + 1,
            None if length > LONGEST_LINE => length,
            None => 0,
        };
        self.offset += whole_lines as u64;
        if !ingest::starts_fault(&bytes[..whole_lines]) {
            return None;
        }
        let written = about.modified().unwrap_or(SystemTime::now());
        Some(os::epoch_seconds(written))
    }
}
