//! How far a job with no PyTorch optimizer has got, by the steps that it prints, such as `step 40`.
//!
//! Only a number that rises by a steady stride counts, so a batch size or a duration does not.

use crate::base::text;
use crate::rundir;
use std::collections::HashMap;
use std::path::Path;

/// The fewest numbers that show a stride.
const IN_A_ROW: u32 = 3;
/// A job that failed before it had printed that many has shown no step, so one that is to be stopped must print more.
const IN_A_ROW_WHILE_RUNNING: u32 = 2 * IN_A_ROW;
const TAIL_WHILE_RUNNING: u64 = 256 << 10;

/// The highest step of a run that has ended, or 0.
pub fn highest(run_folder: &Path) -> u64 {
    highest_in_files(run_folder, u64::MAX, IN_A_ROW)
}

/// The same for a run that goes on, from its latest output.
pub fn latest(run_folder: &Path) -> u64 {
    highest_in_files(run_folder, TAIL_WHILE_RUNNING, IN_A_ROW_WHILE_RUNNING)
}

fn highest_in_files(run_folder: &Path, tail: u64, in_a_row: u32) -> u64 {
    // A launcher's output has every rank's, unless it sends theirs to files.
    let mut folders = rundir::list(&run_folder.join(rundir::PARTS));
    let ranks = rundir::list(&run_folder.join(rundir::RANKS));
    folders.extend(ranks.into_iter().next());
    let mut highest = 0;
    for folder in folders {
        for name in rundir::OUTPUT {
            let output = rundir::read_tail(&folder.join(name), tail).unwrap_or_default();
            highest = highest.max(highest_in(&output, in_a_row));
        }
    }
    highest
}

/// The numbers that have followed one word.
#[derive(Default)]
struct PrintedCounter {
    last: u64,
    stride: u64,
    in_a_row: u32,
}

impl PrintedCounter {
    fn see(&mut self, number: u64) {
        if self.in_a_row == 0 || number < self.last {
            self.in_a_row = 1;
        } else if number > self.last {
            let stride = number - self.last;
            let is_steady = stride == self.stride;
            self.in_a_row = if is_steady { self.in_a_row + 1 } else { 2 };
            self.stride = stride;
        }
        self.last = number;
    }
}

fn highest_in(output: &str, in_a_row: u32) -> u64 {
    let pattern = text::regex!(r"\b(step|it|iter|iteration|batch|epoch)[ :=#\[]*([0-9]{1,15})\b");
    let mut counters: HashMap<&str, PrintedCounter> = HashMap::new();
    let mut highest = 0;
    let output = output.to_ascii_lowercase();
    // A job that catches its fault may count the batches that it skips.
    for line in output.lines().filter(|line| !line.contains("cuda error")) {
        for (_, [word, digits]) in pattern.captures_iter(line).map(|found| found.extract()) {
            let counter = counters.entry(word).or_default();
            counter.see(digits.parse().unwrap_or_default());
            if counter.in_a_row >= in_a_row {
                highest = highest.max(counter.last);
            }
        }
    }
    highest
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_a_number_that_rises_steadily_is_a_step() {
        for (output, expected) in [
            ("step 0\nstep 1\nstep 2\n", 2),
            ("Epoch [1/9] Iter: 10\riter=20\rITER 30 loss 4", 30),
            ("batch 5\nbatch 5\nbatch 6\nbatch 7\nbatch 0\nbatch 1", 7),
            ("batch 64\nlast step 9000\nstep 1\nstep 2\nstep 3", 3),
            ("step 1\nfailed at step 2", 0),
            ("ms/step 120\nms/step 131\nms/step 135", 0),
            ("step 1ms\nstep 2ms\nstep 3ms", 0),
            ("batch 1\nbatch 2\nbatch 3: CUDA error: unknown error", 0),
        ] {
            assert_eq!(highest_in(output, IN_A_ROW), expected, "{output}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_last_step_is_found_among_other_text(
            start in 0..1_000_000u64,
            stride in 1..1000u64,
            lines in 3..30u64,
            noise in "[^a-zA-Z]{0,20}",
        ) {
            let line = |at| format!("{noise} step {} {noise}\n", start + at * stride);
            let output = String::from_iter((0..lines).map(line));
            prop_assert_eq!(highest_in(&output, IN_A_ROW), start + (lines - 1) * stride);
        }
    }
}
