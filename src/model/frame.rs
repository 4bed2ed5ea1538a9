//! Places in a program: source lines and stack frames.

use super::json_strings::marks;
use super::symbol;
use crate::base::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

impl Source {
    /// Reads `path:line`.
    pub fn parse(text: &str) -> Option<Self> {
        let (file, line) = text.trim().rsplit_once(':')?;
        if file.is_empty() {
            return None;
        }
        Some(Source {
            file: file.to_owned(),
            line: line.parse().ok()?,
        })
    }

    /// One tool gives whole paths and another only file names, so the folders are not compared.
    pub fn is_same_line(&self, other: &Source) -> bool {
        self.line == other.line && text::base_name(&self.file) == text::base_name(&other.file)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    #[serde(serialize_with = "marks::identifier")]
    pub function: Option<String>,
    pub source: Option<Source>,
    pub module: Option<String>,
    /// Its place in the code, where there is no source line. It changes with every build.
    #[serde(skip)]
    pub offset: Option<u32>,
}

impl Frame {
    pub fn new(function: &str, source: Option<Source>) -> Self {
        let function = match function.trim() {
            "" | "?" | "??" | "..." => None,
            name => Some(name.to_owned()),
        };
        Frame {
            function,
            source,
            ..Frame::default()
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let function = self.function.as_deref().map(symbol::short);
        match (&self.source, function, &self.module) {
            (Some(source), Some(function), _) => write!(f, "{source} in {function}"),
            (Some(source), None, _) => write!(f, "{source}"),
            (None, Some(function), Some(module)) => {
                write!(f, "{function} ({})", text::base_name(module))
            }
            (None, Some(function), None) => f.write_str(&function),
            (None, None, module) => write!(
                f,
                "? ({})",
                module.as_deref().map_or("unknown", text::base_name)
            ),
        }
    }
}
