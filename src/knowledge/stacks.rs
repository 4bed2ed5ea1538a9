//! Which frames of a stack are the user's own.

use super::{mentions, table};
use crate::model::Frame;
use crate::text::base_name;
use serde::Deserialize;

table!(STACKS: Stacks = "stacks.toml");

#[derive(Deserialize)]
struct Stacks {
    paths: Vec<String>,
    modules: Vec<String>,
    functions: Vec<String>,
    files: Vec<String>,
    advice: Vec<StackAdvice>,
}

#[derive(Deserialize)]
struct StackAdvice {
    words: Vec<String>,
    text: String,
}

fn starts_with_any(text: &str, starts: &[String]) -> bool {
    starts.iter().any(|start| text.starts_with(start.as_str()))
}

pub fn is_framework(frame: &Frame) -> bool {
    let foreign_path = |path: &str| {
        mentions(path, &STACKS.paths)
            || (path.contains('\\') && mentions(&path.replace('\\', "/"), &STACKS.paths))
    };
    let native = frame.module.is_some()
        || frame
            .source
            .as_ref()
            .is_none_or(|source| !source.file.ends_with(".py"));
    let foreign_function = |name: &str| {
        starts_with_any(
            name.strip_prefix("void ").unwrap_or(name),
            &STACKS.functions,
        )
    };
    frame
        .module
        .as_deref()
        .is_some_and(|module| starts_with_any(base_name(module), &STACKS.modules))
        || (native && frame.function.as_deref().is_some_and(foreign_function))
        || match &frame.source {
            Some(source) => foreign_path(&source.file) || STACKS.files.contains(&source.file),
            None => frame.function.is_none() || frame.module.as_deref().is_some_and(foreign_path),
        }
}

/// The user's innermost frame, preferring one that has a line.
pub fn users_frame(stack: &[Frame]) -> Option<&Frame> {
    let with_line = stack
        .iter()
        .find(|frame| frame.source.is_some() && !is_framework(frame));
    with_line.or_else(|| stack.iter().find(|frame| !is_framework(frame)))
}

/// Advice that the libraries named in `text` call for.
pub fn library_advice(text: &str) -> impl Iterator<Item = String> {
    let text = text.to_lowercase();
    STACKS
        .advice
        .iter()
        .filter(move |advice| mentions(&text, &advice.words))
        .map(|advice| advice.text.clone())
}
