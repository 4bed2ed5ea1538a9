//! Finding the home folders, user names and host names in a ticket's files, and choosing their placeholders.

use crate::text::regex;
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};

/// A user or host with one of these names stays: it says nothing about anyone, and the logs need the word.
const COMMON: &str = "root user localhost cuda gpu main error read write host device thread block kernel rank frame record line path module size \
                      address text kind level python torch nvidia tree unknown";
const MOST_NAMES: usize = 8192;

#[derive(Default)]
pub struct Names {
    pub homes: Vec<String>,
    pub users: Vec<String>,
    pub hosts: Vec<String>,
}

impl Names {
    /// The names that a text gives away by where they stand.
    pub fn learn(&mut self, text: &str) {
        let found = |pattern: &Regex| {
            pattern
                .captures_iter(text)
                .filter_map(|found| {
                    Some(found.iter().skip(1).flatten().next()?.as_str().to_owned())
                })
                .take(MOST_NAMES)
                .collect::<BTreeSet<_>>()
        };
        self.users.extend(found(regex!(r"(?:/home[0-9s]?/(?:[0-9]{1,4}/)?|/Users/|[\s\x22=](?:/[a-z0-9]+)?/users/|\\Users\\+|/torchinductor_|/pytest-of-)([A-Za-z_][A-Za-z0-9_.-]*|[0-9]{5,})|([a-z_][a-z0-9_.-]*)@[A-Za-z0-9.-]+:[~/]")));
        // torchrun, Open MPI, Slurm, NCCL, syslog, pdsh, a shell's prompt and deepspeed.
        let places = [
            r"host {2,}: HOST",
            r"\[HOST:[0-9]{4,}\]",
            r"srun: error: HOST: ",
            r" ON HOST CANCELLED",
            r"(?:^|[\s\]:\x22])HOST:[0-9]+:[0-9]+ \[[0-9]+\] ",
            r":[0-9]{2} HOST kernel: ",
            r"(?m:^)HOST: \[rank[0-9]",
            r"@HOST:[~/]",
            r"IP address of \S+ for node HOST",
        ];
        static HOSTS: std::sync::OnceLock<Regex> = std::sync::OnceLock::new();
        let compile = || {
            Regex::new(&places.join("|").replace("HOST", "([A-Za-z][A-Za-z0-9.-]+)"))
                .expect("a built-in pattern compiles")
        };
        self.hosts.extend(found(HOSTS.get_or_init(compile)));
    }

    pub fn placeholders(self) -> BTreeMap<String, String> {
        let mut names = BTreeMap::new();
        for (list, label) in [(self.users, "USER"), (self.hosts, "HOST")] {
            let mut count = 0;
            for name in list.into_iter().filter(|name| {
                name.len() > 1 && !COMMON.split_whitespace().any(|common| common == name)
            }) {
                let short = name
                    .split('.')
                    .next()
                    .filter(|short| label == "HOST" && short.parse::<u8>().is_err())
                    .unwrap_or(&name)
                    .to_owned();
                if count < MOST_NAMES && !names.contains_key(&name) {
                    count += usize::from(!names.contains_key(&short));
                    let placeholder = names
                        .entry(short)
                        .or_insert_with(|| format!("{label}{count}"))
                        .clone();
                    names.insert(name, placeholder);
                }
            }
        }
        names.extend(
            self.homes
                .into_iter()
                .map(|home| home.trim_end_matches('/').to_owned())
                .filter(|home| home.len() > 1 && home != "/tmp")
                .map(|home| (home, "/HOME".into())),
        );
        names
    }
}
