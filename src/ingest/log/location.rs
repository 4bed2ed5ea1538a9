//! A place in code, in every way that cuda-memcheck and the sanitizer have written one.

use crate::model::{Frame, Source};
use crate::text::regex;

/// Splits off a trailing `(name : 0x40)` or `(name + 0x40)`, and gives the name.
fn legacy_tail(text: &str, sign: &str) -> Option<(usize, String)> {
    let (before, offset) = text.strip_suffix(')')?.rsplit_once(sign)?;
    offset
        .strip_prefix("0x")?
        .bytes()
        .all(|b| b.is_ascii_hexdigit())
        .then_some(())?;
    let mut depth = 0;
    let (open, _) = before.char_indices().rev().find(|(_, c)| {
        depth += i32::from(*c == ')') - i32::from(*c == '(');
        depth < 0
    })?;
    Some((open, before[open + 1..].to_owned()))
}

fn without_offset(function: &str) -> &str {
    let start = function.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    start
        .strip_suffix("+0x")
        .or(start.strip_suffix(":0x"))
        .unwrap_or(function)
}

/// Reads what follows `at`, `Device Frame:` or `Host Frame:`.
pub fn frame(text: &str) -> Frame {
    let (mut text, mut module) = (text.trim(), None);
    if let Some((before, after)) = text.rsplit_once("[0x") {
        module = after
            .split_once("] in ")
            .map(|(_, module)| module.trim().to_owned());
        text = before.trim();
    }
    if let Some((open, function)) = legacy_tail(text, " + ") {
        return Frame {
            module: Some(text[..open].trim().to_owned()),
            ..Frame::new(&function, None)
        };
    }
    if let Some((open, _)) = legacy_tail(text, " : ") {
        text = text[..open].trim();
    }
    if text.starts_with("0x") {
        text = text.split_once(" in ").map_or("", |(_, rest)| rest);
    }
    // `path:line:function` is the older order. The test for a colon spares the pattern most frames.
    let older = text
        .as_bytes()
        .windows(2)
        .any(|pair| pair[0].is_ascii_digit() && pair[1] == b':');
    let frame = if let Some(found) = older
        .then(|| regex!(r"^([^(<]+?:[0-9]+):([^:].*)$").captures(text))
        .flatten()
    {
        Frame::new(without_offset(&found[2]), Source::parse(&found[1]))
    } else if let Some((function, place)) = text
        .split_once(" in ")
        .or(text.strip_prefix("in ").map(|place| ("", place)))
    {
        let source = Source::parse(place);
        module = module.or(source.is_none().then(|| place.to_owned()));
        Frame::new(without_offset(function), source)
    } else if text.starts_with(['/', '.']) {
        module = Some(text.to_owned());
        Frame::default()
    } else {
        Frame::new(without_offset(text), None)
    };
    Frame { module, ..frame }
}

#[cfg(test)]
#[test]
fn every_layout_gives_function_line_and_module() {
    for (text, function, source, module) in [
        (
            "0x00000148 in ./a b/k.cu:3:ns::k(int*)",
            "ns::k(int*)",
            "./a b/k.cu:3",
            "",
        ),
        ("0x2e8 in k(Box3::Item*)", "k(Box3::Item*)", "", ""),
        (
            "/s/k.cu:9:k(int*) (k(int*) : 0xa0)",
            "k(int*)",
            "/s/k.cu:9",
            "",
        ),
        ("k():0x160 in k.cu:6", "k()", "k.cu:6", ""),
        (
            "void k<(int)2>(T1 *)+0x1d0 in /my in dir/k.cu:7",
            "void k<(int)2>(T1 *)",
            "/my in dir/k.cu:7",
            "",
        ),
        (
            "/lib64/libcuda.so.1 (cuLaunchKernel + 0x34e) [0x2d725e]",
            "cuLaunchKernel",
            "",
            "/lib64/libcuda.so.1",
        ),
        ("./app [0x36feb]", "", "", "./app"),
        ("  [0x141f8] in libcudart.so.12", "", "", "libcudart.so.12"),
        (
            "main in main.cxx:9 [0x3110] in app",
            "main",
            "main.cxx:9",
            "app",
        ),
        ("run() in ext.so", "run()", "", "ext.so"),
        (
            "<module> in C:\\w\\main.py:11",
            "<module>",
            "C:\\w\\main.py:11",
            "",
        ),
    ] {
        let found = frame(text);
        let found = [
            found.function,
            found.source.map(|source| source.to_string()),
            found.module,
        ]
        .map(Option::unwrap_or_default);
        assert_eq!(found, [function, source, module], "{text}");
    }
}
