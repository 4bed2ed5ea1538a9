//! The small files of settings that a command names, such as `--config acc.yaml`.

use crate::model::Run;
use crate::privacy::PRIVACY;
use crate::text;
use std::path::Path;

const MOST_FILES: usize = 6;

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

/// Reads them from the job's working folder. One that is gone, large or not text is passed over.
pub fn named_by(run: &Run) -> Vec<ConfigFile> {
    let mut files: Vec<ConfigFile> = Vec::new();
    for name in config_names(&run.command) {
        let is_new = files.iter().all(|file| file.name != name);
        if is_new && files.len() < MOST_FILES {
            files.extend(read(&name, run));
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

fn read(name: &str, run: &Run) -> Option<ConfigFile> {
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
