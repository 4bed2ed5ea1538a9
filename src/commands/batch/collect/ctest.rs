//! A job for each test that ctest lists.

use super::ask::{JobCommand, RunnerQuestion, os_words};
use super::ctest_test::CtestTest;
use crate::base::{console, os};
use crate::commands::batch::file::JobSpec;
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

#[derive(Deserialize)]
struct CtestListing {
    tests: Vec<CtestTest>,
}

pub fn ctest(job: &JobSpec, build: &Path) -> Result<Vec<JobCommand>> {
    let build = job.cwd.join(build);
    ensure!(
        build.is_dir(),
        "there is no build folder {}. Configure and build the project first",
        build.display()
    );
    let configurations = configurations_of(&build);
    let mut tests = if configurations.is_empty() || names_a_configuration(job) {
        list_tests(job, &build, None)?
    } else {
        list_best_built(job, &build, &configurations)?
    };
    let mut commands = Vec::new();
    let mut taken = HashSet::new();
    for test in &tests {
        let name = format!("{}/{}", job.name, unique_name(&test.name, &mut taken));
        if !test.is_disabled() {
            commands.push(test.to_command(name, job, &build));
        }
    }
    tests.retain(|test| !test.is_disabled());
    tie_and_sort(&tests, commands)
}

/// Tests in different folders may share a name.
fn unique_name(name: &str, taken: &mut HashSet<String>) -> String {
    let mut unique = name.to_owned();
    let mut count = 1;
    while !taken.insert(unique.clone()) {
        count += 1;
        unique = format!("{name}-{count}");
    }
    unique
}

fn list_tests(job: &JobSpec, build: &Path, configuration: Option<&str>) -> Result<Vec<CtestTest>> {
    let mut words = os_words(&job.command);
    if words.is_empty() {
        words.push("ctest".into());
    }
    words.extend(os_words(&job.args));
    if let Some(configuration) = configuration {
        words.extend(["-C".into(), configuration.into()]);
    }
    words.push("--show-only=json-v1".into());
    let question = RunnerQuestion {
        job,
        words,
        cwd: build,
        variables: BTreeMap::new(),
    };
    let answer = question.ask()?;
    match serde_json::from_str::<CtestListing>(&answer.stdout) {
        Ok(listing) if !listing.tests.is_empty() => Ok(listing.tests),
        _ => Err(answer.no_tests_error()),
    }
}

/// The configurations of a multi-config build, in which ctest hides most tests unless it is given one.
fn configurations_of(build: &Path) -> Vec<String> {
    for folder in build.ancestors() {
        if let Ok(cache) = std::fs::read(folder.join("CMakeCache.txt")) {
            return configurations_in(&String::from_utf8_lossy(&cache));
        }
    }
    Vec::new()
}

fn configurations_in(cache: &str) -> Vec<String> {
    let value_of = |name: &str| {
        let line = cache
            .lines()
            .find(|line| line.split(':').next() == Some(name))?;
        Some(line.split_once('=')?.1)
    };
    // Some projects set the list whatever their generator is.
    if value_of("CMAKE_GENERATOR") != Some("Ninja Multi-Config") {
        return Vec::new();
    }
    let list = value_of("CMAKE_CONFIGURATION_TYPES").unwrap_or_default();
    let names = list.split(';').filter(|name| !name.is_empty());
    names.map(String::from).collect()
}

fn names_a_configuration(job: &JobSpec) -> bool {
    const VARIABLE: &str = "CMAKE_CONFIG_TYPE";
    let words = [job.command.as_slice(), &job.args].concat();
    let is_option = |word: &String| word.starts_with("-C") || word.starts_with("--build-config");
    words.iter().any(is_option)
        || job.env.contains_key(VARIABLE)
        || os::variable(VARIABLE).is_some()
}

/// The tests of the configuration in which most are built. Among equals, that is the first.
fn list_best_built(
    job: &JobSpec,
    build: &Path,
    configurations: &[String],
) -> Result<Vec<CtestTest>> {
    let built = |tests: &[CtestTest]| tests.iter().filter(|test| !test.command.is_empty()).count();
    let mut chosen = &configurations[0];
    let mut best = list_tests(job, build, Some(chosen));
    for configuration in &configurations[1..] {
        let Ok(tests) = list_tests(job, build, Some(configuration)) else {
            continue;
        };
        if !best.as_ref().is_ok_and(|best| built(best) >= built(&tests)) {
            chosen = configuration;
            best = Ok(tests);
        }
    }
    let tests = best?;
    console::say(format!(
        "{}: testing the {chosen} configuration. Choose another with args = [\"-C\", \"NAME\"]",
        job.position
    ));
    Ok(tests)
}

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
fn tie_and_sort(tests: &[CtestTest], mut commands: Vec<JobCommand>) -> Result<Vec<JobCommand>> {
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

    let mut positions = HashMap::new();
    for (position, index) in running_order(&runs_after, &names)?.into_iter().enumerate() {
        positions.insert(names[index].clone(), position);
    }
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

    #[test]
    fn only_a_multi_config_generator_has_configurations() {
        let cache = |generator| {
            format!(
                "CMAKE_CONFIGURATION_TYPES:STRING=Debug;Release\nCMAKE_GENERATOR:INTERNAL={generator}\n"
            )
        };
        assert_eq!(
            configurations_in(&cache("Ninja Multi-Config")),
            ["Debug", "Release"]
        );
        assert!(configurations_in(&cache("Ninja")).is_empty());
    }

    #[test]
    fn tests_that_share_a_name_are_numbered() {
        let mut taken = HashSet::new();
        let names = ["a", "a", "a-2"].map(|name| unique_name(name, &mut taken));
        assert_eq!(names, ["a", "a-2", "a-2-2"]);
    }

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
