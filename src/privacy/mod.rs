//! Keeps secrets out of what we save, and secrets and people out of tickets.
//!
//! `profiles/privacy.toml` says what they look like. `Secrets` masks the values that a job was
//! given, as its output is saved. `Redactor` goes further for a ticket, and searches the text itself.

mod addresses;
mod command;
mod literal;
mod names;
mod people;
mod redactor;
mod rules;
mod secrets;
mod setting_name;
mod settings;
mod shapes;
mod values;

#[cfg(test)]
mod tests;

pub use people::People;
pub use redactor::{Redactor, Survey};
pub use rules::{MASK, PRIVACY};
pub use secrets::Secrets;
