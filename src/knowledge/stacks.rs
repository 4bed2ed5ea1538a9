//! Which frames of a stack are the user's own.

use super::table::{mentions, starts_with_any, table};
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

pub fn is_framework(frame: &Frame) -> bool {
    if let Some(module) = &frame.module
        && starts_with_any(base_name(module), &STACKS.modules)
    {
        return true;
    }
    if let Some(function) = &frame.function
        && !is_python(frame)
        && is_framework_function(function)
    {
        return true;
    }
    match &frame.source {
        Some(source) => is_framework_path(&source.file) || STACKS.files.contains(&source.file),
        None => frame.function.is_none() || frame.module.as_deref().is_some_and(is_framework_path),
    }
}

fn is_python(frame: &Frame) -> bool {
    let in_python_file = frame
        .source
        .as_ref()
        .is_some_and(|source| source.file.ends_with(".py"));
    in_python_file && frame.module.is_none()
}

fn is_framework_function(name: &str) -> bool {
    starts_with_any(
        name.strip_prefix("void ").unwrap_or(name),
        &STACKS.functions,
    )
}

fn is_framework_path(path: &str) -> bool {
    if path.contains('\\') {
        return mentions(&path.replace('\\', "/"), &STACKS.paths);
    }
    mentions(path, &STACKS.paths)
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
