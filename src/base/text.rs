//! Small helpers for words that people read, type or paste.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::time::Duration;

/// Characters that could drive a terminal or reorder what it shows.
fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffd}'..='\u{ffff}')
}

/// Drops escape sequences, control characters and what was left of invalid bytes.
pub fn printable(text: &str) -> Cow<'_, str> {
    if is_plain_ascii(text) || !text.chars().any(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut plain = anstream::adapter::strip_str(text)
        .to_string()
        .replace('\n', " ");
    plain.retain(|c| !is_unsafe(c));
    Cow::Owned(plain)
}

fn is_plain_ascii(text: &str) -> bool {
    // With no early exit, the compiler checks many bytes at once.
    let mut plain = true;
    for byte in text.bytes() {
        plain &= (b' '..=b'~').contains(&byte);
    }
    plain
}

/// At most `limit` characters, with an ellipsis if any were cut.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// One word that a POSIX shell passes on unchanged.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=/.,:@%".contains(c);
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(plain) {
        word.into_owned()
    } else if word.chars().any(char::is_control) {
        quote_with_escapes(&word)
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// bash's `$'...'`, the only way to write a control character without typing it.
fn quote_with_escapes(word: &str) -> String {
    let mut quoted = String::from("$'");
    for c in word.chars() {
        if c.is_control() {
            for byte in c.to_string().bytes() {
                quoted += &format!("\\x{byte:02x}");
            }
            continue;
        }
        if c == '\\' || c == '\'' {
            quoted.push('\\');
        }
        quoted.push(c);
    }
    quoted + "'"
}

/// A command line that can be pasted.
pub fn shell_line<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// A command's words, with what is not UTF-8 replaced.
pub fn lossy_words<S: AsRef<OsStr>>(words: &[S]) -> Vec<String> {
    let lossy = |word: &S| word.as_ref().to_string_lossy().into_owned();
    words.iter().map(lossy).collect()
}

/// `bytes` as a part of a URL. Letters, digits, `-._~` and the bytes in `kept` stay as they are.
pub fn url_encoded(bytes: &[u8], kept: &[u8]) -> String {
    let mut encoded = String::new();
    for byte in bytes {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(byte) || kept.contains(byte) {
            encoded.push(char::from(*byte));
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    encoded
}

pub fn thousands(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 rank`, `2,048 ranks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!(
        "{} {noun}{}",
        thousands(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `a`, `a and b`, `a, b and c`.
pub fn and_list(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [rest @ .., last] => format!("{} and {last}", rest.join(", ")),
    }
}

/// At most `most` items, and how many more there are: `a, b and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(most);
    let mut shown: Vec<String> = first.map(|item| item.to_string()).collect();
    let more = items.count();
    if more > 0 {
        shown.push(format!("{more} more"));
    }
    and_list(&shown)
}

/// `rank 3`, `ranks 3 and 5`, `ranks 0-7 and 12`.
pub fn rank_list(ranks: &[u32]) -> String {
    const MOST: usize = 8;
    let mut sorted = ranks.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let mut spans: Vec<&[u32]> = Vec::new();
    for run in sorted.chunk_by(|a, b| a + 1 == *b) {
        if run.len() > 2 {
            spans.push(run);
        } else {
            spans.extend(run.chunks(1));
        }
    }
    let mut items = Vec::new();
    let mut more = 0;
    for span in spans {
        match span {
            _ if items.len() == MOST => more += span.len(),
            [first, .., last] => items.push(format!("{first}-{last}")),
            _ => items.push(span[0].to_string()),
        }
    }
    if more > 0 {
        items.push(format!("{more} more"));
    }
    let noun = if sorted.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", and_list(&items))
}

pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0..10 => format!("{seconds:.1}s").replace(".0s", "s"),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// A length of time that reads back as the same length: `2h`, `30m`, `90s`.
pub fn exact_duration(seconds: f64) -> String {
    if seconds % 3600.0 == 0.0 {
        format!("{}h", seconds / 3600.0)
    } else if seconds % 60.0 == 0.0 {
        format!("{}m", seconds / 60.0)
    } else {
        // A float may have more digits than a length of time can be read back with.
        format!("{}s", (seconds * 1e9).round() / 1e9)
    }
}

/// Reads `90s`, `30m`, `1h30m`, `2d` or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 86_400);
    match read_duration(text.trim()) {
        Some(length) if !length.is_zero() && length <= LONGEST => Ok(length),
        _ => Err(format!(
            "`{text}` is not a length of time; write it like 90s, 30m or 2h"
        )),
    }
}

fn read_duration(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let span: jiff::Span = text.parse().ok()?;
    let length = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    Duration::try_from(length.ok()?).ok()
}

/// `0x` means hex and anything else decimal; the sanitizer writes both, and groups digits as the locale does.
pub fn number(text: &str) -> Option<u64> {
    let digits = text.trim().replace([',', '.', '\'', '_'], "");
    match digits
        .strip_prefix("0x")
        .or_else(|| digits.strip_prefix("0X"))
    {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => digits.parse().ok(),
    }
}

/// The last part of a Unix or Windows path.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// An installed file's path, starting at its package. Any other path stays whole.
pub fn from_package(path: &str) -> &str {
    path.rsplit("-packages/").next().unwrap_or_default()
}

/// Whether all of `text` fits `pattern`, in which only `*` is special, and stands for anything.
pub fn fits(pattern: &str, text: &str) -> bool {
    // The crate also wants a sign for any one character. No pattern holds a NUL.
    wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

/// ` Did you mean `x`?` when one of `known` is close to `typed`, else nothing.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut best_score = 0.8;
    let mut suggestion = String::new();
    for name in known {
        let score = strsim::jaro_winkler(typed, name);
        if score > best_score {
            best_score = score;
            suggestion = format!(" Did you mean `{name}`?");
        }
    }
    suggestion
}

/// A short, stable hash of some words.
pub fn digest<S: AsRef<[u8]>>(parts: impl IntoIterator<Item = S>) -> String {
    use sha2::Digest;
    let mut hasher = sha2::Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hasher
        .finalize()
        .iter()
        .take(6)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A pattern compiled on first use, so that a run that needs none pays for none.
macro_rules! regex {
    ($pattern:expr $(,)?) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new($pattern).expect("a built-in pattern compiles")
        });
        &*COMPILED
    }};
}
pub(crate) use regex;

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn escape_sequences_go_and_their_text_stays() {
        assert_eq!(
            printable("\x1b[1;31mred\x1b[0m \x1b]0;title\x07ok\0\u{9b}"),
            "red ok"
        );
        assert_eq!(
            printable("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\"),
            "link"
        );
    }

    #[test]
    fn colour_as_tput_ends_it_leaves_nothing_behind() {
        assert_eq!(printable("\x1b[31mCUDA\x1b(B\x1b[m error"), "CUDA error");
    }

    #[test]
    fn only_a_star_is_special_in_a_pattern() {
        assert!(fits("a*[?].cu", "a/b[?].cu"));
        assert!(!fits("a?", "ab"));
    }

    #[test]
    fn ranks_fold_into_spans() {
        assert_eq!(rank_list(&[3]), "rank 3");
        assert_eq!(rank_list(&[5, 3]), "ranks 3 and 5");
        assert_eq!(rank_list(&[0, 1, 2, 3, 7, 8]), "ranks 0-3, 7 and 8");
    }

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, seconds) in [
            ("90s", 90.0),
            ("30m", 1800.0),
            ("1h30m", 5400.0),
            ("2d", 172_800.0),
            ("5", 5.0),
            ("1.5s", 1.5),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_secs_f64(), seconds);
        }
        for text in ["", "0", "-3s", "soon", "1e300", "nan"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn nothing_printable_holds_a_control_character(text in "(\\PC|[\\x00-\\x1f\\x7f-\\x9f]|\\x1b\\[|\\x1b\\])*") {
            prop_assert!(!printable(&text).chars().any(is_unsafe));
        }

        #[test]
        fn a_real_shell_reads_quoted_words_back(words in prop::collection::vec("[ -~\\n\\t\\x1bé]{0,12}", 1..5)) {
            let script = format!("printf '%s\\0' {}", shell_line(&words));
            let out = duct::cmd!("bash", "-c", script).stdout_capture().run().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(out).unwrap(), words.iter().map(|w| format!("{w}\0")).collect::<String>());
        }
    }

    #[test]
    fn a_time_out_with_a_fraction_is_printed_as_it_was_typed() {
        assert_eq!(
            exact_duration(parse_duration("1.14s").unwrap().as_secs_f64()),
            "1.14s"
        );
    }
}
