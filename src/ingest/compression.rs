//! gzip, xz, zstd and bzip2, and how far a file may expand.

use super::limits;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Four times what `xz -9` needs.
const MOST_XZ_KIB: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn of(head: &[u8]) -> Option<Compression> {
        // bzip2's mark is three letters, so that of its first block, or of its end, must follow.
        let bzip2_goes_on = matches!(head.get(4..8), Some(b"1AY&" | b"\x17rE8"));
        if infer::archive::is_gz(head) {
            Some(Compression::Gzip)
        } else if infer::archive::is_xz(head) {
            Some(Compression::Xz)
        } else if infer::archive::is_zst(head) {
            Some(Compression::Zstd)
        } else if infer::archive::is_bz2(head) && bzip2_goes_on {
            Some(Compression::Bzip2)
        } else {
            None
        }
    }

    /// Each reads on through files that were joined with `cat`.
    pub fn unpack(self, input: Box<dyn Read + Send>, limit: &ExpansionLimit) -> impl Read + use<> {
        let input = BufReader::new(input);
        let decoder: Box<dyn Read + Send> = match self {
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Compression::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(
                input,
                true,
                MOST_XZ_KIB,
            )),
            Compression::Zstd => Box::new(ZstdFrames {
                input,
                frame: FrameDecoder::new(),
            }),
            Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        };
        BoundedDecoder {
            decoder,
            limit: limit.clone(),
            unpacked: 0,
        }
    }
}

/// Refuses a file that expands far more than any log does. It grows as the file itself is read.
#[derive(Clone, Default)]
pub struct ExpansionLimit {
    packed: Arc<AtomicU64>,
}

impl ExpansionLimit {
    /// What is read from the result counts as the file's size.
    pub(super) fn measuring(&self, file: Box<dyn Read + Send>) -> impl Read + use<> {
        MeasuredFile {
            file,
            limit: self.clone(),
        }
    }

    pub fn check(&self, unpacked: u64) -> io::Result<()> {
        if unpacked > limits::UNPACKED + self.packed.load(Ordering::Relaxed) * limits::EXPANSION {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "it expands past the limit of 1 GiB plus 100 times its size; unpack it first",
            ));
        }
        Ok(())
    }
}

struct MeasuredFile {
    file: Box<dyn Read + Send>,
    limit: ExpansionLimit,
}

impl Read for MeasuredFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.limit
            .packed
            .fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

struct BoundedDecoder {
    decoder: Box<dyn Read + Send>,
    limit: ExpansionLimit,
    unpacked: u64,
}

impl Read for BoundedDecoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.unpacked += length as u64;
        self.limit.check(self.unpacked)?;
        Ok(length)
    }
}

/// The crate's own reader stops silently after one frame, and leaves the checksum to its caller.
struct ZstdFrames {
    input: BufReader<Box<dyn Read + Send>>,
    frame: FrameDecoder,
}

impl ZstdFrames {
    fn check_finished_frame(&self) -> io::Result<()> {
        let written = self.frame.get_checksum_from_data();
        if written.is_some() && written != self.frame.get_calculated_checksum() {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(())
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => io::copy(
                &mut self.input.by_ref().take(length.into()),
                &mut io::sink(),
            )
            .map(drop),
            started => started.map_err(io::Error::other),
        }
    }
}

impl Read for ZstdFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                self.frame
                    .decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
                continue;
            }
            self.check_finished_frame()?;
            if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            self.start_frame()?;
        }
        self.frame.read(buffer)
    }
}
