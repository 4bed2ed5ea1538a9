//! Taking secrets and personal names out of everything that goes into a ticket.

use super::bundle::Evidence;
use super::names::Names;
use super::settings::{awaits_secret, without_first_value, without_secret_settings};
use crate::analysis::{Inputs, RunFolder};
use crate::model::{Report, symbol};
use crate::privacy::PRIVACY;
use crate::privacy::{MASK, Secrets};
use crate::text::{self, regex};
use crate::{os, rundir};
use anyhow::Result;
use regex::{Captures, Regex};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

pub struct Redactor {
    secrets: Secrets,
    tokens: Regex,
    /// Each home folder, user name and host name, with its placeholder.
    names: BTreeMap<String, String>,
    finder: Option<Regex>,
    /// The kernels' full names, which stay as they are.
    kernels: Vec<String>,
    in_private_key: bool,
    /// The last line ended in a secret option and a backslash.
    value_follows: bool,
    taken: BTreeSet<&'static str>,
}

impl Redactor {
    pub fn new(report: &Report, inputs: &Inputs, evidence: &[Evidence]) -> Result<Self> {
        let mut names = Names::default();
        let plans = evidence
            .iter()
            .filter(|file| file.path.ends_with(rundir::PLAN))
            .filter_map(|file| rundir::read_json::<rundir::Plan>(&file.path).ok());
        for plan in plans {
            names.users.extend(
                plan.user.into_iter().chain(
                    plan.home
                        .as_deref()
                        .map(|home| text::base_name(home).to_owned())
                        .filter(|_| {
                            plan.home
                                .as_ref()
                                .is_some_and(|home| home.starts_with("/home/"))
                        }),
                ),
            );
            names.homes.extend(plan.home);
            names.hosts.push(plan.host);
        }
        for (_, folder) in &inputs.folders {
            let runs = [folder.clone()].into_iter().chain(
                [rundir::JOBS, rundir::ATTEMPTS, rundir::RERUNS]
                    .into_iter()
                    .flat_map(|inside| rundir::list(&folder.join(inside))),
            );
            runs.for_each(|run| names.hosts.extend(RunFolder::open(&[&run], None).hosts()));
        }
        names.hosts.extend(
            report
                .ranks
                .iter()
                .filter_map(|rank| rank.host.clone())
                .chain([os::host_name()]),
        );
        names.users.extend(os::user_name());
        names.homes.extend(os::variable("HOME"));
        names.learn(&serde_json::to_string(report)?);
        for file in evidence.iter().filter(|file| !file.is_dump) {
            let mut head = Vec::new();
            let _ = file
                .open()
                .map(|reader| reader.take(32 << 20).read_to_end(&mut head));
            names.learn(&String::from_utf8_lossy(&head));
        }
        let names = names.placeholders();
        let mut longest_first: Vec<&String> = names.keys().collect();
        longest_first.sort_by_key(|name| std::cmp::Reverse(name.len()));
        let pattern = longest_first
            .iter()
            .map(|name| regex::escape(name))
            .collect::<Vec<_>>()
            .join("|");
        let finder = (!names.is_empty())
            .then(|| {
                regex::RegexBuilder::new(&pattern)
                    .size_limit(1 << 28)
                    .build()
            })
            .transpose()?;
        let mut kernels: Vec<String> = report
            .findings
            .iter()
            .chain(&report.suppressed)
            .filter_map(|finding| finding.record.kernel.clone())
            .take(64)
            .collect();
        kernels.extend(kernels.clone().iter().flat_map(|kernel| {
            [
                symbol::short(kernel),
                quick_xml::escape::partial_escape(kernel.as_str()).into_owned(),
            ]
        }));
        let (secrets, tokens) = (
            Secrets::of_this_process::<&str>(&[], &[]),
            Regex::new(&PRIVACY.tokens.join("|"))?,
        );
        Ok(Redactor {
            secrets,
            tokens,
            names,
            finder,
            kernels,
            in_private_key: false,
            value_follows: false,
            taken: BTreeSet::new(),
        })
    }

    /// One string of a JSON file.
    pub fn field(&mut self, field: &str, value: &str) -> String {
        let value = self.without_secrets(value);
        self.in_private_key = false;
        if matches!(field, "kernel" | "function" | "variant" | "id") {
            value
        } else {
            self.without_names(&value)
        }
    }

    /// One line of a log. A private key, or the value of a continued option, is known by the lines before it.
    pub fn line(&mut self, line: &str) -> String {
        // The empty piece between a CR and its LF is no line.
        let is_value =
            !line.is_empty() && std::mem::replace(&mut self.value_follows, awaits_secret(line));
        let line = self.without_secrets(&if is_value {
            without_first_value(line)
        } else {
            line.to_owned()
        });
        self.without_names(&line)
    }

    fn without_secrets(&mut self, text: &str) -> String {
        let mut text = text.to_owned();
        let mut step = |what: &'static str, change: &dyn Fn(&str) -> String| {
            let changed = change(&text);
            if changed != text {
                self.taken.insert(what);
                text = changed;
            }
        };
        if self.in_private_key {
            step("private keys", &|text| {
                regex!(r"[A-Za-z0-9+/=]{16,}")
                    .replace_all(text, MASK)
                    .into_owned()
            });
        }
        step("private keys", &|text| {
            regex!(r"(BEGIN [A-Z ]*PRIVATE KEY-----)[A-Za-z0-9+/=\\\s]{16,}")
                .replace_all(text, format!("${{1}}{MASK}"))
                .into_owned()
        });
        step("values of secret variables", &|text| {
            self.secrets.mask_text(text)
        });
        step("tokens", &|text| {
            self.tokens.replace_all(text, MASK).into_owned()
        });
        step("credentials in URLs", &|text| {
            regex!(r#"://[^/\s<>"]+@"#)
                .replace_all(text, format!("://{MASK}@"))
                .into_owned()
        });
        step("credentials in URLs", &|text| {
            regex!(r"([?&;](?:sig|signature|code)=)[^\s&\x22'<>]+")
                .replace_all(text, format!("${{1}}{MASK}"))
                .into_owned()
        });
        step("secret arguments", &|text| {
            let after = regex!(
                r"((?i-u:authorization)[\x22']?: ?[\x22']?(?:[A-Za-z]+ )?|(?:wandb|huggingface-cli) login +|(?:docker login|sshpass)(?: [^|;&]*?)? -p +|(?:^| )(?:-u|--user)[ =][^\s:/]+:)[^\s\x22'<>-][^\s\x22'<>]*"
            );
            after
                .replace_all(text, format!("${{1}}{MASK}"))
                .into_owned()
        });
        step("secret arguments", &without_secret_settings);
        if text.contains("PRIVATE KEY-----") {
            self.in_private_key = !text.contains("-----END");
        }
        if text.contains(MASK) && self.taken.is_empty() {
            self.taken.insert("values of secret variables");
        }
        text
    }

    fn without_names(&mut self, text: &str) -> String {
        let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(text)) else {
            return text.to_owned();
        };
        let kernels: Vec<_> = self
            .kernels
            .iter()
            .flat_map(|kernel| {
                text.match_indices(kernel.as_str())
                    .map(|(at, kernel)| at..at + kernel.len())
            })
            .collect();
        let replace = |found: &Captures| {
            let name = found.get_match();
            let (before, after) = (&text[..name.start()], &text[name.end()..]);
            let in_word = |c: char| c.is_alphanumeric() || c == '_';
            let starts_word = !before.ends_with(in_word) || before.ends_with("/torchinductor_");
            let is_in_code = before.ends_with("::")
                || after.starts_with("::")
                || kernels.iter().any(|kernel| kernel.contains(&name.start()));
            if !starts_word
                || after.starts_with(in_word)
                || (is_in_code && !before.ends_with('/') && !name.as_str().starts_with('/'))
            {
                return name.as_str().to_owned();
            }
            let placeholder = &self.names[name.as_str()];
            self.taken.insert(match &placeholder[..4] {
                "HOST" => "host names",
                "USER" => "user names",
                _ => "home folders",
            });
            placeholder.clone()
        };
        finder.replace_all(text, replace).into_owned()
    }

    /// The kinds of things that were taken out.
    pub fn summary(&self) -> Vec<String> {
        self.taken.iter().map(|what| (*what).to_owned()).collect()
    }
}
