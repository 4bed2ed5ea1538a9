//! The CUDA errors that mean a fault.

use super::table::{mentions, table};
use crate::model::Kind;
use serde::Deserialize;

table!(pub ERRORS: Errors = "errors.toml");

#[derive(Deserialize)]
pub struct Errors {
    pub error: Vec<CudaError>,
}

#[derive(Deserialize)]
pub struct CudaError {
    pub code: u32,
    old_code: Option<u32>,
    pub kind: Kind,
    pub names: Vec<String>,
    pub text: String,
    #[serde(default)]
    pub needs_context: bool,
    pub advice: Option<String>,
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

    /// Its names, and the runtime's description of it.
    pub fn phrases(&self) -> impl Iterator<Item = &str> {
        let mut phrases: Vec<&str> = self.names.iter().map(String::as_str).collect();
        phrases.push(&self.text);
        phrases.into_iter()
    }

    /// The error that `text` names or spells out.
    pub fn named_in(text: &str) -> Option<&'static Self> {
        ERRORS
            .error
            .iter()
            .find(|error| text.contains(&error.text) || mentions(text, &error.names))
    }
}
