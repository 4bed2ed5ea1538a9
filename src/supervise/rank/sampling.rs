//! Answering a request for stacks, with two looks, a second apart, at the Python processes of a wrapper's rank.

use super::hooked;
use super::hooked::{HookedProcess, RecorderAnswer};
use super::state::WrappedRank;
use crate::base::os::process;
use crate::base::os::process::Process;
use crate::diagnose::hang::sample::{ProcessSample, RankSample, SamplePurpose, SampleRequest};
use crate::diagnose::hang::{collectives, loaders};
use crate::model::Frame;
use crate::privacy::Secrets;
use crate::python::notes;
use crate::python::notes::GroupMembership;
use crate::rundir;
use crate::supervise::known_processes;
use crate::supervise::relay::Relay;
use std::collections::HashSet;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tracing::debug;

/// Long enough for a healthy job to show some progress, and short enough to end a job in time.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const RECORDER_PATIENCE: Duration = Duration::from_millis(700);
/// Of processes that are no rank, only this many are asked, from the top.
const MOST_PLAIN_PROCESSES: usize = 8;

/// One cutriage per node may each ask, as they time out. The first saw the job as it was.
const SAME_ENDING: Duration = Duration::from_secs(15);

/// A process to look at.
struct SampleTarget {
    hooked: HookedProcess,
    membership: Option<GroupMembership>,
    /// Set where it is not simply the wrapper's.
    rank: Option<u32>,
}

struct OneLook {
    stack: Vec<Frame>,
    /// If it is in a DataLoader, the stack of each worker that is busy.
    workers: Vec<Vec<Frame>>,
    recorder: RecorderAnswer,
}

/// `wrappers_rank` is nothing for a process tree.
fn take_sample(rank_folder: &Path, wrappers_rank: Option<u32>) -> RankSample {
    let mut living = process::descendants(std::process::id());
    let uses_gpu = living
        .iter()
        .any(|process| known_processes::has_gpu_among(&process.open_files()));
    living.retain(|process| !process.is_cutriage() && !known_processes::is_a_helper(process));
    let written_before = main_thread_bytes(&living);
    let hooked: Vec<HookedProcess> = living.iter().filter_map(HookedProcess::find).collect();
    let targets = choose_targets(hooked, rank_folder, wrappers_rank);
    let mut processes = look_at_each(&targets);
    if targets.iter().all(|target| target.rank.is_none()) {
        keep_the_ranks_own(&mut processes);
    }
    let written = main_thread_bytes(&living);
    let has_handed_work_on =
        |process: &ProcessSample| collectives::waits_for_thread(&process.stack);
    RankSample {
        // The wrapper knows whether there was any output at all.
        printed: written.is_none()
            || written != written_before
            || processes.iter().any(has_handed_work_on),
        main_thread_bytes: written,
        processes,
        uses_gpu,
    }
}

fn main_thread_bytes(processes: &[Process]) -> Option<u64> {
    processes.iter().map(hooked::own_bytes_written).sum()
}

/// `hooked` has parents before their children.
fn choose_targets(
    hooked: Vec<HookedProcess>,
    rank_folder: &Path,
    wrappers_rank: Option<u32>,
) -> Vec<SampleTarget> {
    let memberships = notes::group_memberships(rank_folder);
    let mut members = Vec::new();
    let mut others = Vec::new();
    for hooked in hooked {
        let membership = memberships.get(&hooked.process.pid).cloned();
        let target = SampleTarget {
            rank: membership.as_ref().map(|membership| membership.rank),
            hooked,
            membership,
        };
        if target.membership.is_some() {
            members.push(target);
        } else {
            others.push(target);
        }
    }
    if let [only] = members.as_mut_slice()
        && wrappers_rank.is_some()
    {
        // A group that numbers its ranks otherwise than the launcher cannot be matched with the other ranks'.
        if only.rank != wrappers_rank {
            only.membership = None;
        }
        only.rank = None;
        return members;
    }
    if wrappers_rank.is_none() {
        add_ranks_with_no_group(&mut members, &mut others);
    }
    if members.is_empty() {
        others.truncate(MOST_PLAIN_PROCESSES);
        return others;
    }
    members
}

/// A launcher inside the tree gives its ranks a variable, which their own children inherit.
fn add_ranks_with_no_group(ranks: &mut Vec<SampleTarget>, others: &mut Vec<SampleTarget>) {
    let mut taken: HashSet<u32> = ranks.iter().filter_map(|target| target.rank).collect();
    for mut target in std::mem::take(others) {
        let variable = target.hooked.process.variable_at_start("RANK");
        match variable.and_then(|value| value.parse().ok()) {
            Some(rank) if taken.insert(rank) => {
                target.rank = Some(rank);
                ranks.push(target);
            }
            _ => others.push(target),
        }
    }
}

/// The topmost process that does more than wait for a child.
fn keep_the_ranks_own(processes: &mut Vec<ProcessSample>) {
    let own = processes.iter().position(|process| {
        loaders::is_in_loader(&process.stack) || !collectives::waits_for_child(&process.stack)
    });
    processes.drain(..own.unwrap_or(0));
    processes.truncate(1);
}

/// All at once, so that the looks at different ranks are of the same moment.
fn look_at_each(targets: &[SampleTarget]) -> Vec<ProcessSample> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for target in targets {
            threads.push(scope.spawn(|| look_twice(target)));
        }
        let finished = threads.into_iter().map(|thread| thread.join());
        finished.flatten().collect()
    })
}

/// What each busy worker below a process is doing.
fn loaders_work(parent: &Process) -> Vec<Vec<Frame>> {
    let mut below = process::descendants(parent.pid);
    below.retain(|process| !known_processes::is_a_helper(process));
    let workers: Vec<HookedProcess> = below.iter().filter_map(HookedProcess::find).collect();
    std::thread::scope(|scope| {
        let threads: Vec<_> = workers
            .iter()
            .map(|it| scope.spawn(|| it.stack()))
            .collect();
        let stacks = threads.into_iter().flat_map(|thread| thread.join());
        let work = stacks.filter_map(|stack| Some(loaders::work_of_worker(&stack)?.to_vec()));
        work.collect()
    })
}

fn look(target: &SampleTarget) -> OneLook {
    let stack = target.hooked.stack();
    let mut workers = Vec::new();
    if loaders::is_in_loader(&stack) {
        workers = loaders_work(&target.hooked.process);
    }
    let recorder = match &target.membership {
        Some(membership) => hooked::ask_recorder(&membership.recorder, RECORDER_PATIENCE),
        None => RecorderAnswer::NoRecorder,
    };
    OneLook {
        stack,
        workers,
        recorder,
    }
}

fn look_twice(target: &SampleTarget) -> ProcessSample {
    let started = Instant::now();
    let first = look(target);
    while started.elapsed() < BETWEEN_LOOKS && target.hooked.process.is_still_running() {
        std::thread::sleep(Duration::from_millis(20));
    }
    let second = look(target);
    // The loader waits for one worker, while the others may still be working ahead.
    let stuck_worker = second.workers.iter().find(|it| first.workers.contains(it));
    let workers_moved = stuck_worker.is_none() && first.workers != second.workers;
    let mut sample = ProcessSample {
        rank: target.rank,
        world_size: target
            .membership
            .as_ref()
            .map(|membership| membership.world_size),
        moved: workers_moved || (!first.stack.is_empty() && first.stack != second.stack),
        worker_stack: stuck_worker
            .or(second.workers.first())
            .cloned()
            .unwrap_or_default(),
        stack: second.stack,
        ..ProcessSample::default()
    };
    match (first.recorder, second.recorder) {
        (RecorderAnswer::History(earlier), RecorderAnswer::History(mut later)) => {
            sample.advanced = later.has_advanced_since(&earlier);
            // The watchdog has had a second in which to retire it.
            if later.launching_call() == earlier.launching_call() {
                later.reopen_launch();
            }
            sample.history = Some(later);
        }
        (_, RecorderAnswer::History(later)) => sample.history = Some(later),
        (RecorderAnswer::TimedOut, RecorderAnswer::TimedOut) => {
            sample.holds_gil = !sample.stack.is_empty() && !sample.moved;
        }
        _ => {}
    }
    sample
}

struct SampleInProgress {
    purpose: SamplePurpose,
    started: Instant,
    thread: JoinHandle<RankSample>,
}

pub struct StackAnswerer {
    last_request: Option<SampleRequest>,
    ending_asked_at: Option<Instant>,
    in_progress: Option<SampleInProgress>,
    /// A signal to end has reached the program.
    pub program_was_signalled: bool,
}

impl StackAnswerer {
    /// A request from before the rank started is not for it.
    pub fn new(rank: &WrappedRank) -> Self {
        StackAnswerer {
            last_request: SampleRequest::latest(rank.part.run_folder()),
            ending_asked_at: None,
            in_progress: None,
            program_was_signalled: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.in_progress.is_some()
    }

    /// Whether some node's cutriage has begun to end the job.
    pub fn job_is_ending(&self, rank: &WrappedRank) -> bool {
        let latest = SampleRequest::latest(rank.part.run_folder());
        let is_new_ending = latest != self.last_request
            && latest.is_some_and(|request| request.purpose == SamplePurpose::Ending);
        self.ending_asked_at.is_some() || is_new_ending
    }

    pub fn tick(&mut self, rank: &WrappedRank, relay: &Relay) {
        if self
            .in_progress
            .as_ref()
            .is_some_and(|sample| sample.thread.is_finished())
        {
            self.finish(rank, relay);
        }
        if !self.is_busy() {
            self.start_if_asked(rank);
        }
    }

    fn start_if_asked(&mut self, rank: &WrappedRank) {
        let Some(request) = SampleRequest::latest(rank.part.run_folder()) else {
            return;
        };
        if self.last_request.as_ref() == Some(&request) {
            return;
        }
        let purpose = request.purpose;
        self.last_request = Some(request);
        if purpose == SamplePurpose::Ending {
            if self
                .ending_asked_at
                .is_some_and(|at| at.elapsed() < SAME_ENDING)
            {
                return;
            }
            self.ending_asked_at = Some(Instant::now());
        }
        debug!(?purpose, "taking the stacks");
        let folder = rank.folder.clone();
        let number = rank.status.place.rank;
        self.in_progress = Some(SampleInProgress {
            purpose,
            started: Instant::now(),
            thread: std::thread::spawn(move || take_sample(&folder, number)),
        });
    }

    /// Waits for the sample that is being taken, if any, and saves it.
    pub fn finish(&mut self, rank: &WrappedRank, relay: &Relay) {
        let Some(in_progress) = self.in_progress.take() else {
            return;
        };
        let mut sample = in_progress.thread.join().unwrap_or_default();
        sample.printed &= relay.silence() < in_progress.started.elapsed();
        // A rank that is handling the signal is missing from its collectives through no fault of its own.
        let has_peers = rank.status.place.world_size.unwrap_or(1) > 1 || sample.processes.len() > 1;
        if self.program_was_signalled && has_peers {
            sample.processes.clear();
        }
        mask(&mut sample, &rank.secrets);
        debug!(processes = sample.processes.len(), "saving the stacks");
        // The report says that this rank did not answer.
        let _ = rundir::write_json(
            &rank.folder.join(in_progress.purpose.answer_file()),
            &sample,
        );
    }
}

fn mask(sample: &mut RankSample, secrets: &Secrets) {
    for process in &mut sample.processes {
        for frame in process.stack.iter_mut().chain(&mut process.worker_stack) {
            if let Some(source) = &mut frame.source {
                source.file = secrets.mask_text(&source.file);
            }
        }
    }
}
