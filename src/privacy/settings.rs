//! Finding the values that a text gives to secret-looking names.
//!
//! A setting has three parts: a name, a joiner such as `=`, and one or more values. The name and
//! the joiner together decide how odd a value must be to count, since `key = index` is only code.

use super::names::Secrecy;
use super::rules::{PRIVACY, compile};
use super::secrets::is_further_value;
use super::setting_parts;
use super::setting_parts::{
    FoundJoiner, Joiner, Literal, Quoting, SettingName, joiner_after, last_word, secret_names_in,
};
use super::values::{Threshold, is_made_of_words, mixes_letters_and_digits};
use crate::base::text::regex;
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

/// What the lines so far say about the next one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Awaited {
    #[default]
    Nothing,
    /// The value of an option whose line ended in a backslash.
    ContinuedValue(Threshold),
    /// The string after an option in a list of strings. `type=str` after it is no value.
    NextString(Threshold),
    /// The items of a list, or a string on a line of its own.
    Items(Threshold),
    /// The `value:` that goes with a `name:`, as in Kubernetes.
    PairedValue(Threshold),
}

/// Reads the lines of one text in order.
#[derive(Default)]
pub(super) struct SettingScanner {
    awaited: Awaited,
    /// The indentation of the `secrets:` or the like that the lines are nested under.
    section: Option<usize>,
}

impl SettingScanner {
    /// Where the secret values are in `line`. The line below it may hold a value's name.
    pub fn secrets_in(&mut self, line: &str, below: &str) -> Vec<Range<usize>> {
        let mut scan = LineScan {
            line,
            found: Vec::new(),
            awaited: Awaited::Nothing,
        };
        if line.trim().is_empty() {
            return scan.found;
        }
        scan.continue_from(self.awaited);
        let indentation = prefix_length(line);
        self.section.take_if(|section| indentation <= *section);
        if self.section.is_some() {
            scan.read_nested_entry();
        }
        for name in secret_names_in(line) {
            scan.read_setting(&name);
            if self.section.is_none() && opens_a_section(&name, line) {
                self.section = Some(indentation);
            }
        }
        scan.read_values_before_their_names(below);
        scan.read_logins();
        self.awaited = scan.awaited;
        scan.found
    }
}

/// `secrets:` or `"credentials": {`, alone on its line.
fn opens_a_section(name: &SettingName, line: &str) -> bool {
    name.secrecy == Secrecy::Certain
        && regex!(r#"^[\s"']*$"#).is_match(name.before)
        && regex!(r#"^["']?(?:: *\{?| = \{)\s*(?:#.*)?$"#).is_match(&line[name.end..])
}

/// Launchers put the rank in front of each line.
fn prefix_length(line: &str) -> usize {
    let prefix = regex!(r"^(?:\[[A-Za-z]*[0-9,]+\]:|[0-9]+: )?\s*").find(line);
    prefix.map_or(0, |prefix| prefix.end())
}

/// What opens a list, or a wrapper such as `SecretStr("X")`. `getenv("X")` only names the secret.
fn opening_length(text: &str) -> Option<usize> {
    let opening =
        regex!(r"^(?:[\[({]\s*|(?:[A-Z][A-Za-z:]*|str|bytes|String::from)\()").find(text)?;
    Some(opening.end())
}

struct LineScan<'a> {
    line: &'a str,
    found: Vec<Range<usize>>,
    awaited: Awaited,
}

impl LineScan<'_> {
    fn continue_from(&mut self, awaited: Awaited) {
        let start = prefix_length(self.line);
        let rest = &self.line[start..];
        match awaited {
            Awaited::Nothing => {}
            Awaited::ContinuedValue(threshold) => {
                if !rest.starts_with('-') {
                    self.read_values(start, threshold, Joiner::Argument);
                }
            }
            Awaited::NextString(threshold) => {
                if let Some(value) = setting_parts::quoted(self.line, start)
                    && !self.line[value.content.clone()].starts_with('-')
                {
                    self.consider(&value, threshold, Joiner::Argument);
                }
            }
            Awaited::PairedValue(threshold) => {
                // A logger's prefix may stand before it, but a dash starts the next item.
                let label = regex!(r#"(?:^|\s)(?:["']?(?i-u:value)["']?\s*[:=]\s*|<value>)"#);
                let describes_it = regex!(r#"^["']?(?i-u:type|description)["']?: "#);
                if let Some(label) = label.find(rest)
                    && !rest[..label.start()].ends_with('-')
                {
                    self.read_values(start + label.end(), threshold, Joiner::Assignment);
                } else if describes_it.is_match(rest) || rest.starts_with('#') {
                    self.awaited = awaited;
                }
            }
            Awaited::Items(threshold) => {
                let start = if rest.starts_with("- ") {
                    start + 2
                } else {
                    start
                };
                if let Some(item) = setting_parts::quoted_or_bare(self.line, start)
                    && self.is_alone(&item)
                {
                    self.awaited = awaited;
                    self.consider(&item, threshold, Joiner::Assignment);
                }
            }
        }
    }

    /// Under a secret name, an entry's own name may be anything: `wandb: X`.
    fn read_nested_entry(&mut self) {
        let key = regex!(r#"^[\s-]*["']?([A-Za-z0-9_.-]+)["']?: +"#);
        if let Some(entry) = key.captures(self.line)
            && !PRIVACY.names.points_elsewhere(&entry[1])
        {
            let start = entry.get_match().end();
            self.read_values(start, Threshold::Unusual, Joiner::Assignment);
        }
    }

    /// Whether nothing follows a value but the end of its list. A mapping's key is not alone.
    fn is_alone(&self, item: &Literal) -> bool {
        let is_key = self.line[item.content.clone()].ends_with(':');
        !is_key && regex!(r"^[\s,;)\]}]*(?:#.*|</\w+>)?$").is_match(&self.line[item.end..])
    }

    fn read_setting(&mut self, name: &SettingName) {
        let is_last =
            regex!(r#"^["']?,?\s*(?:</\w+>\s*|\s#.*)?$"#).is_match(&self.line[name.end..]);
        if is_last {
            self.await_value_of(name);
            return;
        }
        let Some(FoundJoiner { joiner, end }) = joiner_after(name, self.line) else {
            return;
        };
        let Some(threshold) = name.threshold(joiner) else {
            return;
        };
        let rest = self.line[end..].trim_end();
        if rest == "\\" {
            self.awaited = Awaited::ContinuedValue(threshold);
        } else if joiner == Joiner::Assignment
            && regex!(r#"^(?:[\[(]|[|>][+-]?|"""|''')?$"#).is_match(rest)
        {
            // `if name == secret:` ends in a colon too, but only a mapping's key opens its line.
            let opens_the_line = regex!(r#"(?:^|\]:)[\s"'-]*$"#).is_match(name.before);
            if opens_the_line || !rest.is_empty() {
                self.awaited = Awaited::Items(threshold);
            }
        } else if let Some(after) = self.read_values(end, threshold, joiner) {
            if name.is_option() && joiner == Joiner::Argument {
                self.read_further_values(name.text, after);
            }
        } else if name.secrecy == Secrecy::Certain {
            self.read_generated_nearby(end);
            self.read_fallback(end);
        }
    }

    /// For a name that ends its line: `- name: HF_TOKEN`, or `"--token",` in a list of arguments.
    fn await_value_of(&mut self, name: &SettingName) {
        let is_label =
            |word: &str| word.eq_ignore_ascii_case("name") || word.eq_ignore_ascii_case("key");
        let label = last_word(
            name.before
                .trim_end_matches([' ', ':', '=', '>', '"', '\'']),
        );
        let Some(threshold) = Threshold::for_argument(name.secrecy) else {
            return;
        };
        if name.is_option() && name.before.ends_with(['"', '\'']) {
            self.awaited = Awaited::NextString(threshold);
        } else if name.is_option() && name.before.trim() == "-" {
            self.awaited = Awaited::Items(threshold);
        } else if is_label(label) {
            self.awaited = Awaited::PairedValue(threshold);
        }
    }

    /// A mapping's entries have no order, so `value: X` may come before `name: HF_TOKEN`.
    fn read_values_before_their_names(&mut self, below: &str) {
        let value_label = regex!(r#"(?-u:\b)[Vv]alue(?:\\*["']?\s*[:=]\s*|>)"#);
        let name_entry = regex!(
            r#"^(?:\\*["']|<)?(?i-u:name|key)(?:\\*["']?\s*[:=]\s*\\*["']?|>)([A-Za-z0-9_.-]+)"#
        );
        for label in value_label.find_iter(self.line) {
            let opening = opening_length(&self.line[label.end()..]).unwrap_or_default();
            let Some(value) = setting_parts::quoted_or_bare(self.line, label.end() + opening)
            else {
                continue;
            };
            let mut rest = self.line[value.end..]
                .trim_start_matches("</value>")
                .trim_start_matches([',', ' ', ')', ']']);
            if rest.is_empty() {
                rest = &below[prefix_length(below)..];
            }
            let Some(entry) = name_entry.captures(rest) else {
                continue;
            };
            let threshold = match PRIVACY.names.secrecy(&entry[1]) {
                Secrecy::Certain => Threshold::AnyValue,
                // An attention's settings also have a `value` beside a `key`.
                Secrecy::Probable => Threshold::Unusual,
                Secrecy::Possible => Threshold::Generated,
                Secrecy::Ordinary => continue,
            };
            self.read_values(label.end(), threshold, Joiner::Assignment);
        }
    }

    /// Every string that a function such as `login` is given with no name.
    fn read_logins(&mut self) {
        static CALL: LazyLock<Regex> = LazyLock::new(|| compile(&PRIVACY.shapes.logins));
        for call in CALL.find_iter(self.line) {
            let start = call.end();
            if start == self.line.len() {
                self.awaited = Awaited::Items(Threshold::AnyValue);
            } else {
                self.read_list(start, Threshold::AnyValue, Joiner::Assignment);
            }
        }
    }

    /// Reads a value or a list of them. If it was a secret, returns where the rest of the line starts.
    fn read_values(&mut self, start: usize, threshold: Threshold, joiner: Joiner) -> Option<usize> {
        if let Some(opening) = opening_length(&self.line[start..])
            && let Some(end) = self.read_list(start + opening, threshold, joiner)
        {
            return Some(end);
        }
        let value = setting_parts::quoted_or_bare(self.line, start)?;
        if self.consider(&value, threshold, joiner) {
            return Some(value.end);
        }
        None
    }

    fn read_list(&mut self, start: usize, threshold: Threshold, joiner: Joiner) -> Option<usize> {
        // YAML's lists need no quotes, but in code such items are variables.
        let is_yaml = regex!(r": *\[\s*$").is_match(&self.line[..start]);
        let mut end = None;
        let mut at = start;
        loop {
            let item = match setting_parts::quoted(self.line, at) {
                Some(item) => item,
                None if is_yaml => setting_parts::bare(self.line, at)?,
                None => return end,
            };
            let rest = &self.line[item.end..];
            let is_a_key = rest.starts_with(':');
            if !is_a_key && self.consider(&item, threshold, joiner) {
                end = Some(item.end);
            }
            let Some(comma) = regex!(r"^\s*[,:]\s*").find(rest) else {
                return end;
            };
            at = item.end + comma.end();
            if at == self.line.len() {
                self.awaited = Awaited::Items(threshold);
                return end;
            }
        }
    }

    fn read_further_values(&mut self, option: &str, mut at: usize) {
        while self.line[at..].starts_with(' ')
            && let Some(value) = setting_parts::quoted_or_bare(self.line, at + 1)
            && is_further_value(option, &self.line[value.content.clone()])
        {
            at = value.end;
            self.found.push(value.content);
        }
    }

    /// `Incorrect API key provided: X`, or `api_key = os.getenv("NAME") or "X"`.
    fn read_generated_nearby(&mut self, start: usize) {
        let words = regex!(r"[A-Za-z0-9][A-Za-z0-9_+/.=-]*").find_iter(&self.line[start..]);
        for word in words.take(5) {
            let text = word.as_str().trim_end_matches('.');
            let is_path_or_setting = self.line[..start + word.start()].ends_with('/')
                || text.trim_end_matches('=').contains('=');
            if text.len() >= 16 && !is_path_or_setting && Threshold::Generated.is_met_by(text) {
                let from = start + word.start();
                self.found.push(from..from + text.len());
            }
        }
    }

    /// What a secret is when nothing else gives it: `default="X"`, `getenv("NAME") or "X"`, `${oc.env:NAME,X}`.
    fn read_fallback(&mut self, start: usize) {
        let lead = regex!(r"(?-u:\b)default ?= ?| or |\$\{oc\.env:\w+, ?| provided: ");
        if let Some(lead) = lead.find_at(self.line, self.line[..start].trim_end().len())
            && let Some(mut value) = setting_parts::quoted_or_bare(self.line, lead.end())
        {
            if value.quoting == Quoting::Bare && self.line[value.content.clone()].ends_with('.') {
                value.content.end -= 1;
            }
            self.consider(&value, Threshold::Unusual, Joiner::Assignment);
        }
    }

    /// Notes the value if it is a secret, and says whether it was.
    fn consider(&mut self, value: &Literal, threshold: Threshold, joiner: Joiner) -> bool {
        let text = &self.line[value.content.clone()];
        let is_secret = match value.quoting {
            Quoting::Quoted => {
                threshold.is_met_by(text)
                    || (threshold == Threshold::Unusual && self.is_odd_string(value))
            }
            Quoting::Bare => threshold.is_met_by(text) && !self.is_code_or_prose(value, joiner),
        };
        if !is_secret || setting_parts::is_placeholder(text) {
            return false;
        }
        self.found.push(value.content.clone());
        true
    }

    /// In quotes, `hunter2` and `my-own-phrase` cannot be variables, and few of a model's strings look like them.
    fn is_odd_string(&self, value: &Literal) -> bool {
        let text = &self.line[value.content.clone()];
        let is_one_word = text.chars().all(|c| c.is_ascii_alphanumeric());
        let is_one_phrase = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let is_long = text.len() >= 12 && !PRIVACY.names.is_lookup(self.name_before(value));
        (is_one_word && text.len() > 6 && mixes_letters_and_digits(text))
            || (is_one_phrase && is_long)
    }

    fn name_before(&self, value: &Literal) -> &str {
        let before = &self.line[..value.content.start];
        last_word(before.trim_end_matches([' ', '=', ':', '"', '\'']))
    }

    fn is_code_or_prose(&self, value: &Literal, joiner: Joiner) -> bool {
        let text = &self.line[value.content.clone()];
        if text.starts_with("--") || !text.contains(char::is_alphanumeric) {
            return true;
        }
        match joiner {
            Joiner::Argument => false,
            Joiner::Neighbour => true,
            Joiner::Assignment | Joiner::Space => {
                let is_a_name = text.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
                let passes_it_on = is_a_name && self.is_passed_on(value);
                let opens_a_sentence =
                    is_a_name && regex!(r"^(?: [A-Za-z`']+){2}").is_match(&self.line[value.end..]);
                let ends_a_condition = text.ends_with(':');
                setting_parts::is_expression(text)
                    || ends_a_condition
                    || passes_it_on
                    || opens_a_sentence
            }
        }
    }

    /// Whether the value is a variable that holds the secret, as in `login(password=password)`.
    fn is_passed_on(&self, value: &Literal) -> bool {
        let text = &self.line[value.content.clone()];
        let name = self.name_before(value);
        let ends_alike = name
            .to_ascii_lowercase()
            .ends_with(&text.to_ascii_lowercase());
        let is_identifier = text.contains('_') && is_made_of_words(text);
        ends_alike || (is_identifier && PRIVACY.looks_secret(text))
    }
}
