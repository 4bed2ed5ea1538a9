//! Changing every free text in one of our JSON files, as redaction does.

use serde_json::Value;

/// Fields whose values are enums, addresses or dates. A change would make the file unreadable.
const CLOSED_FIELDS: &[&str] = &[
    "access",
    "address",
    "base",
    "code",
    "direction",
    "ending",
    "engine",
    "sightings",
    "test_evidence",
    "trend",
    "evidence",
    "expires",
    "kind",
    "outcome",
    "owner",
    "pc",
    "relation",
    "state",
    "unit",
    "verdict",
];

/// Passes each free text through `change`, which also gets the name of its field.
pub fn map_json_strings(
    field: &str,
    value: &mut Value,
    change: &mut dyn FnMut(&str, &str) -> String,
) {
    match value {
        Value::String(text) if !CLOSED_FIELDS.contains(&field) => *text = change(field, text),
        Value::Array(items) => {
            for item in items {
                map_json_strings(field, item, change);
            }
        }
        Value::Object(fields) => {
            for (name, item) in fields {
                map_json_strings(name, item, change);
            }
        }
        _ => {}
    }
}
