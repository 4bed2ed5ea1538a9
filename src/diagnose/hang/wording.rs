//! The one sentence that sums up a hang.

use super::loaders;
use super::seen::SeenJob;
use super::waits::{Callers, HoldUp, Wait};
use crate::base::text;
use crate::base::text::rank_list;
use crate::model::{Collective, HangGroup};

pub const PROGRESS: &str = "The job was still making progress";
const MOST_SIDES: usize = 3;

/// `Rank 1`, for the start of a sentence.
pub fn subject(ranks: &[u32]) -> String {
    rank_list(ranks).replacen("rank", "Rank", 1)
}

pub fn verb<'a>(ranks: usize, singular: &'a str, plural: &'a str) -> &'a str {
    if ranks == 1 { singular } else { plural }
}

/// `3 ranks are waiting in`.
fn others_waiting(wait: &Wait, suspects: &[u32]) -> String {
    let others = wait.waiting.iter().filter(|rank| !suspects.contains(rank));
    let count = others.count();
    format!(
        "{} {} waiting in",
        text::count(count, "rank"),
        verb(count, "is", "are")
    )
}

/// Sizes are shown only where they are the difference.
fn contrasted(call: &Collective, other: &Collective) -> String {
    if call.name == other.name {
        call.title_with_size()
    } else {
        call.title()
    }
}

fn how_they_ended(job: &SeenJob, ranks: &[u32]) -> &'static str {
    let faulted = ranks.iter().filter(|rank| job.ranks[*rank].faulted).count();
    if faulted == ranks.len() {
        "faulted"
    } else if faulted == 0 {
        "exited"
    } else {
        "faulted or exited"
    }
}

pub fn held_up(job: &SeenJob, suspects: &[u32], reason: &HoldUp, wait: &Wait) -> String {
    let who = subject(suspects);
    let others = others_waiting(wait, suspects);
    let call = wait.call.title();
    match reason {
        HoldUp::Ended => {
            let has = verb(suspects.len(), "has", "have");
            format!(
                "{who} {has} {}, and {others} {call}",
                how_they_ended(job, suspects)
            )
        }
        HoldUp::CalledAnother(theirs) => format!(
            "{who} called {}, where the others called {}",
            contrasted(theirs, &wait.call),
            contrasted(&wait.call, theirs)
        ),
        HoldUp::Behind(earlier) => {
            format!(
                "{who} fell behind in {}, and {others} {call}",
                earlier.title()
            )
        }
        HoldUp::Absent | HoldUp::Elsewhere | HoldUp::Unknown => {
            let is_loading = |rank| loaders::is_in_loader(&job.ranks[rank].sample.stack);
            if suspects.iter().all(is_loading) {
                let is = verb(suspects.len(), "is", "are");
                return format!(
                    "{who} {is} in a DataLoader, and never joined {call}, which {others}"
                );
            }
            format!("{who} never joined {call}, which {others}")
        }
    }
}

/// `sentence` is about the suspects in `named`, and there may be others.
pub fn with_all_suspects(sentence: String, named: &[u32], suspects: &[u32]) -> String {
    if suspects.iter().all(|rank| named.contains(rank)) {
        return sentence;
    }
    let holds = verb(suspects.len(), "holds", "hold");
    format!("{} {holds} up the job. {sentence}", subject(suspects))
}

pub fn only_one_heard(wait: &Wait) -> String {
    format!(
        "{} is waiting in {}, and no other rank says how far it got",
        subject(&wait.waiting),
        wait.call.title()
    )
}

pub fn disagreement(sides: &[Callers]) -> String {
    let mut parts = Vec::new();
    for side in sides.iter().take(MOST_SIDES) {
        parts.push(format!(
            "{} called {}",
            rank_list(&side.ranks),
            side.call.title_with_size()
        ));
    }
    format!(
        "The ranks disagree, and no side is the larger: {}",
        parts.join("; ")
    )
}

pub fn deadlock(waits: &[Wait]) -> String {
    let mut parts = Vec::new();
    for wait in waits.iter().take(MOST_SIDES) {
        parts.push(format!(
            "{} in {}",
            rank_list(&wait.waiting),
            wait.call.title()
        ));
    }
    format!("The ranks wait for each other: {}", parts.join("; "))
}

pub fn waits_beside_unknown(wait: &Wait, silent: &[u32]) -> String {
    format!(
        "{} {}, and nothing shows whether {} joined it",
        others_waiting(wait, &[]),
        wait.call.title(),
        rank_list(silent)
    )
}

pub fn timed_out(ranks: &[u32]) -> String {
    format!(
        "{} timed out in a collective, which this log does not name",
        subject(ranks)
    )
}

pub fn all_ranks_joined(job: &SeenJob, wait: &Wait) -> String {
    let who = if job.may_have_more_ranks {
        format!("The {} in the log", text::count(wait.waiting.len(), "rank"))
    } else {
        "All ranks".into()
    };
    format!(
        "{who} are in the same place: each has joined {}, and it does not finish",
        wait.call.title()
    )
}

pub fn all_members_joined(wait: &Wait) -> String {
    format!(
        "{} {}, and no rank is known to be missing from it",
        others_waiting(wait, &[]),
        wait.call.title()
    )
}

pub fn ended_while_others_run(job: &SeenJob, ended: &[u32]) -> String {
    let has = verb(ended.len(), "has", "have");
    format!(
        "{} {has} {}, and the others are not moving",
        subject(ended),
        how_they_ended(job, ended)
    )
}

fn in_collective(group: &HangGroup) -> String {
    match &group.waits_in {
        Some(name) => format!(", in {name}"),
        None if group.loader.is_some() => ", in a DataLoader".into(),
        None => String::new(),
    }
}

pub fn same_place(group: &HangGroup, unknown: &[u32]) -> String {
    let place = in_collective(group);
    match (group.ranks.len(), unknown.is_empty()) {
        (1, true) => format!("The program stayed in one place{place}"),
        (1, false) => format!(
            "Only {} answered, and it stayed in one place{place}",
            rank_list(&group.ranks)
        ),
        (count, true) => format!(
            "All {} are in the same place{place}",
            text::count(count, "rank")
        ),
        (count, false) => format!(
            "The {} that answered are in the same place{place}",
            text::count(count, "rank")
        ),
    }
}

pub fn odd_ones_out(odd: &[u32], most: &HangGroup) -> String {
    format!(
        "{} {}: the other {} are in one place{}",
        subject(odd),
        verb(odd.len(), "is the odd one out", "are the odd ones out"),
        text::count(most.ranks.len(), "rank"),
        in_collective(most)
    )
}

pub fn scattered(places: usize) -> String {
    format!("The ranks are in {places} different places, and nothing shows which waits for which")
}
