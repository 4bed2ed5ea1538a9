//! From a command, a profile and the user's options to what each rank gets, with a reason for every part.

mod cache;
mod container;
mod flags;
mod make;
mod names;
mod planned;
mod request;
mod variables;
mod warnings;

pub use cache::keep_from_now_on as keep_cache;
pub use make::make;
pub use names::{PART_VARIABLE, RANK_COMMAND};
pub use planned::Planned;
pub use request::Request;
pub use variables::{BLOCKING, VISIBLE_DEVICES, setting, setting_with_gpus};

#[cfg(test)]
mod tests;
