//! Telling an export by its start, and giving its messages as a log, oldest first.

use super::csv::{CsvLayout, is_named_as_table};
use super::entry::{LogEntry, is_newest_first};
use super::json::JsonEntries;
use crate::base::text::quote;
use crate::ingest::decorations::with_plain_spaces;
use crate::ingest::peeked::{DelayedError, Peeked};
use crate::ingest::{limits, log};
use anyhow::{Result, bail};
use indexmap::IndexSet;
use std::io;
use std::io::{BufRead, BufReader, Cursor, Read};

/// This much of a table with no column of messages is searched for an error. Most such tables are only metrics.
const SEARCHED_TABLE: u64 = 8 << 20;

pub enum ExportFormat {
    /// The only one that is read as it comes, and so has no limit on its size.
    JsonLines,
    JsonLinesNewestFirst,
    JsonDocument,
    Csv(CsvLayout),
    CsvWithoutMessages,
}

impl ExportFormat {
    pub fn of(name: &str, head: &str) -> Option<ExportFormat> {
        if head.contains('"') {
            let lines = JsonEntries::of_lines(head);
            if lines.are_mostly_messages() {
                return Some(if is_newest_first(&lines.entries) {
                    ExportFormat::JsonLinesNewestFirst
                } else {
                    ExportFormat::JsonLines
                });
            }
        }
        if let Some(layout) = CsvLayout::of(name, head) {
            return Some(ExportFormat::Csv(layout));
        }
        if is_named_as_table(name) {
            return Some(ExportFormat::CsvWithoutMessages);
        }
        // The command that made it, or a Markdown fence, may stand above.
        let mut first_lines = head.lines().filter(|line| !line.trim().is_empty()).take(3);
        let opens_document = first_lines.any(|line| line.trim_start().starts_with(['[', '{']));
        if opens_document && JsonEntries::of_document(head).are_mostly_messages() {
            return Some(ExportFormat::JsonDocument);
        }
        None
    }
}

pub fn text_of(
    name: &str,
    format: ExportFormat,
    input: Box<dyn Read + Send>,
) -> Result<Box<dyn Read + Send>> {
    match format {
        ExportFormat::JsonLines => Ok(Box::new(MessagesOfLines {
            input: BufReader::new(input),
            ready: Cursor::default(),
        })),
        ExportFormat::JsonLinesNewestFirst => {
            let whole = WholeExport::read(name, input)?;
            let lines = JsonEntries::of_lines(&whole.text);
            Ok(as_log(lines.entries, whole.failure))
        }
        ExportFormat::JsonDocument => {
            let whole = WholeExport::read(name, input)?;
            let document = JsonEntries::of_document(&whole.text);
            let cut = document
                .is_cut
                .then(|| io::Error::other("its JSON stops in the middle"));
            Ok(as_log(document.entries, whole.failure.or(cut)))
        }
        ExportFormat::Csv(layout) => {
            let whole = WholeExport::read(name, input)?;
            Ok(as_log(layout.entries(&whole.text), whole.failure))
        }
        ExportFormat::CsvWithoutMessages => {
            let table = Peeked::new(input, SEARCHED_TABLE);
            if log::is_error_line(&table.head) {
                bail!(
                    "{name} is a table, and none of its columns is called `message`. Give that name to the one with the job's output \
                     or, if this is a plain log, pipe it in: `cutriage report - <{}`",
                    quote(name)
                );
            }
            Ok(table.reader)
        }
    }
}

struct WholeExport {
    text: String,
    /// Why it could not be read to its end.
    failure: Option<io::Error>,
}

impl WholeExport {
    fn read(name: &str, input: impl Read) -> Result<WholeExport> {
        let mut bytes = Vec::new();
        let failure = input.take(limits::JSON + 1).read_to_end(&mut bytes).err();
        if bytes.len() as u64 > limits::JSON {
            bail!(
                "{name} is past the limit of 256 MiB for an export. Export a shorter time, or plain text, or JSON lines with the oldest first"
            );
        }
        let text = with_plain_spaces(&bytes);
        Ok(WholeExport { text, failure })
    }
}

fn as_log(mut entries: Vec<LogEntry>, failure: Option<io::Error>) -> Box<dyn Read + Send> {
    if is_newest_first(&entries) {
        entries.reverse();
    }
    let sources: IndexSet<&String> = entries.iter().flat_map(|entry| &entry.source).collect();
    let mut text = String::new();
    for entry in &entries {
        let source = entry.source.as_ref();
        text += &match source.and_then(|source| sources.get_index_of(source)) {
            // As `kubectl logs --prefix` marks them. A number gives no name away.
            Some(number) if sources.len() > 1 => entry.lines_behind(&format!("[pod/{number}] ")),
            _ => entry.lines_behind(""),
        };
    }
    Box::new(Cursor::new(text).chain(DelayedError(failure)))
}

struct MessagesOfLines {
    input: BufReader<Box<dyn Read + Send>>,
    ready: Cursor<String>,
}

impl Read for MessagesOfLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.fill_buf()?.is_empty() {
            let mut bytes = Vec::new();
            let mut limited = self.input.by_ref().take(limits::JSON);
            limited.read_until(b'\n', &mut bytes)?;
            let line = with_plain_spaces(&bytes);
            let message = log::json_entry(&line).map(|entry| entry.lines_behind(""));
            self.ready = Cursor::new(message.unwrap_or(line));
        }
        self.ready.read(buffer)
    }
}
