//! Passing a child's output on, byte for byte, while saving a copy.

use super::saved::{OutputStream, SavedOutput};
use crate::base::os::terminal;
use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::io::IsTerminal;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};

const BUFFER_SIZE: usize = 64 << 10;
const POLL_TIME: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// More than any pipe holds. A process that we could not end might never stop filling it.
const MOST_READS_AT_THE_END: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputDisplay {
    Shown,
    Hidden,
}

/// What became of the output.
pub struct RelayEnd {
    /// When it showed a fault, if that has not been asked since.
    pub fault_at: Option<f64>,
    /// The saved copy had no room for some of its error lines.
    pub lost_error_lines: bool,
    pub written: Result<()>,
}

/// One of our own streams that had no room. The job cannot tell, since its own writes succeed.
#[derive(Clone, Copy)]
struct FullStream {
    stream: OutputStream,
    error: Errno,
}

struct RelayState {
    saved: Option<SavedOutput>,
    last_output: Instant,
    full: Option<FullStream>,
    /// Processes that outlive us may still write to the streams.
    has_leftovers: bool,
}

/// The reading end of one of the child's streams.
struct ChildStream {
    stream: OutputStream,
    /// Its pump owns it, so that the child sees a broken pipe when the pump stops.
    reader: Weak<OwnedFd>,
    /// Keeps a terminal of ours open, to be resized.
    terminal: Option<Arc<OwnedFd>>,
}

pub struct Relay {
    state: Arc<Mutex<RelayState>>,
    is_closing: Arc<AtomicBool>,
    streams: Vec<ChildStream>,
    /// Each pump holds a copy, and so do we until `close`.
    pump_token: Option<mpsc::Sender<()>>,
    /// Disconnects when every token is gone.
    pumps: mpsc::Receiver<()>,
}

fn lock(state: &Mutex<RelayState>) -> MutexGuard<'_, RelayState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn own_stream(stream: OutputStream) -> BorrowedFd<'static> {
    match stream {
        OutputStream::Stdout => rustix::stdio::stdout(),
        OutputStream::Stderr => rustix::stdio::stderr(),
    }
}

fn streams_go_to_one_place() -> bool {
    let out = rustix::fs::fstat(own_stream(OutputStream::Stdout));
    let err = rustix::fs::fstat(own_stream(OutputStream::Stderr));
    match (out, err) {
        (Ok(out), Ok(err)) => out.st_dev == err.st_dev && out.st_ino == err.st_ino,
        _ => false,
    }
}

impl Relay {
    pub fn new(saved: Option<SavedOutput>) -> Relay {
        let (pump_token, pumps) = mpsc::channel();
        let state = RelayState {
            saved,
            last_output: Instant::now(),
            full: None,
            has_leftovers: false,
        };
        Relay {
            state: Arc::new(Mutex::new(state)),
            is_closing: Arc::default(),
            streams: Vec::new(),
            pump_token: Some(pump_token),
            pumps,
        }
    }

    /// Routes `command`'s output through us. It sees a terminal wherever we have one.
    pub fn attach(
        &mut self,
        command: &duct::Expression,
        display: OutputDisplay,
    ) -> Result<duct::Expression> {
        const FAILURE: &str = "cannot open a pipe for the job's output";
        let out = self.open(OutputStream::Stdout, display).context(FAILURE)?;
        // Streams that go to one place share one pipe, or their order would be lost.
        let err = if streams_go_to_one_place() {
            out.try_clone()
        } else {
            self.open(OutputStream::Stderr, display)
        };
        Ok(command.stdout_file(out).stderr_file(err.context(FAILURE)?))
    }

    /// Routes both of `command`'s streams to our stderr.
    pub fn attach_to_stderr(&mut self, command: &duct::Expression) -> Result<duct::Expression> {
        let writer = self.open(OutputStream::Stderr, OutputDisplay::Shown);
        let writer = writer.context("cannot open a pipe for the client's output")?;
        Ok(command.stderr_to_stdout().stdout_file(writer))
    }

    /// Starts a pump, and returns the end that the child writes to.
    fn open(&mut self, stream: OutputStream, display: OutputDisplay) -> std::io::Result<OwnedFd> {
        let real = own_stream(stream);
        let mut terminal = None;
        let reader;
        let writer;
        if display == OutputDisplay::Shown
            && real.is_terminal()
            && let Ok(ours) = terminal::open_like(real)
        {
            reader = Arc::new(ours.reader);
            writer = ours.writer;
            terminal = Some(reader.clone());
        } else {
            let (pipe_reader, pipe_writer) = std::io::pipe()?;
            reader = Arc::new(pipe_reader.into());
            writer = pipe_writer.into();
        }
        self.streams.push(ChildStream {
            stream,
            reader: Arc::downgrade(&reader),
            terminal,
        });
        let pump = Pump {
            stream,
            reader,
            display,
            state: self.state.clone(),
            is_closing: self.is_closing.clone(),
            _token: self.pump_token.clone(),
        };
        std::thread::spawn(move || pump.run());
        Ok(writer)
    }

    pub fn resize(&self) {
        for child in &self.streams {
            if let Some(ours) = &child.terminal {
                terminal::copy_size(own_stream(child.stream), ours);
            }
        }
    }

    pub fn silence(&self) -> Duration {
        lock(&self.state).last_output.elapsed()
    }

    /// When the output first showed a fault since the last call, in seconds since 1970.
    pub fn take_fault(&self) -> Option<f64> {
        lock(&self.state).saved.as_mut()?.fault_at.take()
    }

    /// Call it before `close`. A stream that is still open then goes to a `cat`, so that its writer gets no broken pipe.
    pub fn serve_leftovers(&self) {
        lock(&self.state).has_leftovers = true;
    }

    /// Says that the child has ended, so that the pumps stop once they have nothing left.
    pub fn close(&mut self) {
        self.is_closing.store(true, Ordering::Relaxed);
        self.pump_token = None;
    }

    /// Whether all the output has been passed on, after waiting up to `patience` for that.
    pub fn has_drained(&self, patience: Duration) -> bool {
        self.pumps.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Disconnected)
    }

    /// Completes the saved copy, with whatever a stalled reader has kept us from passing on.
    pub fn finish(self) -> RelayEnd {
        let mut state = lock(&self.state);
        let mut end = RelayEnd {
            fault_at: None,
            lost_error_lines: false,
            written: Ok(()),
        };
        let is_handed_over = state.has_leftovers && self.has_drained(Duration::ZERO);
        if let Some(mut saved) = state.saved.take() {
            for child in &self.streams {
                if let Some(reader) = child.reader.upgrade().filter(|_| !is_handed_over) {
                    save_unread(&reader, child.stream, &mut saved);
                }
            }
            end.written = saved.finish();
            end.fault_at = saved.fault_at;
            end.lost_error_lines = saved.lost_error_lines;
        }
        if let Some(full) = state.full
            && end.written.is_ok()
        {
            end.written = Err(full.to_error());
        }
        end
    }
}

impl FullStream {
    fn to_error(self) -> anyhow::Error {
        let link = format!("/proc/self/fd/{}", own_stream(self.stream).as_raw_fd());
        anyhow!(
            "cannot write the job's output to {}: {}. Free some space there; the run folder has a copy in output.log",
            std::fs::read_link(link).unwrap_or_default().display(),
            std::io::Error::from(self.error)
        )
    }
}

fn save_unread(reader: &OwnedFd, stream: OutputStream, saved: &mut SavedOutput) {
    if rustix::io::ioctl_fionbio(reader, true).is_err() {
        return;
    }
    let mut buffer = vec![0; BUFFER_SIZE];
    for _ in 0..MOST_READS_AT_THE_END {
        match rustix::io::read(reader, &mut buffer) {
            Ok(0) | Err(_) => return,
            Ok(length) => saved.add(stream, &buffer[..length]),
        }
    }
}

/// Copies one stream, on a thread of its own.
struct Pump {
    stream: OutputStream,
    reader: Arc<OwnedFd>,
    display: OutputDisplay,
    state: Arc<Mutex<RelayState>>,
    is_closing: Arc<AtomicBool>,
    _token: Option<mpsc::Sender<()>>,
}

impl Pump {
    fn run(mut self) {
        let mut buffer = vec![0; BUFFER_SIZE];
        let mut reads_for_leftovers = 0;
        while let Some(length) = self.read(&mut buffer) {
            let bytes = &buffer[..length];
            self.save(bytes);
            if self.display == OutputDisplay::Hidden {
                continue;
            }
            match write_all(own_stream(self.stream), bytes) {
                Ok(()) => {}
                // Closing our end gives the job the broken pipe that it would have had without us.
                Err(Errno::PIPE) => return,
                Err(error) => self.note_failure(error),
            }
            reads_for_leftovers += usize::from(lock(&self.state).has_leftovers);
            if reads_for_leftovers > MOST_READS_AT_THE_END {
                return self.hand_over();
            }
        }
    }

    /// The `cat` ends when the stream's last writer does.
    fn hand_over(&self) {
        if lock(&self.state).has_leftovers
            && let Ok(from) = self.reader.try_clone()
            && let Ok(to) = own_stream(self.stream).try_clone_to_owned()
        {
            let mut cat = std::process::Command::new("cat");
            let _ = cat.stdin(from).stdout(to).stderr(Stdio::null()).spawn();
        }
    }

    /// Waits for output, and returns its length; nothing at its end.
    fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        loop {
            // A process that we could not end may hold the pipe open, so we cannot wait for its end.
            let was_closing = self.is_closing.load(Ordering::Relaxed);
            let mut waiting = [PollFd::new(&self.reader, PollFlags::IN)];
            match poll(&mut waiting, Some(&POLL_TIME)) {
                Ok(0) if was_closing => {
                    self.hand_over();
                    return None;
                }
                Ok(0) | Err(_) => continue,
                Ok(_) => {}
            }
            match rustix::io::read(&self.reader, &mut *buffer) {
                Err(Errno::INTR | Errno::AGAIN) => {}
                Ok(0) | Err(_) => return None,
                Ok(length) => return Some(length),
            }
        }
    }

    fn save(&self, bytes: &[u8]) {
        let mut state = lock(&self.state);
        state.last_output = Instant::now();
        if let Some(saved) = &mut state.saved {
            saved.add(self.stream, bytes);
        }
    }

    /// A full disk may have room again later, so we go on trying.
    fn note_failure(&mut self, error: Errno) {
        if matches!(error, Errno::NOSPC | Errno::DQUOT | Errno::FBIG) {
            lock(&self.state).full = Some(FullStream {
                stream: self.stream,
                error,
            });
        } else {
            self.display = OutputDisplay::Hidden;
        }
    }
}

fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                let _ = poll(&mut [PollFd::new(&to, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
