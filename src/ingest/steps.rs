//! How far each Python process of a rank has got: its optimizer steps, and the batches that it drew last.
//!
//! The hook keeps a file of 64-bit words up to date, so this can be read while the job runs and after any death.
//! The first word counts the steps. Then come slots of one batch each: its number, counted from 1, the step at which
//! it was drawn, its size, and as many of its dataset indices as fit.

use crate::rundir;
use std::path::{Path, PathBuf};

const SLOT_WORDS: usize = 256;
/// More steps than this between two batches mean that the job trains on something else.
const MOST_OPTIMIZERS: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProcessSteps {
    pub pid: u32,
    /// The optimizer steps that have finished. One that GradScaler skips does not count.
    pub finished: u64,
    /// The last batches that its data loaders gave it, oldest first.
    pub batches: Vec<DrawnBatch>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DrawnBatch {
    /// Counts the batches of one process.
    pub number: u64,
    /// How many steps had finished when it was drawn.
    pub step: u64,
    /// It can be more than there are `samples`. It is 0 for a stream, whose samples have no index.
    pub size: u64,
    /// Indices into the loader's dataset.
    pub samples: Vec<i64>,
}

impl ProcessSteps {
    /// A process that has neither finished a step nor drawn a batch is not among them.
    pub fn all_in(rank_folder: &Path) -> Vec<ProcessSteps> {
        let mut processes = Vec::new();
        for path in rundir::list(rank_folder) {
            if let Some(pid) = rundir::name_of(&path).strip_prefix(rundir::STEPS_PREFIX)
                && let Ok(pid) = rundir::unzipped_name(pid).parse()
                && let Ok(bytes) = rundir::read(&path)
            {
                processes.extend(parse(pid, &bytes));
            }
        }
        processes
    }

    /// The samples that the unfinished step may be working on. A trainer that prefetches draws them a step early.
    pub fn samples_in_flight(&self) -> Vec<i64> {
        let since = self.start_of_previous_round();
        let mut samples = Vec::new();
        for batch in &self.batches {
            if batch.step >= since {
                samples.extend(&batch.samples);
            }
        }
        samples
    }

    /// A job with several optimizers, such as a GAN, takes that many steps for each batch.
    fn start_of_previous_round(&self) -> u64 {
        let mut steps = self.batches.iter().rev().map(|batch| batch.step);
        let last = steps.next().unwrap_or(0);
        let previous = steps.find(|step| *step < last).unwrap_or(last);
        let round = last - previous;
        if !(1..=MOST_OPTIMIZERS).contains(&round) {
            self.finished.saturating_sub(1)
        } else if self.finished.saturating_sub(last) < round {
            previous
        } else {
            self.finished - round
        }
    }
}

/// The steps of the rank that got least far. None if no rank of the run counted any or drew a batch.
pub fn finished_by_every_rank(run_folder: &Path) -> Option<u64> {
    let of_rank = |folder: PathBuf| {
        let processes = ProcessSteps::all_in(&folder);
        processes.iter().map(|process| process.finished).max()
    };
    let ranks = rundir::list(&run_folder.join(rundir::RANKS));
    ranks.into_iter().filter_map(of_rank).min()
}

fn parse(pid: u32, bytes: &[u8]) -> Option<ProcessSteps> {
    let (words, _) = bytes.as_chunks();
    let words: Vec<u64> = words.iter().copied().map(u64::from_le_bytes).collect();
    let (finished, slots) = words.split_first()?;
    let mut batches = Vec::new();
    for slot in slots.chunks(SLOT_WORDS) {
        if let [number, step, size, indices @ ..] = slot
            && *number > 0
        {
            let indices = indices.iter().take(*size as usize);
            batches.push(DrawnBatch {
                number: *number,
                step: *step,
                size: *size,
                samples: indices.map(|index| *index as i64).collect(),
            });
        }
    }
    batches.sort_by_key(|batch| batch.number);
    Some(ProcessSteps {
        pid,
        finished: *finished,
        batches,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn file(finished: u64, slots: &[&[u64]]) -> Vec<u8> {
        let mut words = vec![finished];
        for slot in slots {
            words.extend(*slot);
            words.extend(vec![0; SLOT_WORDS - slot.len()]);
        }
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    #[test]
    fn the_samples_in_flight_are_those_drawn_in_this_step_and_the_last() {
        let slots: [&[u64]; 4] = [&[3, 9, 1, 50, 99], &[], &[1, 7, 1, 30], &[2, 8, 2, 40, 41]];
        let steps = parse(1, &file(9, &slots)).unwrap();
        assert_eq!((steps.finished, steps.batches.len()), (9, 3));
        assert_eq!(steps.samples_in_flight(), [40, 41, 50]);
    }

    #[test]
    fn two_optimizers_do_not_hide_the_batch_before() {
        let slots: [&[u64]; 3] = [&[1, 4, 1, 30], &[2, 6, 1, 40], &[3, 8, 1, 50]];
        let in_flight = |finished| {
            parse(1, &file(finished, &slots))
                .unwrap()
                .samples_in_flight()
        };
        assert_eq!([8, 9].map(in_flight), [[40, 50], [40, 50]]);
        assert_eq!(in_flight(10), [50]);
        assert!(in_flight(11).is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damaged_slots_do_not_lose_the_count(damage in proptest::collection::vec(any::<u8>(), 0..5000)) {
            let steps = parse(1, &[file(7, &[]), damage].concat()).unwrap();
            prop_assert_eq!(steps.finished, 7);
        }
    }
}
