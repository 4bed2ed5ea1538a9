//! Which frames of a stack are the user's own.

use super::table::{mentions, starts_with_any, table};
use crate::base::text::{base_name, regex};
use crate::model::{Frame, symbol};
use serde::Deserialize;

table!(STACKS: Stacks = "stacks.toml");

#[derive(Deserialize)]
struct Stacks {
    paths: Vec<String>,
    modules: Vec<String>,
    functions: Vec<String>,
    files: Vec<String>,
    cuda_itself: Vec<String>,
    pytorch: Vec<String>,
    runtimes: Vec<String>,
    runtime_functions: Vec<String>,
    ours: Vec<String>,
}

/// Whether a path, or a line with one, is that of the Python that cutriage loads into a job.
pub fn is_cutriages_own(path: &str) -> bool {
    mentions(path, &STACKS.ours)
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

/// The innermost frame that passes `test`, preferring one that has a line.
fn innermost(stack: &[Frame], test: impl Fn(&Frame) -> bool) -> Option<&Frame> {
    let with_line = stack
        .iter()
        .find(|frame| frame.source.is_some() && test(frame));
    with_line.or_else(|| stack.iter().find(|frame| test(frame)))
}

/// The user's innermost frame.
pub fn users_frame(stack: &[Frame]) -> Option<&Frame> {
    innermost(stack, |frame| !is_framework(frame))
}

/// The frame to show as the user's. Ids are made from `users_frame`, so what is learnt of other runtimes goes here.
pub fn caller_in(stack: &[Frame]) -> Option<&Frame> {
    innermost(stack, is_users_own)
}

pub fn is_users_own(frame: &Frame) -> bool {
    let file = frame.source.as_ref().map_or("", |source| &source.file);
    let file = &file.replace('\\', "/");
    let module = frame.module.as_deref().unwrap_or_default();
    let function = frame.function.as_deref().unwrap_or_default();
    !is_framework(frame)
        && !is_inductors(frame)
        && !starts_with_any(function, &STACKS.runtime_functions)
        && !mentions(file, &STACKS.runtimes)
        && !mentions(module, &STACKS.runtimes)
}

/// Whether the user's own code made the CUDA call at the top of `stack`, with no library between them.
pub fn user_made_the_call(stack: &[Frame]) -> bool {
    let Some(caller) = stack.iter().find(|frame| !is_inside_cuda(frame)) else {
        return false;
    };
    // A program without symbols is known by its file alone.
    is_users_own(&Frame {
        function: Some(caller.function.clone().unwrap_or_default()),
        ..caller.clone()
    })
}

fn is_inside_cuda(frame: &Frame) -> bool {
    let function = frame.function.as_deref().map(symbol::base);
    let names = [
        frame.module.as_deref().map(base_name),
        frame.function.as_deref(),
        function.as_deref(),
        frame.source.as_ref().map(|source| base_name(&source.file)),
    ];
    let mut names = names.into_iter().flatten();
    *frame == Frame::default() || names.any(|name| starts_with_any(name, &STACKS.cuda_itself))
}

/// Whether Inductor generated this code: a kernel's launcher, or a file in a cache folder of any name.
pub fn is_inductors(frame: &Frame) -> bool {
    let Some(source) = &frame.source else {
        return false;
    };
    let is_launcher = source.file == "<string>" && frame.function.as_deref() == Some("launcher");
    is_launcher || regex!(r"^c[a-z0-9]{40,}\.py$").is_match(base_name(&source.file))
}

/// Whether this is Python code that is neither PyTorch's nor the standard library's.
pub fn is_outside_pytorch(frame: &Frame) -> bool {
    let Some(source) = frame.source.as_ref() else {
        return false;
    };
    let path = source.file.replace('\\', "/");
    let is_installed = path.contains("-packages/");
    is_python(frame)
        && !is_inductors(frame)
        && !mentions(&path, &STACKS.pytorch)
        && (is_installed || !is_framework(frame))
}
