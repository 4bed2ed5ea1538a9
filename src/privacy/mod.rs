//! Keeps secrets out of what we save, and secrets and people out of tickets.
//!
//! `profiles/privacy.toml` says what they look like. `Secrets` masks the values that a job was
//! given, as its output is saved. `Redactor` goes further for a ticket, and searches the text itself.

mod name_finder;
mod names;
mod odd_words;
mod people;
mod redactor;
mod rules;
mod secrets;
mod setting_parts;
mod settings;
mod shapes;
#[cfg(test)]
mod tests;
mod values;

pub use people::People;
pub use redactor::{Redactor, Survey};
pub use rules::{MASK, PRIVACY};
pub use secrets::Secrets;
