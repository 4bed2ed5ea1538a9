//! The user's `cutriage.toml`.

use super::layer::Layer;
use super::own_switch::WrittenSwitch;
use super::toml_file::TomlFile;
use crate::base::text;
use crate::model::{Kind, Suppression, Switch};
use crate::rundir;
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use toml::Spanned;

const NAME: &str = "cutriage.toml";
const SHORTEST_PRIVATE_WORD: usize = 3;

#[derive(Debug, Default)]
pub struct Config {
    pub path: Option<PathBuf>,
    pub(super) profiles: BTreeMap<String, Layer>,
    pub suppressions: Vec<Suppression>,
    /// NVIDIA's XML suppression files.
    pub suppression_files: Vec<PathBuf>,
    /// The user's own words to keep out of tickets.
    pub private_words: Vec<String>,
    /// The user's own switches, for `isolate`.
    pub switches: Vec<Switch>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct WrittenConfig {
    profile: BTreeMap<String, Layer>,
    suppress: Vec<Spanned<WrittenRule>>,
    suppression_files: Vec<PathBuf>,
    redact: WrittenRedaction,
    switch: Vec<Spanned<WrittenSwitch>>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct WrittenRedaction {
    words: Vec<Spanned<String>>,
}

impl Config {
    /// Reads `path`, or else the nearest `cutriage.toml` in or above `folder`.
    pub fn find(path: Option<&Path>, folder: &Path) -> Result<Config> {
        match path.map(Path::to_owned).or_else(|| nearest(folder)) {
            Some(path) => Config::from_file(&TomlFile::read(&path)?),
            None => Ok(Config::default()),
        }
    }

    #[cfg(test)]
    pub fn parse(text: &str, path: &Path) -> Result<Config> {
        Config::from_file(&TomlFile {
            path: path.to_owned(),
            text: text.to_owned(),
        })
    }

    fn from_file(file: &TomlFile) -> Result<Config> {
        let written: WrittenConfig = file.parse()?;
        let mut config = Config {
            path: Some(file.path.clone()),
            profiles: written.profile,
            ..Config::default()
        };
        for rule in written.suppress {
            let start = rule.span().start;
            let checked = rule.into_inner().checked();
            config
                .suppressions
                .push(checked.with_context(|| file.place(start))?);
        }
        for switch in written.switch {
            let start = switch.span().start;
            let checked = switch.into_inner().checked(&config.switches);
            config
                .switches
                .push(checked.with_context(|| file.place(start))?);
        }
        let folder = file.path.parent().unwrap_or(Path::new("."));
        for name in written.suppression_files {
            config.suppression_files.push(folder.join(name));
        }
        for word in written.redact.words {
            let text = word.get_ref().trim();
            if text.chars().count() < SHORTEST_PRIVATE_WORD {
                bail!(
                    "{}: `{text}` is too short to redact, since it would match all over a log. Use at least {SHORTEST_PRIVATE_WORD} characters",
                    file.place(word.span().start)
                );
            }
            config
                .private_words
                .push(Vec::from_iter(text.split_whitespace()).join(" "));
        }
        Ok(config)
    }

    pub(super) fn shown(&self) -> String {
        match &self.path {
            Some(path) => rundir::shown(path),
            None => NAME.into(),
        }
    }
}

fn nearest(folder: &Path) -> Option<PathBuf> {
    for above in folder.ancestors() {
        let file = above.join(NAME);
        if file.is_file() && (above == folder || is_trusted(&file, folder)) {
            return Some(file);
        }
    }
    None
}

/// A profile sets variables such as LD_PRELOAD, so a stranger's file in /tmp must not count.
fn is_trusted(file: &Path, working_folder: &Path) -> bool {
    let owner_of = |path: &Path| Some(path.metadata().ok()?.uid());
    let owner = owner_of(file);
    let ourselves = rustix::process::geteuid().as_raw();
    owner == Some(0) || owner == Some(ourselves) || owner == owner_of(working_folder)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    reason: Option<String>,
    expires: Option<toml::Value>,
    id: Option<String>,
    kind: Option<String>,
    kernel: Option<String>,
    file: Option<String>,
    frame: Option<String>,
}

impl WrittenRule {
    fn checked(self) -> Result<Suppression> {
        if self
            .reason
            .as_ref()
            .is_none_or(|reason| reason.trim().is_empty())
        {
            bail!("this suppression has no reason. Add reason = \"why it is safe to ignore\"");
        }
        self.check_that_it_is_narrow()?;
        if let Some(id) = &self.id {
            check_finding_id(id)?;
        }
        if let Some(kind) = &self.kind {
            check_kind(kind)?;
        }
        Ok(Suppression {
            reason: self.reason.unwrap_or_default(),
            expires: self.expires.map(date).transpose()?,
            id: self.id,
            kind: self.kind,
            kernel: self.kernel,
            file: self.file,
            frame: self.frame,
            nvidia: None,
        })
    }

    fn check_that_it_is_narrow(&self) -> Result<()> {
        let keys = [&self.id, &self.kind, &self.kernel, &self.file, &self.frame];
        let given: Vec<&String> = keys.into_iter().flatten().collect();
        if given.is_empty() || given.iter().any(|value| value.trim().is_empty()) {
            bail!(
                "this suppression would match everything. Give it an id, kind, kernel, file or frame that is not empty"
            );
        }
        Ok(())
    }
}

pub fn check_finding_id(id: &str) -> Result<()> {
    if id.len() < 6 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!("an id is the hex digits in a finding's brackets, at least the first six");
    }
    Ok(())
}

fn check_kind(kind: &str) -> Result<()> {
    let names = Kind::names();
    if !names.iter().any(|known| known == kind) {
        bail!(
            "there is no kind `{kind}`.{} The kinds are {}",
            text::suggestion(kind, names.iter().map(String::as_str)),
            text::and_list(&names)
        );
    }
    Ok(())
}

fn date(value: toml::Value) -> Result<jiff::civil::Date> {
    let typed = match value {
        toml::Value::String(text) => text,
        toml::Value::Datetime(date) => date.to_string(),
        other => other.to_string(),
    };
    let wrong = |_| anyhow!("`{typed}` is not a date. Write expires = 2030-01-31");
    typed.parse().map_err(wrong)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::text;
    use proptest::prelude::*;

    fn error(text: &str) -> String {
        format!("{:#}", Config::parse(text, NAME.as_ref()).unwrap_err())
    }

    #[test]
    fn a_suppression_needs_a_reason_a_target_and_a_real_kind() {
        assert!(
            error("\n\n[[suppress]]\nkernel = 'k'")
                .starts_with("cutriage.toml:3: this suppression has no reason")
        );
        assert!(error("[[suppress]]\nreason = 'r'").contains("would match everything"));
        assert!(
            error("[[suppress]]\nreason = 'r'\nkind = 'races'").contains("Did you mean `race`?")
        );
        assert!(
            error("[[suppress]]\nreason = 'r'\nkind = 'race'\nexpires = '1/2/2030'")
                .contains("is not a date")
        );
    }

    #[test]
    fn a_date_may_be_quoted_or_not() {
        for date in ["2030-01-31", "'2030-01-31'"] {
            let config = Config::parse(
                &format!("[[suppress]]\nreason = 'r'\nkind = 'race'\nexpires = {date}"),
                NAME.as_ref(),
            )
            .unwrap();
            assert_eq!(
                config.suppressions[0].expires,
                Some(jiff::civil::date(2030, 1, 31))
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_error_names_the_file_and_a_line(text in "(\\[\\[suppress\\]\\]|\\[profile\\.a\\]|\\[\\[switch\\]\\]|name|env|args|reason|kind|flags|é| = |'x'|3|\\n|\\[|\\{){0,14}") {
            if let Err(error) = Config::parse(&text, NAME.as_ref()) {
                let message = format!("{error:#}");
                prop_assert!(text::regex!(r"^cutriage\.toml:[0-9]+: ").is_match(&message), "{}", message);
            }
        }
    }
}
