//! The batch file. Every mistake in it is reported, with its line, before anything runs.

use super::{Task, collect};
use crate::model::JobRef;
use crate::plan::{self, Blocking, Request};
use crate::profile::{self, Config, Profile};
use crate::rundir::{Expected, RosterEntry};
use crate::text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    defaults: Option<Spanned<Entry>>,
    #[serde(default)]
    job: Vec<Spanned<Entry>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    name: Option<Spanned<String>>,
    command: Option<Spanned<Words>>,
    pytest: Option<Words>,
    ctest: Option<PathBuf>,
    args: Option<Words>,
    profiles: Option<Spanned<Words>>,
    timeout: Option<Spanned<Scalar>>,
    cwd: Option<Spanned<PathBuf>>,
    env: BTreeMap<String, Scalar>,
    gpus: Option<u32>,
    sanitizer_args: Option<Words>,
    launch_blocking: Option<Blocking>,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a string, or a list of strings (numbers need quotes here)"
)]
enum Words {
    List(Vec<String>),
    Line(String),
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number")]
enum Scalar {
    Text(String),
    Number(i64),
}

impl Scalar {
    fn text(&self) -> String {
        match self {
            Scalar::Text(text) => text.clone(),
            Scalar::Number(number) => number.to_string(),
        }
    }
}

impl Words {
    fn split(&self) -> Result<Vec<String>> {
        let line = match self {
            Words::List(words) => return Ok(words.clone()),
            Words::Line(line) => line,
        };
        let words = shlex::split(line).context("a quote is not closed in this string")?;
        let is_operator = |word: &&str| {
            ["|", "||", "&&", ";", "&", "<"].contains(word)
                || word.trim_start_matches(['1', '2']).starts_with('>')
        };
        if let Some(operator) = line
            .split_whitespace()
            .filter(is_operator)
            .find(|operator| words.iter().any(|word| word == operator))
        {
            bail!(
                "no shell runs this command, so `{operator}` would be a plain argument. Write command = [\"bash\", \"-c\", \"...\"]"
            );
        }
        Ok(words)
    }
}

/// What a job runs, whether it was written out or collected from a test suite.
#[derive(Default)]
pub(super) struct Unit {
    pub name: String,
    pub command: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub expected: Expected,
}

/// One task for each job and profile.
pub fn read(path: &Path, config: &Config) -> Result<Vec<Task>> {
    let (file, place): (File, _) = profile::parse_toml(path)?;
    ensure!(
        !file.job.is_empty(),
        "{}: there are no jobs. Add a [[job]] with a name and a command",
        place(0)
    );
    let folder = std::path::absolute(path)?
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default();
    let reader = Reader {
        config,
        place: &place,
        folder,
        defaults: file
            .defaults
            .clone()
            .map(Spanned::into_inner)
            .unwrap_or_default(),
    };
    let ours = &reader.defaults;
    if let Some(defaults) = file.defaults.filter(|_| {
        ours.name.is_some()
            || ours.command.is_some()
            || ours.pytest.is_some()
            || ours.ctest.is_some()
    }) {
        bail!(
            "{}: name, command, pytest and ctest belong in a [[job]], not in [defaults]",
            place(defaults.span().start)
        );
    }
    // Everything is checked before the first suite is collected, since that runs the suite's code.
    let (mut templates, mut names) = (Vec::new(), HashSet::new());
    for job in &file.job {
        let template = reader.template(job)?;
        let at = job
            .get_ref()
            .name
            .as_ref()
            .map_or(job.span(), Spanned::span)
            .start;
        ensure!(
            names.insert(template.0.entry.id.name.clone()),
            "{}: a second job is named `{}`. Give each its own name",
            place(at),
            template.0.entry.id.name
        );
        templates.push(template);
    }
    let mut tasks = Vec::new();
    for (job, (template, profiles)) in file.job.iter().zip(templates) {
        for unit in units(job.get_ref(), &template).with_context(|| place(job.span().start))? {
            tasks.extend(profiles.iter().map(|profile| template.with(&unit, profile)));
        }
    }
    Ok(tasks)
}

fn units(job: &Entry, template: &Task) -> Result<Vec<Unit>> {
    let args = job
        .args
        .as_ref()
        .map(Words::split)
        .transpose()?
        .unwrap_or_default();
    let mut units = match (&job.pytest, &job.ctest) {
        (Some(paths), _) => collect::pytest(template, &paths.split()?, &args)?,
        (_, Some(build)) => collect::ctest(template, build, &args)?,
        _ => {
            return Ok(vec![Unit {
                name: template.entry.id.name.clone(),
                command: [template.command.clone(), args].concat(),
                ..Unit::default()
            }]);
        }
    };
    units
        .iter_mut()
        .for_each(|unit| unit.name = format!("{}/{}", template.entry.id.name, unit.name));
    Ok(units)
}

struct Reader<'a> {
    config: &'a Config,
    place: &'a dyn Fn(usize) -> String,
    folder: PathBuf,
    defaults: Entry,
}

impl Reader<'_> {
    fn checked<T, U>(
        &self,
        value: Option<&Spanned<T>>,
        check: impl FnOnce(&T) -> Result<U>,
    ) -> Result<Option<U>> {
        value
            .map(|value| check(value.get_ref()).with_context(|| (self.place)(value.span().start)))
            .transpose()
    }

    /// The job with its defaults filled in, and its profiles.
    fn template(&self, spanned: &Spanned<Entry>) -> Result<(Task, Vec<String>)> {
        let (job, defaults, here) = (
            spanned.get_ref(),
            &self.defaults,
            (self.place)(spanned.span().start),
        );
        let suite = job
            .pytest
            .as_ref()
            .map(|_| "pytest")
            .or(job.ctest.as_ref().map(|_| "ctest"));
        let name = job
            .name
            .as_ref()
            .map(|name| name.get_ref().as_str())
            .or(suite)
            .filter(|name| !name.trim().is_empty());
        let name =
            name.with_context(|| format!("{here}: this job has no name. Add name = \"...\""))?;
        ensure!(
            job.pytest.is_none() || job.ctest.is_none(),
            "{here}: a job has pytest or ctest, not both. Make it two jobs"
        );
        let mut env: BTreeMap<String, String> = defaults
            .env
            .iter()
            .chain(&job.env)
            .map(|(name, value)| (name.clone(), value.text()))
            .collect();
        let sanitizer_args = job
            .sanitizer_args
            .as_ref()
            .or(defaults.sanitizer_args.as_ref())
            .map(Words::split)
            .transpose()
            .context(here.clone())?
            .unwrap_or_default();
        let command = self.checked(job.command.as_ref(), |words| {
            let mut command = words.split()?;
            let assignments = command
                .iter()
                .take_while(|word| text::regex!(r"^[A-Za-z_][A-Za-z0-9_]*=").is_match(word))
                .count();
            env.extend(command.drain(..assignments).filter_map(|word| {
                word.split_once('=')
                    .map(|(name, value)| (name.into(), value.into()))
            }));
            let request = Request {
                command: command.iter().map(Into::into).collect(),
                sanitizer_args: sanitizer_args.clone(),
                ..Request::default()
            };
            plan::make(&request, self.config).map(|_| command)
        })?;
        ensure!(
            command.is_some() || suite.is_some(),
            "{here}: job `{name}` has nothing to run. Add command = \"...\", pytest = \"tests\" or ctest = \"build\""
        );
        let profiles = self.checked(
            job.profiles.as_ref().or(defaults.profiles.as_ref()),
            |profiles| {
                let mut unique = Vec::new();
                crate::model::extend_unique(&mut unique, profiles.split()?);
                ensure!(
                    !unique.is_empty(),
                    "the list of profiles is empty. Name one, or leave the key out for memcheck"
                );
                unique
                    .iter()
                    .try_for_each(|name| Profile::load(name, self.config).map(drop))
                    .map(|()| unique)
            },
        )?;
        let timeout = self.checked(
            job.timeout.as_ref().or(defaults.timeout.as_ref()),
            |length| text::parse_duration(&length.text()).map_err(|error| anyhow!(error)),
        )?;
        let cwd = self.checked(job.cwd.as_ref().or(defaults.cwd.as_ref()), |cwd| {
            Some(self.folder.join(cwd))
                .filter(|cwd| cwd.is_dir())
                .with_context(|| {
                    format!(
                        "there is no folder {}. cwd is relative to the batch file",
                        cwd.display()
                    )
                })
        })?;
        let task = Task {
            entry: RosterEntry {
                id: JobRef {
                    name: name.into(),
                    profile: String::new(),
                },
                collected: suite.is_some(),
                ..RosterEntry::default()
            },
            command: command.unwrap_or_default(),
            cwd: cwd.unwrap_or_else(|| self.folder.clone()),
            env,
            timeout,
            gpus: job.gpus.or(defaults.gpus),
            sanitizer_args,
            blocking: job
                .launch_blocking
                .or(defaults.launch_blocking)
                .unwrap_or_default(),
        };
        Ok((task, profiles.unwrap_or_else(|| vec!["memcheck".into()])))
    }
}

impl Task {
    fn with(&self, unit: &Unit, profile: &str) -> Task {
        let mut task = Task {
            command: unit.command.clone(),
            cwd: unit.cwd.clone().unwrap_or_else(|| self.cwd.clone()),
            ..self.clone()
        };
        task.env.extend(unit.env.clone());
        // A secret changes from night to night without changing the job, and its hash would help to guess it.
        let env: Vec<_> = task
            .env
            .iter()
            .filter(|(name, _)| !crate::privacy::PRIVACY.looks_secret(name))
            .collect();
        let digest = text::digest([serde_json::json!([
            task.command,
            task.cwd.to_string_lossy(),
            env,
            task.sanitizer_args
        ])
        .to_string()]);
        let id = JobRef {
            name: unit.name.clone(),
            profile: profile.into(),
        };
        let folder = crate::rundir::file_name(&format!("{}.{profile}", unit.name));
        task.entry = RosterEntry {
            id,
            folder,
            digest,
            collected: self.entry.collected,
            expected: unit.expected.clone(),
        };
        task
    }
}
