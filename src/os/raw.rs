//! Signal dispositions and hooks between fork and exec, which no safe interface offers.
#![allow(unsafe_code)]

use rustix::process::{self, Signal};
use std::os::unix::process::CommandExt;

/// The signals that end the sanitizer before it has finished its log.
pub const SHIELDED: [i32; 6] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

fn action(signal: i32) -> libc::sigaction {
    // SAFETY: all zeros is a valid sigaction, and with no new action the call only reads.
    unsafe {
        let mut current = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current
    }
}

pub fn is_ignored(signal: i32) -> bool {
    action(signal).sa_sigaction == libc::SIG_IGN
}

pub fn set_ignored(signal: i32, ignored: bool) {
    // SAFETY: neither disposition runs code of ours, and signal() may be called after fork.
    unsafe {
        libc::signal(
            signal,
            if ignored {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
}

/// Takes the signal's default action, then puts our handler back if we are still alive.
pub fn raise_with_default_action(signal: i32) {
    let ours = action(signal);
    set_ignored(signal, false);
    // SAFETY: `ours` is what the kernel held a moment ago.
    unsafe {
        libc::raise(signal);
        libc::sigaction(signal, &ours, std::ptr::null_mut());
    }
}

/// What a child does to itself before exec.
#[derive(Clone, Default)]
pub struct Setup {
    pub ignore: Vec<i32>,
    pub own_session: bool,
    /// Sent to the child when the thread that started it ends.
    pub when_orphaned: Option<Signal>,
}

impl Setup {
    /// This also makes the standard library fork: the sanitizer of CUDA 12.1 loses a child of posix_spawn.
    pub fn apply(self, command: &duct::Expression) -> duct::Expression {
        command.before_spawn(move |command| {
            let setup = self.clone();
            let hook = move || {
                setup
                    .ignore
                    .iter()
                    .for_each(|signal| set_ignored(*signal, true));
                if setup.own_session {
                    process::setsid()?;
                }
                Ok(process::set_parent_process_death_signal(
                    setup.when_orphaned,
                )?)
            };
            // SAFETY: the hook makes only system calls that are safe after fork, and does not allocate.
            unsafe { command.pre_exec(hook) };
            Ok(())
        })
    }
}
