//! Sorting loose files into units: a file by itself, or an XML file with its text log.

use super::file::LooseFile;
use crate::ingest::Content;

/// Its files, by their places in the list of all.
#[derive(Clone, Copy)]
pub struct LooseUnit {
    pub file: usize,
    /// The XML that the sanitizer wrote beside `file`.
    pub xml: Option<usize>,
}

/// The units in the order of their files, but with dumps last, when any Xid that gives their page has been read.
pub fn units_of(files: &[LooseFile]) -> Vec<LooseUnit> {
    let mut units = pairs(files);
    let mut is_paired = vec![false; files.len()];
    for unit in &units {
        is_paired[unit.file] = true;
        if let Some(xml) = unit.xml {
            is_paired[xml] = true;
        }
    }
    for (file, is_paired) in is_paired.into_iter().enumerate() {
        if !is_paired {
            units.push(LooseUnit { file, xml: None });
        }
    }
    units.sort_by_key(|unit| (files[unit.file].content == Content::CoreDump, unit.file));
    units
}

/// The files of one content, by path, so that the order of the arguments makes no difference.
fn sorted(files: &[LooseFile], content: Content) -> Vec<usize> {
    let mut found: Vec<usize> = (0..files.len())
        .filter(|at| files[*at].content == content)
        .collect();
    found.sort_by_key(|at| &files[*at].path);
    found
}

/// Each XML file with the text log of the same name or, where that leaves equally many of each, the next in order.
fn pairs(files: &[LooseFile]) -> Vec<LooseUnit> {
    let mut logs = sorted(files, Content::SanitizerLog);
    let mut pairs = Vec::new();
    let mut unpaired = Vec::new();
    for xml in sorted(files, Content::Xml) {
        let stem = files[xml].path.with_extension("");
        match logs
            .iter()
            .position(|log| files[*log].path.with_extension("") == stem)
        {
            Some(at) => pairs.push(LooseUnit {
                file: logs.remove(at),
                xml: Some(xml),
            }),
            None => unpaired.push(xml),
        }
    }
    if unpaired.len() != logs.len() {
        return pairs;
    }
    for (xml, log) in unpaired.into_iter().zip(logs) {
        let are_other_ranks = match (files[xml].likely_rank(), files[log].likely_rank()) {
            (Some(one), Some(other)) => one != other,
            _ => false,
        };
        if !are_other_ranks {
            pairs.push(LooseUnit {
                file: log,
                xml: Some(xml),
            });
        }
    }
    pairs
}
