//! Pseudo-terminals, so that a job whose output we read still sees a terminal.

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::{OptionalActions, OutputModes};
use rustix::{pty, termios};
use std::os::fd::{AsFd, OwnedFd};

pub struct PseudoTerminal {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
}

/// A new terminal that is set up like `real`.
pub fn open_like(real: impl AsFd) -> std::io::Result<PseudoTerminal> {
    let reader = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&reader)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let writer = rustix::fs::open(pty::ptsname(&reader, Vec::new())?, flags, Mode::empty())?;
    let mut modes = termios::tcgetattr(&real)?;
    // The real terminal turns LF into CRLF; doing it here as well would double the CR.
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&writer, OptionalActions::Now, &modes)?;
    copy_size(&real, &reader);
    Ok(PseudoTerminal { reader, writer })
}

pub fn copy_size(from: impl AsFd, to: impl AsFd) {
    if let Ok(size) = termios::tcgetwinsize(from) {
        let _ = termios::tcsetwinsize(to, size);
    }
}

/// Whether a keyboard can send this process signals.
pub fn is_controlled() -> bool {
    std::fs::File::open("/dev/tty").is_ok()
}
