//! What the driver's Xid numbers mean.

use super::table::table;
use serde::Deserialize;
use std::collections::BTreeMap;

table!(XIDS: Xids = "xids.toml");

#[derive(Deserialize)]
struct Xids {
    advice: BTreeMap<Suspect, String>,
    xid: BTreeMap<String, Xid>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suspect {
    Program,
    Hardware,
    Recoverable,
    Driver,
    Unclear,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XidRole {
    Cause,
    Effect,
    Note,
}

#[derive(Clone, Deserialize)]
pub struct Xid {
    pub meaning: String,
    pub suspect: Suspect,
    pub role: XidRole,
}

impl Xid {
    pub fn get(number: u32) -> Xid {
        let unknown = || Xid {
            meaning: "the driver reported an error".into(),
            suspect: Suspect::Unclear,
            role: XidRole::Effect,
        };
        XIDS.xid
            .get(&number.to_string())
            .cloned()
            .unwrap_or_else(unknown)
    }

    pub fn advice(&self) -> &'static str {
        XIDS.advice.get(&self.suspect).map_or("", String::as_str)
    }

    /// Whether it says something about the GPU itself, whichever program was running.
    pub fn is_about_the_gpu(&self) -> bool {
        matches!(
            self.suspect,
            Suspect::Hardware | Suspect::Recoverable | Suspect::Driver
        )
    }
}
