//! The CUDA errors that mean a fault.

use super::table::table;
use crate::model::Kind;
use serde::Deserialize;
use std::sync::LazyLock;

table!(pub ERRORS: Errors = "errors.toml");

#[derive(Deserialize)]
pub struct Errors {
    after_cuda: Vec<String>,
    context: Vec<String>,
    pub error: Vec<CudaError>,
}

/// The phrases that show a line to be about a CUDA call.
pub static CUDA_CONTEXT: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut phrases = ERRORS.context.clone();
    for word in &ERRORS.after_cuda {
        let capitalised = word[..1].to_uppercase() + &word[1..];
        for cuda in ["CUDA", "Cuda", "cuda"] {
            phrases.push(format!("{cuda} {word}"));
            phrases.push(format!("{cuda} {capitalised}"));
        }
        phrases.push(format!("CUDA {}", word.to_uppercase()));
    }
    phrases
});

#[derive(Deserialize)]
pub struct CudaError {
    pub code: u32,
    old_code: Option<u32>,
    pub kind: Kind,
    pub names: Vec<String>,
    pub text: String,
    #[serde(default)]
    pub needs_context: bool,
    #[serde(default)]
    pub loosely: Vec<String>,
}

impl CudaError {
    pub fn by_code(code: u32) -> Option<&'static Self> {
        // The low old numbers have been given to other errors since.
        ERRORS.error.iter().find(|error| {
            error.code == code || (code > 50 && code < 80 && error.old_code == Some(code))
        })
    }

    pub fn called(name: &str) -> Option<&'static Self> {
        ERRORS
            .error
            .iter()
            .find(|error| error.names.iter().any(|known| known == name))
    }

    /// The error that `text` names or spells out.
    pub fn named_in(text: &str) -> Option<&'static Self> {
        let mut errors = ERRORS.error.iter();
        errors.find(|error| error.phrases().iter().any(|phrase| text.contains(phrase)))
    }

    /// Its names, and the runtime's description of it.
    pub fn phrases(&self) -> Vec<&str> {
        let mut phrases: Vec<&str> = self.names.iter().map(String::as_str).collect();
        phrases.push(&self.text);
        phrases
    }
}
