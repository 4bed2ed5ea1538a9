//! Opening an input: unpacking it, decoding it, and telling by its content what it is.

use super::compression::{Compression, ExpansionLimit};
use super::decorations::{with_plain_spaces, without_decorations};
use super::export::ExportFormat;
use super::facts::Records;
use super::join::XmlThenLog;
use super::log::LogReader;
use super::peeked::Peeked;
use super::recorder_dump::RecorderDump;
use super::{decorations, export, limits, log, notebook, recorder_dump, unreadable};
use crate::base::text::regex;
use crate::rundir;
use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;
use serde::de::IgnoredAny;
use std::io::{Cursor, Read};

/// How much of a file shows what it is.
const HEAD: u64 = 64 << 10;
/// A program may print binary data before its error, so this much of such a file is searched before it is refused.
const BINARY_HEAD: u64 = 8 << 20;
/// A download may be compressed again on its way.
const MOST_COMPRESSIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Xml,
    /// Text that has sanitizer lines near its start.
    SanitizerLog,
    Log,
    Notebook,
    Report,
    CoreDump,
    /// What PyTorch's flight recorder held.
    RecorderDump,
    Tar,
    Zip,
}

pub struct Input {
    pub content: Content,
    pub name: String,
    /// It was compressed, so `reader` differs from the file.
    pub unpacked: bool,
    /// How much may come out of it, if it is an archive.
    pub expansion: ExpansionLimit,
    pub reader: Box<dyn Read + Send>,
}

impl Input {
    /// `name` is for messages. A format that cannot be read is an error that says what to do.
    pub fn new(name: &str, reader: Box<dyn Read + Send>) -> Result<Input> {
        let expansion = ExpansionLimit::default();
        let mut file = Peeked::new(by_byte_order_mark(expansion.measuring(reader)), HEAD);
        let mut compressions = 0;
        while let Some(compression) = Compression::of(&file.head) {
            if compressions == MOST_COMPRESSIONS {
                bail!(
                    "{name} is compressed more than the limit of {compressions} times. Unpack it first"
                );
            }
            compressions += 1;
            let unpacked = compression.unpack(file.reader, &expansion);
            file = Peeked::new(by_byte_order_mark(unpacked), HEAD);
        }
        if let Some(refusal) = unreadable::pickle_refusal(name, &file.head) {
            bail!(refusal);
        }
        let (content, reader) = match binary_content(name, &file.head) {
            Some(content) => (content, file.reader),
            None => open_text(name, file)?,
        };
        Ok(Input {
            content,
            name: name.into(),
            unpacked: compressions > 0,
            expansion,
            reader,
        })
    }

    /// The first `length` bytes, which are still there to be read.
    pub fn start(&mut self, length: u64) -> Vec<u8> {
        let reader = std::mem::replace(&mut self.reader, Box::new(std::io::empty()));
        let peeked = Peeked::new(reader, length);
        self.reader = peeked.reader;
        peeked.head
    }

    /// The whole of a JSON input.
    pub fn json(self) -> Result<String> {
        let mut bytes = Vec::new();
        self.reader
            .take(limits::JSON + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {}", self.name))?;
        if bytes.len() as u64 > limits::JSON {
            bail!(
                "{} is past the limit of 256 MiB for JSON. For a notebook, save the failing cell's output as text",
                self.name
            );
        }
        Ok(bare_json(&with_plain_spaces(&bytes)).to_owned())
    }

    /// The records of a file in a run folder, which is XML or a log whatever the job printed into it.
    pub fn evidence(name: &str, reader: Box<dyn Read + Send>) -> Box<dyn Records> {
        if name.ends_with(".xml") {
            Box::new(XmlThenLog::new(name, reader))
        } else {
            Box::new(LogReader::new(name, without_decorations(reader)))
        }
    }

    /// What there is to read as text: of a notebook, only what its cells printed.
    pub fn text(self) -> Result<Box<dyn Read + Send>> {
        if self.content == Content::RecorderDump {
            return Ok(Box::new(std::io::empty()));
        }
        if self.content != Content::Notebook {
            return Ok(self.reader);
        }
        let damaged = format!(
            "{} looks like a notebook, but is damaged. Save the failing cell's output as text",
            self.name
        );
        let printed = notebook::outputs(&self.json()?).context(damaged)?;
        Ok(without_decorations(Box::new(Cursor::new(printed))))
    }

    /// The records of an input that is XML, a notebook or any other text.
    pub fn records(self) -> Result<Box<dyn Records>> {
        let name = self.name.clone();
        if self.content == Content::Xml {
            return Ok(Box::new(XmlThenLog::new(&name, self.reader)));
        }
        if self.content == Content::RecorderDump {
            return Ok(Box::new(RecorderDump::read(&name, self.reader)?));
        }
        Ok(Box::new(LogReader::new(&name, self.text()?)))
    }
}

fn binary_content(name: &str, head: &[u8]) -> Option<Content> {
    if head.starts_with(&object::elf::ELFMAG) || name.ends_with(rundir::DUMP_ENDING) {
        Some(Content::CoreDump)
    } else if infer::archive::is_tar(head) && head.contains(&0) {
        Some(Content::Tar)
    } else if infer::archive::is_zip(head) && unreadable::refusal(name, head).is_none() {
        Some(Content::Zip)
    } else if recorder_dump::is_recorder_dump(head) {
        Some(Content::RecorderDump)
    } else {
        None
    }
}

/// A notebook or a report stays as it is. Anything else comes out as the lines that were printed.
fn open_text(name: &str, file: Peeked) -> Result<(Content, Box<dyn Read + Send>)> {
    let head = with_plain_spaces(&file.head);
    let mut file = if_it_is_text(name, file)?;
    if let Some(content) = json_content(&head) {
        return Ok((content, file.reader));
    }
    if let Some(format) = ExportFormat::of(name, &head) {
        file = Peeked::new(export::text_of(name, format, file.reader)?, HEAD);
    }
    let content = text_content(&decorations::plain(&file.head));
    Ok((content, without_decorations(file.reader)))
}

fn if_it_is_text(name: &str, mut file: Peeked) -> Result<Peeked> {
    if let Some(refusal) = unreadable::refusal(name, &file.head) {
        bail!(refusal);
    }
    if let Some(refusal) = unreadable::binary_refusal(name, &file.head) {
        file = Peeked::new(file.reader, BINARY_HEAD);
        if !log::is_error_line(&file.head) {
            bail!(refusal);
        }
    }
    Ok(file)
}

fn holds(bytes: &[u8], phrase: &str) -> bool {
    memmem::find(bytes, phrase.as_bytes()).is_some()
}

fn text_content(head: &[u8]) -> Content {
    let first_visible = head.iter().position(u8::is_ascii_graphic).unwrap_or(0);
    let text = &head[first_visible..];
    if is_sanitizer_xml(text) {
        Content::Xml
    } else if holds(text, "========= ") {
        Content::SanitizerLog
    } else {
        Content::Log
    }
}

fn is_sanitizer_xml(text: &[u8]) -> bool {
    let has_prologue = text.starts_with(b"<?xml") || text.starts_with(b"<!");
    text.starts_with(b"<Compute") || (has_prologue && holds(text, "<ComputeSanitizerOutput"))
}

/// JSON that was pasted into a message or an editor may have a Markdown fence around it, or a comment above.
fn bare_json(text: &str) -> &str {
    let above = regex!(r"^(?:[^!-~]|(?:```|//)[^\n]*)*").find(text);
    let json = text[above.map_or(0, |above| above.end())..].trim_end();
    json.strip_suffix("```").unwrap_or(json)
}

fn json_content(head: &str) -> Option<Content> {
    let json = bare_json(head);
    if !json.starts_with('{') || !is_one_value(json) {
        return None;
    }
    let has_key = |key: &str| json.contains(&format!("\"{key}\""));
    let opens_with_cells = regex!(r#"^\{\s*"cells"\s*:\s*\[\s*[\]{]"#).is_match(json);
    if opens_with_cells || has_key("nbformat") || (has_key("cells") && has_key("cell_type")) {
        Some(Content::Notebook)
    } else if has_key("findings") && (has_key("schema") || has_key("verdict")) {
        Some(Content::Report)
    } else {
        None
    }
}

/// Whether a file's start is that of one JSON value, whole or damaged, and not a log's first line.
fn is_one_value(head: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(head).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => head[values.byte_offset()..].trim().is_empty(),
        Some(Err(error)) if error.is_eof() => true,
        _ => match head.trim_end().split_once('\n') {
            Some((first_line, _)) => first_line.trim() == "{",
            None => true,
        },
    }
}

/// Text that starts with a byte-order mark comes out as UTF-8 without it. Anything else passes unchanged.
fn by_byte_order_mark(input: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    let mut builder = DecodeReaderBytesBuilder::new();
    Box::new(builder.utf8_passthru(true).strip_bom(true).build(input))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(bytes: &[u8]) -> Result<Content, String> {
        match Input::new("job.log", Box::new(Cursor::new(bytes.to_vec()))) {
            Ok(input) => Ok(input.content),
            Err(error) => Err(error.to_string()),
        }
    }

    fn noise(length: u64) -> Vec<u8> {
        (1..=length)
            .map(|n| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
            .collect()
    }

    #[test]
    fn a_format_that_cannot_be_read_is_refused_with_its_fix() {
        let formats: [(&[u8], &str); 5] = [
            (b"\x04\x22\x4d\x18", "`lz4 -dc job.log | cutriage report -`"),
            (b"PK\x03\x04\0\0model/data.pkl", "a PyTorch checkpoint"),
            (b"7z\xbc\xaf\x27\x1c", "Unpack it first"),
            (b"\xff\xd8\xff\xe1", "as text"),
            (b"%PDF-1.7\n%\xb5\xb5", "as text"),
        ];
        for (start, fix) in formats {
            assert!(open(start).unwrap_err().contains(fix), "{fix}");
        }
    }

    #[test]
    fn binary_data_is_not_taken_for_an_empty_log() {
        assert!(open(&noise(4096)).unwrap_err().contains("binary data"));
    }

    #[test]
    fn utf_16_with_no_mark_is_refused_with_its_fix() {
        let text = "RuntimeError: CUDA error: misaligned address\n";
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(to_bytes).collect();
            let refusal = open(&bytes).unwrap_err();
            assert!(
                refusal.contains("UTF-16 with no byte-order mark"),
                "{refusal}"
            );
        }
    }

    #[test]
    fn a_log_that_starts_like_another_format_is_still_a_log() {
        for start in ["BMM test 1", "GIF saved", "writing %PDF-1.7", "BZh9 read"] {
            assert_eq!(open(start.as_bytes()), Ok(Content::Log));
        }
    }

    #[test]
    fn a_log_whose_first_line_looks_like_a_notebook_or_a_report_is_a_log() {
        for first_line in [
            r#"{"cells": 128, "lr": 0.1}"#,
            r#"{"cells": [], "nbformat": 4}"#,
            r#"{"cell_type": "lstm", "loss": NaN}"#,
            r#"{"schema": 1, "verdict": "clean", "findings": []}"#,
            r#"{"schema": 1, "findings": ["#,
            "{\n \"cell_type\": \"gru\"\n}",
        ] {
            let log = format!("{first_line}\nCUDA error: misaligned address\n");
            assert_eq!(open(log.as_bytes()), Ok(Content::Log), "{first_line}");
        }
    }

    #[test]
    fn one_line_with_a_notebooks_word_in_it_is_a_log() {
        for key in ["cells", "cell_type"] {
            let line = format!(r#"{{"{key}": 2, "message": "CUDA error: misaligned address"}}"#);
            assert_eq!(open(line.as_bytes()), Ok(Content::Log), "{key}");
        }
    }

    #[test]
    fn a_notebook_in_a_fence_or_under_a_comment_is_still_a_notebook() {
        let notebook = r#"{"cells": [{"outputs": [{"text": "printed"}]}]}"#;
        for file in [
            format!("```json\n{notebook}\n```\n"),
            format!("// mine\n{notebook}"),
        ] {
            let input = Input::new("a.ipynb", Box::new(Cursor::new(file))).unwrap();
            assert_eq!(
                std::io::read_to_string(input.text().unwrap()).unwrap(),
                "printed\n"
            );
        }
    }

    #[test]
    fn a_damaged_report_is_not_taken_for_a_log() {
        for damage in ["[", "[],\n}", "[\n<<<<<<< HEAD\n]}"] {
            let report = format!("{{\n \"schema\": 1,\n \"findings\": {damage}");
            assert_eq!(open(report.as_bytes()), Ok(Content::Report), "{damage}");
        }
    }

    #[test]
    fn an_error_after_binary_data_is_still_read() {
        let log = [
            noise(200_000),
            b"\nCUDA error: misaligned address\n".to_vec(),
        ];
        assert_eq!(open(&log.concat()), Ok(Content::Log));
    }

    #[test]
    fn zeros_colours_and_other_encodings_are_not_binary_data() {
        for piece in [
            &b"\0"[..],
            b"\x1b[1mstep\x1b[0m\x08\r",
            b"\xb4\xed\xce\xf3\n",
        ] {
            assert_eq!(open(&piece.repeat(9000)), Ok(Content::Log));
        }
    }
}
