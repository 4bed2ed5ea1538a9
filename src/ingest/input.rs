//! Opening an input: unpacking it, decoding it, and telling by its content what it is.

use super::{Records, limits, log::LogReader, notebook, xml::XmlReader};
use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;
use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

const HEAD: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Xml,
    /// Text that has sanitizer lines near its start.
    SanitizerLog,
    Log,
    Notebook,
    Report,
    CoreDump,
    Archive,
}

pub struct Input {
    pub content: Content,
    pub name: String,
    /// It was compressed, so `reader` differs from the file.
    pub unpacked: bool,
    pub reader: Box<dyn Read>,
}

/// Replays an error that was met while looking at the head, so that what came before it is still read.
struct Failed(Option<io::Error>);

impl Read for Failed {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

fn peek(mut reader: Box<dyn Read>) -> (Vec<u8>, Box<dyn Read>) {
    let mut head = Vec::new();
    let rest: Box<dyn Read> = match reader.by_ref().take(HEAD).read_to_end(&mut head) {
        Ok(_) => reader,
        Err(error) => Box::new(Failed(Some(error))),
    };
    (head.clone(), Box::new(Cursor::new(head).chain(rest)))
}

/// Calls `count` with the size of each read; it may refuse.
struct Metered<R, F>(R, F);

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Metered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        (self.1)(length as u64)?;
        Ok(length)
    }
}

fn gunzip(packed: Box<dyn Read>) -> Box<dyn Read> {
    let allowance = Rc::new(Cell::new(limits::UNPACKED));
    let earned = allowance.clone();
    let packed = Metered(packed, move |length| {
        earned.set(earned.get() + length * limits::EXPANSION);
        Ok(())
    });
    Box::new(Metered(
        flate2::read::MultiGzDecoder::new(packed),
        move |length| {
            let refusal = || {
                io::Error::other(
                    "it expands past the limit of 1 GiB plus 100 times its size; unpack it first",
                )
            };
            allowance.set(allowance.get().checked_sub(length).ok_or_else(refusal)?);
            Ok(())
        },
    ))
}

/// UTF-16, with or without its mark, as PowerShell writes it.
fn utf16(head: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    let pairs = head.chunks_exact(2).take(256);
    let mostly = |zero: usize| {
        pairs.len() > 3
            && pairs
                .clone()
                .filter(|pair| pair[zero] == 0 && pair[1 - zero] != 0)
                .count()
                * 2
                > pairs.len()
    };
    // Stray bytes can look like a mark, so the zeros decide.
    match head {
        _ if mostly(1) => Some(encoding_rs::UTF_16LE),
        _ if mostly(0) => Some(encoding_rs::UTF_16BE),
        [0xff, 0xfe, ..] if pairs.clone().filter(|pair| pair[1] == 0).count() > 16 => {
            Some(encoding_rs::UTF_16LE)
        }
        _ => None,
    }
}

/// Text copied from a web page has no-break spaces where the tools wrote plain ones.
struct PlainSpaces {
    input: io::BufReader<Box<dyn Read>>,
    line: Cursor<Vec<u8>>,
}

impl Read for PlainSpaces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64 {
            let mut line = Vec::new();
            io::BufRead::read_until(
                &mut self.input.by_ref().take(limits::LINE as u64),
                b'\n',
                &mut line,
            )?;
            self.line = Cursor::new(
                String::from_utf8_lossy(&line)
                    .replace('\u{a0}', " ")
                    .into_bytes(),
            );
        }
        self.line.read(buffer)
    }
}

fn unreadable(head: &[u8]) -> Option<&'static str> {
    const ARCHIVE: &str = "is compressed in a way that cutriage does not read (only gzip). Unpack it first, or pipe it in";
    const PICTURE: &str = "is a picture. cutriage needs the log as text";
    let magic: [(&[u8], &str); 6] = [
        (b"PK\x03\x04", ARCHIVE),
        (b"\xfd7zXZ", ARCHIVE),
        (b"\x28\xb5\x2f\xfd", ARCHIVE),
        (b"BZh91AY", ARCHIVE),
        (b"\x89PNG\r\n", PICTURE),
        (b"\xff\xd8\xff\xe0", PICTURE),
    ];
    magic
        .iter()
        .find(|(start, _)| head.starts_with(start))
        .map(|(_, what)| *what)
}

fn text_content(head: &[u8]) -> Content {
    let has = |needle: &str| memmem::find(head, needle.as_bytes()).is_some();
    let start = &head[head.iter().position(u8::is_ascii_graphic).unwrap_or(0)..];
    let opens_json_with = |key: &str| {
        start.strip_prefix(b"{").is_some_and(|rest| {
            rest.trim_ascii_start()
                .starts_with(format!("\"{key}\"").as_bytes())
        })
    };
    match start.first() {
        Some(b'<')
            if start.starts_with(b"<Compute")
                || ((start.starts_with(b"<?xml") || start.starts_with(b"<!"))
                    && has("<ComputeSanitizerOutput")) =>
        {
            Content::Xml
        }
        Some(b'{') if opens_json_with("cells") || has("\"nbformat\"") || has("\"cell_type\"") => {
            Content::Notebook
        }
        Some(b'{') if has("\"findings\"") && (has("\"schema\"") || has("\"verdict\"")) => {
            Content::Report
        }
        _ if has("========= ") => Content::SanitizerLog,
        _ => Content::Log,
    }
}

impl Input {
    /// `name` is for messages.
    pub fn new(name: &str, reader: Box<dyn Read>) -> Result<Input> {
        let (mut head, mut reader) = peek(reader);
        let unpacked = head.starts_with(b"\x1f\x8b\x08");
        if unpacked {
            (head, reader) = peek(gunzip(reader));
        }
        let content = if head.starts_with(b"\x7fELF") || name.ends_with(crate::rundir::DUMP_ENDING)
        {
            Content::CoreDump
        } else if head.get(257..262) == Some(b"ustar") {
            Content::Archive
        } else if let Some(what) = unreadable(&head) {
            bail!("{name} {what}");
        } else {
            if let Some(encoding) = utf16(&head) {
                (head, reader) = peek(Box::new(
                    DecodeReaderBytesBuilder::new()
                        .encoding(Some(encoding))
                        .strip_bom(true)
                        .build(reader),
                ));
            }
            if memmem::find(&head, "\u{a0}".as_bytes()).is_some() {
                (head, reader) = peek(Box::new(PlainSpaces {
                    input: io::BufReader::new(reader),
                    line: Cursor::default(),
                }));
            }
            text_content(&head)
        };
        Ok(Input {
            content,
            name: name.into(),
            unpacked,
            reader,
        })
    }

    /// The whole of a JSON input, without a BOM.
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
        Ok(String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned())
    }

    /// The records of a file in a run folder, which is XML or a log whatever the job printed into it.
    pub fn evidence(name: &str, reader: Box<dyn Read>) -> Box<dyn Records> {
        if name.ends_with(".xml") {
            Box::new(XmlReader::new(name, reader))
        } else {
            Box::new(LogReader::new(name, reader))
        }
    }

    /// What there is to read as text: of a notebook, only what its cells printed.
    pub fn text(self) -> Result<Box<dyn Read>> {
        if self.content != Content::Notebook {
            return Ok(self.reader);
        }
        let damaged = format!(
            "{} looks like a notebook, but is damaged. Save the failing cell's output as text",
            self.name
        );
        Ok(Box::new(Cursor::new(
            notebook::outputs(&self.json()?).context(damaged)?,
        )))
    }

    /// The records of an input that is XML, a notebook or any other text.
    pub fn records(self) -> Result<Box<dyn Records>> {
        let name = self.name.clone();
        Ok(match self.content {
            Content::Xml => Box::new(XmlReader::new(&name, self.reader)),
            _ => Box::new(LogReader::new(&name, self.text()?)),
        })
    }
}
