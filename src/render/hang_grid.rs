//! A hang's groups on the rank grid of the HTML page.

use super::facts::{self, FrameRun, HangStanding};
use super::view::View;
use crate::report::Report;
use std::collections::BTreeMap;

/// Ordinary groups take these colours in turn. Each group also has a letter, so colour is never the only sign.
const ORDINARY_CLASSES: [&str; 4] = ["place-1", "place-2", "place-3", "place-4"];
const MOST_CELLS: usize = 16_384;
const MOST_STACKS: usize = 26;

pub struct HangGrid<'a> {
    pub word: &'static str,
    pub sentence: String,
    pub groups: Vec<GridGroup<'a>>,
    /// Each row starts at a round number, so that a cell can be found by counting.
    pub rows: Vec<Vec<GridCell>>,
    pub is_dense: bool,
}

pub struct GridGroup<'a> {
    pub class: &'static str,
    pub letter: char,
    pub label: String,
    pub value: String,
    pub stack: Vec<FrameRun<'a>>,
}

#[derive(Clone)]
pub struct GridCell {
    pub rank: u32,
    pub class: &'static str,
    pub letter: char,
}

impl HangGrid<'_> {
    pub fn of(report: &Report) -> Option<HangGrid<'_>> {
        let facts = facts::hang_facts(report, View::EVERYTHING)?;
        let mut groups = Vec::new();
        let mut cells = BTreeMap::new();
        let mut ordinary = ORDINARY_CLASSES.iter().cycle();
        let mut letters = 'A'..='Z';
        for row in facts.rows {
            let class = match row.standing {
                HangStanding::Suspect => "fault",
                HangStanding::OddOneOut => "stopped",
                HangStanding::Unknown => "skipped",
                HangStanding::Ordinary => ordinary.next()?,
            };
            let letter = letters.next().unwrap_or('+');
            for rank in row.ranks {
                cells.insert(
                    rank,
                    GridCell {
                        rank,
                        class,
                        letter,
                    },
                );
            }
            let stack = if groups.len() < MOST_STACKS {
                row.stack
            } else {
                &[]
            };
            groups.push(GridGroup {
                class,
                letter,
                label: row.label,
                value: row.value,
                stack: facts::host_stack_runs(stack),
            });
        }
        let cells: Vec<GridCell> = cells.into_values().take(MOST_CELLS).collect();
        let is_dense = cells.len() > 256;
        let mut rows = Vec::new();
        if cells.len() > 1 {
            rows.extend(
                cells
                    .chunks(if is_dense { 64 } else { 16 })
                    .map(<[GridCell]>::to_vec),
            );
        }
        Some(HangGrid {
            word: facts.word,
            sentence: facts.sentence,
            groups,
            rows,
            is_dense,
        })
    }
}
