//! Hashes that tell whether a job or the code was edited, and one batch from another.
//!
//! No secret goes into one, since a hash lets anyone test a guess. In a secret's place goes the
//! time at which the file that holds it last changed, which says nothing about its value.

use super::file::JobSpec;
use super::task::Task;
use crate::base::{os, text};
use crate::launch::profile::{Config, Profile};
use crate::launch::toolkit::environment::git_commit;
use crate::privacy::{MASK, PRIVACY, Secrets};
use crate::rundir;
use crate::rundir::Change;
use jiff::Timestamp;
use serde_json::json;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Any other file that git does not track may be a job's output.
const SOURCE_ENDINGS: [&str; 11] = [
    "py", "pyx", "sh", "cu", "cuh", "c", "cc", "cpp", "cxx", "h", "hpp",
];
const GITS_PATIENCE: Duration = Duration::from_secs(60);

/// When the files that define the jobs last changed.
#[derive(Clone, Copy, Debug)]
pub struct Sources {
    batch_file: Timestamp,
    config: Option<Timestamp>,
}

impl Sources {
    pub fn of(batch_file: &Path, config: &Config) -> Sources {
        Sources {
            batch_file: last_changed(batch_file),
            config: config.path.as_deref().map(last_changed),
        }
    }
}

/// The inode's time, which `cp -p` and `mv` cannot set back. A file that gives none has just changed.
fn last_changed(path: &Path) -> Timestamp {
    if let Ok(about) = path.metadata()
        && let Ok(time) = Timestamp::new(about.ctime(), about.ctime_nsec() as i32)
    {
        return time;
    }
    Timestamp::now()
}

/// A command and its variables, in a form that is safe to hash.
#[derive(PartialEq, serde::Serialize)]
struct HashInput {
    words: Vec<String>,
    env: BTreeMap<String, String>,
}

impl HashInput {
    fn of_task(task: &Task) -> HashInput {
        let mut words = text::lossy_words(&task.command);
        words.extend(task.sanitizer_args.clone());
        HashInput {
            words,
            env: task.env.clone(),
        }
    }

    fn of_job(job: &JobSpec) -> HashInput {
        HashInput {
            words: [job.command.as_slice(), &job.args, &job.sanitizer_args].concat(),
            env: job.env.clone(),
        }
    }

    fn of_profile(profile: &Profile) -> HashInput {
        let mut words = Vec::new();
        for flag in &profile.flags {
            words.push(format!("--{}={}", flag.name, flag.value));
        }
        let mut env = BTreeMap::new();
        for variable in &profile.variables {
            let value = match &variable.change {
                Change::Default(value) => value.clone(),
                other => json!(other).to_string(),
            };
            env.insert(variable.name.clone(), value);
        }
        HashInput { words, env }
    }

    fn masked(&self) -> HashInput {
        let secrets = Secrets::find(self.env.clone(), &self.words);
        let mut env = BTreeMap::new();
        for (name, value) in &self.env {
            if PRIVACY.looks_secret(name) {
                env.insert(name.clone(), MASK.to_owned());
            } else {
                env.insert(name.clone(), secrets.mask_text(value));
            }
        }
        HashInput {
            words: secrets.mask_command(&self.words),
            env,
        }
    }
}

/// Whether masking hid a word or a value of the task that its `[[job]]` does not have.
fn has_secret_of_its_suite(plain: &HashInput, masked: &HashInput, job: &JobSpec) -> bool {
    let written = HashInput::of_job(job);
    for word in &plain.words {
        if !masked.words.contains(word) && !written.words.contains(word) {
            return true;
        }
    }
    for (name, value) in &plain.env {
        if masked.env[name] != *value && written.env.get(name) != Some(value) {
            return true;
        }
    }
    false
}

/// Changes whenever anything that bears on the task's result does.
pub fn of_task(task: &Task, job: &JobSpec, profile: &Profile, sources: &Sources) -> String {
    let plain = HashInput::of_task(task);
    let masked = plain.masked();
    let plain_profile = HashInput::of_profile(profile);
    let masked_profile = plain_profile.masked();

    let mut secrets_changed = Vec::new();
    if masked != plain {
        secrets_changed.push(sources.batch_file);
    }
    if masked_profile != plain_profile {
        secrets_changed.extend(sources.config);
    }
    // ctest does not say which of its files a test's secret came from.
    if has_secret_of_its_suite(&plain, &masked, job) {
        secrets_changed.push(Timestamp::now());
    }
    let content = json!({
        "command": masked,
        "cwd": task.cwd.as_os_str(),
        "timeout": task.timeout,
        "gpus": task.gpus,
        "nodes": task.nodes,
        "reruns": task.reruns,
        "blocking": task.blocking,
        "engine": profile.engine,
        "profile": masked_profile,
        "secrets": secrets_changed,
    });
    text::digest([content.to_string()])
}

/// Changes with every uncommitted edit in the repository, except to the files in `apart`.
pub fn of_edits(top: &Path, apart: &[PathBuf]) -> Option<String> {
    let status = [
        "--no-optional-locks",
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=all",
    ];
    let Some(entries) = os::output_of(&duct::cmd("git", status).dir(top), GITS_PATIENCE) else {
        // Anything may have changed.
        return Some(text::digest([Timestamp::now().to_string()]));
    };
    let mut parts = Vec::new();
    for (state, name) in entries
        .split('\0')
        .filter_map(|entry| entry.split_at_checked(3))
    {
        let path = top.join(name);
        let is_source = SOURCE_ENDINGS
            .iter()
            .any(|ending| path.extension() == Some(ending.as_ref()));
        let is_in_a_run = || {
            path.ancestors()
                .any(|above| rundir::Manifest::read(above).is_ok())
        };
        if apart.contains(&path) || (state == "?? " && (!is_source || is_in_a_run())) {
            continue;
        }
        parts.push(name.to_owned());
        if path.join(".git").exists() {
            parts.extend(git_commit(&path));
            parts.extend(of_edits(&path, apart));
        } else if path.exists() {
            parts.push(last_changed(&path).to_string());
        }
    }
    (!parts.is_empty()).then(|| text::digest(parts))
}

/// The same for every shard of a batch, wherever its checkout is. Time-outs are left out, so that
/// one shard can be resumed with a longer one.
pub fn of_batch(file: &Path, jobs: &[JobSpec], tasks: &[Task]) -> String {
    let mut parts = vec![path_in_repository(file).to_string_lossy().into_owned()];
    for job in jobs {
        let content = json!({
            "command": HashInput::of_job(job).masked(),
            "suite": job.suite,
            "cwd": job.cwd_as_written,
            "gpus": job.gpus,
            "nodes": job.nodes,
            "blocking": job.blocking,
        });
        parts.push(content.to_string());
    }
    // A plugin may shuffle the tests that a suite lists.
    let mut names: Vec<String> = tasks.iter().map(|task| task.entry.id.to_string()).collect();
    names.sort();
    parts.extend(names);
    text::digest(parts)
}

/// Outside a repository, only the file's name is the same from machine to machine.
fn path_in_repository(file: &Path) -> PathBuf {
    let name = PathBuf::from(file.file_name().unwrap_or_default());
    let mut folder = std::path::absolute(file).unwrap_or_default();
    folder.pop();
    let folder = folder.canonicalize().unwrap_or(folder);
    for above in folder.ancestors() {
        if above.join(".git").exists()
            && let Ok(inside) = folder.strip_prefix(above)
        {
            return inside.join(name);
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Blocking;
    use std::time::Duration;

    fn sources(seconds: i64) -> Sources {
        Sources {
            batch_file: Timestamp::from_second(seconds).unwrap(),
            config: None,
        }
    }

    /// The digest of a task that is written out in a file which last changed at `seconds`.
    fn digest(task: &Task, seconds: i64) -> String {
        let job = JobSpec {
            command: text::lossy_words(&task.command),
            env: task.env.clone(),
            ..JobSpec::default()
        };
        of_task(task, &job, &Profile::default(), &sources(seconds))
    }

    fn with_variable(name: &str, value: &str) -> Task {
        let mut task = Task::example("a", "x");
        task.env.insert(name.into(), value.into());
        task
    }

    #[test]
    fn each_setting_changes_a_tasks_digest() {
        let edits: [fn(&mut Task); 7] = [
            |task| task.command.push("y".into()),
            |task| task.cwd.push("sub"),
            |task| task.timeout = Some(Duration::from_secs(1)),
            |task| task.gpus = Some(2),
            |task| task.nodes = Some(2),
            |task| task.blocking = Blocking::Off,
            |task| task.sanitizer_args.push("--padding=8".into()),
        ];
        let original = Task::example("a", "x");
        for edit in edits {
            let mut edited = original.clone();
            edit(&mut edited);
            assert_ne!(digest(&edited, 0), digest(&original, 0), "{edited:?}");
        }
    }

    #[test]
    fn a_digest_does_not_depend_on_a_secrets_value() {
        let with_secret: [fn(&str) -> Task; 4] = [
            |secret| with_variable("HF_TOKEN", secret),
            |secret| with_variable("HF_TOKEN", &secret[..2]),
            |secret| with_variable("INDEX", &format!("https://me:{secret}@example.com")),
            |secret| Task::example("a", &format!("x --password {secret}")),
        ];
        for make in with_secret {
            let [one, other] = [make("Xk29fjq0Lm"), make("p7Rw3nZc81aa")];
            assert_eq!(digest(&one, 0), digest(&other, 0), "{one:?}");
        }
    }

    #[test]
    fn a_task_with_a_secret_is_edited_whenever_its_file_is() {
        let task = with_variable("HF_TOKEN", "Xk29fjq0Lm");
        assert_ne!(digest(&task, 0), digest(&task, 1));
    }

    #[test]
    fn a_task_with_no_secret_outlives_edits_elsewhere_in_its_file() {
        let task = with_variable("SEED", "1");
        assert_eq!(digest(&task, 0), digest(&task, 1));
    }

    #[test]
    fn a_secret_that_ctest_sets_is_never_taken_as_unchanged() {
        let task = with_variable("HF_TOKEN", "Xk29fjq0Lm");
        let now = || of_task(&task, &JobSpec::default(), &Profile::default(), &sources(0));
        let before = now();
        std::thread::sleep(Duration::from_millis(1));
        assert_ne!(before, now());
    }

    #[test]
    fn equal_files_in_two_folders_of_a_repository_are_two_batches() {
        let repository = tempfile::tempdir().unwrap();
        for folder in [".git", "a", "b"] {
            std::fs::create_dir(repository.path().join(folder)).unwrap();
        }
        let digest = |file: &str| of_batch(&repository.path().join(file), &[], &[]);
        assert_ne!(digest("a/n.toml"), digest("b/n.toml"));
    }
}
