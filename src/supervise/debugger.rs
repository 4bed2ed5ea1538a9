//! Running a rank under cuda-gdb.

use crate::text::regex;
use crate::toolkit::python;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

const ENDING: &str = "cutriage-ending";

/// cuda-gdb's words for `program`. `log` goes into a debugger command, so it must be a name that we chose.
pub fn words(cuda_gdb: &Path, log: &str, program: &[OsString], interactive: bool) -> Vec<OsString> {
    let log_file = format!("set logging file {log}");
    let logging = [
        log_file.as_str(),
        if interactive {
            "set logging redirect off"
        } else {
            "set logging redirect on"
        },
        "set logging enabled on",
    ];
    let unchanged = [
        "set width 0",
        "set disable-randomization off",
        "set print thread-events off",
        "handle SIGPIPE SIGUSR1 SIGUSR2 nostop noprint pass",
    ];
    let sizes = ["LINES", "COLUMNS"]
        .into_iter()
        .filter(|name| std::env::var_os(name).is_none())
        .map(|name| format!("unset environment {name}"));
    // After the backtrace the program gets its signal, so that it ends as it would have.
    let batch = [
        "bt 64",
        "info cuda kernels",
        "handle all nostop noprint pass",
        "handle SIGINT nostop noprint pass",
        "continue",
    ];
    let ending = [
        format!("echo \\n{ENDING}\\n"),
        "print $_exitcode".into(),
        "print $_exitsignal".into(),
    ];
    let afterwards = batch
        .map(String::from)
        .into_iter()
        .chain(ending)
        .filter(|_| !interactive);
    let commands = logging
        .into_iter()
        .chain(unchanged)
        .map(String::from)
        .chain(sizes)
        .chain(["run".into()])
        .chain(afterwards);
    let mut words: Vec<OsString> = vec![cuda_gdb.into(), "-q".into()];
    words.extend(
        ["-nx", "-batch"]
            .into_iter()
            .filter(|_| !interactive)
            .map(OsString::from),
    );
    words.extend(commands.flat_map(|command| ["-ex".into(), command.into()]));
    words.push("--args".into());
    // gdb cannot start a script, but it follows an exec.
    let path = which::which(&program[0]).unwrap_or_else(|_| program[0].clone().into());
    let mut magic = [0; 4];
    if std::fs::File::open(&path)
        .and_then(|mut file| file.read_exact(&mut magic))
        .is_err()
        || magic != *b"\x7fELF"
    {
        words.push(python::behind(path.as_os_str()).map_or("/usr/bin/env".into(), OsString::from));
    }
    words.extend(
        [path.into()]
            .into_iter()
            .chain(program[1..].iter().cloned()),
    );
    words
}

/// The program's true status. cuda-gdb's own is 0 whatever happened.
pub fn status_in(log: &str) -> Option<ExitStatus> {
    let ending = regex!(r"(?m)^\$[0-9]+ = (void|[0-9]+)\s+\$[0-9]+ = (void|[0-9]+)")
        .captures(log.rsplit_once(ENDING)?.1)?;
    let exited = ending[1].parse::<i32>().ok().map(|code| code << 8);
    exited.or(ending[2].parse().ok()).map(ExitStatus::from_raw)
}

/// The status in the transcript of an interactive session, if the program ran to its end.
pub fn status_in_session(log: &str) -> Option<ExitStatus> {
    let ending = regex!(r"\) exited (?:normally|with code ([0-7]+))\]")
        .captures_iter(log)
        .last()?;
    Some(ExitStatus::from_raw(
        ending
            .get(1)
            .and_then(|code| i32::from_str_radix(code.as_str(), 8).ok())
            .unwrap_or(0)
            << 8,
    ))
}
