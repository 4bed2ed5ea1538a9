//! Whether a fault accounts for a job's failure. Only a dead CUDA context can, and only for the
//! process that had it and for the ranks that then lost their peer or were stopped by their launcher.

use super::folder::{RunFolder, Start};
use super::inner_ranks;
use crate::diagnose::triage::{Peers, mentions_the_gpu};
use crate::knowledge::{Symptom, is_about_peers};
use crate::model::NoteCode;
use std::collections::BTreeSet;

const KILLED_BY_SIGTERM: i32 = 128 + libc::SIGTERM;

fn has_failed(start: &Start) -> bool {
    start.status.exit_code != Some(0)
}

/// Whether something from outside ended this rank: a signal from its launcher, or one that killed its wrapper too.
pub fn was_stopped(start: &Start) -> bool {
    let status = &start.status;
    status.told_to_end || status.exit_code.is_none() || status.exit_code == Some(KILLED_BY_SIGTERM)
}

/// Whether this rank's end is one that another rank's death, or a planned stop, brings about.
pub fn follows_a_peer(start: &Start) -> bool {
    let lost_its_peer = |code: &NoteCode| {
        matches!(
            code,
            NoteCode::PeerLost
                | NoteCode::Nccl
                | NoteCode::CollectiveTimeout
                | NoteCode::WatchdogStuck
        )
    };
    was_stopped(start) || start.result.symptoms.iter().any(lost_its_peer)
}

/// What the folder shows of the job's ranks in its last try. Nothing if no launcher numbered them.
pub fn peers(run: &RunFolder) -> Option<Peers> {
    let world_size = run.world_size()?;
    let last = run.statuses().map(|status| status.place.restart).max()?;
    let mut heard = BTreeSet::new();
    for start in &run.starts {
        if start.status.place.restart < last {
            continue;
        }
        // gloo says that a connection broke only in its exception.
        let exception = start.result.exception.as_deref();
        if !follows_a_peer(start) && !exception.is_some_and(is_about_peers) {
            return Some(Peers::OneEndedByItself);
        }
        heard.insert(start.rank);
    }
    Some(if heard.len() >= world_size as usize {
        Peers::Heard
    } else {
        Peers::Unheard
    })
}

/// A dead context makes a program raise or abort. These signals come from a bug in its host code,
/// or from another program of the same process tree.
fn host_code_crashed(start: &Start) -> bool {
    matches!(
        start.status.signal,
        Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE)
    )
}

/// The class of an exception that came after a rank's fault, and is not one that a dead context raises.
pub fn exception_after_fault(starts: &[Start]) -> Option<String> {
    let mut dead = starts
        .iter()
        .filter(|start| start.result.ended_context && has_failed(start));
    dead.find_map(|start| {
        let message = start.result.exception.as_deref()?;
        let (class, _) = message.split_once(':').unwrap_or((message, ""));
        let is_its_own = !mentions_the_gpu(message) && !Symptom::follows_a_dead_context(message);
        (is_its_own && !class.contains(' ')).then(|| class.to_owned())
    })
}

/// The failures of one job's ranks, against its faults. A launcher's restart is a fresh try, so each stands by itself.
pub struct Failures {
    /// The tries in which a rank failed after a fault had ended its context.
    restarts_with_a_dead_rank: BTreeSet<u32>,
}

impl Failures {
    pub fn among(starts: &[Start]) -> Failures {
        let dead = starts
            .iter()
            .filter(|start| start.result.ended_context && has_failed(start));
        Failures {
            restarts_with_a_dead_rank: dead.map(|start| start.status.place.restart).collect(),
        }
    }

    fn a_peer_died(&self, start: &Start) -> bool {
        self.restarts_with_a_dead_rank
            .contains(&start.status.place.restart)
    }

    /// Whether a fault accounts for the way this rank ended.
    pub fn is_accounted_for(&self, start: &Start) -> bool {
        let is_a_tree = start.status.place.rank.is_none();
        if host_code_crashed(start)
            || (is_a_tree && inner_ranks::one_failed_by_itself(&start.folder))
        {
            return false;
        }
        start.result.ended_context || (self.a_peer_died(start) && follows_a_peer(start))
    }

    /// Whether a fault accounts for every failure among `starts`, and the last try had one.
    pub fn all_follow_from_a_fault(&self, starts: &[Start]) -> bool {
        let last = starts.iter().max_by_key(|start| start.status.place.restart);
        let is_explained = |start: &Start| !has_failed(start) || self.is_accounted_for(start);
        last.is_some_and(|last| self.a_peer_died(last)) && starts.iter().all(is_explained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir::Status;

    fn start(exit_code: i32) -> Start {
        Start {
            status: Status {
                exit_code: Some(exit_code),
                ..Status::default()
            },
            ..Start::default()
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
    fn a_fault_does_not_account_for_a_later_restart() {
        let mut later = start(1);
        later.status.place.restart = 1;
        later.result.symptoms.push(NoteCode::Nccl);
        assert!(!is_excused(&[faulted(1), later]));
    }

    #[test]
    fn a_fault_does_not_account_for_a_segmentation_fault() {
        let mut crashed = faulted(139);
        crashed.status.signal = Some(libc::SIGSEGV);
        assert!(!is_excused(&[crashed]));
    }

    #[test]
    fn a_faulted_rank_that_ended_well_accounts_for_no_other() {
        assert!(!is_excused(&[faulted(0), start(KILLED_BY_SIGTERM)]));
    }
}
