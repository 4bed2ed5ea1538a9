//! Noticing a request for stacks, and answering it while the wrapper's loop goes on.

use super::sampling;
use super::state::WrappedRank;
use crate::hang::sample::{RankSample, SamplePurpose, SampleRequest};
use crate::privacy::Secrets;
use crate::rundir;
use crate::supervise::relay::Relay;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tracing::debug;

/// One cutriage per node may each ask, as they time out. The first saw the job as it was.
const SAME_ENDING: Duration = Duration::from_secs(15);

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
            thread: std::thread::spawn(move || sampling::take(&folder, number)),
        });
    }

    /// Waits for the sample that is being taken, if any, and saves it.
    pub fn finish(&mut self, rank: &WrappedRank, relay: &Relay) {
        let Some(in_progress) = self.in_progress.take() else {
            return;
        };
        let mut sample = in_progress.thread.join().unwrap_or_default();
        sample.printed = relay.silence() < in_progress.started.elapsed();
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
        for frame in &mut process.stack {
            if let Some(source) = &mut frame.source {
                source.file = secrets.mask_text(&source.file);
            }
        }
    }
}
