//! The keeper runs under the sanitizer, as the program's parent. It gives the program back its signals
//! and its process group, and tells the wrapper what the sanitizer hides: above all, the true exit status.

use super::events::{CaughtSignal, ENDING, Event, Events};
use super::known_processes::Leftovers;
use super::link::{KeeperMessage, KeeperSocket, LinkEvent, WrapperMessage};
use super::tree_watch::{Oversight, TreeWatch};
use super::{debug_log, events, link};
use crate::base::exit::NotStarted;
use crate::base::os;
use crate::base::os::process::Process;
use crate::base::os::{process, raw};
use crate::rundir::Plan;
use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use tracing::debug;

/// The hidden command: `cutriage __keep ORDERS PROGRAM...`, with `KeeperOrders` as JSON.
pub const COMMAND: &str = "__keep";
/// How long a daemon may outlive the program. The sanitizer would wait for it for ever.
const DAEMON_GRACE: Duration = Duration::from_secs(5);
/// The same, when the program was told to end.
const SHORT_GRACE: Duration = Duration::from_millis(300);
/// How often we look whether what the program left has stopped.
const STOPPING_LOOKS: Duration = Duration::from_millis(100);
const KILL_AFTER_TERM: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER_TERM: Duration = Duration::from_secs(5);
/// How long the wrapper's signal waits to see whether it was sent to the whole group or tree.
const FORWARD_DELAY: Duration = Duration::from_millis(60);
/// A signal that reached us this long before the wrapper spoke of it is still the same one.
const SAME_SIGNAL: Duration = Duration::from_millis(480);
/// Looks at the job's processes start this often, and slow down as it runs.
const FIRST_LOOKS: Duration = Duration::from_millis(50);
const LATER_LOOKS: Duration = Duration::from_secs(1);

/// The process group of the program and its keeper.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramGroup {
    /// The wrapper's, which is the one that the program would have had.
    Wrappers(u32),
    /// A new one, so that the wrapper can hold back a launcher's signal while it takes the stacks.
    Apart,
}

/// What the wrapper knows, and the keeper cannot find out from under the sanitizer.
#[derive(Serialize, Deserialize)]
struct KeeperOrders {
    socket: String,
    group: ProgramGroup,
    /// The shielded signals that the program would have inherited as ignored.
    ignored: Vec<i32>,
    /// What a program that ended by itself has left running goes on.
    lets_leftovers_run: bool,
}

/// The words that start a keeper for `program`, called from the wrapper.
pub fn words(
    socket: String,
    group: ProgramGroup,
    plan: &Plan,
    program: &[OsString],
) -> Result<Vec<OsString>> {
    let mut ignored = raw::SHIELDED.to_vec();
    ignored.retain(|signal| raw::is_ignored(*signal));
    let orders = KeeperOrders {
        socket,
        group,
        ignored,
        lets_leftovers_run: plan.is_watch,
    };
    let mut words = vec![
        os::own_path()?.into(),
        COMMAND.into(),
        serde_json::to_string(&orders)?.into(),
    ];
    words.extend_from_slice(program);
    Ok(words)
}

pub fn run(arguments: &[OsString]) -> Result<i32> {
    let [orders, program @ ..] = arguments else {
        bail!("{COMMAND} is for cutriage's own use")
    };
    let orders: KeeperOrders = serde_json::from_slice(orders.as_encoded_bytes())
        .with_context(|| format!("{COMMAND} is for cutriage's own use"))?;
    let name = program.first().context("there is no program to run")?;
    for signal in raw::SHIELDED {
        if !orders.ignored.contains(&signal) {
            raw::restore_default(signal);
        }
    }
    let events = Events::catching(&raw::SHIELDED)?;
    // The sanitizer stays behind in a group of its own, where a launcher's KILL does not reach it.
    let group = match orders.group {
        ProgramGroup::Wrappers(group) => Pid::from_raw(group as i32),
        ProgramGroup::Apart => None,
    };
    let _ = rustix::process::setpgid(None, group);
    let socket = link::connect(&orders.socket, events.sender.clone())
        .context("the rank's wrapper cannot be reached from under the sanitizer")?;
    send_debug_log_to_wrapper(socket.clone());

    let injected = process::is_injected(std::process::id()) == Some(true);
    socket.send(&KeeperMessage::Injected(injected));
    let oversight = if injected {
        Oversight::Sanitizer
    } else {
        Oversight::None
    };
    let mut tree = TreeWatch::start(&socket, oversight);
    process::adopt_orphans();
    let setup = raw::Setup {
        when_orphaned: Some(Signal::KILL),
        ..raw::Setup::default()
    };
    let pid = match events.start(setup.apply(&events::command(program))) {
        Ok(pid) => pid,
        Err(error) => {
            debug!("the program could not be started: {error}");
            let NotStarted { code, message } = NotStarted::new(name, &error);
            socket.send(&KeeperMessage::NotStarted { code, message });
            return Ok(code);
        }
    };
    debug!(pid, injected, "started the program");
    tree.note_process(pid);
    let keeper = Keeper {
        program: pid,
        group: orders.group,
        lets_leftovers_run: orders.lets_leftovers_run,
        events,
        socket,
        tree,
        signalled_at: HashMap::new(),
        to_forward: Vec::new(),
        was_told_to_end: false,
        stopping: None,
        program_has_ended: false,
    };
    Ok(keeper.keep())
}

fn send_debug_log_to_wrapper(socket: KeeperSocket) {
    debug_log::show_through(move |line| socket.send(&KeeperMessage::DebugLine(line.into())));
}

/// A signal that the wrapper got, and that the program may not have.
struct SignalToForward {
    number: i32,
    asked_at: Instant,
}

/// A signal from outside that asked the program to stop.
struct Stopping {
    signal: i32,
    /// It went to the program's whole process group.
    reached_group: bool,
    /// The orphans that we have passed it on to.
    told: HashSet<u32>,
}

impl Stopping {
    fn new(signal: i32, reached_group: bool) -> Option<Stopping> {
        ENDING.contains(&signal).then(|| Stopping {
            signal,
            reached_group,
            told: HashSet::new(),
        })
    }

    /// A script dies of the signal at once, while the Python that it started still saves its checkpoint. So what
    /// the program left gets the signal too, and its time. Returns whether any of that is still running.
    fn goes_on_among(&mut self, living: &[Process]) -> bool {
        let Some(me) = Process::read(std::process::id()) else {
            return false;
        };
        let mut goes_on = false;
        for orphan in living.iter().filter(|process| process.parent == me.pid) {
            let is_a_daemon = orphan.session != me.session;
            // `&` and nohup leave the other signals ignored. TERM may be ignored just to protect a checkpoint.
            let is_deaf = self.signal != libc::SIGTERM && orphan.ignores(self.signal);
            if is_a_daemon || is_deaf {
                continue;
            }
            goes_on = true;
            let has_it = self.reached_group && orphan.group == me.group;
            if !has_it && self.told.insert(orphan.pid) {
                debug!("passing the signal on to the orphan {}", orphan.label());
                process::signal(orphan.pid, self.signal);
            }
        }
        goes_on
    }
}

struct Keeper {
    program: u32,
    group: ProgramGroup,
    lets_leftovers_run: bool,
    events: Events<LinkEvent<WrapperMessage>>,
    socket: KeeperSocket,
    tree: TreeWatch,
    /// When each signal last reached us directly.
    signalled_at: HashMap<i32, Instant>,
    to_forward: Vec<SignalToForward>,
    was_told_to_end: bool,
    stopping: Option<Stopping>,
    program_has_ended: bool,
}

impl Keeper {
    /// Returns the program's exit code, once all that it started is gone too.
    fn keep(mut self) -> i32 {
        let status = self.wait_for_program();
        debug!("the program ended: {status}");
        self.program_has_ended = true;
        self.socket.send(&KeeperMessage::Exited(status.into_raw()));
        self.end_leftovers();
        os::shell_code(status)
    }

    fn wait_for_program(&mut self) -> ExitStatus {
        let started = Instant::now();
        let mut next_look = started + FIRST_LOOKS;
        loop {
            let patience = next_look.saturating_duration_since(Instant::now());
            if let Some(status) = self.handle_next_event(patience) {
                return status;
            }
            if Instant::now() >= next_look {
                let living = process::reap_orphans(Some(self.program));
                self.tree.look(self.program, &living);
                let pause = (started.elapsed() / 10).clamp(FIRST_LOOKS, LATER_LOOKS);
                next_look = Instant::now() + pause;
            }
        }
    }

    /// Returns the program's status, if that was the event.
    fn handle_next_event(&mut self, mut patience: Duration) -> Option<ExitStatus> {
        if !self.to_forward.is_empty() {
            patience = FORWARD_DELAY / 4;
        }
        match self.events.next(patience) {
            Some(Event::Exited(_, status)) => return Some(status),
            Some(Event::Signal(signal)) => self.note_signal(signal),
            Some(Event::Other(event)) => self.handle_link_event(event),
            None => {}
        }
        self.forward_signals();
        None
    }

    fn note_signal(&mut self, signal: CaughtSignal) {
        debug!("got {}", os::signal_name(signal.number));
        self.was_told_to_end |= ENDING.contains(&signal.number);
        self.signalled_at.insert(signal.number, Instant::now());
        // After a script's own `kill 0`, nobody would come to end what survives it.
        let is_the_jobs_own = signal.sender.is_some_and(|pid| self.tree.has_seen(pid));
        if !is_the_jobs_own && self.stopping.is_none() {
            self.stopping = Stopping::new(signal.number, true);
        }
    }

    fn handle_link_event(&mut self, event: LinkEvent<WrapperMessage>) {
        match event {
            LinkEvent::Message(WrapperMessage::Signal(libc::SIGKILL)) | LinkEvent::Closed => {
                self.was_told_to_end = true;
                self.stopping = None;
                process::signal_all(&process::descendants(std::process::id()), libc::SIGKILL);
            }
            LinkEvent::Message(WrapperMessage::Signal(number)) => {
                self.was_told_to_end |= ENDING.contains(&number);
                self.to_forward.push(SignalToForward {
                    number,
                    asked_at: Instant::now(),
                });
            }
            LinkEvent::Connected(_) => {}
        }
    }

    fn forward_signals(&mut self) {
        let is_due = |signal: &mut SignalToForward| signal.asked_at.elapsed() > FORWARD_DELAY;
        for signal in self.to_forward.extract_if(.., is_due) {
            let name = os::signal_name(signal.number);
            // We share the program's group, so if we got the signal too, so did it.
            match self.signalled_at.remove(&signal.number) {
                Some(at) if at + SAME_SIGNAL >= signal.asked_at => {
                    debug!("the program has had {name} already");
                }
                // The launcher would have sent it to the whole group.
                _ if self.group == ProgramGroup::Apart => {
                    debug!("passing {name} on to the program's group");
                    process::signal_group(process::own_group(), signal.number);
                }
                _ => {
                    debug!("passing {name} on to the program");
                    if !self.program_has_ended {
                        process::signal(self.program, signal.number);
                    }
                    self.stopping = Stopping::new(signal.number, false).or(self.stopping.take());
                }
            }
        }
    }

    fn end_leftovers(&mut self) {
        let mut since = Instant::now();
        let mut leftovers = Leftovers::default();
        let mut told = HashSet::new();
        loop {
            let living = process::reap_orphans(None);
            if living.is_empty() {
                return;
            }
            self.tree.look(self.program, &living);
            if let Some(stopping) = &mut self.stopping
                && stopping.goes_on_among(&living)
            {
                self.handle_next_event(STOPPING_LOOKS);
                since = Instant::now();
                continue;
            }
            // The signal that ended the program may reach us a moment after its status.
            if self.lets_leftovers_run && !self.was_told_to_end && since.elapsed() > SHORT_GRACE {
                return;
            }
            let grace = if self.was_told_to_end {
                SHORT_GRACE
            } else {
                DAEMON_GRACE
            };
            if since.elapsed() > grace {
                let mut untold = living.clone();
                untold.retain(|process| told.insert(process.pid));
                self.ask_to_end(&untold, &mut leftovers);
            }
            if since.elapsed() > grace + KILL_AFTER_TERM {
                process::signal_all(&living, libc::SIGKILL);
            }
            if since.elapsed() > grace + GIVE_UP_AFTER_TERM {
                return;
            }
            self.handle_next_event(Duration::from_millis(20));
        }
    }

    fn ask_to_end(&self, processes: &[Process], leftovers: &mut Leftovers) {
        if processes.is_empty() {
            return;
        }
        debug!("ending the leftovers {:?}", process::labels(processes));
        for process in processes {
            leftovers.add(process);
        }
        self.socket
            .send(&KeeperMessage::Leftovers(leftovers.clone()));
        process::signal_all(processes, libc::SIGTERM);
    }
}
