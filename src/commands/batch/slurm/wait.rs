//! Submitting a batch's arrays, and following them to their end.

use super::array::{FOLDER, plan_arrays};
use super::commands;
use super::commands::{QueueState, SlurmId, SlurmQueue, why_it_never_starts};
use crate::base::{os, text};
use crate::commands::batch::process::JobSettings;
use crate::commands::batch::progress::{JobError, Progress, write_job_result};
use crate::commands::batch::task::Task;
use crate::rundir;
use crate::supervise::events::{CaughtSignal, ENDING, Event, Events, StopCount, StopSignals};
use anyhow::Result;
use std::path::Path;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Pauses grow with the batch's age, so this rides out a restart of seven minutes in a long one.
const MOST_FAILURES: u32 = 30;
/// On a network file system a result may show a little later than its job's end.
const RESULT_LAG: Duration = Duration::from_secs(2);
/// How long cancelled jobs get to save their evidence.
const TIME_TO_STOP: Duration = Duration::from_secs(7);

/// One element of an array, with the tasks that it has still to finish.
struct AwaitedElement {
    id: SlurmId,
    tasks: Vec<Task>,
    gone_since: Option<Instant>,
}

struct SlurmWatch<'a, 'progress> {
    settings: &'a JobSettings,
    progress: &'a mut Progress<'progress>,
    /// squeue answers through this too, so that a slow one delays no signal.
    events: Events<Result<SlurmQueue>>,
    arrays: Vec<SlurmId>,
    awaited: Vec<AwaitedElement>,
    failures_in_a_row: u32,
    stop_signals: StopSignals,
    stopped_by: Option<i32>,
    /// When a second signal made us cancel the arrays.
    cancelled_at: Option<Instant>,
}

/// Returns the signal that stopped the batch.
pub fn run(
    tasks: &[Task],
    settings: &JobSettings,
    users_options: &[String],
    progress: &mut Progress,
) -> Result<Option<i32>> {
    let mut watch = SlurmWatch {
        settings,
        progress,
        events: Events::catching(&ENDING)?,
        arrays: Vec::new(),
        awaited: Vec::new(),
        failures_in_a_row: 0,
        stop_signals: StopSignals::default(),
        stopped_by: None,
        cancelled_at: None,
    };
    let files = rundir::make_fresh(&settings.batch.join(FOLDER), "arrays")?;
    let mut result = watch.submit(tasks, users_options, &files);
    if result.is_ok() {
        result = watch.wait();
    }
    if result.is_err() {
        watch.cancel_all();
    }
    // They hold the jobs' variables, which may be secret.
    let _ = std::fs::remove_dir_all(files);
    result?;
    Ok(watch.stopped_by)
}

impl SlurmWatch<'_, '_> {
    fn submit(&mut self, tasks: &[Task], users_options: &[String], files: &Path) -> Result<()> {
        for (number, array) in plan_arrays(tasks, users_options).into_iter().enumerate() {
            let file = files.join(format!("{number}.json"));
            let id = array.submit(self.settings, &file, &self.arrays)?;
            let jobs = text::count(array.task_count(), "job");
            self.progress
                .say(format!("submitted {jobs} as Slurm array {id}"));
            for (index, tasks) in array.elements.into_iter().enumerate() {
                self.awaited.push(AwaitedElement {
                    id: id.element(index),
                    tasks,
                    gone_since: None,
                });
            }
            self.arrays.push(id);
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let mut since = Instant::now();
        // Empty while squeue is running.
        let mut next_look = Some(since + SHORTEST_PAUSE);
        while !self.awaited.is_empty() && !self.is_out_of_time() {
            if next_look.is_some_and(|due| Instant::now() >= due) {
                self.ask_squeue();
                next_look = None;
            }
            match self.events.next(SHORTEST_PAUSE) {
                Some(Event::Signal(signal)) => {
                    self.handle_signal(signal)?;
                    // The jobs may be gone soon, so the pauses start short again.
                    since = Instant::now();
                    if next_look.is_some() {
                        next_look = Some(Instant::now());
                    }
                }
                Some(Event::Other(answer)) => {
                    self.take_answer(answer)?;
                    let pause = (since.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                    next_look = Some(Instant::now() + pause);
                }
                _ => {}
            }
            self.progress.save_if_due()?;
        }
        Ok(())
    }

    fn is_out_of_time(&self) -> bool {
        self.cancelled_at
            .is_some_and(|at| at.elapsed() > TIME_TO_STOP)
    }

    fn ask_squeue(&self) {
        let arrays = self.arrays.clone();
        let sender = self.events.sender.clone();
        std::thread::spawn(move || sender.send(Event::Other(commands::read_queue(&arrays))));
    }

    fn handle_signal(&mut self, signal: CaughtSignal) -> Result<()> {
        match self.stop_signals.count(signal) {
            StopCount::First => {
                self.stopped_by = Some(signal.number);
                self.progress.stopping(signal)?;
                if commands::ask_to_stop(&self.arrays, signal.number).is_err() {
                    self.end_jobs(signal);
                }
            }
            StopCount::Copy => {}
            StopCount::Second => self.end_jobs(signal),
        }
        Ok(())
    }

    /// Slurm then sends TERM to every process, which is the second signal for the cutriage of each job.
    fn end_jobs(&mut self, signal: CaughtSignal) {
        self.cancelled_at.get_or_insert(signal.at);
        let name = os::signal_name(signal.number);
        self.progress
            .say(format!("{name}: cancelling the Slurm array"));
        self.cancel_all();
    }

    fn cancel_all(&self) {
        self.cancel(&self.arrays);
    }

    fn cancel(&self, ids: &[SlurmId]) {
        if let Err(error) = commands::cancel(ids) {
            self.progress.say(error.to_string());
        }
    }

    fn take_answer(&mut self, answer: Result<SlurmQueue>) -> Result<()> {
        // A result needs no squeue to be seen.
        self.collect_results()?;
        match answer {
            Ok(queue) => {
                self.failures_in_a_row = 0;
                self.follow(&queue)?;
            }
            Err(error) => self.note_failure(&error)?,
        }
        self.awaited.retain(|element| !element.tasks.is_empty());
        Ok(())
    }

    fn collect_results(&mut self) -> Result<()> {
        for element in &mut self.awaited {
            while let Some(task) = element.tasks.first()
                && has_result(task, &self.settings.batch)
            {
                self.progress.finished(task)?;
                element.tasks.remove(0);
            }
        }
        self.awaited.retain(|element| !element.tasks.is_empty());
        Ok(())
    }

    fn follow(&mut self, queue: &SlurmQueue) -> Result<()> {
        let mut hopeless = Vec::new();
        for mut element in std::mem::take(&mut self.awaited) {
            match queue.get(&element.id) {
                Some(QueueState::Running) => self.progress.started(&element.tasks[0], &[]),
                Some(QueueState::Pending { reason }) => {
                    if let Some(why) = why_it_never_starts(reason) {
                        hopeless.push(element.id.clone());
                        let message = format!("Slurm would never start it ({reason}): {why}");
                        self.give_up_on(&mut element, &message)?;
                    }
                }
                Some(QueueState::Other) => {}
                None => self.note_absence(&mut element)?,
            }
            self.awaited.push(element);
        }
        self.cancel(&hopeless);
        Ok(())
    }

    fn note_absence(&mut self, element: &mut AwaitedElement) -> Result<()> {
        // A job that a signal cut short gets no result, so `--resume` runs it again.
        if self.stopped_by.is_some() {
            for task in std::mem::take(&mut element.tasks) {
                self.progress.finished(&task)?;
            }
            return Ok(());
        }
        if element
            .gone_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            < RESULT_LAG
        {
            return Ok(());
        }
        let logs = self.settings.batch.join(FOLDER);
        let log = rundir::shown(&logs.join(format!("{}.log", element.id.number)));
        let message = format!(
            "Slurm killed it or never started it (see {log}; cutriage and the batch's folder must be visible on every node)"
        );
        self.give_up_on(element, &message)
    }

    fn note_failure(&mut self, error: &anyhow::Error) -> Result<()> {
        self.failures_in_a_row += 1;
        if self.failures_in_a_row == 1 {
            self.progress
                .say(format!("squeue failed ({error:#}); trying again"));
        }
        if self.failures_in_a_row < MOST_FAILURES || self.awaited.is_empty() {
            return Ok(());
        }
        let problem = format!("squeue failed {MOST_FAILURES} times in a row ({error:#})");
        self.progress.say(format!(
            "{problem}, so the rest is cancelled. Go on with --resume once Slurm answers"
        ));
        self.cancel_all();
        for mut element in std::mem::take(&mut self.awaited) {
            self.give_up_on(
                &mut element,
                &format!("it was cancelled, because {problem}"),
            )?;
        }
        Ok(())
    }

    fn give_up_on(&mut self, element: &mut AwaitedElement, message: &str) -> Result<()> {
        for task in std::mem::take(&mut element.tasks) {
            if !has_result(&task, &self.settings.batch) {
                write_job_result(&task, &self.settings.batch, Err(JobError::new(message)))?;
            }
            self.progress.finished(&task)?;
        }
        Ok(())
    }
}

fn has_result(task: &Task, batch: &Path) -> bool {
    let folder = task.folder(batch);
    // Opening the folder makes NFS forget that the file was missing.
    std::fs::read_dir(&folder).is_ok() && folder.join(rundir::JOB_RESULT).exists()
}
