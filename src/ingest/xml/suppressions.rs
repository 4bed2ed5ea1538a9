//! NVIDIA's suppression files: sanitizer XML, edited by hand into patterns.

use super::reader::{direction, frames, race_sides};
use super::stream::{Node, TreeStream, XmlProgress};
use crate::ingest::input::{Content, Input};
use crate::model::{FramePattern, NvidiaRule, Suppression};
use crate::rundir;
use anyhow::{Context, Result, bail};
use std::path::Path;

fn pattern(frame: Node) -> FramePattern {
    FramePattern {
        function: frame.field(&["func"]),
        path: frame.field(&["path"]),
        module: frame.field(&["module"]),
        line: frame.number(&["line"]),
    }
}

fn rule(record: Node) -> Option<NvidiaRule> {
    let what = record.child("what").unwrap_or(record);
    let side = |side: Node| {
        (
            direction(side),
            side.child("where").map(pattern).unwrap_or_default(),
        )
    };
    Some(NvidiaRule {
        kind: record.field(&["kind"])?,
        text: what.field(&["text"]),
        api: what.field(&["api"]),
        error: what.field(&["error"]),
        result: what.number(&["result"]),
        size: what.number(&["size", "accessSize"]),
        address: what.number(&["address", "accessAddress"]),
        at: record.child("where").map(pattern),
        race: race_sides(what).map(side).collect(),
        device_stack: frames(record, "deviceStack").map(pattern).collect(),
        host_stack: frames(record, "hostStack").map(pattern).collect(),
    })
}

pub fn read_suppressions(path: &Path) -> Result<Vec<Suppression>> {
    let name = rundir::shown(path);
    let file = std::fs::File::open(path)
        .with_context(|| format!("cannot read the suppression file {name}"))?;
    let input = Input::new(&name, Box::new(file))?;
    if input.content != Content::Xml {
        bail!(
            "{name} is not a sanitizer suppression file: it has no <ComputeSanitizerOutput>. Rules in TOML go in cutriage.toml"
        );
    }
    let mut trees = TreeStream::new(input.reader);
    let mut rules = Vec::new();
    while let Some(record) = trees.next_tree() {
        let reason = format!("record {} of {name}", rules.len() + 1);
        let nvidia = rule(record).with_context(|| {
            format!("{reason} has no <kind>. Add the kind of report that it is to match")
        })?;
        rules.push(Suppression {
            reason,
            nvidia: Some(nvidia),
            ..Suppression::default()
        });
    }
    if let XmlProgress::Damaged(cause) = trees.progress {
        bail!(
            "{name} is not well-formed XML near record {}: {cause}. Mend it, or leave it out",
            rules.len().max(1)
        );
    }
    Ok(rules)
}
