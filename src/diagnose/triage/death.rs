//! Why a job failed, where only its log tells: by an exception, or by a death that left none.

use super::evidence::Evidence;
use super::symptoms::cause_of_death;
use crate::base::os;
use crate::ingest::{Facts, ProcessDeath};
use crate::knowledge::caller_in;
use crate::model::{Frame, Note, NoteCode, ProgramException};

/// Call it only on evidence with no finding.
pub fn explain_failure_in_log(evidence: &mut Evidence, facts: &Facts) {
    let exception = cause_of_death(evidence, facts);
    let Some(death) = telling_death(evidence, facts) else {
        return evidence.add_exception(exception);
    };
    let ending = ProgramException {
        message: words_for(death),
        rank: death.rank,
        caller: place_of(death, facts),
        is_only_an_ending: true,
    };
    let Some(exception) = exception else {
        return evidence.add_exception(Some(ending));
    };
    // A rank that is killed takes the others with it, and they say so in exceptions of their own.
    let is_another_ranks =
        exception.rank.is_some() && death.rank.is_some() && exception.rank != death.rank;
    if death.is_root_cause && death.is_sudden() && is_another_ranks && !lacked_memory(evidence) {
        let message = format!("it failed too, with {}", exception.message);
        evidence.warn([note_on(exception.rank, message)]);
        return evidence.add_exception(Some(ending));
    }
    if death.signal.is_some() {
        evidence.warn([note_on(death.rank, ending.message)]);
    }
    evidence.add_exception(Some(exception));
}

/// The launcher's word or else faulthandler's, unless a time-out accounts for it.
fn telling_death(evidence: &Evidence, facts: &Facts) -> Option<ProcessDeath> {
    let by_faulthandler = facts.fatal_stacks.first().map(|stack| ProcessDeath {
        rank: stack.rank,
        signal: Some(stack.signal),
        ..ProcessDeath::default()
    });
    let death = facts.death.or(by_faulthandler)?;
    let watchdogs = [NoteCode::CollectiveTimeout, NoteCode::WatchdogStuck];
    let has_timed_out =
        evidence.hang.is_some() || watchdogs.into_iter().any(|code| evidence.has_warning(code));
    // SGLang's watchdog kills the server's processes itself.
    if evidence.has_warning(NoteCode::ServerWatchdog) || (has_timed_out && !death.is_sudden()) {
        return None;
    }
    Some(death)
}

fn lacked_memory(evidence: &Evidence) -> bool {
    evidence.has_warning(NoteCode::OutOfMemory) || evidence.has_warning(NoteCode::HostOutOfMemory)
}

fn words_for(death: ProcessDeath) -> String {
    let who = if death.rank.is_some() {
        "it"
    } else {
        "a process"
    };
    match (death.signal, death.exit_code) {
        (Some(signal), _) => format!("{who} died of {}", os::signal_name(signal)),
        (None, Some(code)) => {
            format!("{who} exited with code {code}, and no exception here says why")
        }
        (None, None) => format!("{who} died, and no exception here says why"),
    }
}

/// From faulthandler, if just one of its stacks can be this process's.
fn place_of(death: ProcessDeath, facts: &Facts) -> Option<Frame> {
    let mut stacks = facts.fatal_stacks.iter().filter(|stack| {
        Some(stack.signal) == death.signal && (stack.rank.is_none() || stack.rank == death.rank)
    });
    let frames = &stacks.next()?.frames;
    if stacks.next().is_some() {
        return None;
    }
    caller_in(frames).or(frames.first()).cloned()
}

fn note_on(rank: Option<u32>, message: String) -> Note {
    Note {
        ranks: Vec::from_iter(rank),
        ..Note::new(NoteCode::Launcher, message)
    }
}
