//! The card or the code? Each GPU's events, and whether their pattern points at the hardware.

use crate::base::text::{and_list, regex};
use crate::knowledge::{Suspect, Xid, XidRole};
use crate::model::{GpuEvent, GpuTimeline, extend_unique};
use indexmap::IndexMap;
use std::collections::HashSet;

/// One person's two programs may well share a bug, so it takes this many to cast doubt on a card.
const DIFFERENT_PROGRAMS: usize = 3;

pub fn timelines(events: &[GpuEvent]) -> Vec<GpuTimeline> {
    let mut by_gpu: IndexMap<&str, GpuTimeline> = IndexMap::new();
    for event in events {
        let timeline = by_gpu.entry(&event.gpu).or_default();
        timeline.gpu.clone_from(&event.gpu);
        // Each rank of a job saves the same hardware Xids.
        if event.time.is_none() || !timeline.events.contains(event) {
            timeline.events.push(event.clone());
        }
    }
    let mut timelines: Vec<GpuTimeline> = by_gpu.into_values().collect();
    let crashing_gpus = timelines
        .iter()
        .filter(|timeline| timeline.events.iter().any(is_crash))
        .count();
    for timeline in &mut timelines {
        timeline.suspicion = hardware_errors(&timeline.events);
        // Where other GPUs crash too, it is the programs that they have in common.
        if timeline.suspicion.is_none() && crashing_gpus == 1 {
            timeline.suspicion = different_programs(&timeline.events);
        }
    }
    timelines
}

fn is_crash(event: &GpuEvent) -> bool {
    event.xids.iter().any(|number| {
        let xid = Xid::get(*number);
        xid.suspect == Suspect::Program && xid.role == XidRole::Cause
    })
}

fn hardware_errors(events: &[GpuEvent]) -> Option<String> {
    let mut errors = Vec::new();
    for event in events.iter().filter(|event| event.suspects_the_card) {
        for number in &event.xids {
            if Xid::get(*number).suspects_the_card() {
                extend_unique(&mut errors, [format!("Xid {number}")]);
            }
        }
    }
    if errors.is_empty() {
        return None;
    }
    Some(format!(
        "a bug in a kernel does not cause {}",
        and_list(&errors)
    ))
}

fn different_programs(events: &[GpuEvent]) -> Option<String> {
    // These are all names of one Python job's processes and threads.
    let python = regex!(r"^(?:python|pt_|ray::|VLLM::|sglang::|pytest|torchrun)");
    let mut programs = HashSet::new();
    for event in events.iter().filter(|event| is_crash(event)) {
        if let Some(name) = &event.process {
            programs.insert(if python.is_match(name) {
                "python"
            } else {
                name
            });
        }
    }
    if programs.len() < DIFFERENT_PROGRAMS {
        return None;
    }
    Some(format!(
        "{} different programs crashed on it, and none on any other GPU",
        programs.len()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crash(gpu: &str, process: &str) -> GpuEvent {
        GpuEvent {
            gpu: gpu.into(),
            xids: vec![31],
            process: Some(process.into()),
            ..GpuEvent::default()
        }
    }

    fn is_suspected(events: &[GpuEvent]) -> bool {
        timelines(events)[0].suspicion.is_some()
    }

    #[test]
    fn crashes_that_follow_one_card_across_programs_cast_doubt_on_it() {
        assert!(is_suspected(
            &["python", "gmx", "blender"].map(|name| crash("a", name))
        ));
    }

    #[test]
    fn one_job_that_crashes_again_and_again_does_not() {
        assert!(!is_suspected(
            &["python", "python3", "pt_main_thread"].map(|name| crash("a", name))
        ));
    }

    #[test]
    fn crashes_on_several_cards_do_not() {
        assert!(!is_suspected(&[
            crash("a", "x"),
            crash("a", "y"),
            crash("a", "z"),
            crash("b", "x")
        ]));
    }
}
