//! What a ticket quotes beside the report: the failing rank's output, and the job's config files.

use super::evidence::TicketFile;
use super::excerpt;
use super::excerpt::Excerpt;
use crate::base::text;
use crate::model::Run;
use crate::privacy::{PRIVACY, Redactor};
use crate::render::Quotation;
use crate::report::Report;
use crate::rundir;
use std::path::{Path, PathBuf};

const MOST_CONFIG_FILES: usize = 6;

#[derive(Default)]
pub struct Attachments {
    pub excerpt: Excerpt,
    pub configs: Vec<ConfigFile>,
}

impl Attachments {
    /// All of their text, for a search.
    pub fn text(&self) -> String {
        let texts: Vec<String> = self
            .quotations()
            .into_iter()
            .map(|quotation| quotation.text)
            .collect();
        texts.join("\n")
    }

    pub fn quotations(&self) -> Vec<Quotation> {
        let mut quotations = vec![
            Quotation {
                title: self.excerpt.title_of_output().into(),
                text: self.excerpt.output.join("\n"),
                is_folded: false,
            },
            Quotation {
                title: "The traceback".into(),
                text: self.excerpt.traceback.join("\n"),
                is_folded: true,
            },
        ];
        quotations.retain(|quotation| !quotation.text.is_empty());
        for config in &self.configs {
            quotations.push(Quotation {
                title: config.title(),
                text: config.text.clone(),
                is_folded: false,
            });
        }
        quotations
    }

    pub fn redact(&mut self, redactor: &mut Redactor) {
        for lines in [&mut self.excerpt.output, &mut self.excerpt.traceback] {
            let redacted = redactor.text(&lines.join("\n"));
            *lines = redacted.lines().map(String::from).collect();
        }
        for config in &mut self.configs {
            config.name = redactor.text(&config.name);
            config.text = redactor.text(&config.text);
        }
    }
}

/// From the output of the process that had the first finding, or that the others wait for. `run` is the run that showed it.
pub fn excerpt_for(report: &Report, run: Option<&Run>, files: &[TicketFile]) -> Excerpt {
    let mut fallback = None;
    for file in outputs(report, run, files) {
        // The bundle names a file that cannot be read.
        let Ok(output) = file.open() else { continue };
        let excerpt = excerpt::of(output);
        if excerpt.shows_gpu_error {
            return excerpt;
        }
        let is_better =
            |earlier: &Excerpt| earlier.traceback.is_empty() && !excerpt.traceback.is_empty();
        if fallback.as_ref().is_none_or(is_better) {
            fallback = Some(excerpt);
        }
    }
    fallback.unwrap_or_default()
}

/// The outputs that can be that process's, such as those of each start of its rank.
fn outputs<'a>(report: &Report, run: Option<&Run>, files: &'a [TicketFile]) -> Vec<&'a TicketFile> {
    let rank = match report.findings.first() {
        Some(finding) => finding.ranks.first().copied(),
        None => report
            .stacks()
            .and_then(|hang| hang.suspects.first().copied()),
    };
    let mut outputs: Vec<&TicketFile> = files
        .iter()
        .filter(|file| is_output_of(file, rank))
        .collect();
    // A batch, a hunt or an `isolate` has many runs. One job's nodes may each have a folder of their own.
    let has_many_runs =
        report.jobs.is_some() || report.hunt.is_some() || report.isolation.is_some();
    if has_many_runs {
        outputs.retain(|file| run.is_some_and(|run| is_inside(&file.path, run.folder.as_ref())));
    }
    outputs
}

fn is_output_of(file: &TicketFile, rank: Option<u32>) -> bool {
    if file.loose_name.is_some() {
        return file.name.extension() == Some("log".as_ref());
    }
    // The launcher's output has no status beside it.
    let status = file.path.with_file_name(rundir::STATUS);
    if !file.name.ends_with(rundir::OUTPUT[0]) || !rundir::is_stored(&status) {
        return false;
    }
    // A whole process tree has no rank of its own.
    let status: serde_json::Value = rundir::read_json(&status).unwrap_or_default();
    match (status["rank"].as_u64(), rank) {
        (Some(own), Some(wanted)) => own == u64::from(wanted),
        _ => true,
    }
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    matches!((path.canonicalize(), folder.canonicalize()), (Ok(path), Ok(folder)) if path.starts_with(&folder))
}

/// Whether the run's own folder is among the inputs. A report or bundle from elsewhere must not make us read local files.
pub fn is_among(run: &Run, files: &[TicketFile], paths: &[PathBuf]) -> bool {
    let folder = Path::new(&run.folder);
    let has_files = files.iter().any(|file| is_inside(&file.path, folder));
    has_files && paths.iter().any(|path| is_inside(folder, path))
}

pub struct ConfigFile {
    /// As the command has it.
    pub name: String,
    pub text: String,
    /// It was saved after the run started, so the job may have read something else.
    pub is_newer_than_run: bool,
}

impl ConfigFile {
    pub fn title(&self) -> String {
        let warning = if self.is_newer_than_run {
            ", which has changed since the run started"
        } else {
            ""
        };
        format!("The command names {}{warning}", self.name)
    }
}

/// Reads the config files from the job's working folder. One that is gone, large or not text is passed over.
pub fn configs_named_by(run: &Run) -> Vec<ConfigFile> {
    let mut files: Vec<ConfigFile> = Vec::new();
    for name in config_names(&run.command) {
        let is_new = files.iter().all(|file| file.name != name);
        if is_new && files.len() < MOST_CONFIG_FILES {
            files.extend(read_config(&name, run));
        }
    }
    files
}

fn config_names(command: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    let mut previous = "";
    for word in command {
        // The script of `sh -c`.
        if previous.ends_with('c') && previous.starts_with('-') && word.contains(' ') {
            names.extend(config_names(&shlex::split(word).unwrap_or_default()));
        } else {
            let option = if previous.starts_with('-') && !previous.contains('=') {
                previous
            } else {
                ""
            };
            let (option, name) = word.split_once('=').unwrap_or((option, word));
            if PRIVACY.is_config_file(option, text::base_name(name)) {
                names.push(name.to_owned());
            }
        }
        previous = word;
    }
    names
}

fn read_config(name: &str, run: &Run) -> Option<ConfigFile> {
    let path = Path::new(&run.cwd).join(name);
    let about = path.metadata().ok()?;
    if !about.is_file() || about.len() > PRIVACY.config_files.largest_bytes {
        return None;
    }
    let saved = jiff::Timestamp::try_from(about.modified().ok()?).ok()?;
    let started = run
        .started
        .as_ref()
        .and_then(|time| time.parse::<jiff::Timestamp>().ok());
    Some(ConfigFile {
        name: name.to_owned(),
        text: std::fs::read_to_string(path).ok()?,
        is_newer_than_run: started.is_some_and(|started| saved.as_second() > started.as_second()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_in(command: &str) -> Vec<String> {
        config_names(&shlex::split(command).unwrap())
    }

    #[test]
    fn a_config_is_found_however_the_command_gives_it() {
        assert_eq!(
            names_in(
                "launch --config_file acc.yaml --deepspeed=ds.json t.py sft.yml model=m/data_config.toml"
            ),
            ["acc.yaml", "ds.json", "sft.yml", "m/data_config.toml"]
        );
        assert_eq!(
            names_in("bash -lc 'python t.py --config a.yaml'"),
            ["a.yaml"]
        );
    }

    #[test]
    fn data_and_keys_are_not_configs() {
        let command = "t.py --train_file a.json --output b.json --token-file c.json --config secrets.yaml service-account.json";
        assert_eq!(names_in(command), [""; 0]);
    }
}
