//! Changing every string of a report or of a run folder's JSON file, as redaction does.
//!
//! No list names the fields. A string is free text unless its own field or type says otherwise, with
//! `#[serde(serialize_with = "marks::...")]`, so a new field is redacted without anyone asking for it.
//! An enum's variants and a map's keys are not strings in this sense, and stay as they are.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_content::{Data, Value};

/// Each mark wraps a field in a named newtype, which JSON does not show. It covers all that the field holds.
pub mod marks {
    use serde::{Serialize, Serializer};

    pub(super) const VERBATIM: &str = "marks::verbatim";
    pub(super) const IDENTIFIER: &str = "marks::identifier";
    pub(super) const COMMAND: &str = "marks::command";
    pub(super) const SOURCE_CODE: &str = "marks::source_code";

    /// An id, a hash, an address or a date. It gives nothing away, and a change would destroy it.
    pub fn verbatim<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_struct(VERBATIM, value)
    }

    /// See `StringRole::Identifier`.
    pub fn identifier<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_struct(IDENTIFIER, value)
    }

    /// See `StringRole::Command`.
    pub fn command<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_struct(COMMAND, value)
    }

    /// An `Option` that quotes the user's code, which `ticket --no-source` leaves out.
    pub fn source_code<S: Serializer>(
        value: &Option<impl Serialize>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_struct(SOURCE_CODE, value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StringRole {
    FreeText,
    /// A function's name or a version, which can look like a person's name or an IP address by chance.
    Identifier,
    /// The words of one command.
    Command,
}

/// A value taken apart for changing its strings. Unlike JSON, it still tells a string from an enum.
pub struct StringTree(Value<'static>);

impl StringTree {
    pub fn of(value: &impl Serialize) -> Result<StringTree> {
        let serializer = serde_content::Serializer::new().human_readable();
        Ok(StringTree(serializer.serialize(value)?))
    }

    /// Calls `change` on each string that is not verbatim. A list of strings, such as a snippet's lines, comes whole.
    pub fn change(&mut self, mut change: impl FnMut(StringRole, &mut [&mut String])) {
        change_strings(&mut self.0, StringRole::FreeText, &mut change);
    }

    pub fn remove_source_code(&mut self) {
        remove_source_code(&mut self.0);
    }

    /// Puts the value together again.
    pub fn to_value<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(&serde_json::to_vec(&self.0)?)?)
    }
}

fn change_strings(
    value: &mut Value,
    role: StringRole,
    change: &mut impl FnMut(StringRole, &mut [&mut String]),
) {
    if let Value::String(text) = value {
        return change(role, &mut [text.to_mut()]);
    }
    let role = match type_name(value) {
        marks::VERBATIM => return,
        marks::IDENTIFIER => StringRole::Identifier,
        marks::COMMAND => StringRole::Command,
        _ => role,
    };
    let is_list = matches!(value, Value::Seq(_));
    let mut listed = Vec::new();
    for part in parts_of(value) {
        if !is_list || !matches!(part, Value::String(_)) {
            change_strings(part, role, change);
        } else if let Value::String(text) = part {
            listed.push(text.to_mut());
        }
    }
    if !listed.is_empty() {
        change(role, &mut listed);
    }
}

fn remove_source_code(value: &mut Value) {
    if type_name(value) == marks::SOURCE_CODE {
        *value = Value::Option(None);
    }
    for part in parts_of(value) {
        remove_source_code(part);
    }
}

fn type_name<'a>(value: &'a Value) -> &'a str {
    match value {
        Value::Struct(inner) => &inner.name,
        _ => "",
    }
}

fn parts_of<'a, 'v>(value: &'a mut Value<'v>) -> Vec<&'a mut Value<'v>> {
    match value {
        Value::Seq(items) | Value::Tuple(items) => items.iter_mut().collect(),
        Value::Map(entries) => entries.iter_mut().map(|(_, item)| item).collect(),
        Value::Option(item) => item.as_deref_mut().into_iter().collect(),
        Value::Struct(inner) => fields_of(&mut inner.data),
        Value::Enum(inner) => fields_of(&mut inner.data),
        _ => Vec::new(),
    }
}

fn fields_of<'a, 'v>(data: &'a mut Data<'v>) -> Vec<&'a mut Value<'v>> {
    match data {
        Data::Unit => Vec::new(),
        Data::NewType { value } => vec![value],
        Data::Tuple { values } => values.iter_mut().collect(),
        Data::Struct { fields } => fields.iter_mut().map(|(_, item)| item).collect(),
    }
}
