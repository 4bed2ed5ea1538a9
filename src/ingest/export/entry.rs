//! One entry of an exported log: what was printed, when, and by whom.

use crate::base::text::regex;
use crate::knowledge::table;
use serde::Deserialize;
use serde_json::{Map, Value};

table!(pub(super) FIELDS: ExportFields = "exports.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExportFields {
    pub messages: Vec<String>,
    pub errors: Vec<String>,
    pub times: Vec<String>,
    sources: Vec<String>,
}

/// Whether a key or a column is the field that `exports.toml` calls `name`.
fn is_named(key: &str, name: &str) -> bool {
    let last_part = key.rsplit('.').next().unwrap_or(key);
    let letters = last_part.bytes().filter(u8::is_ascii_alphanumeric);
    letters
        .map(|letter| letter.to_ascii_lowercase())
        .eq(name.bytes())
}

pub(super) fn is_one_of(key: &str, names: &[String]) -> bool {
    names.iter().any(|name| is_named(key, name))
}

/// The values that have one of `names`, in the order of those.
fn values<'a>(
    fields: &'a Map<String, Value>,
    names: &'a [String],
) -> impl Iterator<Item = &'a Value> {
    names.iter().flat_map(move |name| {
        let named = fields.iter().filter(move |(key, _)| is_named(key, name));
        named.map(|(_, value)| value)
    })
}

#[derive(Default)]
pub struct LogEntry {
    pub text: String,
    /// As `2030-01-05 04:12:00.000000000`, so that times compare as text. The date may be missing.
    pub(super) time: Option<String>,
    pub(super) source: Option<String>,
}

impl LogEntry {
    pub(super) fn of_text(text: &str) -> LogEntry {
        LogEntry {
            text: text.to_owned(),
            ..LogEntry::default()
        }
    }

    /// Nothing for an object with no message.
    pub fn of(fields: &Map<String, Value>) -> Option<LogEntry> {
        Some(LogEntry {
            text: message_in(fields)?,
            time: values(fields, &FIELDS.times).find_map(time_of),
            source: source_in(fields),
        })
    }

    pub fn lines_behind(&self, prefix: &str) -> String {
        let message = self.text.strip_suffix('\n').unwrap_or(&self.text);
        let mut text = String::new();
        for line in message.split('\n') {
            text += prefix;
            // Only their times tell whether two of the kernel's lines are about one event.
            if let Some(time) = &self.time
                && line.starts_with("NVRM:")
            {
                text += time;
                text += " ";
            }
            text += line;
            text += "\n";
        }
        text
    }
}

fn message_in(fields: &Map<String, Value>) -> Option<String> {
    let mut parts = Vec::from_iter(values(fields, &FIELDS.messages).find_map(text_in));
    for error in values(fields, &FIELDS.errors).filter_map(text_in) {
        if !error.is_empty() {
            parts.push(error);
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(parts.join("\n"))
}

fn text_in(value: &Value) -> Option<String> {
    match value {
        // A collector wraps what the program printed, which may be JSON already.
        Value::String(text) if text.starts_with('{') => {
            let inner = serde_json::from_str(text).ok();
            Some(
                inner
                    .and_then(|inner| message_in(&inner))
                    .unwrap_or_else(|| text.clone()),
            )
        }
        Value::String(text) => Some(text.clone()),
        Value::Object(inner) => message_in(inner),
        // The journal gives a message with colour in it as its bytes.
        Value::Array(_) => {
            let bytes = Vec::<u8>::deserialize(value).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        }
        _ => None,
    }
}

fn source_in(fields: &Map<String, Value>) -> Option<String> {
    let own = values(fields, &FIELDS.sources).find_map(Value::as_str);
    let mut inner = fields.values().filter_map(Value::as_object);
    own.map(String::from).or_else(|| inner.find_map(source_in))
}

/// Whether a table's cell is a time, a day or a count of seconds.
pub(super) fn is_time(cell: &str) -> bool {
    regex!(r"^[0-9][0-9 ./:+eE-]*$").is_match(cell.trim()) || time_of(&cell.into()).is_some()
}

fn time_of(value: &Value) -> Option<String> {
    let since_1970 = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok());
    let written = match since_1970 {
        Some(number) => timestamp_of(number)?.to_string(),
        None => value.as_str()?.to_owned(),
    };
    let clock = regex!(
        r"([0-9]{4}-[0-9]{2}-[0-9]{2})?[T ]*([0-9]{1,2}:[0-9]{2}:[0-9]{2})(?:[.,]([0-9]{1,9}))?"
    );
    let parts = clock.captures(&written)?;
    let [day, time, fraction] = [1, 2, 3].map(|at| parts.get(at).map_or("", |part| part.as_str()));
    Some(format!("{day} {time:0>8}.{fraction:0<9}"))
}

/// The number may count seconds or any thousandth of them. Only one of those gives a year near ours.
fn timestamp_of(number: f64) -> Option<jiff::Timestamp> {
    const SECONDS_TO_THE_YEAR_5000: f64 = 1e11;
    let seconds = [1.0, 1e3, 1e6, 1e9]
        .map(|unit| number / unit)
        .into_iter()
        .find(|seconds| *seconds < SECONDS_TO_THE_YEAR_5000)?;
    jiff::Timestamp::from_microsecond((seconds * 1e6) as i64).ok()
}

/// Whether time mostly runs backwards. Entries that came late put a few steps out of order either way.
pub(super) fn is_newest_first(entries: &[LogEntry]) -> bool {
    let times: Vec<&String> = entries.iter().flat_map(|entry| &entry.time).collect();
    let backwards = times.windows(2).filter(|pair| pair[0] > pair[1]).count();
    let forwards = times.windows(2).filter(|pair| pair[0] < pair[1]).count();
    backwards > forwards
}
