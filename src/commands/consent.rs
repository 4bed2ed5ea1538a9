//! Asking before a rerun that may destroy the user's files.

use crate::base::console;
use rustix::event::{PollFd, PollFlags, Timespec};
use std::io::IsTerminal;

const BETWEEN_LOOKS: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// Warns, and returns whether to go on. With nobody at a terminal to ask, it does.
pub fn to_unguarded_rerun(why: &str, was_signalled: impl Fn() -> bool) -> bool {
    console::warn(format!(
        "running the job may overwrite its checkpoints and other files. cutriage cannot keep them safe, since {why}."
    ));
    let input = std::io::stdin();
    // A job in the background would be stopped for reading its terminal.
    let has_keyboard = rustix::termios::tcgetpgrp(&input) == Ok(rustix::process::getpgrp());
    if !has_keyboard || !std::io::stderr().is_terminal() {
        return true;
    }
    console::to_stderr("Run it all the same? [y/N] ");
    while !was_signalled() {
        let mut waited_for = [PollFd::new(&input, PollFlags::IN)];
        if rustix::event::poll(&mut waited_for, Some(&BETWEEN_LOOKS)).is_ok_and(|ready| ready > 0) {
            let mut answer = String::new();
            let was_read = input.read_line(&mut answer).is_ok();
            return was_read && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
        }
    }
    false
}
