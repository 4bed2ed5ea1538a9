//! What any part may use: words, the operating system, our own messages and the exit codes.

pub mod console;
pub mod exit;
pub mod http;
pub mod os;
pub mod text;
