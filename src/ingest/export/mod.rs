//! Logs that a service exported as JSON or CSV, turned back into the lines that the job printed.

mod csv;
pub mod entry;
mod json;
#[cfg(test)]
mod tests;
mod text;

pub use text::{ExportFormat, text_of};
