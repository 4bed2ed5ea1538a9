//! A command that a test has started, and its time limit.

use super::done::Done;
use super::processes;
use std::io::Read;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{
    Receiver, RecvTimeoutError, Sender, {self},
};
use std::thread::{
    JoinHandle, {self},
};
use std::time::{Duration, Instant};

/// How long the output may stay open once the processes have been killed.
const LAST_OUTPUT: Duration = Duration::from_secs(10);

/// Used like a `Child`. When its time is up, it and all else in its sandbox are killed, whatever the test is
/// waiting for, and `finish` fails the test.
pub struct Running {
    child: Child,
    line: String,
    limit: Duration,
    started: Instant,
    /// Dropping this calls the watchdog off.
    keep_watching: Sender<()>,
    /// Gives true if the time ran out.
    watchdog: JoinHandle<bool>,
}

impl Running {
    pub(super) fn spawn(command: &mut Command, sandbox: &Path, limit: Duration) -> Running {
        let child = command.spawn().unwrap();
        let line = command.get_args().last().unwrap_or(command.get_program());
        let (keep_watching, called_off) = mpsc::channel();
        let pid = child.id();
        let sandbox = sandbox.to_owned();
        Running {
            child,
            line: line.to_string_lossy().into_owned(),
            limit,
            started: Instant::now(),
            keep_watching,
            watchdog: thread::spawn(move || watch(pid, sandbox, limit, called_off)),
        }
    }
}

impl Deref for Running {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

fn watch(pid: u32, sandbox: PathBuf, limit: Duration, called_off: Receiver<()>) -> bool {
    if called_off.recv_timeout(limit) != Err(RecvTimeoutError::Timeout) {
        return false;
    }
    let mut pids = processes::marked_with(&sandbox);
    // A test that has waited for the child itself has freed its id for someone else's process.
    if is_our_child(pid) {
        pids.push(pid);
    }
    processes::kill_with_relatives(pids);
    true
}

fn is_our_child(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.ppid as u32 == std::process::id())
}

/// Waits until the command has ended and its output is closed. Nothing reads that output before this is called.
#[track_caller]
pub fn finish(mut running: Running) -> Done {
    drop(running.child.stdin.take());
    let stdout = read_in_background(running.child.stdout.take());
    let stderr = read_in_background(running.child.stderr.take());
    let deadline = Instant::now().max(running.started + running.limit) + LAST_OUTPUT;
    let stdout = collect(stdout, deadline);
    let stderr = collect(stderr, deadline);
    let code = running.child.wait().unwrap().code().unwrap_or(-1);
    let done = Done {
        code,
        stdout,
        stderr,
    };

    drop(running.keep_watching);
    let timed_out = running.watchdog.join().unwrap();
    assert!(
        !timed_out,
        "`{}` was ended at its time limit of {:?}\n{}",
        running.line,
        running.limit,
        done.output()
    );
    done
}

fn read_in_background(stream: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, chunks) = mpsc::channel();
    if let Some(mut stream) = stream {
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length) = stream.read(&mut buffer) {
                if length == 0 || sender.send(buffer[..length].to_vec()).is_err() {
                    return;
                }
            }
        });
    }
    chunks
}

/// The deadline is for a process that could not be found, and holds the stream open.
fn collect(chunks: Receiver<Vec<u8>>, deadline: Instant) -> String {
    let mut bytes = Vec::new();
    while let Ok(chunk) = chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        bytes.extend(chunk);
        if Instant::now() > deadline + LAST_OUTPUT {
            break;
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
