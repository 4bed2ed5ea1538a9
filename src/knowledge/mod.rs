//! The tables under `profiles/`, embedded in the binary and parsed on first use.

mod errors;
mod gpus;
mod launchers;
mod option_syntax;
mod sanitizer_flags;
mod stacks;
mod table;

pub use errors::*;
pub use gpus::*;
pub use launchers::*;
pub use option_syntax::*;
pub use sanitizer_flags::*;
pub use stacks::*;
pub(crate) use table::table;

fn mentions(text: &str, phrases: &[String]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase.as_str()))
}
