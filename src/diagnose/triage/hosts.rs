//! Naming the machines whose GPU or driver failed. A script may shut them out, so each needs evidence of its own.

use super::unit::{Unit, UnitSource};
use crate::ingest::{SeenSymptom, limits};
use crate::model::{NoteCode, Origin, Record};
use indexmap::IndexSet;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct FailingHosts {
    named: IndexSet<String>,
    /// Ranks of a log, whose machines the launcher may name further down.
    ranks: IndexSet<u32>,
}

impl FailingHosts {
    pub fn note_record(&mut self, record: &Record, unit: &Unit) {
        if !record.is_the_machines_fault() {
            return;
        }
        if let Some(host) = &record.logged_by
            && unit.source == UnitSource::LooseFile
        {
            self.add(host);
        } else {
            self.note(unit, record.origin, record.rank.as_slice());
        }
    }

    pub fn note_symptom(&mut self, seen: &SeenSymptom, unit: &Unit) {
        if seen.symptom.code == NoteCode::GpuLost {
            self.note(unit, Origin::ProgramOutput, &seen.lines.ranks);
        }
    }

    fn note(&mut self, unit: &Unit, origin: Origin, ranks: &[u32]) {
        let may_be_anothers = origin == Origin::ProgramOutput && unit.relays_other_machines;
        match unit.source {
            UnitSource::RankFolder if !may_be_anothers => {
                if let Some(host) = unit.node.as_ref().or(unit.host.as_ref()) {
                    self.add(host);
                }
            }
            UnitSource::LooseFile if self.ranks.len() < limits::WRITERS => self.ranks.extend(ranks),
            _ => {}
        }
    }

    fn add(&mut self, host: &str) {
        if self.named.len() < limits::WRITERS {
            self.named.insert(host.to_owned());
        }
    }

    pub fn into_list(mut self, hosts_of_ranks: &BTreeMap<u32, String>) -> Vec<String> {
        let of_ranks = self
            .ranks
            .iter()
            .filter_map(|rank| hosts_of_ranks.get(rank));
        self.named.extend(of_ranks.cloned());
        self.named.into_iter().collect()
    }
}
