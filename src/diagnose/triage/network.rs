//! Whether a job failed of its network. A peer's death looks much the same, so nothing else may have gone wrong.

use super::evidence::Evidence;
use crate::ingest::Facts;
use crate::model::{Note, NoteCode};

/// What the evidence says of the ranks at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peers {
    /// It covers every rank, and none ended by itself.
    Heard,
    /// Some rank is not in it.
    Unheard,
    OneEndedByItself,
}

impl Peers {
    pub fn in_log(facts: &Facts) -> Peers {
        if facts.network.log_is_of_whole_job {
            Peers::Heard
        } else {
            Peers::Unheard
        }
    }
}

/// Call it only for a job that failed.
pub fn note_network_fault(evidence: &mut Evidence, facts: &Facts, peers: Peers) {
    let signs = &facts.network;
    let unanswered = signs.unanswered.as_ref().filter(|_| peers == Peers::Heard);
    let Some(line) = signs.outage.as_ref().or(unanswered) else {
        return;
    };
    let mut lost_touch = facts.exception.is_some();
    let mut has_other_cause = signs.has_other_failure
        || peers == Peers::OneEndedByItself
        || evidence.all_findings().next().is_some()
        || facts.death.is_some_and(|death| death.is_sudden());
    for seen in &facts.symptoms {
        match seen.symptom.code {
            NoteCode::Nccl | NoteCode::CollectiveTimeout => lost_touch = true,
            NoteCode::PeerLost | NoteCode::WatchdogStuck | NoteCode::Launcher => {}
            _ => has_other_cause = true,
        }
    }
    if lost_touch && !has_other_cause {
        let message = format!("the network failed: {line}");
        let fix = "If it comes again, show that line to the cluster's administrator.";
        evidence.warn([Note::new(NoteCode::Network, message).with_fix(fix)]);
    }
}
