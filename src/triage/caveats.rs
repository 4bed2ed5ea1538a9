//! Saying on a finding that the sanitizer is known to report such things falsely.

use super::evidence::Evidence;
use crate::knowledge::{Circumstances, RunCondition, SANITIZER_BUGS, filters_launches};
use crate::model::Observed;

/// Call it on the evidence of one run, or of one set of loose files, once its ranks and machine are filled in.
pub fn add_caveats(evidence: &mut Evidence) {
    let circumstances = circumstances_of(evidence);
    evidence.describe_findings(|finding| {
        for bug in SANITIZER_BUGS.explaining(&finding.record, &circumstances) {
            let mut caveat = format!("it may be false: {}.", bug.statement());
            if let Some(fix) = &bug.fix {
                caveat += &format!(" {fix}");
            }
            finding.caveats.push(caveat);
        }
    });
}

fn circumstances_of(observed: &Observed) -> Circumstances {
    let mut known = Circumstances::default();
    if observed.ranks.len() > 1 || observed.ranks.iter().any(|rank| rank.rank > 0) {
        known.conditions.push(RunCondition::SeveralRanks);
    }
    if let Some(run) = &observed.run {
        known.sanitizer = run.sanitizer.clone();
        let mut pairs = run.sanitizer_flags.windows(2);
        if pairs.any(|pair| filters_launches(pair[0].trim_start_matches('-'), &pair[1])) {
            known.conditions.push(RunCondition::KernelFilter);
        }
    }
    if let Some(machine) = &observed.environment {
        for gpu in &machine.gpus {
            known.capabilities.extend(gpu.compute_capability.clone());
        }
        if machine.variables.contains_key("CUDA_VISIBLE_DEVICES") {
            known.conditions.push(RunCondition::VisibleDevices);
        }
    }
    known
}
