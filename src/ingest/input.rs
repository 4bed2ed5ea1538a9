//! Opening an input: unpacking it, decoding it, and telling by its content what it is.

use super::facts::Records;
use super::join::XmlThenLog;
use super::log::LogReader;
use super::recorder_dump::RecorderDump;
use super::{limits, log, notebook, recorder_dump, unreadable};
use crate::rundir;
use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::memmem;
use std::io;
use std::io::{BufRead, BufReader, Cursor, Read};

/// How much of a file shows what it is.
const HEAD: u64 = 64 << 10;
/// A program may print binary data before its error, so this much of such a file is searched before it is refused.
const BINARY_HEAD: u64 = 8 << 20;

const NO_BREAK_SPACE: &str = "\u{a0}";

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
    Archive,
}

pub struct Input {
    pub content: Content,
    pub name: String,
    /// It was compressed, so `reader` differs from the file.
    pub unpacked: bool,
    pub reader: Box<dyn Read + Send>,
}

impl Input {
    /// `name` is for messages. A format that cannot be read is an error that says what to do.
    pub fn new(name: &str, reader: Box<dyn Read + Send>) -> Result<Input> {
        let mut file = Peeked::new(by_byte_order_mark(reader), HEAD);
        let unpacked = infer::archive::is_gz(&file.head);
        if unpacked {
            file = Peeked::new(by_byte_order_mark(gunzip(file.reader)), HEAD);
        }
        let content =
            if file.head.starts_with(&object::elf::ELFMAG) || name.ends_with(rundir::DUMP_ENDING) {
                Content::CoreDump
            } else if infer::archive::is_tar(&file.head) {
                Content::Archive
            } else if recorder_dump::is_recorder_dump(&file.head) {
                Content::RecorderDump
            } else {
                file = as_text(name, file)?;
                text_content(&file.head)
            };
        Ok(Input {
            content,
            name: name.into(),
            unpacked,
            reader: file.reader,
        })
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
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The records of a file in a run folder, which is XML or a log whatever the job printed into it.
    pub fn evidence(name: &str, reader: Box<dyn Read + Send>) -> Box<dyn Records> {
        if name.ends_with(".xml") {
            Box::new(XmlThenLog::new(name, reader))
        } else {
            Box::new(LogReader::new(name, reader))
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
        Ok(Box::new(Cursor::new(printed)))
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

/// The file as UTF-8 with plain spaces, unless it is not text at all.
fn as_text(name: &str, mut file: Peeked) -> Result<Peeked> {
    if let Some(refusal) = unreadable::refusal(name, &file.head) {
        bail!(refusal);
    }
    if let Some(refusal) = unreadable::binary_refusal(name, &file.head) {
        file = Peeked::new(file.reader, BINARY_HEAD);
        if !log::is_error_line(&file.head) {
            bail!(refusal);
        }
    }
    if holds(&file.head, NO_BREAK_SPACE) {
        file = Peeked::new(with_plain_spaces(file.reader), HEAD);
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
    } else if is_notebook(text) {
        Content::Notebook
    } else if is_report(text) {
        Content::Report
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

fn is_notebook(text: &[u8]) -> bool {
    let Some(fields) = text.strip_prefix(b"{") else {
        return false;
    };
    fields.trim_ascii_start().starts_with(b"\"cells\"")
        || holds(fields, "\"nbformat\"")
        || holds(fields, "\"cell_type\"")
}

fn is_report(text: &[u8]) -> bool {
    text.starts_with(b"{")
        && holds(text, "\"findings\"")
        && (holds(text, "\"schema\"") || holds(text, "\"verdict\""))
}

/// A reader whose first bytes have been looked at. They are still there to be read.
struct Peeked {
    head: Vec<u8>,
    reader: Box<dyn Read + Send>,
}

impl Peeked {
    fn new(mut reader: Box<dyn Read + Send>, length: u64) -> Peeked {
        let mut head = Vec::new();
        let rest: Box<dyn Read + Send> = match reader.by_ref().take(length).read_to_end(&mut head) {
            Ok(_) => reader,
            Err(error) => Box::new(DelayedError(Some(error))),
        };
        Peeked {
            reader: Box::new(Cursor::new(head.clone()).chain(rest)),
            head,
        }
    }
}

/// Replays an error that was met while looking at the head, so that what came before it is still read.
struct DelayedError(Option<io::Error>);

impl Read for DelayedError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match self.0.take() {
            Some(error) => Err(error),
            None => Ok(0),
        }
    }
}

/// Refuses a file that expands far more than any log does.
struct BoundedGunzip {
    /// Its input has a limit only so that the bytes read from it are counted.
    decoder: MultiGzDecoder<io::Take<Box<dyn Read + Send>>>,
    unpacked: u64,
}

impl Read for BoundedGunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.unpacked += length as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > limits::UNPACKED + packed * limits::EXPANSION {
            return Err(io::Error::other(
                "it expands past the limit of 1 GiB plus 100 times its size; unpack it first",
            ));
        }
        Ok(length)
    }
}

fn gunzip(input: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    Box::new(BoundedGunzip {
        decoder: MultiGzDecoder::new(input.take(u64::MAX)),
        unpacked: 0,
    })
}

/// Text that starts with a byte-order mark comes out as UTF-8 without it. Anything else passes unchanged.
fn by_byte_order_mark(input: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    let mut builder = DecodeReaderBytesBuilder::new();
    Box::new(builder.utf8_passthru(true).strip_bom(true).build(input))
}

struct PlainSpaces {
    input: BufReader<Box<dyn Read + Send>>,
    line: Cursor<Vec<u8>>,
}

impl Read for PlainSpaces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            let mut piece = self.input.by_ref().take(limits::LINE as u64);
            piece.read_until(b'\n', &mut line)?;
            let plain = String::from_utf8_lossy(&line).replace(NO_BREAK_SPACE, " ");
            self.line = Cursor::new(plain.into_bytes());
        }
        self.line.read(buffer)
    }
}

/// Text copied from a web page has no-break spaces where the tools wrote plain ones.
fn with_plain_spaces(input: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    Box::new(PlainSpaces {
        input: BufReader::new(input),
        line: Cursor::default(),
    })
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
        let formats: [(&[u8], &str); 8] = [
            (b"\xfd7zXZ\0", "`xz -dc job.log | cutriage report -`"),
            (b"\x28\xb5\x2f\xfd", "`zstd -dc job.log"),
            (b"BZh11AY&SY\xc1\xc0", "`bzip2 -dc job.log"),
            (b"\x04\x22\x4d\x18", "`lz4 -dc job.log"),
            (b"PK\x03\x04", "zip archive"),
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
        for start in ["BMM test 1", "GIF saved", "writing %PDF-1.7"] {
            assert_eq!(open(start.as_bytes()), Ok(Content::Log));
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
