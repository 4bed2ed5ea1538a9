//! Passing a child's output on, byte for byte, while saving a copy.

use super::saved::SavedOutput;
use crate::os::terminal;
use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use std::io::IsTerminal;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

struct Shared {
    saved: Option<SavedOutput>,
    last_output: Instant,
    /// The stream that had no room for the job's output. The job cannot tell, since its own writes succeed.
    full: Option<(BorrowedFd<'static>, Errno)>,
}

pub struct Relay {
    shared: Arc<Mutex<Shared>>,
    closing: Arc<AtomicBool>,
    /// Disconnects when every pump has ended.
    pumps: mpsc::Receiver<()>,
    terminals: Vec<(BorrowedFd<'static>, OwnedFd)>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Relay {
    /// Routes `command`'s output through us. It sees a terminal wherever we have one.
    pub fn attach(
        command: duct::Expression,
        saved: Option<SavedOutput>,
        shown: bool,
    ) -> Result<(duct::Expression, Relay)> {
        let (running, pumps) = mpsc::channel();
        let shared = Arc::new(Mutex::new(Shared {
            saved,
            last_output: Instant::now(),
            full: None,
        }));
        let mut relay = Relay {
            shared,
            closing: Arc::default(),
            pumps,
            terminals: Vec::new(),
        };
        let mut open = |stream: usize, real: BorrowedFd<'static>| -> std::io::Result<OwnedFd> {
            let (reader, writer) = match (shown && real.is_terminal())
                .then(|| terminal::open_like(real).ok())
                .flatten()
            {
                Some((reader, writer)) => {
                    relay.terminals.push((real, reader.try_clone()?));
                    (reader, writer)
                }
                None => std::io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
            };
            let (shared, closing, running) =
                (relay.shared.clone(), relay.closing.clone(), running.clone());
            std::thread::spawn(move || {
                let _running: mpsc::Sender<()> = running;
                pump(stream, reader, shown.then_some(real), &shared, &closing);
            });
            Ok(writer)
        };
        // Streams that go to one place share one pipe, or their order would be lost.
        let place = |stream: BorrowedFd| {
            rustix::fs::fstat(stream)
                .ok()
                .map(|about| (about.st_dev, about.st_ino))
        };
        let out = open(0, stdout()).context("cannot open a pipe for the job's output")?;
        let err = if place(stdout()) == place(stderr()) {
            out.try_clone()
        } else {
            open(1, stderr())
        }
        .context("cannot open a pipe for the job's output")?;
        Ok((command.stdout_file(out).stderr_file(err), relay))
    }

    pub fn resize(&self) {
        self.terminals
            .iter()
            .for_each(|(real, ours)| terminal::copy_size(real, ours));
    }

    pub fn silence(&self) -> Duration {
        lock(&self.shared).last_output.elapsed()
    }

    /// When the output first showed a fault since the last call, in seconds since 1970.
    pub fn take_fault(&self) -> Option<f64> {
        lock(&self.shared).saved.as_mut()?.fault_at.take()
    }

    /// Passes on what is left, waiting no longer than `patience` for a reader that is not reading.
    pub fn finish(self, patience: Duration) -> Result<Option<f64>> {
        self.closing.store(true, Ordering::Relaxed);
        let _ = self.pumps.recv_timeout(patience);
        let saved = lock(&self.shared).saved.take();
        let fault_at = saved.map_or(Ok(None), SavedOutput::finish)?;
        let Some((stream, error)) = lock(&self.shared).full else {
            return Ok(fault_at);
        };
        let path =
            std::fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd())).unwrap_or_default();
        bail!(
            "cannot write the job's output to {}: {}. Free some space there; the run folder has a copy in output.log",
            path.display(),
            std::io::Error::from(error)
        )
    }
}

fn pump(
    stream: usize,
    from: OwnedFd,
    mut to: Option<BorrowedFd<'static>>,
    shared: &Mutex<Shared>,
    closing: &AtomicBool,
) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        // A process that we could not end may hold the pipe open, so we cannot wait for its end.
        let was_closing = closing.load(Ordering::Relaxed);
        match poll(
            &mut [PollFd::new(&from, PollFlags::IN)],
            Some(&Timespec {
                tv_sec: 0,
                tv_nsec: 50_000_000,
            }),
        ) {
            Ok(0) if was_closing => return,
            Ok(0) | Err(_) => continue,
            Ok(_) => {}
        }
        let bytes = match rustix::io::read(&from, &mut buffer) {
            Err(Errno::INTR | Errno::AGAIN) => continue,
            Ok(0) | Err(_) => return,
            Ok(length) => &buffer[..length],
        };
        let mut state = lock(shared);
        state.last_output = Instant::now();
        state
            .saved
            .iter_mut()
            .for_each(|saved| saved.add(stream, bytes));
        drop(state);
        match to.map(|to| write_all(to, bytes)) {
            // Closing our end gives the job the broken pipe that it would have had without us.
            Some(Err(Errno::PIPE)) => return,
            Some(Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG))) => {
                lock(shared).full = to.take().zip(Some(error))
            }
            Some(Err(_)) => to = None,
            _ => {}
        }
    }
}

fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&to, PollFlags::OUT)], None)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
