//! Whether the hook will get to guard a job's files, and whether it did.

use crate::base::text::regex;
use crate::python::notes;
use crate::python::notes::HookEvent;
use crate::rundir;
use std::path::{Path, PathBuf};

const LONGEST_SCRIPT: u64 = 256 << 10;

/// As far as the command and its shell scripts show, before it has run.
pub fn why_unprotected(command: &[String], has_hook: bool) -> Option<&'static str> {
    if !has_hook {
        return Some("--python-hook is off");
    }
    let mut scripts = Vec::new();
    for word in command {
        // The wrapper mends a plain `env PYTHONPATH=src`, but not one inside `sh -c`.
        if word.contains(char::is_whitespace) {
            scripts.push(word.clone());
        }
        scripts.extend(word.split_whitespace().filter_map(script_called));
    }
    why_in(&command.join(" "), &scripts.join("\n"))
}

/// The text of a shell script, or the first line of any other.
fn script_called(word: &str) -> Option<String> {
    let path = which::which(word).unwrap_or_else(|_| PathBuf::from(word));
    if !path.is_file() {
        return None;
    }
    let script = rundir::read_head(&path, LONGEST_SCRIPT)?;
    let shebang = script.lines().next().filter(|line| line.starts_with("#!"));
    let is_for_a_shell = shebang.is_some_and(|line| regex!(r"sh\b").is_match(line));
    if is_for_a_shell || word.ends_with(".sh") {
        return Some(script);
    }
    shebang.map(String::from)
}

fn why_in(command: &str, scripts: &str) -> Option<&'static str> {
    let all = format!("{command}\n{scripts}");
    let runs_python = regex!(r"python|pytest|torchrun|accelerate|deepspeed|\.py\b|\.ipynb\b");
    let is_isolated = regex!(r"python[0-9.]*(?: +-[bBdOPqsuv]+)* +-[bBdOPqsuv]*[IES]");
    let replaces_path = |line: &str| {
        regex!(r"^[^#]*\bPYTHONPATH=").is_match(line) && !regex!(r"\$\{?PYTHONPATH").is_match(line)
    };
    if !runs_python.is_match(&all) {
        Some("it does not seem to be Python")
    } else if is_isolated.is_match(&all) {
        Some("it starts Python with -I, -E or -S")
    } else if scripts.lines().any(replaces_path) {
        Some("its script replaces PYTHONPATH")
    } else {
        None
    }
}

/// By what the ranks of a finished run have noted.
pub fn why_was_unprotected(run_folder: &Path) -> Option<String> {
    for rank in rundir::list(&run_folder.join(rundir::RANKS)) {
        let notes = notes::read(&rank);
        for note in &notes {
            if note.event == HookEvent::Failed
                && let Some(error) = note.detail.strip_prefix("keeping files: ")
            {
                return Some(format!("a part of its hook failed ({error})"));
            }
        }
        if notes.iter().all(|note| note.event != HookEvent::Keeping) {
            return Some("no Python process loaded its hook".into());
        }
    }
    None
}

/// The first change that the hook stopped in a finished run, as `PATH: REASON`.
pub fn stopped_change(run_folder: &Path) -> Option<String> {
    let ranks = rundir::list(&run_folder.join(rundir::RANKS));
    let mut notes = ranks.iter().flat_map(|rank| notes::read(rank));
    Some(notes.find(|note| note.event == HookEvent::NotKept)?.detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_that_gets_the_hook_is_protected() {
        for (command, scripts) in [
            ("torchrun train.py -I -E", ""),
            ("python -u -m train -S", ""),
            ("env PYTHONPATH=src python train.py", ""),
            ("./train", "#!/usr/bin/env python3"),
            (
                "bash a.sh",
                "export PYTHONPATH=src:$PYTHONPATH\npython a.py",
            ),
            ("bash a.sh", "# PYTHONPATH=src\npython a.py"),
        ] {
            assert_eq!(why_in(command, scripts), None, "{command}: {scripts}");
        }
    }

    #[test]
    fn any_other_job_is_not() {
        for (command, scripts, why) in [
            ("mpirun ./app", "", "to be Python"),
            ("python3.12 -u -I train.py", "", "-I"),
            ("./train", "#!/usr/bin/python3 -sE", "-I"),
            (
                "bash a.sh",
                "export PYTHONPATH=src\npython a.py",
                "replaces",
            ),
        ] {
            assert!(why_in(command, scripts).unwrap().contains(why), "{command}");
        }
    }
}
