//! Finding the values that a text gives to secret-looking names.
//!
//! A setting has three parts: a name, a joiner such as `=`, and one or more values. The name and
//! the joiner together decide how odd a value must be to count, since `key = index` is only code.

use super::command::is_further_value;
use super::literal::{self, Literal, Quoting};
use super::names::{Secrecy, is_name_character};
use super::rules::PRIVACY;
use super::values::{Threshold, is_made_of_words, mixes_letters_and_digits};
use crate::text::regex;
use aho_corasick::AhoCorasick;
use std::ops::Range;
use std::sync::LazyLock;

/// A longer run of name characters is data.
const LONGEST_NAME: usize = 100;

/// What stands between a name and its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Joiner {
    /// `--name X`, `NAME=X` or `ENV NAME X`, where the value cannot be code.
    Argument,
    /// `name = X`, `name: X`, `<name>X`, a table's row, or `name: NAME, value: X`.
    Assignment,
    /// `"name", "X"` or `name("X")`.
    Neighbour,
    /// `name X`, which is usually a sentence.
    Space,
}

struct SettingName<'a> {
    text: &'a str,
    secrecy: Secrecy,
    /// The line up to the name.
    before: &'a str,
    end: usize,
}

/// What the lines so far say about the next one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Awaited {
    #[default]
    Nothing,
    /// The value of an option whose line ended in a backslash.
    ContinuedValue(Threshold),
    /// The items of a list, or a string on a line of its own.
    Items(Threshold),
    /// The `value:` that goes with a `name:`, as in Kubernetes.
    PairedValue(Threshold),
}

/// Reads the lines of one text in order.
#[derive(Default)]
pub(super) struct SettingScanner {
    awaited: Awaited,
}

impl SettingScanner {
    /// Where the secret values are in the next line.
    pub fn secrets_in(&mut self, line: &str) -> Vec<Range<usize>> {
        let mut scan = LineScan {
            line,
            found: Vec::new(),
            awaited: Awaited::Nothing,
        };
        if line.trim().is_empty() {
            return scan.found;
        }
        scan.continue_from(self.awaited);
        let mut done = 0;
        for stem in STEMS.find_iter(line) {
            if stem.start() < done {
                continue;
            }
            let name = name_around(line, stem.start());
            done = name.end;
            if name.secrecy != Secrecy::Ordinary {
                scan.read_setting(&name);
            }
        }
        self.awaited = scan.awaited;
        scan.found
    }
}

static STEMS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(PRIVACY.names.stems())
        .expect("the words in privacy.toml are few")
});

fn name_around(line: &str, at: usize) -> SettingName<'_> {
    let mut start = line[..at].trim_end_matches(is_name_character).len();
    let end = line.len() - line[at..].trim_start_matches(is_name_character).len();
    // The letter of a written `\n` is no part of the name.
    if start < at && line[..start].ends_with('\\') && line[start..].starts_with(['n', 't']) {
        start += 1;
    }
    let text = line[start..end].trim_end_matches(['.', '-']);
    let before = &line[..start];
    let mut secrecy = Secrecy::Ordinary;
    if text.len() <= LONGEST_NAME {
        secrecy = PRIVACY.names.secrecy(text);
    }
    // People write "API key" as two words.
    if secrecy == Secrecy::Probable && before.ends_with(' ') {
        let owner = last_word(before);
        let is_one_word = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic());
        if is_one_word(owner) && is_one_word(text) {
            secrecy = secrecy.max(PRIVACY.names.secrecy(&format!("{owner} {text}")));
        }
    }
    SettingName {
        text,
        secrecy,
        before,
        end: start + text.len(),
    }
}

fn last_word(text: &str) -> &str {
    let mut words = text.trim_end().rsplit(|c| !is_name_character(c));
    words.next().unwrap_or("")
}

impl SettingName<'_> {
    fn is_option(&self) -> bool {
        // One dash may also be a hyphen, as in "a 4-token prefix".
        let starts_a_word = self.before.is_empty() || self.before.ends_with([' ', '"', '\'']);
        self.text.starts_with("--") || (self.text.starts_with('-') && starts_a_word)
    }

    /// Whether it is spelled as environment variables are.
    fn is_variable(&self) -> bool {
        !self.text.contains(|c: char| c.is_ascii_lowercase())
    }

    fn threshold(&self, joiner: Joiner) -> Option<Threshold> {
        let is_for_a_shell = self.is_option() || self.is_variable();
        match (self.secrecy, joiner) {
            (secrecy, Joiner::Argument) => Threshold::for_argument(secrecy),
            (Secrecy::Certain, Joiner::Assignment) => Some(Threshold::AnyValue),
            (Secrecy::Certain, Joiner::Neighbour) if is_for_a_shell => Some(Threshold::AnyValue),
            (Secrecy::Certain, _) => Some(Threshold::Unusual),
            (Secrecy::Probable, Joiner::Neighbour) if self.is_option() => Some(Threshold::AnyValue),
            (Secrecy::Probable, Joiner::Neighbour) if is_for_a_shell => Some(Threshold::Unusual),
            (Secrecy::Probable, Joiner::Assignment) => Some(Threshold::Unusual),
            (Secrecy::Probable, _) => Some(Threshold::Generated),
            (Secrecy::Possible, Joiner::Assignment) => Some(Threshold::Generated),
            (Secrecy::Possible | Secrecy::Ordinary, _) => None,
        }
    }
}

struct FoundJoiner {
    joiner: Joiner,
    /// Where the value starts in the line.
    end: usize,
}

fn joiner_after(name: &SettingName, line: &str) -> Option<FoundJoiner> {
    // The name may be quoted, in bold, an index, or a C array.
    let closing = regex!(r#"^(?:\\*["'`]|&quot;|\*\*)?(?:\[[0-9]*\]|\])?"#);
    let closed = closing
        .find(&line[name.end..])
        .map_or(0, |found| found.end());
    let start = name.end + closed;
    let rest = &line[start..];
    let ending_at = |joiner: Joiner, length: usize| {
        Some(FoundJoiner {
            joiner,
            end: start + length,
        })
    };
    let paired =
        regex!(r#"^(?:</\w+>\s*<value>|(?:[,\s]|\\n)*\\*["']?(?i-u:value)\\*["']?\s*[:=]\s*)"#);
    let typed = regex!(r"^: ?&?[A-Za-z][\w.]*(?:\[[^=]*\])?(?: ?\| ?[\w.\[\]]+)* += *");
    let assigned =
        regex!(r"^(?:\s*(?:[=!]==?|[:?]=|=>|=|:-|:\*\*|:|%3[AD]|\.{3,})\s*|\s+[│┃|]\s+)");
    if rest.starts_with("::") {
        None
    } else if closed == 0 && rest.starts_with('=') && (name.is_option() || name.is_variable()) {
        ending_at(Joiner::Argument, 1)
    } else if let Some(found) = paired
        .find(rest)
        .or(typed.find(rest))
        .or(assigned.find(rest))
    {
        ending_at(Joiner::Assignment, found.end())
    } else if name.before.ends_with('<')
        && let Some(found) = regex!(r"^(?: [^<>]*)?>\s*(?:<!\[CDATA\[)?").find(rest)
    {
        ending_at(Joiner::Assignment, found.end())
    } else if let Some(found) = regex!(r"^(?:, *|\()").find(rest) {
        ending_at(Joiner::Neighbour, found.end())
    } else if rest.starts_with([' ', '\t']) {
        let is_argument = name.is_option() || PRIVACY.names.is_setter(last_word(name.before));
        let joiner = if is_argument {
            Joiner::Argument
        } else {
            Joiner::Space
        };
        ending_at(joiner, rest.len() - rest.trim_start().len())
    } else {
        None
    }
}

struct LineScan<'a> {
    line: &'a str,
    found: Vec<Range<usize>>,
    awaited: Awaited,
}

impl LineScan<'_> {
    fn continue_from(&mut self, awaited: Awaited) {
        // Launchers put the rank in front of each line.
        let prefix = regex!(r"^(?:\[[A-Za-z]*[0-9,]+\]:|[0-9]+: )?\s*").find(self.line);
        let start = prefix.map_or(0, |prefix| prefix.end());
        let rest = &self.line[start..];
        match awaited {
            Awaited::Nothing => {}
            Awaited::ContinuedValue(threshold) => {
                if !rest.starts_with('-') {
                    self.read_values(start, threshold, Joiner::Argument);
                }
            }
            Awaited::PairedValue(threshold) => {
                if let Some(label) =
                    regex!(r#"^(?:["']?(?i-u:value)["']?\s*[:=]\s*|<value>)"#).find(rest)
                {
                    self.read_values(start + label.end(), threshold, Joiner::Assignment);
                }
            }
            Awaited::Items(threshold) => {
                let start = if rest.starts_with("- ") {
                    start + 2
                } else {
                    start
                };
                if let Some(item) = literal::quoted_or_bare(self.line, start)
                    && self.is_alone(&item)
                {
                    self.awaited = awaited;
                    self.consider(&item, threshold, Joiner::Assignment);
                }
            }
        }
    }

    /// Whether nothing follows a value but the end of its list. A mapping's key is not alone.
    fn is_alone(&self, item: &Literal) -> bool {
        let is_key = self.line[item.content.clone()].ends_with(':');
        !is_key && regex!(r"^[\s,;)\]}]*(?:#.*|</\w+>)?$").is_match(&self.line[item.end..])
    }

    fn read_setting(&mut self, name: &SettingName) {
        let is_last = regex!(r#"^["']?,?\s*(?:</\w+>\s*)?$"#).is_match(&self.line[name.end..]);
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
            self.awaited = Awaited::ContinuedValue(threshold);
        } else if name.is_option() && name.before.trim() == "-" {
            self.awaited = Awaited::Items(threshold);
        } else if is_label(label) {
            self.awaited = Awaited::PairedValue(threshold);
        }
    }

    /// Reads a value or a list of them. If it was a secret, returns where the rest of the line starts.
    fn read_values(&mut self, start: usize, threshold: Threshold, joiner: Joiner) -> Option<usize> {
        let rest = &self.line[start..];
        // A list, or a wrapper such as `SecretStr("X")`. `getenv("X")` only names the secret.
        let opening =
            regex!(r"^(?:[\[({]\s*|(?:[A-Z][A-Za-z:]*|str|bytes|String::from)\()").find(rest);
        if let Some(opening) = opening
            && let Some(end) = self.read_list(start + opening.end(), threshold, joiner)
        {
            return Some(end);
        }
        let value = literal::quoted_or_bare(self.line, start)?;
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
            let item = match literal::quoted(self.line, at) {
                Some(item) => item,
                None if is_yaml => literal::bare(self.line, at)?,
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
            && let Some(value) = literal::quoted_or_bare(self.line, at + 1)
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

    /// Notes the value if it is a secret, and says whether it was.
    fn consider(&mut self, value: &Literal, threshold: Threshold, joiner: Joiner) -> bool {
        let text = &self.line[value.content.clone()];
        let is_secret = match value.quoting {
            Quoting::Quoted => threshold.is_met_by(text) || is_short_password(text, threshold),
            Quoting::Bare => threshold.is_met_by(text) && !self.is_code_or_prose(value, joiner),
        };
        if !is_secret || literal::is_placeholder(text) {
            return false;
        }
        self.found.push(value.content.clone());
        true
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
                literal::is_expression(text) || passes_it_on || opens_a_sentence
            }
        }
    }

    /// Whether the value is a variable that holds the secret, as in `login(password=password)`.
    fn is_passed_on(&self, value: &Literal) -> bool {
        let text = &self.line[value.content.clone()];
        let name = last_word(
            self.line[..value.content.start].trim_end_matches([' ', '=', ':', '"', '\'']),
        );
        let ends_alike = name
            .to_ascii_lowercase()
            .ends_with(&text.to_ascii_lowercase());
        let is_identifier = text.contains('_') && is_made_of_words(text);
        ends_alike || (is_identifier && PRIVACY.looks_secret(text))
    }
}

/// In quotes, `hunter2` cannot be a variable, and few of a model's own strings look like it.
fn is_short_password(text: &str, threshold: Threshold) -> bool {
    let is_one_word = text.chars().all(|c| c.is_ascii_alphanumeric());
    threshold == Threshold::Unusual
        && is_one_word
        && text.len() > 6
        && mixes_letters_and_digits(text)
}
