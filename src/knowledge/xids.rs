//! What the driver's Xid numbers mean.

use super::advice::{ADVICE, Suspect};
use super::table::table;
use crate::base::text::regex;
use crate::model::{Kind, Record};
use serde::Deserialize;

table!(XIDS: Xids = "xids.toml");

#[derive(Deserialize)]
struct Xids {
    kernel_engines: Vec<String>,
    desktop_programs: Vec<String>,
    xids: Vec<XidEntry>,
}

#[derive(Deserialize)]
struct XidEntry {
    numbers: Vec<u32>,
    #[serde(flatten)]
    xid: Xid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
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
    #[serde(default)]
    beyond_a_kernel: bool,
}

impl Xid {
    pub fn get(number: u32) -> Xid {
        match XIDS
            .xids
            .iter()
            .find(|entry| entry.numbers.contains(&number))
        {
            Some(entry) => entry.xid.clone(),
            None => Xid {
                meaning: "the driver reported an error".into(),
                suspect: Suspect::Unclear,
                role: XidRole::Effect,
                beyond_a_kernel: false,
            },
        }
    }

    /// What a record's Xid means there. Its line may have shown it to be minor, as `Nonfatal` does.
    pub fn of(record: &Record) -> Xid {
        let mut xid = Xid::get(record.xid.unwrap_or_default());
        if record.kind == Kind::ApiError {
            xid.suspect = Suspect::Unclear;
            xid.role = XidRole::Note;
        } else if xid.suspect == Suspect::Program
            && let Some(words) = record.details.first()
        {
            xid.suspect = suspect_in(words);
        }
        xid
    }

    /// What to do about a GPU that has had it, whichever program was running.
    pub fn advice(&self) -> &'static str {
        ADVICE.for_xid(self.suspect)
    }

    /// Whether it says something about the GPU itself, whichever program was running.
    pub fn is_about_the_gpu(&self) -> bool {
        matches!(
            self.suspect,
            Suspect::Hardware | Suspect::Recoverable | Suspect::Driver
        )
    }

    /// Whether no bug in a kernel can cause it, so that it casts doubt on the GPU's other faults.
    pub fn suspects_the_card(&self) -> bool {
        self.role != XidRole::Note && (self.suspect == Suspect::Hardware || self.beyond_a_kernel)
    }
}

/// Whom the driver's words point at, in an Xid that is usually a kernel's.
fn suspect_in(words: &str) -> Suspect {
    let engine = regex!(r"MMU Fault: ENGINE ([A-Z]+)").captures(words);
    if engine.is_some_and(|found| !XIDS.kernel_engines.iter().any(|name| *name == found[1])) {
        return Suspect::OtherEngine;
    }
    let process = regex!(r"name=([^,]+)").captures(words);
    if process.is_some_and(|found| XIDS.desktop_programs.iter().any(|name| *name == found[1])) {
        return Suspect::Desktop;
    }
    Suspect::Program
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_has_two_entries() {
        let mut seen = std::collections::HashSet::new();
        for number in XIDS.xids.iter().flat_map(|entry| &entry.numbers) {
            assert!(seen.insert(number), "{number}");
        }
    }

    #[test]
    fn what_the_catalogue_ignores_is_only_a_note() {
        for number in [63, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160, 161] {
            assert_eq!(Xid::get(number).role, XidRole::Note, "{number}");
        }
    }

    #[test]
    fn what_the_catalogue_resets_the_gpu_for_is_about_the_gpu() {
        for number in [
            46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158,
        ] {
            let xid = Xid::get(number);
            assert!(
                xid.is_about_the_gpu() && xid.role == XidRole::Cause,
                "{number}"
            );
        }
    }
}
