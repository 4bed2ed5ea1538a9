//! A bug ticket: Markdown, HTML and a bundle of the evidence, all safe to post in public.

mod attachments;
mod bundle;
pub mod command;
pub mod evidence;
mod excerpt;
mod markdown;
mod packages;
mod private_words;
mod write;
