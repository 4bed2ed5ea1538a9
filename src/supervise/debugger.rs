//! Running a rank under cuda-gdb.

use crate::base::text::regex;
use crate::launch::toolkit::python;
use crate::rundir;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

/// Printed before the program's status, so that it can be found in the log.
const STATUS_MARK: &str = "cutriage-ending";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DebuggerMode {
    Batch,
    /// The user has the debugger's prompt.
    Interactive,
}

/// cuda-gdb's words for `program`. `log` goes into a debugger command, so it must be a name that we chose.
pub fn words(
    cuda_gdb: &Path,
    log: &str,
    program: &[OsString],
    mode: DebuggerMode,
) -> Vec<OsString> {
    let mut words: Vec<OsString> = vec![cuda_gdb.into(), "-q".into()];
    let mut commands = commands_before_run(log, mode);
    commands.push("run".into());
    if mode == DebuggerMode::Batch {
        words.extend(["-nx".into(), "-batch".into()]);
        commands.extend(commands_after_stop());
    }
    for command in commands {
        words.extend(["-ex".into(), command.into()]);
    }
    words.push("--args".into());
    let path = which::which(&program[0]).unwrap_or_else(|_| program[0].clone().into());
    // gdb cannot start a script, but it follows an exec.
    if !is_elf(&path) {
        words.push(match python::behind(path.as_os_str()) {
            Some(python) => python.into(),
            None => "/usr/bin/env".into(),
        });
    }
    words.push(path.into());
    words.extend_from_slice(&program[1..]);
    words
}

/// Logs the session, and keeps gdb from changing how the program runs.
fn commands_before_run(log: &str, mode: DebuggerMode) -> Vec<String> {
    let redirect = match mode {
        DebuggerMode::Batch => "on",
        DebuggerMode::Interactive => "off",
    };
    let mut commands = vec![
        format!("set logging file {log}"),
        format!("set logging redirect {redirect}"),
        "set logging enabled on".into(),
        "set width 0".into(),
        "set disable-randomization off".into(),
        "set print thread-events off".into(),
        "handle SIGPIPE SIGUSR1 SIGUSR2 nostop noprint pass".into(),
    ];
    for name in ["LINES", "COLUMNS"] {
        if std::env::var_os(name).is_none() {
            commands.push(format!("unset environment {name}"));
        }
    }
    commands
}

/// Prints where the program stopped, and resumes it. A host signal then takes its usual course.
/// After a GPU exception, other than an assert, cuda-gdb kills the program instead.
fn commands_after_stop() -> Vec<String> {
    vec![
        "bt 64".into(),
        "info cuda kernels".into(),
        "handle all nostop noprint pass".into(),
        "handle SIGINT nostop noprint pass".into(),
        "continue".into(),
        format!("echo \\n{STATUS_MARK}\\n"),
        "print $_exitcode".into(),
        "print $_exitsignal".into(),
    ]
}

fn is_elf(path: &Path) -> bool {
    rundir::read_head(path, 4).is_some_and(|start| start == "\x7fELF")
}

fn exited_with(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code << 8)
}

/// The program's true status. cuda-gdb's own is 0 whatever happened.
pub fn status_in(log: &str) -> Option<ExitStatus> {
    let (_, after_mark) = log.rsplit_once(STATUS_MARK)?;
    let printed = regex!(r"(?m)^\$[0-9]+ = (?<code>void|[0-9]+)\s+\$[0-9]+ = (?<signal>\S+)")
        .captures(after_mark)?;
    if let Ok(code) = printed["code"].parse() {
        return Some(exited_with(code));
    }
    // A CUDA exception is a signal to cuda-gdb, but has no number on the host.
    let signal: u8 = printed["signal"].parse().ok()?;
    if (1..=64).contains(&signal) {
        Some(ExitStatus::from_raw(signal.into()))
    } else {
        None
    }
}

/// The status in the transcript of an interactive session, if the program ran to its end.
pub fn status_in_session(log: &str) -> Option<ExitStatus> {
    let endings = regex!(r"\) exited (?:normally|with code (?<octal>[0-7]+))\]");
    let code = match endings.captures_iter(log).last()?.name("octal") {
        Some(octal) => i32::from_str_radix(octal.as_str(), 8).ok()?,
        None => 0,
    };
    Some(exited_with(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell_code_after(code: &str, signal: &str) -> Option<i32> {
        let log = format!("\n{STATUS_MARK}\n$1 = {code}\n$2 = {signal}\n");
        status_in(&log).map(crate::base::os::shell_code)
    }

    #[test]
    fn the_status_is_the_exit_code_or_else_the_signal() {
        assert_eq!(shell_code_after("7", "void"), Some(7));
        assert_eq!(shell_code_after("void", "9"), Some(137));
    }

    #[test]
    fn a_signal_that_the_host_does_not_have_is_no_status() {
        for signal in ["void", "-1", "0", "166"] {
            assert_eq!(shell_code_after("void", signal), None, "{signal}");
        }
    }
}
