//! The sanitizer's XML. Few of its element names have been seen in real files, so it is read leniently.

mod reader;
mod stream;
mod suppressions;

pub use reader::XmlReader;
pub use suppressions::read_suppressions;
