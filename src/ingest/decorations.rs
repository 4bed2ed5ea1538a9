//! Taking out what terminals, log services and web pages put inside a line.
//!
//! This comes before the search for phrases, since colour or a no-break space in the middle of one would hide it.
//! A stretch of a log that has neither is only looked through, and not copied.

use super::limits;
use aho_corasick::AhoCorasick;
use memchr::{memchr2_iter, memchr3_iter, memmem};
use std::io;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::sync::LazyLock;

const ESCAPE: u8 = 0x1b;

/// Text copied from a web page has these where the tools wrote plain spaces.
const NO_BREAK_SPACE: &str = "\u{a0}";

/// What is written, and what it stands for. `first_decoration` must know how each one starts.
const SUBSTITUTES: [(&str, &str); 7] = [
    (NO_BREAK_SPACE, " "),
    // syslog and CloudWatch write a control character in octal.
    ("#011", "\t"),
    ("#015", "\r"),
    ("#033[", "\x1b["),
    ("#033(", "\x1b("),
    // `cat -v` and `gh run view --log` write it with a caret.
    ("^[[", "\x1b["),
    ("^[(", "\x1b("),
];

pub fn without_decorations(input: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
    Box::new(Undecorated {
        input: BufReader::new(input),
        ready: Cursor::default(),
        failure: None,
    })
}

/// For JSON and CSV, in which the other substitutes must wait until the strings have been read.
pub fn with_plain_spaces(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(NO_BREAK_SPACE, " ")
}

struct Undecorated {
    input: BufReader<Box<dyn Read + Send>>,
    /// Plain text that comes before the rest of the input.
    ready: Cursor<Vec<u8>>,
    /// It is given once `ready` has been read.
    failure: Option<io::Error>,
}

impl Read for Undecorated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            if let Some(failure) = self.failure.take() {
                return Err(failure);
            }
            let length = self.input.read(buffer)?;
            let Some(start) = first_decoration(&buffer[..length]) else {
                return Ok(length);
            };
            let mut lines = buffer[start..length].to_vec();
            if !lines.ends_with(b"\n") {
                let mut rest = self.input.by_ref().take(limits::LINE as u64);
                self.failure = rest.read_until(b'\n', &mut lines).err();
            }
            self.ready = Cursor::new(plain(&lines));
            if start > 0 {
                return Ok(start);
            }
        }
        self.ready.read(buffer)
    }
}

/// Also finds one that the end of `bytes` may have cut.
fn first_decoration(bytes: &[u8]) -> Option<usize> {
    // A progress bar is full of `#`, so that is not searched for alone.
    static OCTAL: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new("#0"));
    let starts_one = |at: &usize| {
        let rest = &bytes[*at..];
        let may_be = |written: &[u8]| rest.starts_with(written) || written.starts_with(rest);
        rest[0] == ESCAPE
            || SUBSTITUTES
                .iter()
                .any(|(written, _)| may_be(written.as_bytes()))
    };
    let other = memchr3_iter(ESCAPE, NO_BREAK_SPACE.as_bytes()[0], b'^', bytes).find(starts_one);
    let before_other = &bytes[..other.unwrap_or(bytes.len())];
    let octal = OCTAL.find_iter(before_other).find(starts_one);
    let cut_octal = bytes.strip_suffix(b"#").map(<[u8]>::len);
    octal.or(other).or(cut_octal)
}

pub fn plain(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(bytes.len());
    for_each_line(bytes, |line, end| {
        match first_decoration(line) {
            Some(start) => {
                plain.extend_from_slice(&line[..start]);
                add_plain(&line[start..], &mut plain);
            }
            None => plain.extend_from_slice(line),
        }
        plain.extend_from_slice(end);
    });
    plain
}

fn add_plain(decorated: &[u8], plain: &mut Vec<u8>) {
    static WRITTEN: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::new(SUBSTITUTES.map(|(written, _)| written)).expect("the substitutes are few")
    });
    let restored = WRITTEN.replace_all_bytes(decorated, &SUBSTITUTES.map(|(_, meant)| meant));
    // An escape sequence that never ends must not take the next line with it.
    for_each_line(&restored, |line, end| {
        let start = memchr::memchr(ESCAPE, line).unwrap_or(line.len());
        plain.extend_from_slice(&line[..start]);
        plain.extend(anstream::adapter::strip_bytes(&line[start..]).flatten());
        plain.extend_from_slice(end);
    });
}

/// Gives each line, and the line feed or carriage return that ends it.
fn for_each_line(bytes: &[u8], mut take: impl FnMut(&[u8], &[u8])) {
    let mut start = 0;
    for end in memchr2_iter(b'\n', b'\r', bytes) {
        take(&bytes[start..end], &bytes[end..=end]);
        start = end + 1;
    }
    take(&bytes[start..], b"");
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read_in_pieces(text: &str, size: usize) -> String {
        let mut reader = without_decorations(Box::new(Cursor::new(text.to_owned())));
        let mut read = Vec::new();
        let mut piece = vec![0; size];
        while let length @ 1.. = reader.read(&mut piece).unwrap() {
            read.extend_from_slice(&piece[..length]);
        }
        String::from_utf8(read).unwrap()
    }

    #[test]
    fn each_decoration_leaves_the_plain_line() {
        for line in [
            "\x1b[31mCUDA\x1b(B\x1b[m error",
            "#033[1;31mCUDA#033(B#033[m error",
            "^[[31mCUDA^[(B^[[0m error",
            "CUDA\u{a0}error",
        ] {
            assert_eq!(read_in_pieces(line, 100), "CUDA error");
        }
        assert_eq!(read_in_pieces("1%#0152%#011a#015\n", 100), "1%\r2%\ta\r\n");
    }

    #[test]
    fn what_only_starts_like_a_decoration_stays() {
        let text = "#0  0x10 in k()\n#012 #033 µs ±1 |####| ^^^^ x^[1] 漢字 #";
        assert_eq!(read_in_pieces(text, 100), text);
    }

    #[test]
    fn a_title_that_never_ends_takes_only_its_own_line() {
        assert_eq!(read_in_pieces("\x1b]0;title\nnext", 100), "\nnext");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_text_is_the_same_however_the_reads_cut_it(
            text in r"(#|0|15|33|\[|\^|m|\x1b|\u{a0}|é|a|\n|\r){0,40}", size in 1usize..9,
        ) {
            prop_assert_eq!(read_in_pieces(&text, size).into_bytes(), plain(text.as_bytes()));
        }
    }
}
