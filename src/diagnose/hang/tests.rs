use super::collectives::{CollectiveHistory, GroupHistory};
use super::diagnose::diagnose;
use super::sample::ProcessSample;
use super::seen::{SeenJob, SeenRank};
use crate::model::{Collective, Frame, Hang, HangKind, Source};
use proptest::prelude::*;

const C10D: &str = "/env/site-packages/torch/distributed/distributed_c10d.py";

fn frame(function: &str, file: &str) -> Frame {
    Frame::new(function, Source::parse(&format!("{file}:1")))
}

/// A rank with a stack and no recorder.
fn at(function: &str) -> SeenRank {
    let sample = ProcessSample {
        stack: vec![frame(function, "train.py")],
        ..ProcessSample::default()
    };
    SeenRank {
        sample,
        ..SeenRank::default()
    }
}

fn inside(collective: &str) -> SeenRank {
    let mut seen = at("step");
    seen.sample.stack.insert(0, frame(collective, C10D));
    seen
}

fn with_group(mut seen: SeenRank, group: GroupHistory) -> SeenRank {
    let history: &mut CollectiveHistory = seen.sample.history.get_or_insert_default();
    history.groups.push(group);
    seen
}

/// A rank that has finished collective 40 of the default group, and is in none.
fn after_40() -> SeenRank {
    with_group(
        at("load"),
        GroupHistory {
            last_called: 40,
            ..GroupHistory::default()
        },
    )
}

fn call(name: &str, number: u64) -> Collective {
    Collective {
        name: Some(name.into()),
        number,
        elements: Some(1024),
        dtype: Some("float32".into()),
        ..Collective::default()
    }
}

fn waiting_in(call: Collective, members: &[u32]) -> SeenRank {
    let seen = inside(call.name.as_deref().unwrap());
    let group = GroupHistory {
        name: call.group.clone(),
        members: members.to_vec(),
        last_called: call.number,
        unfinished: Some(call),
        finished: Vec::new(),
    };
    with_group(seen, group)
}

fn in_41() -> SeenRank {
    waiting_in(call("all_reduce", 41), &[])
}

fn in_subgroup(name: &str, members: &[u32]) -> SeenRank {
    let group = Some(name.to_owned());
    waiting_in(
        Collective {
            group,
            ..call("all_reduce", 1)
        },
        members,
    )
}

fn exited() -> SeenRank {
    SeenRank {
        exit_code: Some(0),
        ..SeenRank::default()
    }
}

fn job_of(ranks: Vec<SeenRank>) -> SeenJob {
    SeenJob {
        world_size: ranks.len() as u32,
        ranks: (0..).zip(ranks).collect(),
        may_have_more_ranks: false,
    }
}

fn hang_of(ranks: Vec<SeenRank>) -> Hang {
    diagnose(&job_of(ranks))
}

#[track_caller]
fn assert_names(hang: &Hang, suspects: &[u32], summary: &str) {
    assert_eq!(hang.suspects, suspects, "{}", hang.summary);
    assert!(hang.summary.contains(summary), "{}", hang.summary);
}

#[test]
fn a_rank_that_is_missing_from_a_collective_is_the_suspect() {
    let hang = hang_of(vec![in_41(), after_40(), in_41(), in_41()]);
    assert_names(
        &hang,
        &[1],
        "Rank 1 never joined all_reduce #41, which 3 ranks are waiting in",
    );
}

#[test]
fn ranks_in_the_same_place_are_one_group_after_the_suspects() {
    let hang = hang_of(vec![in_41(), after_40(), in_41(), in_41()]);
    let groups: Vec<_> = hang
        .groups
        .iter()
        .map(|group| group.ranks.clone())
        .collect();
    assert_eq!(groups, [vec![1], vec![0, 2, 3]]);
}

#[test]
fn the_fewer_ranks_that_made_another_call_are_the_suspects() {
    let dtype = Some("int64".to_owned());
    for (other, words) in [
        (
            call("broadcast", 41),
            "called broadcast #41, where the others called all_reduce #41",
        ),
        (
            Collective {
                elements: Some(8),
                ..call("all_reduce", 41)
            },
            "called all_reduce #41 of 8 float32",
        ),
        (
            Collective {
                dtype,
                ..call("all_reduce", 41)
            },
            "called all_reduce #41 of 1,024 int64",
        ),
    ] {
        assert_names(
            &hang_of(vec![in_41(), in_41(), waiting_in(other, &[])]),
            &[2],
            words,
        );
    }
}

#[test]
fn sizes_may_differ_in_an_all_to_all() {
    let sized = |elements| {
        waiting_in(
            Collective {
                elements,
                ..call("all_to_all", 41)
            },
            &[],
        )
    };
    let hang = hang_of(vec![sized(Some(1)), sized(Some(1)), sized(Some(2))]);
    assert_names(&hang, &[], "All ranks are in the same place");
}

#[test]
fn in_a_tie_neither_side_is_named() {
    let hang = hang_of(vec![in_41(), waiting_in(call("broadcast", 41), &[])]);
    assert_names(&hang, &[], "no side is the larger");
}

#[test]
fn the_waiting_is_followed_through_overlapping_groups() {
    let hang = hang_of(vec![
        in_subgroup("a", &[0, 1]),
        in_subgroup("b", &[1, 2]),
        after_40(),
        in_41(),
    ]);
    assert_names(&hang, &[2], "Rank 2 never joined");
}

#[test]
fn ranks_that_wait_for_each_other_in_two_groups_are_a_tie() {
    let hang = hang_of(vec![in_41(), in_subgroup("a", &[0, 1]), in_41()]);
    assert_names(&hang, &[], "wait for each other");
}

#[test]
fn the_first_line_names_the_suspects_of_every_group() {
    let hang = hang_of(vec![
        in_subgroup("a", &[0, 1]),
        after_40(),
        in_subgroup("b", &[2, 3]),
        after_40(),
    ]);
    assert_names(
        &hang,
        &[1, 3],
        "Ranks 1 and 3 hold up the job. Rank 1 never joined",
    );
}

#[test]
fn a_rank_that_does_not_answer_is_unknown_and_no_suspect() {
    let mut job = job_of(vec![in_41(), in_41(), in_41()]);
    job.ranks.remove(&1);
    let hang = diagnose(&job);
    assert_names(&hang, &[], "nothing shows whether rank 1 joined it");
    assert_eq!(hang.unknown, [1]);
}

#[test]
fn a_rank_with_a_stack_but_no_recorder_is_named_when_nobody_else_can_be_missing() {
    assert_names(
        &hang_of(vec![in_41(), at("spin"), in_41()]),
        &[1],
        "never joined",
    );
}

#[test]
fn such_a_rank_is_not_named_beside_a_missing_one_when_calls_do_not_block() {
    let mut ahead = in_41();
    ahead.sample.stack = at("synchronize").sample.stack;
    assert_names(
        &hang_of(vec![ahead, at("spin"), after_40()]),
        &[2],
        "never joined",
    );
}

#[test]
fn a_rank_that_faulted_or_exited_is_the_suspect() {
    let faulted = SeenRank {
        faulted: true,
        ..in_41()
    };
    assert_names(&hang_of(vec![in_41(), faulted]), &[1], "Rank 1 has faulted");
    assert_names(&hang_of(vec![in_41(), exited()]), &[1], "Rank 1 has exited");
}

#[test]
fn a_rank_that_finished_is_no_suspect_when_nobody_waits() {
    assert_eq!(hang_of(vec![after_40(), exited()]).suspects, [0; 0]);
}

#[test]
fn a_rank_still_in_an_earlier_collective_fell_behind() {
    let behind = waiting_in(call("all_reduce", 40), &[]);
    assert_names(
        &hang_of(vec![in_41(), behind, in_41()]),
        &[1],
        "fell behind in all_reduce #40",
    );
}

#[test]
fn a_rank_in_a_receive_is_not_named_beside_the_one_that_it_may_wait_for() {
    let mut receiving = after_40();
    receiving.sample.stack = inside("recv").sample.stack;
    assert_eq!(hang_of(vec![in_41(), receiving, after_40()]).suspects, [2]);
}

#[test]
fn a_job_whose_collectives_advance_is_no_hang() {
    let mut late = after_40();
    late.sample.advanced = true;
    assert_eq!(hang_of(vec![in_41(), late]).kind, HangKind::Progress);
}

#[test]
fn a_wait_that_is_no_longer_than_the_usual_step_is_no_hang() {
    for (waited, kind) in [(12.0, HangKind::Progress), (25.0, HangKind::Missing)] {
        let mut waiting = in_41();
        let history = waiting.sample.history.as_mut().unwrap();
        history.usual_pause_seconds = 10.0;
        history.waited_seconds = Some(waited);
        assert_eq!(hang_of(vec![waiting, after_40()]).kind, kind);
    }
}

#[test]
fn a_rank_that_loops_without_joining_is_still_the_suspect() {
    let mut looping = after_40();
    looping.sample.moved = true;
    looping.printed = true;
    assert_eq!(hang_of(vec![in_41(), looping]).suspects, [1]);
}

#[test]
fn without_a_recorder_there_is_an_odd_one_out_but_no_suspect() {
    let hang = hang_of(vec![inside("barrier"), at("load"), inside("barrier")]);
    assert_names(
        &hang,
        &[],
        "Rank 1 is the odd one out: the other 2 ranks are in one place, in barrier",
    );
    assert_eq!(hang.odd_ones_out, [1]);
}

#[test]
fn ranks_on_one_line_are_said_to_be_in_the_same_place() {
    assert_names(
        &hang_of(vec![at("load"), at("load")]),
        &[],
        "All 2 ranks are in the same place",
    );
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn every_rank_is_in_one_group_or_unknown_and_no_unknown_rank_is_a_suspect(kinds in prop::collection::vec(0..7usize, 1..9)) {
        let choices = [in_41(), after_40(), at("spin"), in_subgroup("a", &[0, 1, 20]), waiting_in(call("broadcast", 41), &[]), waiting_in(call("barrier", 40), &[])];
        let mut job = SeenJob { world_size: kinds.len() as u32, ..SeenJob::default() };
        for (rank, kind) in (0..).zip(&kinds) {
            if let Some(seen) = choices.get(*kind) {
                job.ranks.insert(rank, seen.clone());
            }
        }
        let hang = diagnose(&job);
        let mut listed = hang.unknown.clone();
        for group in &hang.groups {
            listed.extend(&group.ranks);
        }
        listed.sort_unstable();
        prop_assert_eq!(listed, (0..job.world_size).collect::<Vec<_>>());
        prop_assert!(hang.suspects.iter().all(|rank| job.ranks.contains_key(rank)));
    }
}
