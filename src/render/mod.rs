//! A file for each output format. All of them say the same things, from `facts`, and none decides anything.

pub mod facts;
mod format;
mod html;
mod junit;
pub mod markdown;
mod sarif;
pub mod terminal;
mod timeline;
mod view;

pub use format::{Format, cleaned, hang_as_text, published, render, without_secrets};
pub use html::{Quotation, render_for_ticket};
pub use view::View;
