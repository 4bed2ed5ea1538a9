//! Finding the known names in a line, and telling each from the same word in code.

use super::names::words_of;
use super::people::{
    NameKind, People, given_away_in, has_file_ending, is_used_as_code, path_at_end_of,
};
use super::rules::PRIVACY;
use super::secrets::is_evidence_line;
use super::setting_parts::last_word;
use crate::base::text::regex;
use aho_corasick::AhoCorasick;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Range;

pub(super) struct Placeholder {
    pub text: String,
    pub kind: NameKind,
    /// The name that it stands for is also an ordinary word.
    is_for_a_word: bool,
}

pub(super) struct FoundName<'a> {
    pub place: Range<usize>,
    pub placeholder: &'a Placeholder,
}

/// Finds the known names in a text.
pub(super) struct NameFinder {
    finder: AhoCorasick,
    /// One for each of the finder's patterns.
    placeholders: Vec<Placeholder>,
    /// The kernels' full names, which stay as they are.
    kernels: Vec<String>,
}

impl NameFinder {
    pub fn new(people: &People, kernels: &[String]) -> anyhow::Result<NameFinder> {
        let mut by_name = BTreeMap::<String, Placeholder>::new();
        let mut users = 0;
        let mut hosts = 0;
        for name in people.names() {
            let mut spellings = name.variants();
            spellings.push(name.text.clone());
            // `node7` and `node7.example.com` are one machine.
            let earlier = spellings.iter().find_map(|spelling| by_name.get(spelling));
            let text = match (earlier, name.kind) {
                (Some(placeholder), _) => placeholder.text.clone(),
                (None, NameKind::Home) => "/HOME".to_owned(),
                (None, NameKind::Host) => {
                    hosts += 1;
                    format!("HOST{hosts}")
                }
                (None, NameKind::User | NameKind::LikelyUser) => {
                    users += 1;
                    format!("USER{users}")
                }
            };
            for spelling in spellings {
                let placeholder = Placeholder {
                    text: text.clone(),
                    kind: name.kind,
                    is_for_a_word: people.is_ordinary_word(&spelling),
                };
                by_name.entry(spelling).or_insert(placeholder);
            }
        }
        Ok(NameFinder {
            finder: AhoCorasick::new(by_name.keys())?,
            placeholders: by_name.into_values().collect(),
            kernels: kernels.to_vec(),
        })
    }

    /// The places may overlap, as `/home/ann` and `ann` do.
    pub fn names_in(&self, line: &str) -> Vec<FoundName<'_>> {
        let mut found = Vec::new();
        let given_away = LazyCell::new(|| given_away_in(line));
        for candidate in self.finder.find_overlapping_iter(line) {
            let place = candidate.range();
            let placeholder = &self.placeholders[candidate.pattern()];
            let (before, after) = (&line[..place.start], &line[place.end..]);
            let is_name = if placeholder.is_for_a_word {
                given_away.contains(&place)
                    || (self.is_name_here(line, &place, placeholder.kind)
                        && stands_as_name(before, after, placeholder.kind))
            } else {
                self.is_name_here(line, &place, placeholder.kind)
            };
            if is_name {
                found.push(FoundName { place, placeholder });
            }
        }
        found
    }

    fn is_name_here(&self, line: &str, place: &Range<usize>, kind: NameKind) -> bool {
        let before = &line[..place.start];
        let after = &line[place.end..];
        let follows_escape = before.ends_with("\\n") || before.ends_with("\\t");
        let continues_a_word = before.ends_with(char::is_alphanumeric) && !follows_escape;
        if continues_a_word || after.starts_with(char::is_alphanumeric) {
            return false;
        }
        // `torchinductor_ann/` is Ann's folder, but `scatter_rows.cu` is not the file of a user called scatter.
        let rest_of_word =
            after.trim_start_matches(|c: char| c.is_alphanumeric() || "_-.".contains(c));
        let is_in_folder_name = rest_of_word.starts_with('/');
        if before.ends_with('_') || after.starts_with('_') {
            return is_in_folder_name
                || has_digit(&line[place.clone()]) && !self.is_in_kernel(line, place);
        }
        if kind == NameKind::LikelyUser
            && has_file_ending(&after[..after.len() - rest_of_word.len()])
        {
            return false;
        }
        if kind == NameKind::Home || is_in_folder_name || before.ends_with(['/', '\\']) {
            return true;
        }
        let is_code =
            before.ends_with("::") || after.starts_with("::") || self.is_in_kernel(line, place);
        let could_be_a_word = kind == NameKind::LikelyUser && !has_digit(&line[place.clone()]);
        !is_code && !(could_be_a_word && (after.starts_with('(') || is_evidence_line(line)))
    }

    fn is_in_kernel(&self, line: &str, place: &Range<usize>) -> bool {
        for kernel in &self.kernels {
            for (start, _) in line.match_indices(kernel.as_str()) {
                if (start..start + kernel.len()).contains(&place.start) {
                    return true;
                }
            }
        }
        false
    }
}

fn has_digit(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_digit())
}

/// Whether what is around an ordinary word shows it to be a user or a machine.
fn stands_as_name(before: &str, after: &str, kind: NameKind) -> bool {
    // `trainer.args`, `max_length` and `max-autotune` are other words.
    if is_used_as_code(before, after) || regex!(r"^[._-][A-Za-z_]").is_match(after) {
        return false;
    }
    let is_alone = before.trim().is_empty() && after.trim().is_empty();
    let link = [' ', '\t', ':', '=', '"', '\'', '\\', '('];
    let label = words_of(last_word(before.trim_end_matches(link))).pop();
    let has_label = |labels: &[String]| {
        before.ends_with(link) && label.as_ref().is_some_and(|label| labels.contains(label))
    };
    if kind == NameKind::Host {
        let has_user = before
            .strip_suffix('@')
            .is_some_and(|user| user.ends_with(char::is_alphanumeric));
        let has_port = regex!("^:[0-9]{2}").is_match(after);
        let opens_line = before.is_empty() && after.starts_with(": ");
        let is_in_syslog = regex!(r"^[A-Z][a-z]{2} +[0-9]+ [0-9:]{8} $").is_match(before);
        let is_marked =
            has_user || has_port || opens_line || is_in_syslog || before.ends_with("://");
        return is_alone || is_marked || has_label(&PRIVACY.people.host_labels);
    }
    let is_folder =
        before.ends_with(['/', '\\']) && path_at_end_of(before).starts_with(['/', '~', '\\']);
    let has_host = regex!("^@[A-Za-z]").is_match(after);
    is_alone || is_folder || has_host || has_label(&PRIVACY.people.user_labels)
}
