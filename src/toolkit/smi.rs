//! Asking nvidia-smi.

use crate::os;
use std::time::Duration;

/// One GPU's answers. A value that nvidia-smi does not have for it is `None`.
pub type SmiRow = Vec<Option<String>>;

/// One row for each GPU, or nothing if nvidia-smi is missing or does not know one of the `fields`.
pub fn query(fields: &str) -> Option<Vec<SmiRow>> {
    ask("--query-gpu", fields)
}

/// One field for each GPU, asked for by itself, since one unknown field spoils a whole query.
pub fn column(field: &str) -> Option<Vec<Option<String>>> {
    let mut rows = query(field);
    // Older drivers, 535 among them, have these only under a query of their own.
    if rows.is_none() && field.starts_with("remapped_rows.") {
        rows = ask("--query-remapped-rows", field);
    }
    Some(rows?.into_iter().flatten().collect())
}

fn ask(option: &str, fields: &str) -> Option<Vec<SmiRow>> {
    let program = which::which("nvidia-smi").ok()?;
    let command = duct::cmd!(
        program,
        format!("{option}={fields}"),
        "--format=csv,noheader,nounits"
    );
    let listing = os::output_of(&command, Duration::from_secs(20))?;
    // An old driver refuses an unknown field in words, on standard output.
    if listing.contains("not a valid field") {
        return None;
    }
    let mut rows = Vec::new();
    for line in listing.lines().filter(|line| !line.trim().is_empty()) {
        let row: SmiRow = line.split(',').map(value).collect();
        if row.len() != fields.split(',').count() {
            return None;
        }
        rows.push(row);
    }
    Some(rows)
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    if text.is_empty() || text.starts_with('[') || text == "N/A" {
        return None;
    }
    Some(text.to_owned())
}
