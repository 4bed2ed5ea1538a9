//! Finding the tests behind a finding, by running some of them again.

use crate::model::{Culprits, TestEvidence};

/// What a rerun showed of the finding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RerunResult {
    Present {
        records: u64,
    },
    Absent,
    /// The budget is spent, or the rerun was not fully checked.
    Unknown,
}

impl RerunResult {
    fn is_present(self) -> bool {
        matches!(self, RerunResult::Present { .. })
    }
}

pub struct CulpritSearch<'a> {
    /// Runs these tests, in this order, in a fresh process.
    rerun: &'a mut dyn FnMut(&[String]) -> RerunResult,
    found: Culprits,
}

impl<'a> CulpritSearch<'a> {
    pub fn new(rerun: &'a mut dyn FnMut(&[String]) -> RerunResult) -> Self {
        CulpritSearch {
            rerun,
            found: Culprits::default(),
        }
    }

    /// For a finding with `records` records, that `ran` showed. `suspects` are tried first.
    pub fn among(mut self, ran: &[String], suspects: &[String], records: u64) -> Culprits {
        let mut tests = ran;
        if !suspects.is_empty()
            && suspects.len() < ran.len()
            && let RerunResult::Present { records: shown } = (self.rerun)(suspects)
            && shown >= records
        {
            tests = suspects;
        }
        self.halve(tests, records);
        // What importing a module or starting a program does is in every half, and so seems to be the first test's.
        if !tests.is_empty()
            && self.found.tests.first() == tests.first()
            && (self.rerun)(&[]).is_present()
        {
            return Culprits::default();
        }
        self.found
    }

    /// For a finding that surfaced in `test`, after `earlier`. Nothing if reruns tell no more than that.
    pub fn confirm(mut self, earlier: &[String], test: &str) -> Option<Culprits> {
        let alone = [test.to_owned()];
        match (self.rerun)(&alone) {
            RerunResult::Present { .. } => {
                return Some(Culprits::named(alone.into(), TestEvidence::Rerun));
            }
            RerunResult::Absent if !earlier.is_empty() => {}
            _ => return None,
        }
        // An earlier test may have launched the kernel, and not waited for it.
        if (self.rerun)(earlier).is_present() {
            return Some(self.among(earlier, &[], 1));
        }
        if !self.shows(earlier, &alone) {
            return None;
        }
        self.name_with_earlier(earlier, test);
        Some(self.found)
    }

    fn shows(&mut self, first: &[String], then: &[String]) -> bool {
        (self.rerun)(&[first, then].concat()).is_present()
    }

    /// `tests` together showed `records` records.
    fn halve(&mut self, tests: &[String], records: u64) {
        if tests.len() < 2 {
            self.found
                .add(Culprits::named(tests.to_vec(), TestEvidence::Rerun));
            return;
        }
        let (left, right) = tests.split_at(tests.len() / 2);
        let of_left = (self.rerun)(left);
        self.follow(left, of_left);
        if matches!(of_left, RerunResult::Present { records: shown } if shown >= records) {
            return;
        }
        let of_right = (self.rerun)(right);
        self.follow(right, of_right);
        if of_left == RerunResult::Absent && of_right == RerunResult::Absent {
            self.search_across(left, right);
        }
    }

    fn follow(&mut self, half: &[String], result: RerunResult) {
        match result {
            RerunResult::Present { records } => self.halve(half, records),
            RerunResult::Absent => {}
            RerunResult::Unknown => self.found.add(Culprits::among(half.to_vec())),
        }
    }

    /// Neither half shows it alone: a test of the right needs one of the left, or it does not always happen.
    fn search_across(&mut self, left: &[String], right: &[String]) {
        if !self.shows(left, right) {
            self.found.add(Culprits::among([left, right].concat()));
            return;
        }
        // After the left half, the first `enough` tests show it, and the first `too_few` do not.
        let mut too_few = 0;
        let mut enough = right.len();
        while enough - too_few > 1 {
            let middle = (too_few + enough) / 2;
            match (self.rerun)(&[left, &right[..middle]].concat()) {
                RerunResult::Present { .. } => enough = middle,
                RerunResult::Absent => too_few = middle,
                RerunResult::Unknown => {
                    self.found
                        .add(Culprits::among(right[too_few..enough].to_vec()));
                    return;
                }
            }
        }
        self.name_with_earlier(&[left, &right[..too_few]].concat(), &right[too_few]);
    }

    /// `test` shows it after `earlier`, and not alone. This keeps as few of `earlier` as halving can.
    fn name_with_earlier(&mut self, mut earlier: &[String], test: &str) {
        let alone = [test.to_owned()];
        while earlier.len() > 1 {
            let (left, right) = earlier.split_at(earlier.len() / 2);
            if self.shows(right, &alone) {
                earlier = right;
            } else if self.shows(left, &alone) {
                earlier = left;
            } else {
                break;
            }
        }
        let mut culprits = Culprits::named(alone.into(), TestEvidence::Rerun);
        culprits.needs_earlier_tests = earlier.to_vec();
        self.found.add(culprits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    fn result(records: usize) -> RerunResult {
        match records {
            0 => RerunResult::Absent,
            records => RerunResult::Present {
                records: records as u64,
            },
        }
    }

    fn has(tests: &[String], number: usize) -> bool {
        tests.contains(&number.to_string())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_guilty_test_is_found_and_no_other(guilty in prop::collection::btree_set(0usize..200, 1..4)) {
            let mut rerun = |tests: &[String]| result(guilty.iter().filter(|number| has(tests, **number)).count());
            let found = CulpritSearch::new(&mut rerun).among(&numbered(200), &[], guilty.len() as u64);
            prop_assert_eq!(found.tests, guilty.iter().map(usize::to_string).collect::<Vec<_>>());
        }

        #[test]
        fn one_test_in_200_takes_at_most_16_reruns(guilty in 0usize..200) {
            let mut reruns = 0;
            let mut rerun = |tests: &[String]| {
                reruns += 1;
                result(has(tests, guilty).into())
            };
            CulpritSearch::new(&mut rerun).among(&numbered(200), &[], 1);
            prop_assert!(reruns <= 16);
        }

        #[test]
        fn a_test_that_needs_an_earlier_one_is_found_with_it(earlier in 0usize..100, gap in 1usize..100) {
            let mut rerun = |tests: &[String]| result((has(tests, earlier) && has(tests, earlier + gap)).into());
            let found = CulpritSearch::new(&mut rerun).among(&numbered(200), &[], 1);
            prop_assert_eq!(found.to_rerun(), [earlier.to_string(), (earlier + gap).to_string()]);
        }

        #[test]
        fn a_spent_budget_leaves_the_guilty_test_among_the_candidates(guilty in 0usize..200, budget in 0u32..6) {
            let mut reruns = 0;
            let mut rerun = |tests: &[String]| {
                reruns += 1;
                if reruns > budget { RerunResult::Unknown } else { result(has(tests, guilty).into()) }
            };
            let found = CulpritSearch::new(&mut rerun).among(&numbered(200), &[], 1);
            prop_assert!(found.tests.is_empty() && has(&found.candidate_tests, guilty));
        }
    }

    #[test]
    fn a_finding_that_does_not_come_back_accuses_no_test() {
        let found = CulpritSearch::new(&mut |_| RerunResult::Absent).among(&numbered(8), &[], 1);
        assert_eq!((found.tests.len(), found.candidate_tests.len()), (0, 8));
    }

    #[test]
    fn a_finding_that_needs_no_test_accuses_none() {
        let found = CulpritSearch::new(&mut |_| result(1)).among(&numbered(8), &[], 1);
        assert!(found.tests.is_empty());
    }

    #[test]
    fn an_error_that_surfaced_late_goes_to_the_test_that_launched_the_kernel() {
        let mut rerun = |tests: &[String]| result(has(tests, 3).into());
        let found = CulpritSearch::new(&mut rerun).confirm(&numbered(8), "8");
        assert_eq!(found.unwrap().to_rerun(), ["3"]);
    }

    #[test]
    fn a_test_that_faults_only_after_another_is_confirmed_with_it() {
        let mut rerun = |tests: &[String]| result((has(tests, 3) && has(tests, 8)).into());
        let found = CulpritSearch::new(&mut rerun).confirm(&numbered(8), "8");
        assert_eq!(found.unwrap().to_rerun(), ["3", "8"]);
    }
}
