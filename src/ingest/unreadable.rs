//! Telling a file that cutriage cannot read from a log, which it would otherwise pass for: an empty one.

use super::{pickle, recorder_dump};
use crate::base::text::{base_name, quote, regex};
use infer::MatcherType;
use regex::bytes::Regex;
use std::sync::LazyLock;

/// Why a file of a known format cannot be read, and what to do about it.
pub fn refusal(name: &str, head: &[u8]) -> Option<String> {
    // Some formats start with letters that a log could start with too, such as `BM`.
    if is_text(head) {
        return None;
    }
    let compressed_with = |program: &str| {
        format!(
            "{name} is compressed with {program}, which cutriage does not read. Unpack it first, or pipe it in: {}",
            piped(&format!("{program} -dc"), name)
        )
    };
    let format = infer::get(head)?;
    Some(match format.extension() {
        "lz4" => compressed_with("lz4"),
        "lz" => compressed_with("lzip"),
        "Z" => compressed_with("compress"),
        // It is a zip archive too, and can be larger than the temporary folder.
        "zip" if memchr::memmem::find(&head[..head.len().min(512)], b"/data.pkl").is_some() => {
            format!("{name} is a PyTorch checkpoint, not a log. Leave it out")
        }
        "xlsx" | "ods" => format!("{name} is a spreadsheet. Save it as CSV"),
        "docx" | "odt" => format!("{name} is a word processor's file. Save it as plain text"),
        archive @ ("7z" | "rar") => format!(
            "{name} is a {archive} archive, which cutriage does not open. Unpack it first, if it holds logs"
        ),
        "pdf" => format!("{name} is a PDF. cutriage needs the log as text"),
        _ if format.matcher_type() == MatcherType::Image => {
            format!("{name} is a picture. cutriage needs the log as text")
        }
        _ => return None,
    })
}

/// A pickle holds its strings as plain text, so one with an error among them would pass for a log, and go in a ticket.
pub fn pickle_refusal(name: &str, head: &[u8]) -> Option<String> {
    if regex!(r"^crash_dump_.*\.pkl").is_match(base_name(name)) {
        return Some(format!(
            "{name} is SGLang's pickle of its users' requests, which cutriage never reads. Leave it out, and give the server's log"
        ));
    }
    (pickle::is_pickle(head) && !recorder_dump::is_recorder_dump(head)).then(|| {
        format!("{name} is a Python pickle, not a log or a flight recorder dump. Leave it out")
    })
}

/// No terminal output has a byte below the bell. The head of a file may end in the middle of a character.
fn is_text(head: &[u8]) -> bool {
    let has_bad_bytes = str::from_utf8(head).is_err_and(|error| error.error_len().is_some());
    !has_bad_bytes && head.iter().all(|byte| *byte >= b'\x07')
}

/// The same for a file of no known format, whose bytes are not those of a log.
pub fn binary_refusal(name: &str, head: &[u8]) -> Option<String> {
    static WIDE_LETTERS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:[ -~]\x00){16}").expect("a built-in pattern compiles"));
    if looks_binary(head) {
        return Some(format!(
            "{name} is binary data, not a log. Leave it out or, if there is text in it, pipe that in: {}",
            piped("strings", name)
        ));
    }
    if head.contains(&0) && WIDE_LETTERS.is_match(head) {
        return Some(format!(
            "{name} holds UTF-16 with no byte-order mark. Convert it, as UTF-16LE or UTF-16BE: {}",
            piped("iconv -f UTF-16LE -t UTF-8", name)
        ));
    }
    None
}

fn piped(program: &str, name: &str) -> String {
    format!("`{program} {} | cutriage report -`", quote(name))
}

/// A tenth of random bytes are control characters that no terminal output has.
/// Zeros do not count, since a log that was rotated while it was open starts with a run of them.
fn looks_binary(head: &[u8]) -> bool {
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
