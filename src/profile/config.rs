//! The user's `cutriage.toml`, and errors in TOML files that say where and what to do.

use super::Layer;
use crate::model::{Kind, Suppression};
use crate::{rundir, text};
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::Spanned;

const NAME: &str = "cutriage.toml";

#[derive(Debug, Default)]
pub struct Config {
    pub path: Option<PathBuf>,
    pub(super) profiles: BTreeMap<String, Layer>,
    pub suppressions: Vec<Suppression>,
    /// NVIDIA's XML suppression files.
    pub suppression_files: Vec<PathBuf>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct File {
    profile: BTreeMap<String, Layer>,
    suppress: Vec<Spanned<Rule>>,
    suppression_files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    reason: Option<String>,
    expires: Option<toml::Value>,
    id: Option<String>,
    kind: Option<String>,
    kernel: Option<String>,
    file: Option<String>,
    frame: Option<String>,
}

impl Config {
    /// Reads `path`, or else the nearest `cutriage.toml` in or above `folder`.
    pub fn find(path: Option<&Path>, folder: &Path) -> Result<Config> {
        use std::os::unix::fs::MetadataExt;
        // A profile sets variables such as LD_PRELOAD, so a stranger's file in /tmp must not count.
        let owner = |path: &Path| path.metadata().ok().map(|about| about.uid());
        let trusted = |file: &Path| {
            [
                Some(0),
                Some(rustix::process::geteuid().as_raw()),
                owner(folder),
            ]
            .contains(&owner(file))
        };
        let nearest = || {
            let files = folder.ancestors().map(|above| (above, above.join(NAME)));
            files
                .filter(|(_, file)| file.is_file())
                .find(|(above, file)| *above == folder || trusted(file))
                .map(|(_, file)| file)
        };
        match path.map(Path::to_owned).or_else(nearest) {
            Some(path) => Config::parse(&read_text(&path)?, &path),
            None => Ok(Config::default()),
        }
    }

    pub(super) fn parse(text: &str, path: &Path) -> Result<Config> {
        let file: File = from_toml(text, path)?;
        let rules = file.suppress.into_iter().map(|rule| {
            let place = place(path, text, rule.span().start);
            rule.into_inner().checked().context(place)
        });
        let folder = path.parent().unwrap_or(Path::new("."));
        Ok(Config {
            path: Some(path.to_owned()),
            profiles: file.profile,
            suppressions: rules.collect::<Result<_>>()?,
            suppression_files: file
                .suppression_files
                .iter()
                .map(|file| folder.join(file))
                .collect(),
        })
    }

    /// Whether it defines a profile, or changes a built-in one.
    pub fn has_profiles(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub(super) fn shown(&self) -> String {
        self.path
            .as_deref()
            .map_or_else(|| NAME.into(), rundir::shown)
    }
}

impl Rule {
    fn checked(self) -> Result<Suppression> {
        let Rule {
            reason,
            expires,
            id,
            kind,
            kernel,
            file,
            frame,
        } = self;
        let Some(reason) = reason.filter(|reason| !reason.trim().is_empty()) else {
            bail!("this suppression has no reason. Add reason = \"why it is safe to ignore\"");
        };
        let given: Vec<&String> = [&id, &kind, &kernel, &file, &frame]
            .into_iter()
            .flatten()
            .collect();
        if given.is_empty() || given.iter().any(|value| value.trim().is_empty()) {
            bail!(
                "this suppression would match everything. Give it an id, kind, kernel, file or frame that is not empty"
            );
        }
        if id
            .as_ref()
            .is_some_and(|id| id.len() < 6 || !id.bytes().all(|b| b.is_ascii_hexdigit()))
        {
            bail!("an id is the hex digits in a finding's brackets, at least the first six");
        }
        if let Some(kind) = kind
            .as_deref()
            .filter(|kind| !Kind::names().iter().any(|known| known == kind))
        {
            let names = Kind::names();
            bail!(
                "there is no kind `{kind}`.{} The kinds are {}",
                text::suggestion(kind, names.iter().map(String::as_str)),
                text::and_list(&names)
            );
        }
        let date = |value: toml::Value| {
            let typed = value
                .as_str()
                .map(String::from)
                .or(value.as_datetime().map(ToString::to_string))
                .unwrap_or_else(|| value.to_string());
            typed
                .parse()
                .map_err(|_| anyhow!("`{typed}` is not a date. Write expires = 2030-01-31"))
        };
        Ok(Suppression {
            reason,
            expires: expires.map(date).transpose()?,
            id,
            kind,
            kernel,
            file,
            frame,
            nvidia: None,
        })
    }
}

/// Reads a text file as an editor saved it: with a BOM, in UTF-16, or with old Mac line ends.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let decode = |file| {
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(file)
            .take(64 << 20)
            .read_to_end(&mut bytes)
    };
    std::fs::File::open(path)
        .and_then(decode)
        .with_context(|| format!("cannot read {}", path.display()))?;
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        Err(error) => {
            let good =
                String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
            bail!(
                "{}: this line is not UTF-8. Save the file as UTF-8",
                place(path, &good, good.len())
            )
        }
    }
}

/// `file:line` for a byte offset.
fn place(path: &Path, text: &str, offset: usize) -> String {
    format!(
        "{}:{}",
        rundir::shown(path),
        1 + text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
    )
}

fn from_toml<T: DeserializeOwned>(source: &str, path: &Path) -> Result<T> {
    toml::from_str(source).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let message = match (error.message().starts_with("unknown field"), quoted.next()) {
            (true, Some(typed)) => {
                let known: Vec<&str> = quoted.collect();
                format!(
                    "unknown key `{typed}`.{} The keys here are {}",
                    text::suggestion(typed, known.iter().copied()),
                    known.join(", ")
                )
            }
            _ => error.message().trim().replace('\n', "; "),
        };
        let line = source
            .lines()
            .nth(
                source
                    .bytes()
                    .take(at)
                    .filter(|byte| *byte == b'\n')
                    .count(),
            )
            .unwrap_or_default();
        let hint = if line.contains('\u{a0}') {
            ". This line has a no-break space, as from a web page; retype its spaces"
        } else {
            ""
        };
        anyhow!(
            "{}: {message}{hint}\n    {}",
            place(path, source, at),
            text::clip(line.trim(), 200)
        )
    })
}

/// Reads a TOML file. The function that comes with it turns a byte offset into `file:line`.
pub fn parse_toml<T: DeserializeOwned>(path: &Path) -> Result<(T, impl Fn(usize) -> String)> {
    let text = read_text(path)?;
    Ok((from_toml(&text, path)?, move |offset| {
        place(path, &text, offset)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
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
        fn every_error_names_the_file_and_a_line(text in "(\\[\\[suppress\\]\\]|\\[profile\\.a\\]|reason|kind|flags|é| = |'x'|3|\\n|\\[|\\{){0,14}") {
            if let Err(error) = Config::parse(&text, NAME.as_ref()) {
                let message = format!("{error:#}");
                prop_assert!(text::regex!(r"^cutriage\.toml:[0-9]+: ").is_match(&message), "{}", message);
            }
        }
    }
}
