//! Readers that undo what was done to a log on its way here: gzip, UTF-16, and the spaces of a web page.

use super::limits;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use std::io::{self, BufRead, BufReader, Cursor, Read};

/// A reader whose first bytes have been looked at. They are still there to be read.
pub struct Peeked {
    pub head: Vec<u8>,
    pub reader: Box<dyn Read + Send>,
}

impl Peeked {
    pub fn new(mut reader: Box<dyn Read + Send>, length: u64) -> Peeked {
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

struct CountingReader {
    input: Box<dyn Read + Send>,
    bytes_read: u64,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.bytes_read += length as u64;
        Ok(length)
    }
}

/// Refuses a file that expands far more than any log does.
struct BoundedGunzip {
    decoder: MultiGzDecoder<CountingReader>,
    unpacked: u64,
}

impl Read for BoundedGunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.unpacked += length as u64;
        let packed = self.decoder.get_ref().bytes_read;
        if self.unpacked > limits::UNPACKED + packed * limits::EXPANSION {
            return Err(io::Error::other(
                "it expands past the limit of 1 GiB plus 100 times its size; unpack it first",
            ));
        }
        Ok(length)
    }
}

pub fn gunzip(input: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    Box::new(BoundedGunzip {
        decoder: MultiGzDecoder::new(CountingReader {
            input,
            bytes_read: 0,
        }),
        unpacked: 0,
    })
}

/// Text that starts with a byte-order mark comes out as UTF-8 without it. Anything else passes unchanged.
pub fn by_byte_order_mark(input: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    let mut builder = DecodeReaderBytesBuilder::new();
    Box::new(builder.utf8_passthru(true).strip_bom(true).build(input))
}

pub const NO_BREAK_SPACE: &str = "\u{a0}";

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
pub fn with_plain_spaces(input: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    Box::new(PlainSpaces {
        input: BufReader::new(input),
        line: Cursor::default(),
    })
}
