//! One queue for all that a supervising loop waits on, signals included.

use crate::base::exit::NotStarted;
use crate::base::os::raw;
use crate::base::{console, os};
use anyhow::{Context, Result};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

/// The signals that ask a job to end.
pub const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// `timeout` and some shells send one signal twice, this close together.
const SENT_TWICE: Duration = Duration::from_millis(25);
/// A scheduler signals every process of a job, and our parent may pass its own copy on within this time.
const PASSED_ON: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct CaughtSignal {
    pub number: i32,
    /// The terminal sends a key's signal to its whole foreground group.
    pub from_keyboard: bool,
    /// The process that sent it, if one did.
    pub sender: Option<u32>,
    pub at: Instant,
}

pub enum Event<T> {
    Signal(CaughtSignal),
    /// The child with this pid has ended.
    Exited(u32, ExitStatus),
    Other(T),
}

pub struct Events<T> {
    pub sender: mpsc::Sender<Event<T>>,
    receiver: mpsc::Receiver<Event<T>>,
    first_ending: Arc<OnceLock<i32>>,
}

impl<T: Send + 'static> Events<T> {
    /// Catches `signals`, except any that we inherited as ignored: `nohup` must keep working.
    pub fn catching(signals: &[i32]) -> Result<Self> {
        let mut wanted = signals.to_vec();
        wanted.retain(|signal| !raw::is_ignored(*signal));
        let mut caught = SignalsInfo::<WithOrigin>::new(wanted).context("cannot catch signals")?;
        let (sender, receiver) = mpsc::channel();
        let queue = sender.clone();
        let first_ending = Arc::new(OnceLock::new());
        let noted = Arc::clone(&first_ending);
        std::thread::spawn(move || {
            for origin in caught.forever() {
                let number = origin.signal;
                if ENDING.contains(&number) {
                    noted.get_or_init(|| number);
                    // The loop that should read this event may be stuck in a message of its own.
                    console::stop_waiting_for_reader();
                }
                let _ = queue.send(Event::Signal(CaughtSignal {
                    number,
                    from_keyboard: origin.cause == Cause::Kernel && number != libc::SIGHUP,
                    sender: origin.process.map(|process| process.pid as u32),
                    at: Instant::now(),
                }));
            }
        });
        Ok(Events {
            sender,
            receiver,
            first_ending,
        })
    }

    /// The first signal that asked us to end, whether or not its event has been read.
    pub fn first_ending_signal(&self) -> Option<i32> {
        self.first_ending.get().copied()
    }

    /// Starts a child, whose end will be an event, and returns its pid. This takes the
    /// expression so that our copies of the child's pipes close with it.
    pub fn start(&self, command: duct::Expression) -> std::io::Result<u32> {
        let handle = command.unchecked().start()?;
        let pid = handle.pids()[0];
        let queue = self.sender.clone();
        std::thread::spawn(move || {
            let status = match handle.wait() {
                Ok(output) => output.status,
                Err(_) => ExitStatus::from_raw(libc::SIGKILL),
            };
            let _ = queue.send(Event::Exited(pid, status));
        });
        Ok(pid)
    }

    pub fn next(&self, patience: Duration) -> Option<Event<T>> {
        self.receiver.recv_timeout(patience).ok()
    }
}

/// A command from its words.
pub fn command(words: &[std::ffi::OsString]) -> duct::Expression {
    duct::cmd(&words[0], &words[1..])
}

/// The same, for a command that this process is to become.
pub fn std_command(words: &[std::ffi::OsString]) -> std::process::Command {
    let mut command = std::process::Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Replaces this process with `command`, and returns only if that cannot be started.
pub fn become_program(mut command: std::process::Command) -> NotStarted {
    raw::Setup::default().apply_to(&mut command);
    let error = command.exec();
    NotStarted::new(command.get_program(), &error)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCount {
    First,
    /// The first one again.
    Copy,
    /// Or any later one.
    Second,
}

/// Counts the signals that ask cutriage to stop. The first gives the job its time, and the second ends it,
/// so one signal that arrives by two ways must not count twice. It keeps when the first came by each way.
#[derive(Default)]
pub struct StopSignals {
    from_parent: Option<Instant>,
    from_elsewhere: Option<Instant>,
}

impl StopSignals {
    pub fn count(&mut self, signal: CaughtSignal) -> StopCount {
        let is_from_parent = signal.sender == Some(std::os::unix::process::parent_id());
        let (same_way, other_way) = if is_from_parent {
            (&mut self.from_parent, self.from_elsewhere)
        } else {
            (&mut self.from_elsewhere, self.from_parent)
        };
        let count = match (*same_way, other_way) {
            (None, None) => StopCount::First,
            (Some(first), _) if signal.at - first <= SENT_TWICE => StopCount::Copy,
            (None, Some(first)) if signal.at - first <= PASSED_ON => StopCount::Copy,
            _ => StopCount::Second,
        };
        same_way.get_or_insert(signal.at);
        count
    }
}

/// What to say at the first signal. `jobs` is such as `the job`.
pub fn waiting_message(signal: CaughtSignal, jobs: &str) -> String {
    let name = os::signal_name(signal.number);
    let again = if signal.from_keyboard {
        "Ctrl-C again, or any second signal,"
    } else {
        "A second signal"
    };
    format!("{name}: waiting for {jobs} to stop. {again} ends {jobs} at once.")
}

#[cfg(test)]
mod tests {
    use super::StopCount::{Copy, First, Second};
    use super::*;

    const PARENT: bool = true;
    const OTHER: bool = false;

    /// Each arrival is who sent it, and after how many milliseconds.
    fn counts(arrivals: &[(bool, u64)]) -> Vec<StopCount> {
        let start = Instant::now();
        let mut signals = StopSignals::default();
        let count = |&(is_from_parent, after): &(bool, u64)| {
            signals.count(CaughtSignal {
                number: libc::SIGTERM,
                from_keyboard: false,
                sender: is_from_parent.then(std::os::unix::process::parent_id),
                at: start + Duration::from_millis(after),
            })
        };
        arrivals.iter().map(count).collect()
    }

    #[test]
    fn a_signal_that_is_sent_twice_at_once_counts_once() {
        assert_eq!(
            counts(&[(PARENT, 0), (PARENT, 1), (PARENT, 100)]),
            [First, Copy, Second]
        );
    }

    #[test]
    fn a_signal_that_our_parent_also_passes_on_counts_once() {
        assert_eq!(
            counts(&[(OTHER, 0), (PARENT, 300), (PARENT, 600)]),
            [First, Copy, Second]
        );
        assert_eq!(counts(&[(PARENT, 0), (OTHER, 300)]), [First, Copy]);
    }

    #[test]
    fn a_later_signal_is_the_second_whoever_sends_it() {
        assert_eq!(counts(&[(OTHER, 0), (PARENT, 2000)]), [First, Second]);
        assert_eq!(counts(&[(OTHER, 0), (OTHER, 100)]), [First, Second]);
    }
}
