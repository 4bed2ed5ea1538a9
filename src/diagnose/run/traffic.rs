//! Whether a server got ready, had all of its client's traffic, and stopped when it was asked to.

use super::folder::RunFolder;
use crate::base::text;
use crate::judge::Gaps;
use crate::model::{Excuse, Note, NoteCode};
use crate::rundir;
use crate::rundir::{CommandEnd, Stop, TrafficRecord};

const MOST_NAMED: usize = 4;

/// What went wrong with a job's server or client, less what follows from a dead context.
pub fn gaps(folder: &RunFolder) -> Gaps {
    let mut gaps = Gaps::default();
    for part in &folder.parts {
        let Some(end) = &part.end else { continue };
        let Some(traffic) = &end.traffic else {
            continue;
        };
        let log = rundir::shown(&part.folder.join(rundir::CLIENT_OUTPUT[0]));
        let found = [
            server_failure(end, traffic),
            client_failure(end, traffic, &log),
            refusal_to_stop(end),
        ];
        gaps.append(Gaps::of(found.into_iter().flatten().collect()));
    }
    if folder.has_dead_context() {
        gaps.consider(Excuse::DeadContext);
    }
    gaps
}

/// The status of a client that failed, if no dead context accounts for that.
pub fn failed_client(folder: &RunFolder) -> Option<i32> {
    let mut codes = folder
        .ends()
        .filter_map(|end| end.traffic.as_ref()?.client_exit_code);
    codes.find(|code| *code != 0 && !folder.has_dead_context())
}

fn server_failure(end: &CommandEnd, traffic: &TrafficRecord) -> Option<Note> {
    let url = &traffic.url;
    let answer = traffic.last_answer();
    let exited = match end.exit_code {
        Some(code) => format!("the server exited with code {code}"),
        None => "the server exited".into(),
    };
    let see_output = "The server's own output should say why.";
    let (message, fix) = match end.stop {
        None if !traffic.was_ready && end.exit_code == Some(0) => (
            format!("{exited} before {url} answered 200"),
            "Start it in the foreground, without `&`. If it was, its own output should say why.",
        ),
        None if !traffic.was_ready => (format!("{exited} before {url} answered 200"), see_output),
        None if traffic.client_exit_code.is_none() => (
            format!("{exited} before the client had finished"),
            see_output,
        ),
        None => (format!("{exited} before cutriage stopped it"), see_output),
        Some(stop) if stop.is_timeout() && !traffic.was_ready => (
            format!("the server never got ready: {url} {answer}"),
            "Check the URL's port and path. If they are right, allow more time.",
        ),
        Some(Stop::Planned(_)) if traffic.was_ready && traffic.bad_answer.is_some() => (
            format!("the server was no longer healthy after the traffic: {url} {answer}"),
            see_output,
        ),
        Some(_) => return None,
    };
    Some(Note::new(NoteCode::ServerFailed, message).with_fix(fix))
}

fn client_failure(end: &CommandEnd, traffic: &TrafficRecord, log: &str) -> Option<Note> {
    let see_output = format!("Its output is in {log}.");
    let timed_out = end.stop.is_some_and(Stop::is_timeout);
    let (message, fix) = match traffic.client_exit_code {
        None if traffic.was_ready && timed_out => {
            ("the client had not finished".into(), see_output)
        }
        None => return None,
        Some(0) if traffic.cut_off.is_empty() => return None,
        Some(0) => (
            format!(
                "the client left {} running, which cutriage ended, so some traffic may not have been sent",
                text::some_of(&traffic.cut_off, MOST_NAMED)
            ),
            "End the client's command with `wait`.".into(),
        ),
        Some(code) => (
            format!(
                "the client failed with exit code {code}, so some traffic may not have been sent"
            ),
            see_output,
        ),
    };
    Some(Note::new(NoteCode::ClientFailed, message).with_fix(fix))
}

fn refusal_to_stop(end: &CommandEnd) -> Option<Note> {
    let message = format!(
        "the server still ran {} after SIGTERM, so cutriage killed it",
        text::duration(end.killed_after?)
    );
    let fix = "Have it exit on SIGTERM. A script that traps that signal should start the server with `exec`.";
    Some(Note::new(NoteCode::NotStopped, message).with_fix(fix))
}
