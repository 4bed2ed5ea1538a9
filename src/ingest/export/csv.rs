//! CSV exports, in which one column has what was printed.

use super::entry::{FIELDS, LogEntry, is_one_of, is_time};
use crate::ingest::log;
use csv_core::ReadFieldResult;
use serde_json::{Map, Value};

/// A spreadsheet may have a title above its columns' names.
const MOST_LINES_ABOVE_HEADER: usize = 8;

pub struct CsvLayout {
    separator: u8,
    columns: Vec<String>,
    lines_above: usize,
}

/// Whether a file's name says that it is a table.
pub fn is_named_as_table(name: &str) -> bool {
    let name = crate::base::text::base_name(name).to_ascii_lowercase();
    let mut endings = name.split('.').skip(1);
    endings.any(|ending| ending == "csv" || ending == "tsv")
}

impl CsvLayout {
    /// It takes a column of messages, and either a first row with a time or the file's name, to tell a table from a log.
    pub fn of(name: &str, head: &str) -> Option<CsvLayout> {
        let lines = head.split_inclusive(['\n', '\r']);
        // Each line may have two characters at its end.
        for (lines_above, line) in lines.enumerate().take(2 * MOST_LINES_ABOVE_HEADER) {
            for separator in [b',', b';', b'\t'] {
                if !line.contains(char::from(separator)) && !is_named_as_table(name) {
                    continue;
                }
                let columns = CsvRows::new(line, separator).next().unwrap_or_default();
                let has = |names| columns.iter().any(|column| is_one_of(column, names));
                if !has(&FIELDS.messages) {
                    continue;
                }
                let layout = CsvLayout {
                    separator,
                    columns,
                    lines_above,
                };
                if is_named_as_table(name) || layout.opens_with_a_row(head) {
                    return Some(layout);
                }
            }
        }
        None
    }

    /// What stands above the columns' names, and the rows below them.
    fn title_and_rows<'a>(&self, text: &'a str) -> (&'a str, CsvRows<'a>) {
        let above = text.split_inclusive(['\n', '\r']).take(self.lines_above);
        let (title, table) = text.split_at(above.map(str::len).sum());
        let mut rows = CsvRows::new(table, self.separator);
        rows.next();
        (title, rows)
    }

    fn opens_with_a_row(&self, head: &str) -> bool {
        let cells = self.title_and_rows(head).1.next().unwrap_or_default();
        cells.len() >= self.columns.len() && self.has_time(&cells)
    }

    fn has_time(&self, cells: &[String]) -> bool {
        let mut named = self.columns.iter().zip(cells);
        named.any(|(column, cell)| is_one_of(column, &FIELDS.times) && is_time(cell))
    }

    pub fn entries(&self, text: &str) -> Vec<LogEntry> {
        let (title, mut rows) = self.title_and_rows(text);
        let mut entries: Vec<LogEntry> = title.lines().map(LogEntry::of_text).collect();
        let mut unread = rows.rest;
        while let Some(cells) = rows.next() {
            let written = String::from_utf8_lossy(&unread[..unread.len() - rows.rest.len()]);
            unread = rows.rest;
            if self.is_row(&cells) {
                entries.extend(self.entry(cells));
            } else {
                entries.push(LogEntry::of_text(written.trim_matches(['\r', '\n'])));
            }
        }
        entries
    }

    /// A log may print a table, and go on as plain text. That has other words where the times were.
    fn is_row(&self, cells: &[String]) -> bool {
        let time_at = (self.columns.iter()).position(|column| is_one_of(column, &FIELDS.times));
        let lacks_time = |at: usize| cells.get(at).is_none_or(|cell| !cell.is_empty());
        self.has_time(cells) || !time_at.is_some_and(lacks_time)
    }

    fn entry(&self, mut cells: Vec<String>) -> Option<LogEntry> {
        let separator = char::from(self.separator).to_string();
        // A last column that nobody quoted has been cut at its own commas.
        if cells.len() > self.columns.len() {
            let last = cells.split_off(self.columns.len() - 1);
            cells.push(last.join(&separator));
        }
        let mut fields = Map::new();
        let mut other_cells = Vec::new();
        for (column, cell) in self.columns.iter().zip(cells) {
            if !is_one_of(column, &FIELDS.messages) && !is_one_of(column, &FIELDS.errors) {
                other_cells.push(cell.clone());
            }
            if !cell.is_empty() {
                fields.insert(column.clone(), Value::String(cell));
            }
        }
        if fields.is_empty() {
            return None;
        }
        let mut entry = LogEntry::of(&fields).unwrap_or_default();
        // An error counts in whichever column it stands.
        for cell in other_cells {
            if log::is_error_line(cell.as_bytes()) && !log::is_error_line(entry.text.as_bytes()) {
                entry.text = format!("{}\n{cell}", entry.text);
            }
        }
        Some(entry)
    }
}

struct CsvRows<'a> {
    parser: csv_core::Reader,
    rest: &'a [u8],
}

impl CsvRows<'_> {
    fn new(text: &str, separator: u8) -> CsvRows<'_> {
        CsvRows {
            parser: csv_core::ReaderBuilder::new().delimiter(separator).build(),
            rest: text.as_bytes(),
        }
    }
}

impl Iterator for CsvRows<'_> {
    type Item = Vec<String>;

    fn next(&mut self) -> Option<Vec<String>> {
        let mut cells = Vec::new();
        let mut cell = Vec::new();
        let mut piece = [0; 1024];
        loop {
            let (outcome, read, written) = self.parser.read_field(self.rest, &mut piece);
            self.rest = &self.rest[read..];
            cell.extend_from_slice(&piece[..written]);
            match outcome {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::Field { record_end } => {
                    cells.push(String::from_utf8_lossy(&cell).into_owned());
                    cell.clear();
                    if record_end {
                        return Some(cells);
                    }
                }
                ReadFieldResult::End => return None,
            }
        }
    }
}
