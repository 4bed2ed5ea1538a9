//! Our own messages and progress. They go to stderr: during a run, stdout is the program's alone.

use crate::os;
use crate::text::printable;
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::{IsTerminal, Write};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBT: Style = AnsiColor::Yellow.on_default().bold();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// Styled text for stderr. A closed stream is no reason to stop reporting to disk.
pub fn to_stderr(styled: &str) {
    let _ = anstream::stderr().lock().write_all(styled.as_bytes());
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
    let (done, wait) = std::sync::mpsc::channel::<()>();
    let result = std::thread::scope(|scope| {
        let shown = progress.clone();
        scope.spawn(move || {
            if is_watched()
                && wait.recv_timeout(std::time::Duration::from_millis(250))
                    == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
            {
                shown.set_draw_target(ProgressDrawTarget::stderr_with_hz(10));
            }
        });
        let _done = done;
        work(progress.clone())
    });
    progress.finish_and_clear();
    result
}

/// The width to wrap prose at, for a stream that is a terminal.
pub fn width(stream: impl std::os::fd::AsFd) -> Option<usize> {
    rustix::termios::tcgetwinsize(stream)
        .ok()
        .map(|size| usize::from(size.ws_col).min(120))
        .filter(|columns| *columns >= 40)
}
