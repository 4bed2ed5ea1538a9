//! A bug ticket: Markdown, HTML and a bundle of the evidence, all safe to post in public.

mod bundle;
mod evidence;
mod markdown;
mod survey;
mod trim;
mod write;

pub use bundle::CoreDumps;
pub use write::{BUNDLE, HTML, MARKDOWN, SourceCode, Ticket, TicketRequest, write};
