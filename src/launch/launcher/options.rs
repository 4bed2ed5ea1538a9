//! Telling a launcher's options from its program, and reading the job's size from them.

use super::line::{MARK, TypedCommand, Word, WordSpan};
use super::recognised::{LauncherSize, Recognised};
use crate::base::os;
use crate::knowledge::{Arity, Launcher, NodeReach, OptionNames, OptionSyntax};
use std::collections::BTreeSet;

pub struct FoundOption {
    /// As the table spells it.
    pub name: String,
    pub value: Option<String>,
    /// The position of its first word.
    pub at: usize,
    /// How many more words it takes.
    following: usize,
}

pub struct LauncherOptions {
    pub found: Vec<FoundOption>,
    /// The first word that is not an option.
    pub end: usize,
    /// The word at `end` is an unknown option, and the next may be its value or the program.
    pub ambiguous: bool,
}

impl LauncherOptions {
    pub fn last(&self, names: &OptionNames) -> Option<&FoundOption> {
        self.found
            .iter()
            .rfind(|option| names.contains(&option.name))
    }

    pub fn has(&self, names: &OptionNames) -> bool {
        self.last(names).is_some()
    }

    pub fn value(&self, names: &OptionNames) -> Option<&str> {
        self.last(names)?.value.as_deref()
    }

    /// The number in `4`, or the larger one in a range such as `1:4` or `2-4`.
    pub fn number(&self, names: &OptionNames) -> Option<u32> {
        self.value(names)?.rsplit([':', '-']).next()?.parse().ok()
    }

    /// Whether it has the option in `pattern`, which is `--name` or `--name=value`.
    pub fn matches(&self, pattern: &str) -> bool {
        let wanted = OptionWord::split(pattern);
        let name = wanted.name.replace('_', "-");
        let Some(option) = self.found.iter().rfind(|option| option.name == name) else {
            return false;
        };
        match (wanted.value, &option.value) {
            (None, _) => true,
            (Some(wanted), Some(given)) => given.eq_ignore_ascii_case(wanted),
            (Some(_), None) => false,
        }
    }

    /// The words of `span`, less the options that are in one of the lists.
    pub fn copy_without(
        &self,
        lists: &[&OptionNames],
        command: TypedCommand,
        span: WordSpan,
    ) -> Vec<Word> {
        let mut dropped = Vec::new();
        for option in &self.found {
            if lists.iter().any(|names| names.contains(&option.name)) {
                dropped.extend(option.at..=option.at + option.following);
            }
        }
        let mut words = Vec::new();
        for at in span {
            if !dropped.contains(&at) {
                words.extend(command.copy(at..at + 1));
            }
        }
        words
    }
}

/// `--name` or `--name=value`.
struct OptionWord<'a> {
    name: &'a str,
    value: Option<&'a str>,
}

impl OptionWord<'_> {
    fn split(word: &str) -> OptionWord<'_> {
        match word.split_once('=') {
            Some((name, value)) => OptionWord {
                name,
                value: Some(value),
            },
            None => OptionWord {
                name: word,
                value: None,
            },
        }
    }
}

/// Reads the options at the start of `span`.
pub fn read(syntax: &OptionSyntax, command: TypedCommand, span: WordSpan) -> LauncherOptions {
    let mut options = LauncherOptions {
        found: Vec::new(),
        end: span.start,
        ambiguous: false,
    };
    while options.end < span.end {
        let at = options.end;
        let typed = command.words[at].to_string_lossy();
        if !typed.starts_with('-') {
            break;
        }
        if typed == "--" {
            options.end += 1;
            break;
        }
        let next = command.words[at + 1..span.end].first();
        let next = next.map(|word| word.to_string_lossy());
        let reader = OptionReader {
            syntax,
            typed: &typed,
            next: next.as_deref(),
            at,
        };
        let Some(values) = reader.read_into(&mut options.found) else {
            options.ambiguous = true;
            break;
        };
        if let Some(last) = options.found.last_mut() {
            last.following = values;
        }
        options.end = span.end.min(at + 1 + values);
        if options.has(&syntax.last) {
            break;
        }
    }
    options
}

/// Reads one word that starts with a dash. Each method returns how many further words the option takes.
struct OptionReader<'a> {
    syntax: &'a OptionSyntax,
    typed: &'a str,
    next: Option<&'a str>,
    at: usize,
}

impl OptionReader<'_> {
    /// Returns nothing if the option is unknown, and the next word could be its value.
    fn read_into(&self, found: &mut Vec<FoundOption>) -> Option<usize> {
        let word = OptionWord::split(self.typed);
        let mut name = word.name.replace('_', "-");
        if self.syntax.any_dashes {
            name = name.trim_start_matches('-').to_owned();
        }
        if let Some(known) = self.syntax.look_up(&name) {
            let values = self.values_after(known.arity, word.value);
            let following = if values > 0 { self.next } else { None };
            found.push(self.option(known.name, word.value.or(following)));
            return Some(values);
        }
        let may_be_letters = !self.typed.starts_with("--") && !self.syntax.any_dashes;
        if may_be_letters && let Some(values) = self.read_letters(found) {
            return Some(values);
        }
        if word.value.is_none() && self.next_could_be_a_value() {
            return None;
        }
        found.push(self.option(name, word.value));
        Some(0)
    }

    fn values_after(&self, arity: Arity, attached: Option<&str>) -> usize {
        let values: usize = match arity {
            Arity::Switch => 0,
            Arity::Valued => 1,
            Arity::Varying => usize::from(self.next_could_be_a_value()),
            Arity::Pair => 2,
        };
        // Intel MPI also takes a pair as one word: -genv NAME=VALUE.
        let is_joined = arity == Arity::Pair && self.next.is_some_and(|next| next.contains('='));
        if attached.is_some() || is_joined {
            values.saturating_sub(1)
        } else {
            values
        }
    }

    fn next_could_be_a_value(&self) -> bool {
        self.next
            .is_some_and(|next| !next.starts_with('-') && next != MARK)
    }

    /// Reads `-lu` or `-n4`. Returns nothing if the first letter is unknown.
    fn read_letters(&self, found: &mut Vec<FoundOption>) -> Option<usize> {
        for (offset, letter) in self.typed.char_indices().skip(1) {
            let Some(known) = self.syntax.look_up(&format!("-{letter}")) else {
                // After a known switch, this is its optional value, as in `-K1`.
                return if offset > 1 { Some(0) } else { None };
            };
            let rest = &self.typed[offset + letter.len_utf8()..];
            if known.arity == Arity::Switch {
                found.push(self.option(known.name, None));
            } else if rest.is_empty() {
                found.push(self.option(known.name, self.next));
                return Some(1);
            } else {
                found.push(self.option(known.name, Some(rest)));
                return Some(0);
            }
        }
        Some(0)
    }

    fn option(&self, name: String, value: Option<&str>) -> FoundOption {
        FoundOption {
            name,
            value: value.map(String::from),
            at: self.at,
            following: 0,
        }
    }
}

/// Notes in `found` where the ranks will run, and returns their number if the options give it.
pub fn read_size(
    launcher: &Launcher,
    options: &LauncherOptions,
    found: &mut Recognised,
) -> Option<u32> {
    let meanings = &launcher.meanings;
    let ranks = if options.has(&meanings.ranks) {
        options.number(&meanings.ranks)
    } else {
        launcher.default_ranks
    };
    let mut nodes = options.number(&meanings.nodes);
    found.sizes.push(LauncherSize {
        launcher_hook: launcher.hook,
        ranks,
        ranks_per_node: options.number(&meanings.ranks_per_node),
        nodes,
        cpus_per_rank: options.number(&meanings.cpus_per_rank),
    });
    found.spans_nodes |= options.has(&meanings.remote);
    found.other_environment |= options.has(&meanings.environment);
    match launcher.reach {
        NodeReach::ThisNode => found.several_nodes |= nodes.is_some_and(|nodes| nodes > 1),
        NodeReach::ListedHosts => {
            note_hosts(&listed_hosts(launcher, options), found);
            if nodes.is_none() && !found.several_nodes {
                nodes = Some(1);
            }
        }
        NodeReach::Allocation => {
            let several = nodes.map_or_else(allocation_has_several_nodes, |nodes| nodes > 1);
            found.several_nodes |= several && ranks != Some(1);
            found.spans_nodes = true;
        }
    }
    if ranks.is_some() {
        return ranks;
    }
    let on_each = options.number(&meanings.ranks_per_node)?;
    Some(on_each.saturating_mul(nodes?))
}

fn allocation_has_several_nodes() -> bool {
    os::variable("SLURM_JOB_NUM_NODES").is_some_and(|nodes| nodes != "1")
}

/// The names in lists such as `a:2,b:2`, and in lines such as `a slots=2`.
fn listed_hosts(launcher: &Launcher, options: &LauncherOptions) -> BTreeSet<String> {
    let mut entries = options
        .value(&launcher.meanings.hosts)
        .unwrap_or_default()
        .replace(',', "\n");
    let file = options.value(&launcher.meanings.host_file);
    if let Some(file) = file.or(launcher.default_host_file.as_deref()) {
        entries.push('\n');
        entries += &std::fs::read_to_string(file).unwrap_or_default();
    }
    let mut hosts = BTreeSet::new();
    for entry in entries.lines() {
        let host = entry.trim().split([':', ' ', '\t', '#']).next();
        let host = host.unwrap_or_default();
        if !host.is_empty() {
            hosts.insert(host.to_owned());
        }
    }
    hosts
}

fn note_hosts(hosts: &BTreeSet<String>, found: &mut Recognised) {
    let here = os::host_name();
    let local_names = ["localhost", "127.0.0.1", here.as_str()];
    let any_remote = hosts
        .iter()
        .any(|host| !local_names.contains(&host.as_str()));
    if hosts.is_empty() {
        found.several_nodes |= allocation_has_several_nodes();
    } else {
        found.several_nodes |= any_remote && hosts.len() > 1;
    }
    found.spans_nodes |= any_remote || os::variable("SLURM_JOB_ID").is_some();
}
