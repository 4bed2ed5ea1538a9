//! Whom an Xid points at.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suspect {
    Program,
    Hardware,
    /// The hardware, but the GPU has contained the damage.
    Recoverable,
    Driver,
    Unclear,
}
