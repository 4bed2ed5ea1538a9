//! Choosing a report's advice and next step from `advice.toml`.

use super::placeholders::Placeholders;
use super::situation;
use crate::diagnose::triage::{Clues, GivenAdvice};
use crate::knowledge::{ADVICE, Circumstance, Situation};
use crate::model::ReportData;
use crate::privacy::MASK;

/// `paths` are the inputs, as the user would type them.
pub fn advise(report: &ReportData, clues: &Clues, paths: &[String]) -> GivenAdvice {
    let placeholders = Placeholders::of(report, clues, paths);
    let mut situation = situation::of(report, clues);
    let next = next_step(&situation, &placeholders);
    // Advice on one of a batch's findings would read as advice on all of them.
    if report.jobs.is_some() {
        return GivenAdvice {
            advice: Vec::new(),
            next,
        };
    }
    if let Some(saved) = &clues.saved_advice {
        return saved.clone();
    }
    if next.as_ref().is_some_and(|next| next.contains(MASK)) {
        situation.circumstances.push(Circumstance::NextIsMasked);
    }
    if next
        .as_ref()
        .is_some_and(|next| placeholders.lacks_a_client(next))
    {
        situation.circumstances.push(Circumstance::NextLacksAClient);
    }
    GivenAdvice {
        advice: advice(&situation, &placeholders),
        next,
    }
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
    advice.retain(|text| !text.is_empty());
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
    use crate::base::text;
    use crate::model::{
        ApiError, Finding, Frame, Hang, HangGroup, Kind, LAUNCH_BLOCKING, Note, NoteCode, Origin,
        Record, Run, Setting, Source, Verdict,
    };

    /// What a job does when it is run.
    #[derive(Clone, Copy, Debug)]
    enum Behaviour {
        EndsWell,
        /// Until PyTorch's own time-out ends it.
        Hangs,
        /// Until our time-out ends it, with every rank in the same place.
        StallsInLibrary,
        /// The same, with rank 1 missing at a line of the user's.
        StallsAtOwnLine,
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
            check: crate::model::CheckOptions::from_words(options),
            profile: profile.into(),
            seconds: Some(60.0),
            exit_code: Some(0),
            ..Run::default()
        };
        if let Some(at) = options.iter().position(|word| word == "--timeout") {
            let length = text::parse_duration(&options[at + 1]).unwrap();
            run.check.timeout = Some(length.as_secs_f64());
        }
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

    fn hang_of(behaviour: Behaviour) -> Hang {
        let mut hang = Hang::default();
        if let Behaviour::StallsAtOwnLine = behaviour {
            hang.suspects = vec![1];
            hang.groups.push(HangGroup {
                ranks: vec![1],
                stack: vec![Frame::new("load", Source::parse("data.py:4"))],
                ..HangGroup::default()
            });
        }
        hang
    }

    fn next_after(options: &[String], behaviour: Behaviour) -> Option<String> {
        let mut run = run_with(options);
        let mut report = ReportData::default();
        let mut record = Record::new(Origin::ProgramOutput, Kind::IllegalAddress, "");
        match behaviour {
            Behaviour::EndsWell if run.sanitizer.is_some() => report.verdict = Verdict::Clean,
            Behaviour::EndsWell => {}
            Behaviour::Hangs => {
                report
                    .observed
                    .warnings
                    .push(Note::new(NoteCode::CollectiveTimeout, ""));
                run.exit_code = Some(1);
            }
            Behaviour::StallsInLibrary | Behaviour::StallsAtOwnLine => {
                report.gaps.push(Note::new(NoteCode::TimedOut, ""));
                report.observed.hang = Some(hang_of(behaviour));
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
            report.observed.findings.push(Finding {
                record,
                ..Finding::default()
            });
        }
        if options.contains(&"--kernel".to_owned()) {
            report
                .observed
                .warnings
                .push(Note::new(NoteCode::Narrowed, ""));
        }
        report.observed.run = Some(run);
        advise(&report, &Clues::default(), &["run".into()]).next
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
            // Its own next step is a ticket, whatever it finds.
            if next.starts_with("cutriage isolate") {
                break;
            }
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
        let all = [
            EndsWell,
            Hangs,
            StallsInLibrary,
            StallsAtOwnLine,
            Segfaults,
            ReturnsError,
            NamesKernel,
        ];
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
    fn a_hang_at_the_users_own_line_leads_there_and_keeps_the_time_out() {
        let options = ["--timeout", "5m"].map(String::from);
        assert_eq!(
            next_after(&options, Behaviour::StallsAtOwnLine).unwrap(),
            "${EDITOR:-vi} +4 data.py && cutriage --timeout 5m job"
        );
    }

    #[test]
    fn a_hang_in_a_library_rules_out_our_settings_one_by_one() {
        let runs = follow("", Behaviour::StallsInLibrary, Behaviour::StallsInLibrary);
        let runs: Vec<String> = runs.iter().map(|options| options.join(" ")).collect();
        assert_eq!(
            runs[1..],
            [
                "--launch-blocking off --timeout 1m",
                "--profile coredump --launch-blocking off --timeout 1m"
            ]
        );
    }

    #[test]
    fn a_job_that_was_making_progress_is_given_more_time() {
        let mut report = ReportData::default();
        report.observed.run = Some(run_with(&["--timeout", "30m"].map(String::from)));
        report.gaps.push(Note::new(NoteCode::TimedOut, ""));
        report.observed.progress = Some(Hang {
            kind: crate::model::HangKind::Progress,
            ..Hang::default()
        });
        assert_eq!(
            advise(&report, &Clues::default(), &[]).next.unwrap(),
            "cutriage --timeout 2h job"
        );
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
