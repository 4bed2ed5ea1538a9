//! From a command, a profile and the user's options to what each rank gets, with a reason for every part.

mod cache;
mod container;
mod flags;
mod make;
mod planned;
mod private;
mod server;
#[cfg(test)]
mod tests;
mod variables;
mod warnings;

pub use cache::{MOST_SOURCE_BYTES, code_of, keep_cache, needs_cache};
pub use make::{known_health_url, make};
pub use planned::{PART_VARIABLE, Planned, RANK_COMMAND, Request};
pub use private::{overrule, with_secrets};
pub use server::ServerPlan;
pub use variables::{setting, setting_with_gpus};
