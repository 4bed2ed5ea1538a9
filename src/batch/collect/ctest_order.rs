//! The order in which ctest's fixtures and `DEPENDS` make its tests run.

use super::ask::JobCommand;
use super::ctest_test::CtestTest;
use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashMap};

/// For each name in some property, the tests that have it. Tests are given by their index.
struct TestsByName(HashMap<String, Vec<usize>>);

impl TestsByName {
    fn new(tests: &[CtestTest], names_of: impl Fn(&CtestTest) -> Vec<String>) -> TestsByName {
        let mut map = HashMap::<String, Vec<usize>>::new();
        for (index, test) in tests.iter().enumerate() {
            for name in names_of(test) {
                map.entry(name).or_default().push(index);
            }
        }
        TestsByName(map)
    }

    fn with_any_of(&self, names: &[String]) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        for name in names {
            if let Some(indices) = self.0.get(name) {
                found.extend(indices);
            }
        }
        found
    }
}

/// Ties each command to those that it needs, and sorts them so that each comes after those.
/// `commands` has one entry for each of `tests`.
pub fn tie_and_sort(tests: &[CtestTest], mut commands: Vec<JobCommand>) -> Result<Vec<JobCommand>> {
    let named = TestsByName::new(tests, |test| vec![test.name.clone()]);
    let setups = TestsByName::new(tests, |test| test.list("FIXTURES_SETUP"));
    let cleanups = TestsByName::new(tests, |test| test.list("FIXTURES_CLEANUP"));
    let users = TestsByName::new(tests, |test| test.list("FIXTURES_REQUIRED"));
    let names: Vec<String> = commands.iter().map(|test| test.name.clone()).collect();

    let mut runs_after = Vec::new();
    for (index, test) in tests.iter().enumerate() {
        let required = test.list("FIXTURES_REQUIRED");
        let cleaned = test.list("FIXTURES_CLEANUP");
        let ties = &mut commands[index].ties;
        for setup in setups.with_any_of(&required) {
            ties.setups.push(names[setup].clone());
        }
        for cleanup in cleanups.with_any_of(&required) {
            ties.cleanups.push(names[cleanup].clone());
        }
        let mut earlier = named.with_any_of(&test.list("DEPENDS"));
        earlier.extend(setups.with_any_of(&required));
        earlier.extend(setups.with_any_of(&cleaned));
        earlier.extend(users.with_any_of(&cleaned));
        earlier.remove(&index);
        runs_after.push(earlier);
    }
    name_chains(&runs_after, &mut commands);

    let mut position_of = vec![0; commands.len()];
    for (position, index) in running_order(&runs_after, &names)?.into_iter().enumerate() {
        position_of[index] = position;
    }
    let positions: HashMap<String, usize> = names.into_iter().zip(position_of).collect();
    commands.sort_by_key(|command| positions[&command.name]);
    Ok(commands)
}

/// Tests that are tied, however indirectly, form a chain, which is named after its first test.
fn name_chains(runs_after: &[BTreeSet<usize>], commands: &mut [JobCommand]) {
    let mut neighbours = runs_after.to_vec();
    for (index, earlier) in runs_after.iter().enumerate() {
        for other in earlier {
            neighbours[*other].insert(index);
        }
    }
    for first in 0..commands.len() {
        let chain = commands[first].name.clone();
        let mut to_visit = Vec::from_iter(&neighbours[first]);
        while let Some(&index) = to_visit.pop() {
            if commands[index].ties.chain.is_none() {
                commands[index].ties.chain = Some(chain.clone());
                to_visit.extend(&neighbours[index]);
            }
        }
    }
}

/// ctest's own order, except that a test waits for those that it runs after.
fn running_order(runs_after: &[BTreeSet<usize>], names: &[String]) -> Result<Vec<usize>> {
    let mut order = Vec::new();
    let mut is_placed = vec![false; names.len()];
    while let Some(waiting) = is_placed.iter().position(|placed| !placed) {
        let before = order.len();
        for index in waiting..names.len() {
            if !is_placed[index] && runs_after[index].iter().all(|other| is_placed[*other]) {
                is_placed[index] = true;
                order.push(index);
            }
        }
        if order.len() == before {
            bail!(
                "`{}` waits for tests that wait for each other. Break the circle in their DEPENDS and fixtures",
                names[waiting]
            );
        }
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn sorted(tests: &[CtestTest]) -> Result<Vec<JobCommand>> {
        let command = |test: &CtestTest| JobCommand {
            name: test.name.clone(),
            ..JobCommand::default()
        };
        tie_and_sort(tests, tests.iter().map(command).collect())
    }

    fn with_a_fixture() -> Vec<JobCommand> {
        sorted(&[
            CtestTest::example("clean", json!({"FIXTURES_CLEANUP": ["db"]})),
            CtestTest::example("late", json!({"DEPENDS": ["use", "unknown"]})),
            CtestTest::example("free", json!({})),
            CtestTest::example("use", json!({"FIXTURES_REQUIRED": ["db"]})),
            CtestTest::example("make", json!({"FIXTURES_SETUP": ["db"]})),
        ])
        .unwrap()
    }

    #[test]
    fn a_test_comes_after_its_setup_and_before_its_cleanup() {
        let names: Vec<String> = with_a_fixture().into_iter().map(|test| test.name).collect();
        assert_eq!(names, ["free", "make", "use", "clean", "late"]);
    }

    #[test]
    fn only_tied_tests_are_in_the_chain() {
        for test in with_a_fixture() {
            let expected = if test.name == "free" {
                None
            } else {
                Some("clean")
            };
            assert_eq!(test.ties.chain.as_deref(), expected, "{}", test.name);
        }
    }

    #[test]
    fn tests_that_wait_for_each_other_are_an_error() {
        let error = sorted(&[
            CtestTest::example("a", json!({"DEPENDS": ["b"]})),
            CtestTest::example("b", json!({"DEPENDS": ["a"]})),
        ]);
        assert!(error.unwrap_err().to_string().contains("Break the circle"));
    }
}
