//! Running tasks side by side on this machine's free GPUs.

use super::{Progress, Task, write_result};
use crate::os::{self, process, raw};
use crate::supervise::events::{ENDING, Event, Events};
use crate::toolkit::gpu;
use crate::{exit, text};
use anyhow::Result;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::path::Path;
use std::time::Duration;

pub struct Pool {
    /// As CUDA_VISIBLE_DEVICES names them.
    all: Vec<String>,
    free: Vec<String>,
    at_once: usize,
}

impl Pool {
    pub fn of_this_machine(most: Option<usize>) -> Pool {
        let free: Vec<String> = match std::env::var("CUDA_VISIBLE_DEVICES") {
            // CUDA ignores everything from the first invalid entry on.
            Ok(given) => given
                .split(',')
                .map(str::trim)
                .take_while(|id| !id.is_empty() && !id.starts_with('-') && *id != "NoDevFiles")
                .map(String::from)
                .collect(),
            Err(_) => gpu::list()
                .gpus
                .iter()
                .map(|gpu| gpu.index.to_string())
                .collect(),
        };
        Pool {
            all: free.clone(),
            at_once: most.unwrap_or(free.len()).max(1),
            free,
        }
    }

    /// For a task whose GPUs someone else has chosen.
    pub fn unmanaged() -> Pool {
        Pool {
            all: Vec::new(),
            free: Vec::new(),
            at_once: 1,
        }
    }

    fn give_back(&mut self, gpus: Vec<String>) {
        self.free.extend(gpus);
        self.free
            .sort_by_key(|gpu| self.all.iter().position(|known| known == gpu));
    }

    /// A count that we only inferred is no reason to refuse a job: its ranks may share a GPU.
    fn share_of(&self, task: &Task) -> Result<usize, String> {
        match task.gpus {
            _ if self.all.is_empty() => Ok(0),
            Some(gpus) if gpus as usize > self.all.len() => Err(format!(
                "it needs {}, and this batch has {}",
                text::count(gpus, "GPU"),
                self.all.len()
            )),
            _ => Ok(self.all.len().min(task.gpus_wanted() as usize)),
        }
    }
}

struct Running<'a> {
    task: &'a Task,
    gpus: Vec<String>,
    /// What its cutriage says, which is only ever an error.
    said: File,
}

fn start(
    task: &Task,
    batch: &Path,
    shared: &[String],
    gpus: Option<&[String]>,
    events: &Events<()>,
) -> Result<(u32, File)> {
    let timeout = task
        .timeout
        .map(|limit| format!("--timeout={}", limit.as_secs_f64()));
    let options = shared
        .iter()
        .cloned()
        .chain(task.request().options())
        .chain(timeout)
        .chain(["--".into()])
        .chain(task.command.iter().cloned());
    let words = [
        "run".into(),
        "--batch-job".into(),
        "--out".into(),
        task.folder(batch).into_os_string(),
    ]
    .into_iter()
    .chain(options.map(Into::into));
    let said = os::scratch_file()?;
    let command = duct::cmd(os::own_path()?, words)
        .dir(&task.cwd)
        .stdin_null()
        .stdout_null()
        .stderr_file(said.try_clone()?);
    let assigned = gpus.map(|gpus| ("CUDA_VISIBLE_DEVICES".to_owned(), gpus.join(",")));
    // The innermost setting wins in duct, so a job's own variables come first, and the GPUs before them.
    let command = assigned
        .into_iter()
        .chain(task.env.clone())
        .chain([("PWD".into(), task.cwd.to_string_lossy().into_owned())])
        .fold(command, |command, (name, value)| command.env(name, value));
    let setup = raw::Setup {
        own_session: true,
        when_orphaned: Some(rustix::process::Signal::TERM),
        ..raw::Setup::default()
    };
    Ok((events.start(setup.apply(&command))?, said))
}

/// Why a job's cutriage did not see it through.
fn failure(code: i32, said: &mut File) -> Option<String> {
    let said = String::from_utf8_lossy(&os::read_back(said).unwrap_or_default()).into_owned();
    let message = said
        .rsplit_once("cutriage: error: ")
        .map(|(_, message)| message.trim().replace('\n', " "));
    (code != exit::CLEAN)
        .then(|| message.unwrap_or_else(|| format!("its cutriage ended with code {code}")))
}

/// Returns the signal that stopped the batch. A job that a signal cut short gets no result, so `--resume` runs it again.
pub fn run(
    tasks: &[Task],
    batch: &Path,
    shared: &[String],
    mut pool: Pool,
    mut progress: Option<&mut Progress>,
) -> Result<Option<i32>> {
    let events = Events::catching(&ENDING)?;
    let mut queue: VecDeque<(&Task, Result<usize, String>)> = tasks
        .iter()
        .map(|task| (task, pool.share_of(task)))
        .collect();
    let (mut running, mut signal) = (HashMap::<u32, Running>::new(), None);
    loop {
        let fits = |(_, share): &(&Task, Result<usize, String>)| {
            share
                .as_ref()
                .map_or(true, |share| *share <= pool.free.len())
        };
        let next = queue
            .iter()
            .position(fits)
            .filter(|_| signal.is_none() && running.len() < pool.at_once)
            .and_then(|at| queue.remove(at));
        let (task, error, code) = if let Some((task, share)) = next {
            let gpus: Vec<String> = pool.free.drain(..*share.as_ref().unwrap_or(&0)).collect();
            match share.and_then(|_| {
                start(
                    task,
                    batch,
                    shared,
                    (!pool.all.is_empty()).then_some(&gpus),
                    &events,
                )
                .map_err(|error| format!("it could not be started: {error:#}"))
            }) {
                Ok((pid, said)) => {
                    progress
                        .iter_mut()
                        .for_each(|progress| progress.started(task, &gpus));
                    running.insert(pid, Running { task, gpus, said });
                    continue;
                }
                Err(error) => {
                    pool.give_back(gpus);
                    (task, Some(error), None)
                }
            }
        } else if running.is_empty() {
            return Ok(signal);
        } else {
            match events.next(Duration::from_secs(1)) {
                Some(Event::Exited(pid, status)) => {
                    let Some(Running {
                        task,
                        gpus,
                        mut said,
                    }) = running.remove(&pid)
                    else {
                        continue;
                    };
                    pool.give_back(gpus);
                    let code = os::shell_code(status);
                    (task, failure(code, &mut said), Some(code))
                }
                Some(Event::Signal { number, .. }) => {
                    signal = signal.or(Some(number));
                    running.keys().for_each(|pid| process::signal(*pid, number));
                    continue;
                }
                _ => {
                    progress
                        .iter_mut()
                        .try_for_each(|progress| progress.save_if_due())?;
                    continue;
                }
            }
        };
        if signal.is_none() {
            write_result(
                task,
                batch,
                error,
                code.filter(|code| matches!(*code, exit::CANNOT_RUN | exit::NOT_FOUND)),
            )?;
        }
        progress
            .iter_mut()
            .try_for_each(|progress| progress.finished(task))?;
    }
}
