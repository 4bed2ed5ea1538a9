//! Telling a file that cutriage cannot read from a log, which it would otherwise pass for: an empty one.

use crate::text::quote;

enum ForeignFormat {
    /// The name of the program that unpacks it with `-dc`.
    Compressed(&'static str),
    Archive(&'static str),
    Picture,
    Pdf,
}

fn foreign_format(head: &[u8]) -> Option<ForeignFormat> {
    let starts = |magic: &[u8]| head.starts_with(magic);
    let has_at = |at: usize, magic: &[u8]| head.get(at..at + magic.len()) == Some(magic);
    if starts(b"\xfd7zXZ") || starts(b"\x5d\0\0") {
        Some(ForeignFormat::Compressed("xz"))
    } else if starts(b"\x28\xb5\x2f\xfd") || starts(b"\x50\x2a\x4d\x18") {
        Some(ForeignFormat::Compressed("zstd"))
    } else if starts(b"BZh") && (has_at(4, b"1AY") || has_at(4, b"\x17rE8")) {
        Some(ForeignFormat::Compressed("bzip2"))
    } else if starts(b"\x04\x22\x4d\x18") {
        Some(ForeignFormat::Compressed("lz4"))
    } else if starts(b"LZIP\x01") {
        Some(ForeignFormat::Compressed("lzip"))
    } else if starts(b"\x1f\x9d") {
        Some(ForeignFormat::Compressed("compress"))
    } else if starts(b"PK\x03\x04") || starts(b"PK\x05\x06") {
        Some(ForeignFormat::Archive("zip"))
    } else if starts(b"7z\xbc\xaf\x27\x1c") {
        Some(ForeignFormat::Archive("7z"))
    } else if starts(b"Rar!\x1a\x07") {
        Some(ForeignFormat::Archive("rar"))
    } else if starts(b"\x89PNG\r\n")
        || starts(b"\xff\xd8\xff")
        || starts(b"GIF87a")
        || starts(b"GIF89a")
        || (starts(b"RIFF") && has_at(8, b"WEBP"))
    {
        Some(ForeignFormat::Picture)
    } else if starts(b"%PDF-") {
        Some(ForeignFormat::Pdf)
    } else {
        None
    }
}

/// Why a file of a known format cannot be read, and what to do about it.
pub fn refusal(name: &str, head: &[u8]) -> Option<String> {
    Some(match foreign_format(head)? {
        ForeignFormat::Compressed(program) => format!(
            "{name} is compressed with {program}, and cutriage reads only gzip. Unpack it first, or pipe it in: {}",
            piped(&format!("{program} -dc"), name)
        ),
        ForeignFormat::Archive(format) => format!(
            "{name} is a {format} archive, which cutriage does not open. Unpack it first, if it holds logs"
        ),
        ForeignFormat::Picture => format!("{name} is a picture. cutriage needs the log as text"),
        ForeignFormat::Pdf => format!("{name} is a PDF. cutriage needs the log as text"),
    })
}

pub fn binary_refusal(name: &str) -> String {
    format!(
        "{name} is binary data, not a log. Leave it out or, if there is text in it, pipe that in: {}",
        piped("strings", name)
    )
}

fn piped(program: &str, name: &str) -> String {
    format!("`{program} {} | cutriage report -`", quote(name))
}

/// A tenth of random bytes are control characters that no terminal output has.
/// Zeros do not count, since a log that was rotated while it was open starts with a run of them.
pub fn looks_binary(head: &[u8]) -> bool {
    let mut written = 0;
    let mut controls = 0;
    for byte in head {
        match byte {
            0 => continue,
            b'\x07'..=b'\r' | b'\x1b' => {}
            ..b' ' => controls += 1,
            _ => {}
        }
        written += 1;
    }
    controls >= 8 && controls * 32 > written
}
