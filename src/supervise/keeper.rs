//! The keeper runs under the sanitizer, as the program's parent. It gives the program back its signals
//! and its process group, and tells the wrapper what the sanitizer hides: above all, the true exit status.

use super::events::{self, Event, Events};
use super::link::{self, Heard, Link, News};
use super::sentry::Sentry;
use crate::exit::NotStarted;
use crate::os::{self, process, raw};
use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal};
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

/// The hidden command: `cutriage __keep SOCKET GROUP IGNORED PROGRAM...`.
pub const COMMAND: &str = "__keep";
/// How long a daemon may outlive the program. The sanitizer would wait for it for ever.
const DAEMON_GRACE: Duration = Duration::from_secs(5);
/// The same, when the program was told to end.
const SHORT_GRACE: Duration = Duration::from_millis(300);
/// A signal that reaches both the wrapper and us within this time was sent to the whole group or tree.
const SAME_SIGNAL: Duration = Duration::from_millis(60);

/// The words that start a keeper for `program`, called from the wrapper.
pub fn words(socket: &str, program: &[OsString]) -> Result<Vec<OsString>> {
    let ignored: Vec<String> = raw::SHIELDED
        .iter()
        .filter(|signal| raw::is_ignored(**signal))
        .map(i32::to_string)
        .collect();
    let group = rustix::process::getpgrp().as_raw_nonzero().to_string();
    let ours = [
        os::own_path()?.into(),
        COMMAND.into(),
        socket.into(),
        group.into(),
        format!("ignoring:{}", ignored.join(",")).into(),
    ];
    Ok(ours.into_iter().chain(program.iter().cloned()).collect())
}

pub fn run(arguments: &[OsString]) -> Result<i32> {
    let [socket, group, ignored, program @ ..] = arguments else {
        bail!("{COMMAND} is for cutriage's own use")
    };
    let ignored: Vec<i32> = ignored
        .to_string_lossy()
        .split([':', ','])
        .filter_map(|signal| signal.parse().ok())
        .collect();
    raw::SHIELDED
        .iter()
        .for_each(|signal| raw::set_ignored(*signal, ignored.contains(signal)));
    let events = Events::catching(&raw::SHIELDED)?;
    // The sanitizer stays behind in a group of its own, where a launcher's KILL does not reach it.
    let _ = rustix::process::setpgid(
        None,
        group.to_string_lossy().parse().ok().and_then(Pid::from_raw),
    );
    let link = link::connect(&socket.to_string_lossy(), events.sender.clone())
        .context("the rank's wrapper cannot be reached from under the sanitizer")?;
    let injected = process::is_injected(std::process::id()) == Some(true);
    link.send(&News::Injected(injected));
    process::adopt_orphans();
    let setup = raw::Setup {
        when_orphaned: Some(Signal::KILL),
        ..raw::Setup::default()
    };
    let name = program.first().context("there is no program to run")?;
    match events.start(setup.apply(&events::command(program))) {
        Ok(pid) => Ok(keep(pid, &events, &link, Sentry::new(pid, injected))),
        Err(error) => {
            let NotStarted { code, message } = NotStarted::new(name, &error);
            link.send(&News::NotStarted { code, message });
            Ok(code)
        }
    }
}

fn keep(program: u32, events: &Events<Heard<i32>>, link: &Link, mut sentry: Sentry) -> i32 {
    link.send(&News::Process(program));
    let (mut seen, mut to_forward) = (HashMap::<i32, Instant>::new(), Vec::<(i32, Instant)>::new());
    let (mut was_ended, mut next_look, started) = (
        false,
        Instant::now() + Duration::from_millis(50),
        Instant::now(),
    );
    let status = loop {
        let patience = if to_forward.is_empty() {
            next_look.saturating_duration_since(Instant::now())
        } else {
            SAME_SIGNAL / 4
        };
        match events.next(patience) {
            Some(Event::Exited(_, status)) => break status,
            Some(Event::Signal { number, .. }) => {
                was_ended |= events::ENDING.contains(&number);
                seen.insert(number, Instant::now());
            }
            Some(Event::Other(Heard::Said(signal))) => {
                was_ended |= events::ENDING.contains(&signal);
                to_forward.push((signal, Instant::now()));
            }
            Some(Event::Other(Heard::Closed)) => {
                was_ended = true;
                process::signal_all(&process::descendants(std::process::id()), libc::SIGKILL);
            }
            Some(Event::Other(Heard::Connected(_))) | None => {}
        }
        for (signal, asked) in to_forward.extract_if(.., |(_, asked)| asked.elapsed() > SAME_SIGNAL)
        {
            // We share the program's group, so if we got the signal too, so did it.
            if seen
                .remove(&signal)
                .is_none_or(|got| got + SAME_SIGNAL * 8 < asked)
            {
                process::signal(program, signal);
            }
        }
        if Instant::now() >= next_look {
            sentry
                .look(&process::reap_orphans(program))
                .iter()
                .for_each(|news| link.send(news));
            next_look = Instant::now()
                + (started.elapsed() / 10).clamp(Duration::from_millis(50), Duration::from_secs(1));
        }
    };
    link.send(&News::Exited(status.into_raw()));
    end_leftovers(
        if was_ended { SHORT_GRACE } else { DAEMON_GRACE },
        link,
        &mut sentry,
    );
    os::shell_code(status)
}

fn end_leftovers(grace: Duration, link: &Link, sentry: &mut Sentry) {
    let (since, mut asked) = (Instant::now(), false);
    loop {
        let living = process::reap_orphans(0);
        if living.is_empty() || since.elapsed() > grace + DAEMON_GRACE {
            return;
        }
        sentry.look(&living).iter().for_each(|news| link.send(news));
        if since.elapsed() > grace + Duration::from_secs(1) {
            process::signal_all(&living, libc::SIGKILL);
        } else if since.elapsed() > grace && !std::mem::replace(&mut asked, true) {
            link.send(&News::Leftovers(
                living.iter().map(process::Process::label).collect(),
            ));
            process::signal_all(&living, libc::SIGTERM);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
