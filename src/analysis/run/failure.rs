//! Whether a fault accounts for a job's failure. Only a dead CUDA context can, and only for the
//! process that had it and for the ranks that then lost their peer or were stopped by their launcher.

use super::folder::Start;
use crate::model::NoteCode;

const KILLED_BY_SIGTERM: i32 = 128 + libc::SIGTERM;

fn has_failed(start: &Start) -> bool {
    start.status.exit_code != Some(0)
}

/// Whether something from outside ended this rank: a signal from its launcher, or one that killed its wrapper too.
pub fn was_stopped(start: &Start) -> bool {
    let status = &start.status;
    status.told_to_end || status.exit_code.is_none() || status.exit_code == Some(KILLED_BY_SIGTERM)
}

/// Whether this rank's end is one that another rank's death brings about.
fn follows_a_peer(start: &Start) -> bool {
    let lost_its_peer = |code: &NoteCode| {
        matches!(
            code,
            NoteCode::PeerLost | NoteCode::Nccl | NoteCode::CollectiveTimeout
        )
    };
    // A rank that crashes on its own account while it is being stopped has a bug of its own.
    let has_crashed = matches!(
        start.status.signal,
        Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE)
    );
    !has_crashed && (was_stopped(start) || start.result.symptoms.iter().any(lost_its_peer))
}

/// The failures of one job's ranks, against its faults.
pub struct Failures {
    /// A rank failed after a fault had ended its context.
    a_rank_died_of_a_fault: bool,
}

impl Failures {
    pub fn among(starts: &[Start]) -> Failures {
        let died_of_a_fault = |start: &Start| start.result.ended_context && has_failed(start);
        Failures {
            a_rank_died_of_a_fault: starts.iter().any(died_of_a_fault),
        }
    }

    /// Whether a fault accounts for the way this rank ended.
    pub fn is_accounted_for(&self, start: &Start) -> bool {
        start.result.ended_context || (self.a_rank_died_of_a_fault && follows_a_peer(start))
    }

    /// Whether a fault accounts for every failure among `starts`, and there is one.
    pub fn all_follow_from_a_fault(&self, starts: &[Start]) -> bool {
        let is_explained = |start: &Start| !has_failed(start) || self.is_accounted_for(start);
        self.a_rank_died_of_a_fault && starts.iter().all(is_explained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir::Status;
    use crate::triage::UnitResult;

    fn start(exit_code: i32) -> Start {
        Start {
            folder: Default::default(),
            status: Status {
                exit_code: Some(exit_code),
                ..Status::default()
            },
            rank: 0,
            gaps: Vec::new(),
            result: UnitResult::default(),
        }
    }

    fn faulted(exit_code: i32) -> Start {
        let mut start = start(exit_code);
        start.result.ended_context = true;
        start
    }

    fn is_excused(starts: &[Start]) -> bool {
        Failures::among(starts).all_follow_from_a_fault(starts)
    }

    #[test]
    fn a_dead_context_accounts_for_its_own_process_and_for_stopped_peers() {
        assert!(is_excused(&[
            faulted(1),
            start(0),
            start(KILLED_BY_SIGTERM)
        ]));
    }

    #[test]
    fn a_peer_that_lost_its_connection_is_accounted_for() {
        let mut peer = start(1);
        peer.result.symptoms.push(NoteCode::PeerLost);
        assert!(is_excused(&[faulted(1), peer]));
    }

    #[test]
    fn a_peer_that_failed_by_itself_is_not() {
        assert!(!is_excused(&[faulted(1), start(7)]));
        assert!(!is_excused(&[faulted(1), start(137)]));
    }

    #[test]
    fn a_faulted_rank_that_ended_well_accounts_for_no_other() {
        assert!(!is_excused(&[faulted(0), start(KILLED_BY_SIGTERM)]));
    }
}
