//! Which switches to turn on in each run, and when the runs have shown enough. It starts no process itself.
//!
//! A fault is certain: the switches that were on are no cure. A run that passes may only have been lucky. So the search
//! trusts passes to find a candidate quickly, and claims a cure only after testing it against the job as it is.

use crate::model::{RunResult, SearchEnding};

/// A cure is claimed only if luck would give as good a result less often than this.
const MOST_CHANCE: f64 = 0.05;
/// Stopping as soon as the test is passed flatters a short series of runs, so it allows for this many switches at least.
const FEWEST_RIVALS: f64 = 16.0;
/// How many switches the first try has. Halving this many, and confirming one, fits in 16 runs.
const FIRST_TRY: usize = 16;
/// The rate of a fault that comes only sometimes is measured over this many faults.
const FAULTS_FOR_A_RATE: usize = 3;
/// While searching, a set of switches passes once it is this unlikely that its runs only missed the fault.
const MISS_WHILE_SEARCHING: f64 = 0.1;
/// The fault is given up on after this many times its usual wait, and never sooner than this many runs.
const WAITS_BEFORE_GIVING_UP: usize = 10;
const FEWEST_RUNS_BEFORE_GIVING_UP: usize = 20;

/// Switches, by their place in the list, in rising order.
pub type Set = Vec<usize>;

pub trait SwitchedJob {
    /// Runs the job once. An error ends the search.
    fn run_with(&mut self, on: &[usize]) -> Result<RunResult, SearchEnding>;
    /// Whether one of the two would hide the other.
    fn conflict(&self, one: usize, other: usize) -> bool;
}

pub struct Cure {
    pub switches: Set,
    pub chance: f64,
}

pub struct Search<'a, J> {
    job: &'a mut J,
    switches: usize,
    /// The first so many of them are those that the evidence points to.
    pointed_to: usize,
    history: Vec<(Set, RunResult)>,
    /// How many passes in a row the search trusts.
    passes_wanted: usize,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    faults: usize,
    passes: usize,
    breaks: usize,
}

impl<'a, J: SwitchedJob> Search<'a, J> {
    /// `so_far` are the runs of the job as it is, of which at least one had the fault.
    pub fn new(job: &'a mut J, switches: usize, pointed_to: usize, so_far: &[RunResult]) -> Self {
        let history = so_far.iter().map(|result| (Set::new(), *result)).collect();
        Search {
            job,
            switches,
            pointed_to,
            history,
            passes_wanted: 1,
        }
    }

    /// The cure, or why there is none.
    pub fn find_cure(mut self) -> Result<Cure, SearchEnding> {
        let mut is_rare = self.counts(&[]).passes > 0;
        loop {
            if is_rare && self.switches > 0 {
                self.passes_wanted = self.passes_for_measured_rate()?.max(self.passes_wanted + 1);
            }
            let candidate = self.smallest_passing_set()?;
            let candidate = candidate.ok_or(SearchEnding::NoSwitchHelped)?;
            if let Some(cure) = self.confirm(&candidate)? {
                return Ok(cure);
            }
            is_rare |= self.counts(&candidate).faults > 0;
        }
    }

    fn run(&mut self, on: &[usize]) -> Result<(), SearchEnding> {
        let result = self.job.run_with(on)?;
        self.history.push((on.to_vec(), result));
        Ok(())
    }

    fn results<'s>(&'s self, on: &'s [usize]) -> impl Iterator<Item = RunResult> + 's {
        let runs = self.history.iter().filter(move |(set, _)| set == on);
        runs.map(|(_, result)| *result)
    }

    fn counts(&self, on: &[usize]) -> Counts {
        let mut counts = Counts::default();
        for result in self.results(on) {
            match result {
                RunResult::Fault => counts.faults += 1,
                RunResult::Passed => counts.passes += 1,
                RunResult::Broke | RunResult::CutOff => counts.breaks += 1,
            }
        }
        counts
    }

    /// Runs the job as it is, unless its fault has stayed away for far longer than it used to.
    fn run_as_it_is(&mut self) -> Result<(), SearchEnding> {
        let results: Vec<RunResult> = self.results(&[]).collect();
        let is_fault = |result: &RunResult| *result == RunResult::Fault;
        let until_last_fault = results.iter().rposition(is_fault).unwrap_or(0) + 1;
        let patience = WAITS_BEFORE_GIVING_UP * until_last_fault / self.counts(&[]).faults;
        if results.len() - until_last_fault >= patience.max(FEWEST_RUNS_BEFORE_GIVING_UP) {
            return Err(SearchEnding::DidNotComeBack);
        }
        self.run(&[])
    }

    fn passes_for_measured_rate(&mut self) -> Result<usize, SearchEnding> {
        while self.counts(&[]).faults < FAULTS_FOR_A_RATE {
            self.run_as_it_is()?;
        }
        let Counts { faults, passes, .. } = self.counts(&[]);
        // The fault is known to miss sometimes, even if it has not yet done so with no switch on.
        let misses = (passes + 1) as f64 / (faults + passes + 1) as f64;
        Ok(MISS_WHILE_SEARCHING.log(misses).ceil() as usize)
    }

    /// Whether the fault has come with these switches on, and perhaps others too.
    fn is_ruled_out(&self, on: &[usize]) -> bool {
        let mut runs = self.history.iter();
        runs.any(|(set, result)| {
            *result == RunResult::Fault && on.iter().all(|switch| set.contains(switch))
        })
    }

    /// What these switches do, from as few new runs as it takes.
    fn effect_of(&mut self, on: &[usize]) -> Result<RunResult, SearchEnding> {
        self.effect_in(self.passes_wanted, on)
    }

    fn effect_in(&mut self, runs: usize, on: &[usize]) -> Result<RunResult, SearchEnding> {
        loop {
            let counts = self.counts(on);
            if self.is_ruled_out(on) {
                return Ok(RunResult::Fault);
            } else if counts.breaks > 0 {
                return Ok(RunResult::Broke);
            } else if counts.passes >= runs {
                return Ok(RunResult::Passed);
            }
            self.run(on)?;
        }
    }

    /// Of sets of one size, the one with the earliest switches wins, since the list has the narrow ones first.
    fn smallest_passing_set(&mut self) -> Result<Option<Set>, SearchEnding> {
        let mut waiting: Set = (0..self.switches).collect();
        let mut smallest: Option<Set> = None;
        while !waiting.is_empty() {
            let pool = self.that_go_together(&waiting);
            let Some(length) = self.shortest_start_without_the_fault(&pool)? else {
                waiting.retain(|switch| !pool.contains(switch));
                continue;
            };
            // This switch made the difference. It cures, or helps others to, or breaks the job.
            let switch = pool[length - 1];
            if self.effect_of(&[switch])? == RunResult::Passed {
                return Ok(Some(vec![switch]));
            }
            let has_pair = smallest.as_ref().is_some_and(|set| set.len() == 2);
            // Taking a set apart costs many runs, which a lucky one must not be given.
            let runs = 3 * self.passes_wanted;
            if !has_pair && self.effect_in(runs, &pool[..length])? == RunResult::Passed {
                let needed = self.needed_of(&pool[..length])?;
                if smallest.as_ref().is_none_or(|set| needed.len() < set.len()) {
                    smallest = Some(needed);
                }
            }
            // A later switch may still cure by itself.
            waiting.retain(|other| *other != switch);
        }
        Ok(smallest)
    }

    /// Those that conflict with no earlier one. The others wait for a later turn.
    fn that_go_together(&self, waiting: &[usize]) -> Set {
        let mut pool = Set::new();
        for &switch in waiting {
            if !pool.iter().any(|&other| self.job.conflict(other, switch)) {
                pool.push(switch);
            }
        }
        pool
    }

    /// Turns on the first so many of `pool`, and halves. Nothing if the fault comes even with all of them.
    fn shortest_start_without_the_fault(
        &mut self,
        pool: &[usize],
    ) -> Result<Option<usize>, SearchEnding> {
        let pointed_to = pool.partition_point(|switch| *switch < self.pointed_to);
        let first_try = if pointed_to > 0 {
            pointed_to
        } else {
            pool.len()
        };
        let mut length = first_try.min(FIRST_TRY);
        // The answer is more than `faulting`, and at most `enough`. One past the end stands for none.
        let (mut faulting, mut enough) = (0, pool.len() + 1);
        while enough - faulting > 1 {
            if self.effect_of(&pool[..length])? == RunResult::Fault {
                faulting = length;
            } else {
                enough = length;
            }
            length = faulting.midpoint(enough);
        }
        Ok((enough <= pool.len()).then_some(enough))
    }

    /// `passing` passes, and only with its last switch. This finds the others that it cannot do without, last first.
    fn needed_of(&mut self, passing: &[usize]) -> Result<Set, SearchEnding> {
        let (mut doubtful, last) = passing.split_at(passing.len() - 1);
        let mut needed = last.to_vec();
        while !doubtful.is_empty() && self.effect_of(&needed)? != RunResult::Passed {
            let (mut too_few, mut enough) = (0, doubtful.len());
            while enough - too_few > 1 {
                let length = too_few.midpoint(enough);
                if self.effect_of(&[&doubtful[..length], &needed].concat())? == RunResult::Passed {
                    enough = length;
                } else {
                    too_few = length;
                }
            }
            needed.insert(0, doubtful[enough - 1]);
            doubtful = &doubtful[..enough - 1];
        }
        Ok(needed)
    }

    /// Runs the job with and without the candidate in turn. One run with it that does not pass refutes it, and the last
    /// run is always one in which the fault came back without it.
    fn confirm(&mut self, candidate: &[usize]) -> Result<Option<Cure>, SearchEnding> {
        // So many sets of this size had their chance to look good by luck.
        let rivals = ways_to_choose(self.switches, candidate.len()).max(FEWEST_RIVALS);
        loop {
            let (without, with) = (self.counts(&[]), self.counts(candidate));
            if with.faults + with.breaks > 0 {
                return Ok(None);
            }
            let runs_without = without.faults + without.passes;
            let chance_after_a_fault = rivals
                * chance_of_all_on_one_side(without.faults + 1, runs_without + 1, with.passes);
            if chance_after_a_fault < MOST_CHANCE {
                self.run_as_it_is()?;
                if self.counts(&[]).faults > without.faults {
                    return Ok(Some(Cure {
                        switches: candidate.to_vec(),
                        chance: chance_after_a_fault,
                    }));
                }
            } else if is_the_candidates_turn(with.passes, runs_without) {
                self.run(candidate)?;
            } else {
                self.run_as_it_is()?;
            }
        }
    }
}

/// The side with fewer runs goes next. At a tie the golden ratio decides, whose multiples have no period, so that a
/// fault that comes in every second or third run cannot stay on one side.
fn is_the_candidates_turn(runs_with: usize, runs_without: usize) -> bool {
    let wins_a_tie = (runs_with as f64 * std::f64::consts::GOLDEN_RATIO).fract() < 0.5;
    runs_with < runs_without || (runs_with == runs_without && wins_a_tie)
}

/// Fisher's exact test: if the candidate did nothing, how likely is it that every fault fell in a run without it?
fn chance_of_all_on_one_side(faults: usize, runs_without: usize, runs_with: usize) -> f64 {
    let share =
        |earlier| (runs_without - earlier) as f64 / (runs_without + runs_with - earlier) as f64;
    (0..faults).map(share).product()
}

fn ways_to_choose(from: usize, chosen: usize) -> f64 {
    let ways = |earlier| (from - earlier) as f64 / (earlier + 1) as f64;
    (0..chosen).map(ways).product()
}

#[cfg(test)]
mod tests {
    use super::*;
    use RunResult::{Broke, Fault, Passed};
    use proptest::prelude::RngExt;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    struct SimulatedJob<F> {
        behave: F,
        conflicts: Vec<(usize, usize)>,
        runs: Vec<Set>,
    }

    impl<F: FnMut(&[usize]) -> RunResult> SwitchedJob for SimulatedJob<F> {
        fn run_with(&mut self, on: &[usize]) -> Result<RunResult, SearchEnding> {
            assert!(self.runs.len() < 5_000, "the search does not end");
            self.runs.push(on.to_vec());
            Ok((self.behave)(on))
        }

        fn conflict(&self, one: usize, other: usize) -> bool {
            self.conflicts.contains(&(one, other))
        }
    }

    struct Searched {
        cure: Result<Set, SearchEnding>,
        runs: Vec<Set>,
    }

    #[derive(Default)]
    struct List {
        switches: usize,
        pointed_to: usize,
        conflicts: Vec<(usize, usize)>,
    }

    fn among(switches: usize) -> List {
        List {
            switches,
            ..List::default()
        }
    }

    impl List {
        fn search(self, behave: impl FnMut(&[usize]) -> RunResult) -> Searched {
            let mut job = SimulatedJob {
                behave,
                conflicts: self.conflicts,
                runs: Vec::new(),
            };
            let mut so_far = Vec::new();
            while so_far.last() != Some(&Fault) {
                so_far.push(job.run_with(&[]).unwrap());
            }
            let found = Search::new(&mut job, self.switches, self.pointed_to, &so_far).find_cure();
            Searched {
                cure: found.map(|cure| cure.switches),
                runs: job.runs,
            }
        }
    }

    fn passes_if(is_cured: bool) -> RunResult {
        if is_cured { Passed } else { Fault }
    }

    /// A fault that comes at this rate, unless `cure` is on.
    fn rare(seed: u8, rate: f64, cure: Option<usize>) -> impl FnMut(&[usize]) -> RunResult {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        move |on| passes_if(!random.random_bool(rate) || cure.is_some_and(|it| on.contains(&it)))
    }

    #[test]
    fn one_cure_among_sixteen_takes_at_most_sixteen_runs_and_the_last_brings_the_fault_back() {
        for (pointed_to, cure) in (0..=16).flat_map(|first| (0..16).map(move |it| (first, it))) {
            let list = List {
                pointed_to,
                ..among(16)
            };
            let Searched { cure: found, runs } = list.search(|on| passes_if(on.contains(&cure)));
            assert_eq!(found, Ok(vec![cure]));
            assert!(runs.len() <= 16, "{runs:?}");
            assert_eq!(runs.last(), Some(&Set::new()));
        }
    }

    #[test]
    fn a_fault_that_always_comes_rules_out_sixteen_switches_in_one_run() {
        let searched = among(16).search(|_| Fault);
        assert_eq!(searched.cure, Err(SearchEnding::NoSwitchHelped));
        assert_eq!(searched.runs, [vec![], Vec::from_iter(0..16)]);
    }

    #[test]
    fn the_switches_that_the_evidence_points_to_are_tried_first() {
        let list = List {
            pointed_to: 2,
            ..among(30)
        };
        assert_eq!(list.search(|on| passes_if(on.contains(&1))).runs[1], [0, 1]);
    }

    #[test]
    fn of_two_cures_the_earlier_wins_and_a_single_one_beats_a_pair() {
        let either = among(9).search(|on| passes_if(on.contains(&3) || on.contains(&7)));
        assert_eq!(either.cure, Ok(vec![3]));
        let pair_or_one = |on: &[usize]| (on.contains(&0) && on.contains(&2)) || on.contains(&7);
        let searched = among(9).search(|on| passes_if(pair_or_one(on)));
        assert_eq!(searched.cure, Ok(vec![7]));
    }

    #[test]
    fn switches_that_cure_only_together_are_all_named_and_no_other() {
        for needed in [vec![0, 1], vec![2, 11], vec![1, 6, 15]] {
            let searched =
                among(16).search(|on| passes_if(needed.iter().all(|it| on.contains(it))));
            assert_eq!(searched.cure, Ok(needed));
        }
    }

    #[test]
    fn a_switch_that_breaks_the_job_is_no_cure_and_hides_none() {
        for (breaker, cure) in (0..8).flat_map(|first| (0..8).map(move |it| (first, it))) {
            let searched = among(8).search(|on| match on.contains(&breaker) {
                true => Broke,
                false => passes_if(on.contains(&cure)),
            });
            match breaker == cure {
                true => assert_eq!(searched.cure, Err(SearchEnding::NoSwitchHelped)),
                false => assert_eq!(searched.cure, Ok(vec![cure])),
            }
        }
    }

    #[test]
    fn a_cure_that_breaks_the_job_only_beside_another_switch_is_found() {
        let searched = among(8).search(|on| match on.contains(&1) && on.contains(&5) {
            true => Broke,
            false => passes_if(on.contains(&5)),
        });
        assert_eq!(searched.cure, Ok(vec![5]));
    }

    #[test]
    fn switches_that_conflict_are_never_on_together() {
        for cure in [1, 2, 3] {
            let list = List {
                conflicts: vec![(1, 2), (1, 3), (2, 3)],
                ..among(5)
            };
            let searched = list.search(|on| {
                assert!(on.iter().filter(|it| (1..=3).contains(*it)).count() <= 1);
                passes_if(on.contains(&cure))
            });
            assert_eq!(searched.cure, Ok(vec![cure]));
        }
    }

    #[test]
    fn luck_claims_a_cure_in_at_most_one_search_in_twenty() {
        for switches in [1, 5, 16, 40] {
            for rate in [1.0 / 3.0, 0.5, 0.9] {
                let search =
                    |seed: &u8| among(switches).search(rare(*seed, rate, None)).cure.is_ok();
                let claims = (0..200).filter(search).count();
                println!("{switches} switches, rate {rate:.2}: {claims} claims in 200");
                assert!(claims <= 10, "{switches} switches at {rate}: {claims}");
            }
        }
    }

    #[test]
    fn the_cure_of_a_fault_that_comes_one_run_in_three_is_found() {
        let (mut found, mut runs) = (0, Vec::new());
        for seed in 0..200 {
            let cure = usize::from(seed) % 16;
            let searched = among(16).search(rare(seed, 1.0 / 3.0, Some(cure)));
            found += usize::from(searched.cure == Ok(vec![cure]));
            runs.push(searched.runs.len());
        }
        runs.sort();
        println!("found {found} of 200, in a median of {} runs", runs[100]);
        assert!(found >= 190, "{found}");
    }

    #[test]
    fn a_fault_that_comes_in_every_so_many_runs_gets_no_cure() {
        for period in 2..=6 {
            for (phase, switches) in (0..period).flat_map(|it| (1..20).map(move |n| (it, n))) {
                let mut run = 0;
                let searched = among(switches).search(|_| {
                    run += 1;
                    passes_if(run % period != phase)
                });
                assert!(searched.cure.is_err(), "{period} {phase} {switches}");
            }
        }
    }

    #[test]
    fn a_fault_that_stops_coming_by_itself_gets_no_cure() {
        for faults in 1..4 {
            let mut run = 0;
            let searched = among(16).search(|on| {
                run += usize::from(on.is_empty());
                passes_if(!on.is_empty() || run > faults)
            });
            assert_eq!(searched.cure, Err(SearchEnding::DidNotComeBack));
        }
    }
}
