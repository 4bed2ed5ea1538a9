//! A job for each test that ctest lists.

use super::ask::{JobCommand, RunnerQuestion, os_words};
use super::ctest_order::tie_and_sort;
use super::ctest_test::CtestTest;
use crate::batch::file::JobSpec;
use crate::{console, os};
use anyhow::{Result, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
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
    let generator = value_of("CMAKE_GENERATOR").unwrap_or_default();
    let mut names = Vec::new();
    if generator == "Ninja Multi-Config" {
        for name in value_of("CMAKE_CONFIGURATION_TYPES")
            .unwrap_or_default()
            .split(';')
        {
            names.push(name.to_owned());
        }
    }
    names.retain(|name| !name.is_empty());
    names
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

#[cfg(test)]
mod tests {
    use super::*;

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
}
