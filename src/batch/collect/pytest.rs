//! Jobs from the files that pytest collects.

use super::{Task, ask};
use crate::batch::file::Unit;
use crate::model::extend_unique;
use crate::os;
use crate::text::regex;
use crate::toolkit::python;
use anyhow::{Result, ensure};
use std::path::{Component, Path, PathBuf};

/// The file or folder of `path` or `path::test`. As in pytest, `..` is resolved without following links.
fn locate(from: &Path, argument: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in from
        .join(argument.split("::").next().unwrap_or(argument))
        .components()
    {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}

fn relative(path: &Path, from: &Path) -> String {
    let shared = from
        .ancestors()
        .enumerate()
        .find_map(|(up, above)| Some((up, path.strip_prefix(above).ok()?)));
    let (up, rest) = shared.unwrap_or((0, path));
    format!("{}{}", "../".repeat(up), rest.display())
}

/// One job per test file: after a fault, the rest of a process's tests would fail too.
pub fn pytest(job: &Task, paths: &[String], args: &[String]) -> Result<Vec<Unit>> {
    let has_script = which::which_in(
        "pytest",
        job.env.get("PATH").cloned().or(os::variable("PATH")),
        &job.cwd,
    )
    .is_ok();
    let runner: Vec<String> = match python::active().filter(|_| !has_script) {
        _ if !job.command.is_empty() => job.command.clone(),
        Some(python) => vec![
            python.to_string_lossy().into_owned(),
            "-m".into(),
            "pytest".into(),
        ],
        None => vec!["pytest".into()],
    };
    let cwd = job.cwd.canonicalize()?;
    // pytest lists a test's file only if that is under its root folder.
    let root = cwd
        .ancestors()
        .find(|root| {
            paths
                .iter()
                .all(|path| locate(&cwd, path).starts_with(root))
        })
        .unwrap_or(&cwd);
    let root_option = format!("--rootdir={}", root.display());
    let listing = [
        "--collect-only",
        "--verbosity=-1",
        "--color=no",
        "-rE",
        &root_option,
    ]
    .map(String::from);
    let (code, listed, complaint) = ask(job, &[&runner, args, &listing, paths].concat(), &cwd)?;
    let mut files = Vec::new();
    for line in listed.lines() {
        let file = match line.strip_prefix("ERROR ") {
            // A file that cannot be imported is a job as well, which will fail and say why.
            Some(rest) => locate(&cwd, rest.split(" - ").next().unwrap_or(rest)),
            None if line.contains("::") => locate(root, line),
            None => continue,
        };
        let exists = file.is_file();
        ensure!(
            exists || !regex!(r"^(?:\S+\.py)?::\S").is_match(line),
            "pytest lists `{line}` without saying where its file is. Give the path of that file or its folder in `pytest`"
        );
        extend_unique(&mut files, exists.then_some(file));
    }
    ensure!(!files.is_empty() && matches!(code, 0..=2), complaint);
    let unit = |file: PathBuf| {
        let name = relative(&file, &cwd);
        let asked: Vec<String> = paths
            .iter()
            .filter(|path| file.starts_with(locate(&cwd, path)))
            .cloned()
            .collect();
        let only_some = !asked.is_empty() && asked.iter().all(|path| path.contains("::"));
        let tests = if only_some { asked } else { vec![name.clone()] };
        Unit {
            command: [&runner, args, &tests].concat(),
            name,
            ..Unit::default()
        }
    };
    Ok(files.into_iter().map(unit).collect())
}
