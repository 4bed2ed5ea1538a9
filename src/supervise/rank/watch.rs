//! The wrapper's loop while its rank runs.

use super::Rank;
use crate::os::{self, process};
use crate::rundir::{self, Engine, RankRequest};
use crate::supervise::events::{ENDING, Event, Events};
use crate::supervise::link::{Heard, Link, News};
use crate::supervise::relay::Relay;
use crate::supervise::{debugger, dumps};
use crate::{ingest, text};
use anyhow::{Result, bail};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

const TICK: Duration = Duration::from_millis(100);
/// After we end the program ourselves, before we kill it.
const GRACE: Duration = Duration::from_secs(3);
/// For the sanitizer to write its report, once the program and all that it started are gone.
const WRITING: Duration = Duration::from_secs(120);
const DUMP_START: Duration = Duration::from_secs(3);

/// Reads what a tool adds to its log.
struct Tail {
    path: PathBuf,
    offset: u64,
}

impl Tail {
    /// When the log gained a fault, if it has since the last call.
    fn fault(&mut self) -> Option<f64> {
        let file = std::fs::File::open(&self.path).ok()?;
        let about = file
            .metadata()
            .ok()
            .filter(|about| about.len() != self.offset)?;
        self.offset = if about.len() < self.offset {
            0
        } else {
            self.offset
        };
        let mut bytes = vec![0; (about.len() - self.offset).min(4 << 20) as usize];
        let length = file.read_at(&mut bytes, self.offset).ok()?;
        let whole = memchr::memrchr(b'\n', &bytes[..length])
            .map_or(if length > 1 << 20 { length } else { 0 }, |at| at + 1);
        self.offset += whole as u64;
        ingest::starts_fault(&bytes[..whole])
            .then(|| os::epoch_seconds(about.modified().unwrap_or(SystemTime::now())))
    }
}

#[derive(Default)]
struct Watch {
    link: Option<Link>,
    /// Signals that came before the keeper did.
    waiting: Vec<i32>,
    keeper_left: Option<Instant>,
    tool_left: Option<Instant>,
    kill_at: Option<Instant>,
    /// When we asked for dumps, and how many processes heard.
    dump_asked: Option<(Instant, usize)>,
    xml_size: u64,
}

impl Rank<'_> {
    /// Returns when `tool`, which is the sanitizer, the debugger or the keeper itself, has ended.
    pub(super) fn watch(
        &mut self,
        tool: u32,
        events: &Events<Heard<News>>,
        relay: &Relay,
    ) -> Result<()> {
        let log = if self.runs_under(Engine::Gdb) {
            rundir::GDB_LOG
        } else {
            rundir::SANITIZER_LOG
        };
        let (mut watch, mut tail) = (
            Watch::default(),
            Tail {
                path: self.folder.join(log),
                offset: 0,
            },
        );
        let supervisor = self
            .plan
            .supervisor
            .as_ref()
            .filter(|supervisor| supervisor.is_here());
        let (mut next_tick, mut changed, mut saved) = (Instant::now() + TICK, true, Ok(()));
        // The keeper's last words may arrive just after the tool's end.
        while watch
            .tool_left
            .is_none_or(|left| watch.keeper_left.is_none() && left.elapsed() < 5 * TICK)
        {
            match events.next(next_tick.saturating_duration_since(Instant::now())) {
                Some(Event::Exited(..)) => watch.tool_left = Some(Instant::now()),
                Some(Event::Signal {
                    number: libc::SIGWINCH,
                    ..
                }) => relay.resize(),
                Some(Event::Signal { number, .. }) => self.forward(number, tool, &mut watch),
                Some(Event::Other(Heard::Connected(link))) => {
                    watch
                        .waiting
                        .drain(..)
                        .for_each(|signal| link.send(&signal));
                    watch.link = Some(link);
                }
                Some(Event::Other(Heard::Said(news))) => {
                    self.hear(news);
                    changed = true;
                }
                Some(Event::Other(Heard::Closed)) => watch.keeper_left = Some(Instant::now()),
                None => {}
            }
            if Instant::now() < next_tick {
                continue;
            }
            next_tick = Instant::now() + TICK;
            let fault = tail.fault().or(relay.take_fault());
            let xml_size = self
                .folder
                .join(rundir::SANITIZER_XML)
                .metadata()
                .map_or(0, |about| about.len());
            changed |= fault.is_some() && self.status.first_fault_at.is_none();
            self.status.first_fault_at = self.status.first_fault_at.or(fault);
            changed |= self.obey(
                supervisor.is_some_and(|supervisor| !supervisor.is_alive()),
                tool,
                &mut watch,
            );
            if std::mem::take(&mut changed) {
                saved = saved.and(self.save());
            }
            if fault.is_some() || std::mem::replace(&mut watch.xml_size, xml_size) != xml_size {
                let _ = rundir::append(&self.part.folder.join(rundir::ALERTS))
                    .and_then(|mut alerts| alerts.write_all(b"!"));
            }
            if watch
                .keeper_left
                .is_some_and(|left| left.elapsed() > WRITING)
            {
                process::signal_group(tool, libc::SIGKILL);
            }
        }
        self.status.first_fault_at = self.status.first_fault_at.or(tail.fault());
        saved.and(self.conclude(&watch, &tail))
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Injected(injected) => self.status.injected = injected,
            News::NotStarted { code, message } => {
                (self.status.exit_code, self.status.not_started) = (Some(code), Some(message))
            }
            News::Process(pid) => self.pids.push(pid),
            News::Python(path) => self.note_python(Some(path)),
            News::Escaped(process) => self
                .status
                .escaped
                .extend((self.status.escaped.len() < 8).then_some(process)),
            News::Exited(status) => self.note_exit(ExitStatus::from_raw(status)),
            News::Leftovers(processes) => {
                self.status.leftovers = if self.ended { Vec::new() } else { processes }
            }
        }
    }

    fn forward(&mut self, signal: i32, tool: u32, watch: &mut Watch) {
        self.ended |= ENDING.contains(&signal);
        if let Some(link) = &watch.link {
            link.send(&signal);
        } else if self.runs_under(Engine::Gdb) {
            let programs: Vec<_> = process::descendants(tool)
                .into_iter()
                .filter(|child| child.parent == tool)
                .collect();
            process::signal_all(&programs, signal);
            process::signal_all(
                process::Process::read(tool)
                    .iter()
                    .filter(|_| programs.is_empty() && self.ended),
                libc::SIGTERM,
            );
        } else {
            watch.waiting.push(signal);
        }
    }

    /// Does what the supervisor asks, or ends the rank if the supervisor has died. Returns whether the status changed.
    fn obey(&mut self, orphaned: bool, tool: u32, watch: &mut Watch) -> bool {
        let takes_requests = self.plan.spans_nodes || self.plan.engine == Engine::Coredump;
        // Opening the folder makes an NFS client look again for a file that it had found missing.
        let request = takes_requests
            .then(|| {
                std::fs::read_dir(&self.part.folder)
                    .ok()
                    .and(rundir::read_json(&self.part.folder.join(rundir::REQUEST)).ok())
            })
            .flatten();
        let ending = if let Some(RankRequest::End(signal)) = request {
            Some(signal)
        } else {
            orphaned.then_some(libc::SIGTERM)
        };
        if let Some(signal) = ending.filter(|_| watch.kill_at.is_none()) {
            watch.kill_at = Some(Instant::now() + GRACE);
            if !self.ended {
                self.forward(signal, tool, watch);
            }
        }
        if watch.kill_at.is_some_and(|at| Instant::now() > at) {
            self.forward(libc::SIGKILL, tool, watch);
        }
        if request != Some(RankRequest::Dump) || self.status.dump_answered {
            return false;
        }
        let (asked, listening) = *watch
            .dump_asked
            .get_or_insert_with(|| (Instant::now(), dumps::request(&self.folder)));
        self.status.dump_answered =
            rundir::dumps(&self.folder).len() >= listening || asked.elapsed() > DUMP_START;
        self.status.dump_answered
    }

    /// Settles the program's status where the keeper did not give it.
    fn conclude(&mut self, watch: &Watch, tail: &Tail) -> Result<()> {
        if self.status.exit_code.is_some() {
            return Ok(());
        }
        let log = std::fs::read(&tail.path).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let status = match debugger::status_in(&log) {
            Some(status) => status,
            None if watch.link.is_some() || self.ended => ExitStatus::from_raw(libc::SIGKILL),
            None if self.runs_under(Engine::Gdb) => bail!(
                "cuda-gdb ended before the program did. Its log is {}; `cutriage doctor` checks it",
                tail.path.display()
            ),
            None => {
                let last = log
                    .lines()
                    .rfind(|line| !line.trim().is_empty())
                    .map(|line| format!(" (\"{}\")", text::clip(line, 200)));
                bail!(
                    "the sanitizer never started the program on {}{}. Its own message is above; `cutriage doctor` checks the install",
                    self.status.host,
                    last.unwrap_or_default()
                )
            }
        };
        self.note_exit(status);
        Ok(())
    }
}
