//! Our own messages and progress. They go to stderr: during a run, stdout is the program's alone.

use super::os;
use super::text::printable;
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::{IsTerminal, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBT: Style = AnsiColor::Yellow.on_default().bold();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// How long a message waits for a stalled reader when we must be on our way.
const SHORT_WAIT: Duration = Duration::from_millis(500);

/// How long the reader of stderr may keep us waiting. Until something limits it, for ever.
struct ReaderPatience {
    deadline: Option<Instant>,
    was_signalled: bool,
    /// Disconnects when the message that we last gave up on has been written.
    stalled_write: Option<Receiver<()>>,
}

static PATIENCE: Mutex<ReaderPatience> = Mutex::new(ReaderPatience {
    deadline: None,
    was_signalled: false,
    stalled_write: None,
});

fn patience() -> MutexGuard<'static, ReaderPatience> {
    PATIENCE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// After `deadline`, a reader that has stalled misses our messages rather than hold us up.
pub fn wait_for_reader_until(deadline: Option<Instant>) {
    patience().deadline = deadline;
}

/// The same from now on, because a signal has asked us to end.
pub fn stop_waiting_for_reader() {
    patience().was_signalled = true;
}

impl ReaderPatience {
    fn has_run_out(&self) -> bool {
        self.was_signalled || self.deadline.is_some_and(|at| Instant::now() >= at)
    }

    fn reader_is_still_stalled(&self) -> bool {
        match &self.stalled_write {
            Some(write) => write.try_recv() == Err(TryRecvError::Empty),
            None => false,
        }
    }
}

/// Styled text for stderr. A closed or stalled stream is no reason to stop reporting to disk.
pub fn to_stderr(styled: &str) {
    if patience().reader_is_still_stalled() {
        return;
    }
    let write = |text: &str| {
        let _ = anstream::stderr().lock().write_all(text.as_bytes());
    };
    // A write cannot be given up, but a thread that is stuck in one can be left behind.
    let (writing, written) = mpsc::channel::<()>();
    let text = styled.to_owned();
    let thread = std::thread::Builder::new().spawn(move || {
        write(&text);
        drop(writing);
    });
    if thread.is_err() {
        return write(styled);
    }
    while written.recv_timeout(SHORT_WAIT) == Err(RecvTimeoutError::Timeout) {
        let mut patience = patience();
        if patience.has_run_out() {
            patience.stalled_write = Some(written);
            return;
        }
    }
}

/// Styled text for stdout. A reader that has seen enough, such as `head`, is no error.
pub fn to_stdout(styled: &str) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    match out.write_all(styled.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

fn labelled(style: Style, label: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    to_stderr(&format!(
        "{style}cutriage:{label}{style:#} {}\n",
        lines.join("\n")
    ));
}

pub fn say(message: impl AsRef<str>) {
    labelled(BOLD, "", message.as_ref());
}

pub fn warn(message: impl AsRef<str>) {
    labelled(DOUBT, " warning:", message.as_ref());
}

pub fn error(error: &anyhow::Error) {
    labelled(BAD, " error:", &format!("{error:#}"));
}

pub fn announce_fault(message: &str) {
    to_stderr("\n");
    labelled(BAD, " FAULT", message);
}

/// Whether there is someone to draw progress bars for.
pub fn is_watched() -> bool {
    std::io::stderr().is_terminal()
        && os::variable("CI").is_none()
        && os::variable("TERM").is_some_and(|term| term != "dumb")
}

pub fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("a built-in template is valid")
        .progress_chars("=> ")
}

pub fn bar(template: &str, length: u64) -> ProgressBar {
    let target = if is_watched() {
        ProgressDrawTarget::stderr_with_hz(10)
    } else {
        ProgressDrawTarget::hidden()
    };
    ProgressBar::with_draw_target(Some(length), target).with_style(style(template))
}

/// Counts the bytes that `work` reads, and shows them only if that takes a while.
pub fn with_reading_bar<T>(work: impl FnOnce(ProgressBar) -> T) -> T {
    let progress = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden())
        .with_style(style("reading [{bar:30}] {bytes} of {total_bytes}"));
    let (working, finished) = mpsc::channel::<()>();
    let result = std::thread::scope(|scope| {
        let shown = progress.clone();
        scope.spawn(move || {
            let delay = Duration::from_millis(250);
            if is_watched() && finished.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
                shown.set_draw_target(ProgressDrawTarget::stderr_with_hz(10));
            }
        });
        let _working = working;
        work(progress.clone())
    });
    progress.finish_and_clear();
    result
}

/// The width to wrap prose at, for a stream that is a terminal.
pub fn width(stream: impl std::os::fd::AsFd) -> Option<usize> {
    let columns = usize::from(rustix::termios::tcgetwinsize(stream).ok()?.ws_col);
    if columns < 40 {
        return None;
    }
    Some(columns.min(120))
}
