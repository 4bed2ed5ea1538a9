//! Looking at the start of a stream without using it up.

use std::io;
use std::io::{Cursor, Read};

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

/// Replays an error that was met while reading ahead, so that what came before it is still read.
pub struct DelayedError(pub Option<io::Error>);

impl Read for DelayedError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match self.0.take() {
            Some(error) => Err(error),
            None => Ok(0),
        }
    }
}
