//! Turning the made-up file names of a notebook's stack frames into cells.

use crate::base::text;
use crate::base::text::regex;
use crate::launch::notebook::run::{NotebookFile, is_notebook};
use crate::model::{Finding, Frame, Source};
use crate::rundir;
use serde::Deserialize;
use std::path::Path;

/// ipykernel names a cell's file by this hash of its source.
const IPYKERNEL_SEED: u32 = 0xC70F_6907;
const LONGEST_CODE: usize = 160;

struct KnownCell {
    /// The notebook's file name.
    notebook: Option<String>,
    /// Among the code cells, from 1.
    number: u32,
    execution_count: Option<u32>,
    hash: u32,
    source: String,
}

/// A line that the kernel's extension wrote.
#[derive(Deserialize)]
struct NotedCell {
    file: String,
    number: u32,
    #[serde(default)]
    source: String,
}

/// How a frame's file name points to a cell.
#[derive(Clone, Copy, Debug, PartialEq)]
enum CellName {
    /// From our own runner.
    Number(u32),
    /// From IPython's tracebacks.
    ExecutionCount(u32),
    /// From ipykernel, as the sanitizer and Python's own tracebacks show it.
    Hash(u32),
}

impl CellName {
    fn parse(file: &str) -> Option<CellName> {
        let number = |pattern: &regex::Regex| pattern.captures(file)?[1].parse().ok();
        if let Some(cell) = number(regex!(r"\.ipynb#cell([0-9]+)$")) {
            return Some(CellName::Number(cell));
        }
        if let Some(count) = number(regex!(r"^(?:Cell In ?\[|<ipython-input-)([0-9]+)")) {
            return Some(CellName::ExecutionCount(count));
        }
        // The sanitizer may have stripped the folder. Colab has a spelling of its own.
        number(regex!(r"(?:^|/|ipython-input-)([0-9]+)\.py$")).map(CellName::Hash)
    }
}

#[derive(Default)]
pub struct KnownCells {
    cells: Vec<KnownCell>,
}

impl KnownCells {
    /// The cells of each notebook that `words` name, from the folder `cwd`.
    pub fn of_notebooks_in<W: AsRef<Path>>(words: &[W], cwd: &Path) -> KnownCells {
        let mut known = KnownCells::default();
        for word in words {
            let path = cwd.join(word);
            if is_notebook(&path)
                && let Ok(notebook) = NotebookFile::read(&path)
            {
                known.add_notebook(&rundir::name_of(&path), &notebook);
            }
        }
        known
    }

    fn add_notebook(&mut self, name: &str, notebook: &NotebookFile) {
        for (number, cell) in (1..).zip(notebook.code_cells()) {
            let source = cell.source();
            self.cells.push(KnownCell {
                notebook: Some(name.to_owned()),
                number,
                execution_count: cell.execution_count,
                hash: murmur2(source.as_bytes(), IPYKERNEL_SEED),
                source,
            });
        }
    }

    /// Adds the cells that cutriage's kernel has noted in a rank's folder. There, a cell's number is its count.
    pub fn add_session(&mut self, rank_folder: &Path) {
        let notes = rundir::read(&rank_folder.join(rundir::CELLS)).unwrap_or_default();
        let notes = String::from_utf8_lossy(&notes);
        // A later line about a cell has its source too, and the first match counts.
        let mut noted: Vec<NotedCell> = notes
            .lines()
            .rev()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        noted.sort_by_key(|cell| cell.source.is_empty());
        for cell in noted {
            if let Some(CellName::Hash(hash)) = CellName::parse(&cell.file) {
                self.cells.push(KnownCell {
                    notebook: None,
                    number: cell.number,
                    execution_count: Some(cell.number),
                    hash,
                    source: cell.source,
                });
            }
        }
    }

    /// Forgets the counts of the session that saved the notebooks, for a run that counts afresh from the top.
    pub fn count_from_the_top(&mut self) {
        let mut count = 0;
        for cell in &mut self.cells {
            cell.execution_count = None;
            // Jupyter does not run an empty cell.
            if !cell.source.trim().is_empty() {
                count += 1;
                cell.execution_count = Some(count);
            }
        }
    }

    /// Gives a finding that was launched from a cell that cell's number and line.
    pub fn place(&self, finding: &mut Finding) {
        let record = &mut finding.record;
        let mut sources: Vec<&mut Source> = Vec::new();
        if let Some(operation) = &mut finding.explanation.operation {
            sources.extend(&mut operation.source);
            sources.extend(&mut operation.forward_source);
        }
        sources.extend(sources_of(&mut record.host_stack));
        sources.extend(sources_of(&mut record.nearby_stack));
        // A Triton or Numba kernel may be written in a cell too.
        sources.extend(&mut record.source);
        sources.extend(sources_of(&mut record.device_stack));
        sources.extend(sources_of(finding.caller.as_mut_slice()));
        sources.extend(finding.sites.iter_mut().map(|site| &mut site.source));
        for source in sources {
            if let Some(line) = self.locate(source) {
                *source = line.source;
                if finding.cell.is_none() {
                    finding.cell = Some(line.cell);
                    finding.cell_code = line.code;
                }
            }
        }
    }

    fn locate(&self, source: &Source) -> Option<CellLine> {
        let name = CellName::parse(&source.file)?;
        let known = self.cells.iter().find(|cell| match name {
            CellName::Number(number) => cell.number == number,
            CellName::ExecutionCount(count) => cell.execution_count == Some(count),
            CellName::Hash(hash) => cell.hash == hash,
        });
        match (known, name) {
            (Some(cell), _) => Some(cell.line(source.line)),
            // The notebook itself is not on this machine.
            (None, CellName::Number(cell)) => Some(CellLine {
                cell,
                source: Source {
                    file: text::base_name(&source.file).replace("#cell", ", cell "),
                    line: source.line,
                },
                code: None,
            }),
            (None, _) => None,
        }
    }
}

fn sources_of(frames: &mut [Frame]) -> impl Iterator<Item = &mut Source> {
    frames.iter_mut().filter_map(|frame| frame.source.as_mut())
}

struct CellLine {
    cell: u32,
    /// As a reader would name it.
    source: Source,
    code: Option<String>,
}

impl KnownCell {
    /// Python numbers a cell's lines from the first that is not blank, and an editor from the top.
    fn line(&self, from_first_code: u32) -> CellLine {
        let blank = self
            .source
            .lines()
            .take_while(|line| line.trim().is_empty())
            .count();
        let line = from_first_code.saturating_add(blank as u32);
        let code = self.source.lines().nth(line.saturating_sub(1) as usize);
        let file = match &self.notebook {
            Some(notebook) => format!("{notebook}, cell {}", self.number),
            None => format!("cell {}", self.number),
        };
        CellLine {
            cell: self.number,
            source: Source { file, line },
            code: code
                .map(|code| text::clip(&text::printable(code.trim()), LONGEST_CODE).into_owned()),
        }
    }
}

/// MurmurHash2, in its 32-bit form.
fn murmur2(bytes: &[u8], seed: u32) -> u32 {
    const MULTIPLIER: u32 = 0x5BD1_E995;
    let mut hash = seed ^ bytes.len() as u32;
    for chunk in bytes.chunks(4) {
        let mut padded = [0; 4];
        padded[..chunk.len()].copy_from_slice(chunk);
        let mut word = u32::from_le_bytes(padded);
        if chunk.len() == 4 {
            word = word.wrapping_mul(MULTIPLIER);
            word = (word ^ (word >> 24)).wrapping_mul(MULTIPLIER);
            hash = hash.wrapping_mul(MULTIPLIER) ^ word;
        } else {
            hash = (hash ^ word).wrapping_mul(MULTIPLIER);
        }
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTEBOOK: &str = r#"{"cells": [
        {"cell_type": "markdown", "source": "A title"},
        {"cell_type": "code", "source": "x = 1", "execution_count": 4},
        {"cell_type": "code", "source": ["\n", "é = 2\n", "y = net(x)"], "execution_count": 9}]}"#;

    fn located(file: &str, line: u32) -> Option<String> {
        let mut known = KnownCells::default();
        known.add_notebook("gan.ipynb", &serde_json::from_str(NOTEBOOK).unwrap());
        let found = known.locate(&Source {
            file: file.into(),
            line,
        })?;
        Some(format!(
            "{} {}",
            found.source,
            found.code.unwrap_or_default()
        ))
    }

    #[test]
    fn every_spelling_of_a_cell_gives_its_number_and_its_line_as_an_editor_counts() {
        // The hash is the one that ipykernel gives this source.
        for file in [
            "/srv/gan.ipynb#cell2",
            "Cell In[9]",
            "<ipython-input-9-5f0c>",
            "/tmp/ipykernel_30481/3659558712.py",
            "3659558712.py",
        ] {
            assert_eq!(
                located(file, 2).unwrap(),
                "gan.ipynb, cell 2:3 y = net(x)",
                "{file}"
            );
        }
    }

    #[test]
    fn a_cell_that_was_edited_since_is_not_guessed_at() {
        assert_eq!(located("/tmp/ipykernel_30481/4215694046.py", 2), None);
        assert_eq!(located("Cell In[5]", 2), None);
    }
}
