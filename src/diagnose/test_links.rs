//! Tying one run's tests and findings to each other, and the commands that show a finding again.

use super::triage::{Evidence, fingerprint};
use crate::base::text;
use crate::model::{
    BUILD_STEP, CommandLine, ContextAfterTest, Culprits, Finding, Note, NoteCode, Observed, Rerun,
    Run, TestEnding, TestResult, TestRunner, discard_results_after,
};
use crate::rundir;
use std::collections::HashSet;
use std::path::Path;

const MOST_NAMED: usize = 3;

/// `assignments` are the variables of the run's job.
pub fn link_tests(evidence: &mut Evidence, assignments: &[String]) {
    let Some(mut run) = evidence.run.clone() else {
        return;
    };
    for finding in evidence.all_findings() {
        if finding.record.ended_context() {
            discard_results_after_culprits(&mut run.tests, &finding.culprits);
        }
    }
    let fatal = evidence
        .all_findings()
        .filter(|it| it.record.ended_context());
    let mut unplaced: Vec<&Culprits> = fatal.map(|finding| &finding.culprits).collect();
    unplaced.retain(|culprits| culprits.tests.is_empty());
    doubt_tests_from_each_candidate_on(&mut run.tests, &unplaced);
    for test in &mut run.tests {
        test.findings.clear();
    }
    evidence.describe_findings(|finding| {
        let named: HashSet<&String> = finding.culprits.tests.iter().collect();
        let candidates: HashSet<&String> = finding.culprits.candidate_tests.iter().collect();
        for test in &mut run.tests {
            // It is not known which of several faults each such test met, but it did meet one.
            let met_one = test.ending == TestEnding::CudaError && finding.record.ended_context();
            if named.contains(&test.name) || (met_one && candidates.contains(&test.name)) {
                test.findings.push(finding.key());
            }
        }
        if !named.is_empty() || !assignments.is_empty() {
            finding.rerun = Some(rerun_of(finding, &run, assignments));
        }
    });
    evidence.describe_run(|described| described.tests = run.tests);
}

/// The tests after a fault had a dead context, even if they swallowed its errors.
pub fn discard_results_after_culprits(tests: &mut [TestResult], culprits: &Culprits) {
    for index in 0..tests.len() {
        let test = &tests[index];
        if test.context != ContextAfterTest::Alive && culprits.tests.contains(&test.name) {
            discard_results_after(index, tests);
        }
    }
}

/// A fault that names no test may have been any candidate's, and that test and the later ones may have swallowed it.
fn doubt_tests_from_each_candidate_on(tests: &mut [TestResult], unplaced: &[&Culprits]) {
    let candidates: HashSet<&String> = unplaced.iter().flat_map(|it| &it.candidate_tests).collect();
    let could_be_any = unplaced.iter().any(|it| it.candidate_tests.is_empty());
    let mut doubted_processes = HashSet::new();
    for test in tests {
        if could_be_any || candidates.contains(&test.name) {
            doubted_processes.insert(test.process);
        }
        // Reruns may have placed the fault since it was last asked.
        let was_watched = test.checked || test.is_in_doubt;
        let may_be_dead =
            doubted_processes.contains(&test.process) && test.context != ContextAfterTest::Alive;
        test.is_in_doubt = was_watched && may_be_dead;
        test.checked = was_watched && !may_be_dead;
    }
}

/// The gap for the tests that never had a healthy context.
pub fn unchecked_tests(tests: &[TestResult]) -> Option<Note> {
    let mut names = Vec::new();
    for test in tests {
        if test.ending.needs_another_try() {
            names.push(test.name.clone());
        }
    }
    let count = names.len();
    if count == 0 {
        return None;
    }
    let message = format!(
        "{} never ran with a working GPU: {}",
        text::count(count, "test"),
        text::some_of(&names, MOST_NAMED)
    );
    let fix = "`cutriage batch` runs the remaining tests of pytest or a GoogleTest program in a fresh process.";
    Some(Note::new(NoteCode::TestsUnchecked, message).with_fix(fix))
}

/// The check that shows `finding` again. `assignments` are the variables of its job.
fn rerun_of(finding: &Finding, run: &Run, assignments: &[String]) -> Rerun {
    let mut rerun = Rerun {
        cwd: run.cwd.clone(),
        assignments: assignments.to_vec(),
        options: run.check.portable().words(),
        command: run.command.clone(),
        ..Rerun::default()
    };
    let tests = finding.culprits.to_rerun();
    if let Some(launch) = &run.test_launch
        && !tests.is_empty()
    {
        rerun.cwd.clone_from(&launch.cwd);
        rerun.command.clone_from(&launch.words);
        match launch.runner {
            TestRunner::GoogleTest => rerun
                .command
                .push(format!("--gtest_filter={}", tests.join(":"))),
            // The last -R wins.
            TestRunner::Ctest => rerun
                .command
                .extend(["-R".into(), format!("^{}$", regex::escape(&tests[0]))]),
            TestRunner::Pytest => {
                if launch.had_workers {
                    rerun.command.push("-n0".into());
                }
                rerun.command.extend(tests);
            }
        }
    }
    rerun.cwd_in_repository = path_in_repository(rerun.cwd.as_ref());
    rerun.line = text::shell_line(words_of(&rerun, &[]));
    if std::env::current_dir().is_ok_and(|here| here != rerun.cwd) {
        let folder = text::quote(rundir::shown(rerun.cwd.as_ref()));
        rerun.line = format!("(cd {folder} && {})", rerun.line);
    }
    rerun
}

fn words_of(rerun: &Rerun, more_options: &[&str]) -> Vec<String> {
    let mut words = Vec::new();
    if !rerun.assignments.is_empty() {
        words.push("env".into());
        words.extend(rerun.assignments.clone());
    }
    let mut own_words: Vec<String> = more_options.iter().map(ToString::to_string).collect();
    own_words.extend(rerun.options.clone());
    words.extend(
        CommandLine {
            own_words,
            command: rerun.command.clone(),
            ..CommandLine::default()
        }
        .words(),
    );
    words
}

fn path_in_repository(folder: &Path) -> Option<String> {
    let top = folder
        .ancestors()
        .find(|above| above.join(".git").exists())?;
    Some(
        folder
            .strip_prefix(top)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

/// For a finding that came between two known commits.
pub fn bisect_command(finding: &Finding, report: &Observed) -> Option<String> {
    let first_seen = finding.first_seen.as_ref()?;
    let bad = first_seen.commit.as_ref()?;
    let good = first_seen.last_good_commit.as_ref()?;
    // The commits are those of the bug, and not of what it has gained since.
    if bad == good || finding.new_because.is_some() {
        return None;
    }
    let rerun = match &finding.rerun {
        Some(rerun) => rerun.clone(),
        None => rerun_of(finding, report.run_of(finding)?, &[]),
    };
    // git runs the command at the top of the repository, and skips a commit for which it exits with 125.
    let mut script = String::from(BUILD_STEP);
    let folder = rerun.cwd_in_repository.as_ref().unwrap_or(&rerun.cwd);
    if !folder.is_empty() {
        script += &format!(" && cd {}", text::quote(folder));
    }
    script += " || exit 125; \"$@\"";
    let mut options = vec!["--bisect", &finding.id];
    let variant = format!(
        "--variant={}",
        finding.variant.as_deref().unwrap_or_default()
    );
    // A variant that is only a job's name would not come back in a run by itself.
    if (finding.variant.is_some() || finding.shares_id)
        && !fingerprint::is_known_only_by_job(finding)
    {
        options.push(&variant);
    }
    Some(format!(
        "git bisect start {} && git bisect run sh -c {} sh {}; git bisect reset",
        text::shell_line([bad, good]),
        text::quote(script),
        text::shell_line(words_of(&rerun, &options)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Culprits, FirstSeen, TestEvidence, TestLaunch};

    fn finding_in(runner: TestRunner, program: &str) -> Finding {
        let mut culprits = Culprits::named(vec!["b[1]".into(), "c".into()], TestEvidence::Rerun);
        culprits.needs_earlier_tests.push("a".into());
        let mut finding = Finding {
            id: "abc123".into(),
            culprits,
            ..Finding::default()
        };
        let launch = TestLaunch {
            runner,
            words: vec![program.into()],
            cwd: "/no/such".into(),
            had_workers: true,
        };
        let run = Run {
            test_launch: Some(launch),
            ..Run::default()
        };
        finding.rerun = Some(rerun_of(&finding, &run, &["A=1".into()]));
        finding
    }

    #[test]
    fn a_pytest_is_rerun_in_one_process_after_the_tests_that_it_needs() {
        let line = finding_in(TestRunner::Pytest, "pytest").rerun.unwrap().line;
        assert_eq!(
            line,
            "(cd /no/such && env A=1 cutriage pytest -n0 a 'b[1]')"
        );
    }

    #[test]
    fn a_bisection_goes_from_the_last_good_commit_to_the_first_bad_one() {
        let mut finding = finding_in(TestRunner::GoogleTest, "./t");
        let [commit, last_good_commit] = ["bad", "good"].map(|name| Some(name.to_owned()));
        finding.first_seen = Some(FirstSeen {
            date: None,
            commit,
            last_good_commit,
        });
        let expected = "git bisect start bad good && git bisect run sh -c ': BUILD && cd /no/such || exit 125; \"$@\"' \
                        sh env A=1 cutriage --bisect abc123 ./t '--gtest_filter=a:b[1]'; git bisect reset";
        assert_eq!(
            bisect_command(&finding, &Observed::default()).unwrap(),
            expected
        );
    }
}
