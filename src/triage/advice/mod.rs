//! What to tell the user beyond the findings: what the symptoms mean, and what to run next.

mod advise;
mod misfits;
mod placeholders;
mod situation;
mod symptoms;
mod typed_command;

pub use advise::advise;
pub use placeholders::full_check;
pub use symptoms::explain_symptoms;
