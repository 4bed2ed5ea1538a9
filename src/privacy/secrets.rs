//! Finding the secrets in an environment and a command line, and masking them in what we save.

use super::rules::PRIVACY;
use aho_corasick::{AhoCorasick, MatchKind};
use std::borrow::Cow;
use std::ffi::OsStr;

pub const MASK: &str = "[redacted]";

/// Masking a shorter value everywhere would mangle ordinary words, and with them the evidence.
const SHORTEST: usize = 6;

#[derive(Clone, Default)]
pub struct Secrets {
    values: Option<AhoCorasick>,
}

impl Secrets {
    /// The secrets in our own environment, in `command` and in `more` variables.
    pub fn of_this_process<S: AsRef<OsStr>>(command: &[S], more: &[(String, String)]) -> Self {
        let lossy = |text: &OsStr| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (lossy(&name), lossy(&value)));
        Self::find(
            variables.chain(more.iter().cloned()),
            &command
                .iter()
                .map(|word| lossy(word.as_ref()))
                .collect::<Vec<_>>(),
        )
    }

    pub fn find(variables: impl IntoIterator<Item = (String, String)>, command: &[String]) -> Self {
        let mut found: Vec<String> = secret_arguments(command)
            .into_iter()
            .map(|(_, value)| value)
            .collect();
        for (name, value) in variables {
            found.extend(url_password(&value).map(String::from));
            if PRIVACY.looks_secret(&name) {
                // A program prints the one key of a list that it picked.
                found.extend(
                    value
                        .split(',')
                        .filter(|_| name.ends_with('S'))
                        .map(String::from),
                );
                found.push(value);
            }
        }
        // Output is masked line by line, and XML and JSON escape some characters.
        let lines = found.iter().flat_map(|value| value.lines()).map(str::trim);
        let lines = lines.filter(|line| {
            line.len() >= SHORTEST
                && !matches!(
                    line.to_lowercase().as_str(),
                    "disabled" | "enabled" | "default"
                )
        });
        let spellings = lines.flat_map(|line| {
            let json = line.replace('\\', r"\\").replace('"', "\\\"");
            [
                line.to_owned(),
                json,
                quick_xml::escape::escape(line).into_owned(),
                quick_xml::escape::partial_escape(line).into_owned(),
            ]
        });
        let mut spellings: Vec<String> = spellings.collect();
        spellings.dedup();
        let build = || {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(&spellings)
                .ok()
        };
        Secrets {
            values: if spellings.is_empty() { None } else { build() },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_none()
    }

    pub fn longest(&self) -> usize {
        self.values.as_ref().map_or(0, AhoCorasick::max_pattern_len)
    }

    pub fn occur_in(&self, mut input: impl std::io::Read) -> bool {
        use std::io::Read;
        let Some(values) = &self.values else {
            return false;
        };
        let mut window = Vec::new();
        while input
            .by_ref()
            .take(1 << 20)
            .read_to_end(&mut window)
            .is_ok_and(|length| length > 0)
        {
            if values.is_match(&window) {
                return true;
            }
            window.drain(..window.len().saturating_sub(self.longest()));
        }
        false
    }

    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(values) = self.values.as_ref().filter(|values| values.is_match(bytes)) else {
            return Cow::Borrowed(bytes);
        };
        let mut out = Vec::with_capacity(bytes.len());
        values.replace_all_with_bytes(bytes, &mut out, |_, _, out| {
            out.extend_from_slice(MASK.as_bytes());
            true
        });
        Cow::Owned(out)
    }

    pub fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned()
    }

    /// A command that is safe to save. A secret argument goes however short it is.
    pub fn mask_command<S: AsRef<OsStr>>(&self, command: &[S]) -> Vec<String> {
        let mut words: Vec<String> = command
            .iter()
            .map(|word| word.as_ref().to_string_lossy().into_owned())
            .collect();
        for (at, value) in secret_arguments(&words) {
            if let Some(start) = words[at].rfind(&value) {
                words[at].replace_range(start..start + value.len(), MASK);
            }
        }
        words.iter().map(|word| self.mask_text(word)).collect()
    }
}

/// Each secret value in a command, with the index of the word that holds it.
fn secret_arguments(words: &[String]) -> Vec<(usize, String)> {
    let is_secret = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.+".contains(c))
            && PRIVACY.looks_secret(name)
    };
    let mut found = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let after_option = at > 0 && words[at - 1].starts_with('-') && is_secret(&words[at - 1]);
        // `--token=X`, `TOKEN=X`, and `--env=TOKEN=X`.
        let assigned = word
            .match_indices('=')
            .find(|(end, _)| is_secret(word[..*end].rsplit('=').next().unwrap_or_default()));
        if after_option && !word.starts_with("--") {
            found.push((at, word.clone()));
        } else if let Some((end, _)) = assigned {
            found.push((at, word[end + 1..].to_owned()));
        } else if let Some(inner) = word
            .contains(' ')
            .then(|| shlex::split(word))
            .flatten()
            .filter(|inner| inner.len() > 1)
        {
            // The script of `sh -c`.
            found.extend(
                secret_arguments(&inner)
                    .into_iter()
                    .map(|(_, value)| (at, value)),
            );
        } else {
            found.extend(url_password(word).map(|password| (at, password.to_owned())));
        }
    }
    found.retain(|(_, value)| !value.is_empty());
    found
}

fn url_password(text: &str) -> Option<&str> {
    let authority = text.split_once("://")?.1.split(['/', ' ']).next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_arguments_go_and_lookalikes_stay() {
        let command = [
            "train",
            "--password",
            "abc",
            "--hf-token=t0ps3cret",
            "--tokenizer",
            "gpt2-large",
            "--max-tokens",
            "100000",
            "a.api_key=zz",
            "x --token 'p q'",
        ];
        let masked = Secrets::find([], &command.map(String::from))
            .mask_command(&command)
            .join(" ");
        assert_eq!(
            masked,
            "train --password [redacted] --hf-token=[redacted] --tokenizer gpt2-large --max-tokens 100000 a.api_key=[redacted] x --token '[redacted]'"
        );
    }

    #[test]
    fn values_of_secret_variables_are_masked_wherever_they_appear() {
        let variables = [
            ("PGPASSWORD", "a&b<hunter2"),
            ("TOKENIZERS_PARALLELISM", "falsely"),
            ("DB", "pg://me:swordfish@db/x"),
            ("PWD", "/some/dir"),
            ("OPENAI_API_KEYS", "first-one,second-one"),
            ("SSHPASS", "letmein"),
        ];
        let secrets = Secrets::find(
            variables.map(|(name, value)| (name.into(), value.into())),
            &[],
        );
        assert_eq!(
            secrets.mask_text("a&amp;b&lt;hunter2 falsely swordfish /some/dir second-one letmein"),
            "[redacted] falsely [redacted] /some/dir [redacted] [redacted]"
        );
    }
}
