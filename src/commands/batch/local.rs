//! Running tasks side by side on this machine's free GPUs.

use super::job::run_job;
use super::process::{ChildRuns, JobSettings, ProcessStarter};
use super::progress::{JobError, Progress, write_job_result};
use super::task::Task;
use crate::analysis;
use crate::base::text;
use crate::diagnose::ReadOptions;
use crate::launch::toolkit::gpu;
use crate::model::JobState;
use crate::supervise::events::{CaughtSignal, ENDING, Event, Events, StopCount, StopSignals};
use anyhow::Result;
use std::thread::Scope;
use std::time::Duration;

struct QueuedTask<'a> {
    task: &'a Task,
    /// How many GPUs it takes, or why it can never run here.
    share: Result<usize, String>,
}

/// What a job's thread says as it ends.
struct JobThreadEnd {
    /// The name of its folder.
    folder: String,
    gpus: Vec<String>,
    outcome: Result<(), JobError>,
}

struct PastTask<'a> {
    task: &'a Task,
    has_error: bool,
}

struct LocalQueue<'a, 'progress> {
    settings: &'a JobSettings,
    children: &'a ChildRuns,
    events: Events<JobThreadEnd>,
    stop_signals: StopSignals,
    pool: GpuPool,
    waiting: Vec<QueuedTask<'a>>,
    running: Vec<&'a Task>,
    ended: Vec<PastTask<'a>>,
    progress: Option<&'a mut Progress<'progress>>,
}

/// Returns the signal that stopped the batch.
pub fn run(
    tasks: &[Task],
    settings: &JobSettings,
    pool: GpuPool,
    progress: Option<&mut Progress>,
) -> Result<Option<i32>> {
    let children = ChildRuns::default();
    let mut waiting = Vec::new();
    for task in tasks {
        let share = pool.share_of(task);
        waiting.push(QueuedTask { task, share });
    }
    let mut queue = LocalQueue {
        settings,
        children: &children,
        events: Events::catching(&ENDING)?,
        stop_signals: StopSignals::default(),
        pool,
        waiting,
        running: Vec::new(),
        ended: Vec::new(),
        progress,
    };
    std::thread::scope(|scope| {
        let result = queue.run_all(scope);
        if result.is_err() {
            children.end();
        }
        result
    })?;
    Ok(children.stopped_by())
}

impl<'a> LocalQueue<'a, '_> {
    fn run_all<'scope>(&mut self, scope: &'scope Scope<'scope, '_>) -> Result<()>
    where
        'a: 'scope,
    {
        loop {
            while let Some(index) = self.next_that_can_start() {
                let queued = self.waiting.remove(index);
                self.start(queued, scope)?;
            }
            if self.running.is_empty() {
                return Ok(());
            }
            match self.events.next(Duration::from_secs(1)) {
                Some(Event::Other(ended)) => self.note_end(ended)?,
                Some(Event::Signal(signal)) => self.handle_signal(signal)?,
                _ => {}
            }
            if let Some(progress) = &mut self.progress {
                progress.save_if_due()?;
            }
        }
    }

    /// Each child gives its job time after the first signal, and ends it at the second.
    fn handle_signal(&mut self, signal: CaughtSignal) -> Result<()> {
        let count = self.stop_signals.count(signal);
        if count != StopCount::Copy {
            self.children.stop(signal.number);
        }
        match &mut self.progress {
            Some(progress) if count == StopCount::First => progress.stopping(signal),
            _ => Ok(()),
        }
    }

    fn next_that_can_start(&self) -> Option<usize> {
        if self.children.stopped_by().is_some() || self.running.len() >= self.pool.jobs_at_once {
            return None;
        }
        for (index, queued) in self.waiting.iter().enumerate() {
            let has_gpus = self.pool.has_free(*queued.share.as_ref().unwrap_or(&0));
            let mut running = self.running.iter();
            let fits_in = running.all(|other| queued.task.may_run_beside(other));
            if has_gpus && fits_in && !self.waits_for_its_chain(index) {
                return Some(index);
            }
        }
        None
    }

    fn waits_for_its_chain(&self, index: usize) -> bool {
        let task = self.waiting[index].task;
        if task.ties.chain.is_none() {
            return false;
        }
        let mut earlier = self.waiting[..index].iter();
        earlier.any(|other| other.task.shares_chain_with(task))
    }

    fn start<'scope>(
        &mut self,
        queued: QueuedTask<'a>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<()>
    where
        'a: 'scope,
    {
        let task = queued.task;
        let share = match queued.share {
            Ok(share) => share,
            Err(reason) => return self.finish(task, Err(JobError::new(reason))),
        };
        if let Some(setup) = self.failed_setup_of(task) {
            let reason = format!("it was not run, because its fixture's setup `{setup}` failed");
            return self.finish(task, Err(JobError::new(reason)));
        }
        let starter = ProcessStarter {
            task,
            settings: self.settings,
            gpus: self.pool.take(share),
            children: self.children,
            keeps_cache: false.into(),
        };
        if let Some(progress) = &mut self.progress {
            progress.started(task, starter.gpus.as_deref().unwrap_or_default());
        }
        self.running.push(task);
        let sender = self.events.sender.clone();
        scope.spawn(move || {
            // Without an event, the batch would wait for this job for ever.
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_job(&starter)))
                    .unwrap_or_else(|_| {
                        Err(JobError::new("cutriage failed while it ran this job"))
                    });
            let _ = sender.send(Event::Other(JobThreadEnd {
                folder: task.entry.folder.clone(),
                gpus: starter.gpus.unwrap_or_default(),
                outcome,
            }));
        });
        Ok(())
    }

    fn failed_setup_of(&self, task: &Task) -> Option<&'a str> {
        for earlier in &self.ended {
            let id = &earlier.task.entry.id;
            let is_setup =
                task.ties.setups.contains(&id.name) && id.profile == task.entry.id.profile;
            if is_setup && (earlier.has_error || self.has_failed(earlier.task)) {
                return Some(&id.name);
            }
        }
        None
    }

    fn has_failed(&self, task: &Task) -> bool {
        let folder = task.folder(&self.settings.batch);
        let state = analysis::job_state(&folder, &task.entry, &ReadOptions::default());
        matches!(state, JobState::Failed | JobState::TimedOut)
    }

    fn note_end(&mut self, ended: JobThreadEnd) -> Result<()> {
        self.pool.give_back(ended.gpus);
        let has_ended = |task: &&Task| task.entry.folder == ended.folder;
        let Some(index) = self.running.iter().position(has_ended) else {
            return Ok(());
        };
        let task = self.running.remove(index);
        self.finish(task, ended.outcome)
    }

    fn finish(&mut self, task: &'a Task, outcome: Result<(), JobError>) -> Result<()> {
        let has_error = outcome.is_err();
        self.ended.push(PastTask { task, has_error });
        // A job that a signal cut short gets no result, so `--resume` runs it again.
        if self.children.stopped_by().is_none() {
            write_job_result(task, &self.settings.batch, outcome)?;
        }
        match &mut self.progress {
            Some(progress) => progress.finished(task),
            None => Ok(()),
        }
    }
}

pub struct GpuPool {
    /// As CUDA_VISIBLE_DEVICES names them.
    all: Vec<String>,
    free: Vec<String>,
    jobs_at_once: usize,
}

impl GpuPool {
    pub fn of_this_machine(most_at_once: Option<usize>) -> GpuPool {
        let mut all = Vec::new();
        match std::env::var(gpu::VISIBLE_DEVICES) {
            Ok(list) => all = gpu::visible_in(&list),
            Err(_) => {
                for gpu in gpu::list().gpus {
                    all.push(gpu.index.to_string());
                }
            }
        }
        GpuPool::new(all, most_at_once)
    }

    /// For tasks whose GPUs someone else has chosen.
    pub fn unmanaged() -> GpuPool {
        GpuPool::new(Vec::new(), None)
    }

    fn new(all: Vec<String>, most_at_once: Option<usize>) -> GpuPool {
        GpuPool {
            jobs_at_once: most_at_once.unwrap_or(all.len()).max(1),
            free: all.clone(),
            all,
        }
    }

    /// How many GPUs the task gets, or why it can never run here.
    fn share_of(&self, task: &Task) -> Result<usize, String> {
        if self.all.is_empty() {
            return Ok(0);
        }
        if let Some(gpus) = task.gpus
            && gpus as usize > self.all.len()
        {
            let needed = text::count(gpus, "GPU");
            return Err(format!(
                "it needs {needed}, and this batch has {}",
                self.all.len()
            ));
        }
        // A count that we only inferred is no reason to refuse a job: its ranks may share a GPU.
        Ok(self.all.len().min(task.gpus_wanted() as usize))
    }

    fn has_free(&self, count: usize) -> bool {
        count <= self.free.len()
    }

    /// Nothing if the pool has no GPUs to manage, so that the job sees what we see.
    fn take(&mut self, count: usize) -> Option<Vec<String>> {
        if self.all.is_empty() {
            return None;
        }
        Some(self.free.drain(..count).collect())
    }

    fn give_back(&mut self, gpus: Vec<String>) {
        self.free.extend(gpus);
        self.free
            .sort_by_key(|gpu| self.all.iter().position(|known| known == gpu));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(list: &str) -> GpuPool {
        GpuPool::new(gpu::visible_in(list), None)
    }

    #[test]
    fn the_list_ends_at_its_first_invalid_entry() {
        assert_eq!(gpu::visible_in("0, 2,-1,3"), ["0", "2"]);
    }

    #[test]
    fn ranks_may_share_the_gpus_that_there_are() {
        let task = Task::example("a", "torchrun --nproc-per-node 8 a.py");
        assert_eq!(pool("0,1").share_of(&task), Ok(2));
    }

    #[test]
    fn a_job_that_asks_for_more_gpus_than_there_are_is_refused() {
        let mut task = Task::example("a", "x");
        task.gpus = Some(3);
        let refusal = pool("0,1").share_of(&task).unwrap_err();
        assert_eq!(refusal, "it needs 3 GPUs, and this batch has 2");
    }

    #[test]
    fn gpus_that_come_back_are_given_out_in_the_users_order() {
        let mut pool = pool("6,4");
        let first = pool.take(1).unwrap();
        pool.give_back(first);
        assert_eq!(pool.take(2).unwrap(), ["6", "4"]);
    }
}
