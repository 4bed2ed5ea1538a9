//! Keeps secrets out of what we save, and secrets and people out of tickets. `profiles/privacy.toml` says what they look like.

mod rules;
mod secrets;

pub use rules::PRIVACY;
pub use secrets::{MASK, Secrets};
