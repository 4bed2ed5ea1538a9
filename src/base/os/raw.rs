//! Signal dispositions and hooks between fork and exec, which no safe interface offers.
#![allow(unsafe_code)]

use rustix::process;
use rustix::process::Signal;
use std::ffi::{CString, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The signals that end the sanitizer before it has finished its log.
pub const SHIELDED: [i32; 6] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

/// Rust ignores SIGPIPE before `main`, and gives children the default, whatever we inherited.
static INHERITED_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls this before Rust's runtime starts, and it only reads a disposition.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember_sigpipe;

extern "C" fn remember_sigpipe() {
    INHERITED_IGNORED_SIGPIPE.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
}

fn restore_inherited_sigpipe() {
    if INHERITED_IGNORED_SIGPIPE.load(Ordering::Relaxed) {
        ignore(libc::SIGPIPE);
    } else {
        restore_default(libc::SIGPIPE);
    }
}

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

fn ignore(signal: i32) {
    // SAFETY: this disposition runs no code of ours, and signal() may be called after fork.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub fn restore_default(signal: i32) {
    // SAFETY: as for `ignore`.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Makes a write past `ulimit -f` fail, where it would kill us. Unlike an ignored signal, a handler is not inherited.
pub fn outlive_the_file_size_limit() {
    if !is_ignored(libc::SIGXFSZ) {
        let _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::new(AtomicBool::new(false)));
    }
}

/// Takes the signal's default action, then puts our handler back if we are still alive.
pub fn raise_with_default_action(signal: i32) {
    let ours = action(signal);
    restore_default(signal);
    // SAFETY: `ours` is what the kernel held a moment ago.
    unsafe {
        libc::raise(signal);
        libc::sigaction(signal, &ours, std::ptr::null_mut());
    }
}

/// Also a real-time one, which rustix has no name for.
pub fn send_any_signal(pid: u32, signal: i32) {
    // SAFETY: kill() touches no memory of ours.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// What a child does to itself before exec. It also gets SIGPIPE as we inherited it.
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
            self.clone().apply_to(command);
            Ok(())
        })
    }

    pub fn apply_to(self, command: &mut std::process::Command) {
        // SAFETY: the hook makes only system calls that are safe after fork, and does not allocate.
        unsafe { command.pre_exec(move || self.perform()) };
    }

    fn perform(&self) -> std::io::Result<()> {
        restore_inherited_sigpipe();
        for signal in &self.ignore {
            ignore(*signal);
        }
        if self.own_session {
            process::setsid()?;
        }
        if self.when_orphaned.is_some() {
            process::set_parent_process_death_signal(self.when_orphaned)?;
        }
        Ok(())
    }
}

fn c_strings(words: &[OsString]) -> Option<Vec<CString>> {
    let convert = |word: &OsString| CString::new(word.as_bytes()).ok();
    words.iter().map(convert).collect()
}

fn null_terminated(strings: &[CString]) -> Vec<*const c_char> {
    let mut pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
    pointers.push(std::ptr::null());
    pointers
}

/// Becomes the program at `path` without passing through any library's `execve`. Returns if that fails.
pub fn exec_directly(path: &Path, arguments: &[OsString], environment: &[OsString]) -> Option<()> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    let arguments = c_strings(arguments)?;
    let environment = c_strings(environment)?;
    restore_inherited_sigpipe();
    // SAFETY: both lists end in a null pointer, and their strings outlive the call.
    unsafe {
        libc::syscall(
            libc::SYS_execve,
            path.as_ptr(),
            null_terminated(&arguments).as_ptr(),
            null_terminated(&environment).as_ptr(),
        )
    };
    None
}
