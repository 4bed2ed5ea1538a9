//! Choosing a report's advice and next step from `advice.toml`.

use super::placeholders::Placeholders;
use super::{misfits, situation};
use crate::ingest::Facts;
use crate::knowledge::{ADVICE, Situation};
use crate::model::{Report, extend_unique};

/// `paths` are the inputs, as the user would type them.
pub fn advise(report: &mut Report, facts: &Facts, paths: &[String]) {
    if report.run.is_none() {
        report.warnings.extend(misfits::notes(&facts.machine));
    }
    let placeholders = Placeholders::of(report, facts, paths);
    let situation = situation::of(report, facts);
    extend_unique(&mut report.advice, advice(&situation, &placeholders));
    report.next = next_step(&situation, &placeholders);
}

fn advice(situation: &Situation, placeholders: &Placeholders) -> Vec<String> {
    let mut topics = Vec::new();
    let mut advice = Vec::new();
    for entry in &ADVICE.advice {
        if !topics.contains(&&entry.topic)
            && entry.applies_to(situation)
            && let Some(text) = placeholders.fill(entry)
        {
            topics.push(&entry.topic);
            advice.push(text);
        }
    }
    advice
}

fn next_step(situation: &Situation, placeholders: &Placeholders) -> Option<String> {
    for entry in ADVICE
        .next
        .iter()
        .filter(|entry| entry.applies_to(situation))
    {
        if entry.text.is_empty() {
            return None;
        }
        if let Some(command) = placeholders.fill(entry)
            && !placeholders.was_just_run(&command)
        {
            return Some(command);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        ApiError, Finding, Kind, LAUNCH_BLOCKING, Note, NoteCode, Origin, Record, Run, Setting,
        Verdict,
    };

    /// What a job does when it is run.
    #[derive(Clone, Copy, Debug)]
    enum Behaviour {
        EndsWell,
        Hangs,
        Segfaults,
        ReturnsError,
        /// Only a dump or the debugger names its kernel.
        NamesKernel,
    }

    fn run_with(options: &[String]) -> Run {
        let value = |name: &str| {
            Some(
                options
                    .get(options.iter().position(|word| word == name)? + 1)?
                    .as_str(),
            )
        };
        let profile = value("--profile").unwrap_or("memcheck");
        let mut run = Run {
            command: vec!["job".into()],
            options: options.to_vec(),
            profile: profile.into(),
            seconds: Some(60.0),
            exit_code: Some(0),
            ..Run::default()
        };
        if !matches!(profile, "coredump" | "gdb") {
            run.sanitizer = Some("2026.1".into());
            if value("--launch-blocking") != Some("off") {
                run.settings.push(Setting {
                    name: LAUNCH_BLOCKING.into(),
                    value: "1".into(),
                    ..Setting::default()
                });
            }
        }
        run
    }

    fn next_after(options: &[String], behaviour: Behaviour) -> Option<String> {
        let mut run = run_with(options);
        let mut report = Report::empty();
        let mut record = Record::new(Origin::ProgramOutput, Kind::IllegalAddress, "");
        match behaviour {
            Behaviour::EndsWell if run.sanitizer.is_some() => report.verdict = Verdict::Clean,
            Behaviour::EndsWell => {}
            Behaviour::Hangs => {
                report
                    .warnings
                    .push(Note::new(NoteCode::CollectiveTimeout, ""));
                run.exit_code = Some(1);
            }
            Behaviour::Segfaults => run.exit_code = Some(139),
            Behaviour::NamesKernel if run.sanitizer.is_none() => {
                record.kernel = Some("step".into())
            }
            Behaviour::ReturnsError | Behaviour::NamesKernel => {
                record.api = Some(ApiError::default())
            }
        }
        if record.api.is_some() || record.kernel.is_some() {
            report.findings.push(Finding {
                record,
                ..Finding::default()
            });
        }
        if options.contains(&"--kernel".to_owned()) {
            report.warnings.push(Note::new(NoteCode::Narrowed, ""));
        }
        report.run = Some(run);
        advise(&mut report, &Facts::default(), &["run".into()]);
        report.next
    }

    /// The options of each run, as the next steps are followed.
    fn follow(start: &str, under_sanitizer: Behaviour, otherwise: Behaviour) -> Vec<Vec<String>> {
        let mut runs = vec![shlex::split(start).unwrap()];
        while runs.len() < 8 {
            let options = runs.last().unwrap();
            let behaviour = if run_with(options).sanitizer.is_some() {
                under_sanitizer
            } else {
                otherwise
            };
            let next = next_after(options, behaviour).unwrap_or_default();
            let Some(options) = next
                .strip_prefix("cutriage")
                .and_then(|rest| rest.strip_suffix(" job"))
            else {
                break;
            };
            runs.push(shlex::split(options).unwrap());
        }
        runs
    }

    #[test]
    fn following_the_next_steps_always_comes_to_an_end() {
        use Behaviour::*;
        let all = [EndsWell, Hangs, Segfaults, ReturnsError, NamesKernel];
        for start in [
            "",
            "--profile coredump",
            "--profile gdb",
            "--profile racecheck",
            "--kernel step",
            "--timeout 1m",
        ] {
            for under_sanitizer in all {
                for otherwise in all {
                    let runs = follow(start, under_sanitizer, otherwise);
                    assert!(
                        runs.len() < 8,
                        "{under_sanitizer:?}, {otherwise:?}: {runs:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn the_next_step_keeps_the_users_other_options() {
        let options = ["--profile", "coredump", "--ranks", "0,3"].map(String::from);
        assert_eq!(
            next_after(&options, Behaviour::NamesKernel).unwrap(),
            "cutriage --kernel step --ranks 0,3 job"
        );
    }
}
