//! Plain data: what a tool reported, and what we made of it.

mod environment;
mod note_code;
mod record;
mod report;
mod suppression;
pub mod symbol;

pub use environment::*;
pub use note_code::NoteCode;
pub use record::*;
pub use report::*;
pub use suppression::*;
