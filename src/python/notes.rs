//! What the hook has noted in a rank's folder: a line of `PID<tab>EVENT<tab>DETAIL` for each event.

use crate::rundir;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    /// The process has joined a running cluster, which the detail names.
    JoinedCluster,
    Other,
}

#[derive(Debug, PartialEq)]
pub struct HookNote {
    pub event: HookEvent,
    pub detail: String,
}

pub fn read(rank_folder: &Path) -> Vec<HookNote> {
    let bytes = std::fs::read(rank_folder.join(rundir::PYTHON_NOTES)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<HookNote> {
    let mut fields = line.splitn(3, '\t');
    let _pid = fields.next()?;
    let event = match fields.next()? {
        "joined" => HookEvent::JoinedCluster,
        _ => HookEvent::Other,
    };
    let detail = fields.next()?.to_owned();
    Some(HookNote { event, detail })
}
