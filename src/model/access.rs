//! A memory access: its direction, its address and the thread that made it.

use super::json_strings::marks;
use crate::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
    Atomic,
}

impl Access {
    pub fn parse(word: &str) -> Option<Self> {
        match word.trim().to_ascii_lowercase().as_str() {
            "read" => Some(Access::Read),
            "write" => Some(Access::Write),
            "atomic" => Some(Access::Atomic),
            _ => None,
        }
    }

    pub fn word(access: Option<Self>) -> &'static str {
        match access {
            Some(Access::Read) => "read",
            Some(Access::Write) => "write",
            Some(Access::Atomic) => "atomic",
            None => "access",
        }
    }
}

/// A lower-case hex string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Address(pub u64);

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        text::number(text).map(Address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        marks::verbatim(&self.to_string(), to)
    }
}

impl TryFrom<String> for Address {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        Address::parse(&text).ok_or_else(|| format!("`{text}` is not an address"))
    }
}

/// x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dim3(pub [u32; 3]);

impl Dim3 {
    /// Reads `1,2,3`, with or without brackets and spaces.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text
            .trim_matches(['(', ')', '[', ']', ' '])
            .split(',')
            .map(|part| part.trim().parse().ok());
        Some(Dim3([parts.next()??, parts.next()??, parts.next()??]))
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({},{},{})", self.0[0], self.0[1], self.0[2])
    }
}

/// The allocation nearest to a bad address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub base: Address,
    pub size: u64,
}
