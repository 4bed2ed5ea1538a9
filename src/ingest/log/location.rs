//! A place in code: in every way that cuda-memcheck and the sanitizer have written one, or as a pattern found it.

use crate::base::text::regex;
use crate::model::{Frame, Source};

/// cuda-memcheck's `BEFORE (function + 0x40)` or `BEFORE (function : 0x40)`.
struct BracketedFunction<'a> {
    before: &'a str,
    function: &'a str,
}

fn bracketed_function<'a>(text: &'a str, sign: &str) -> Option<BracketedFunction<'a>> {
    let (head, offset) = text.strip_suffix(')')?.rsplit_once(sign)?;
    if !offset
        .strip_prefix("0x")?
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit())
    {
        return None;
    }
    let mut depth = 0;
    for (at, c) in head.char_indices().rev() {
        match c {
            ')' => depth += 1,
            '(' if depth > 0 => depth -= 1,
            '(' => {
                return Some(BracketedFunction {
                    before: head[..at].trim(),
                    function: &head[at + 1..],
                });
            }
            _ => {}
        }
    }
    None
}

fn without_offset(function: &str) -> &str {
    let start = function.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    start
        .strip_suffix("+0x")
        .or(start.strip_suffix(":0x"))
        .unwrap_or(function)
}

/// The frame that a pattern's groups `file` and, if it took part, `function` give.
pub fn captured_frame(found: &regex::Captures, line: u32) -> Frame {
    let function = found
        .name("function")
        .map_or("", |function| function.as_str());
    let file = found["file"].to_owned();
    Frame::new(function, Some(Source { file, line }))
}

/// Reads what follows `at`, `Device Frame:` or `Host Frame:`.
pub fn frame(text: &str) -> Frame {
    let mut frame = frame_without_offset(text);
    if frame.source.is_none()
        && let Some((_, after)) = text.rsplit_once("0x")
    {
        let digits = after.split(|c: char| !c.is_ascii_hexdigit()).next();
        frame.offset = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
    }
    frame
}

fn frame_without_offset(text: &str) -> Frame {
    let mut text = text.trim();
    let mut module = None;
    if let Some((before, after)) = text.rsplit_once("[0x") {
        text = before.trim();
        module = after.split_once("] in ").map(|(_, module)| module.trim());
    }
    if let Some(host) = bracketed_function(text, " + ") {
        let mut frame = Frame::new(host.function, None);
        frame.module = Some(host.before.to_owned());
        return frame;
    }
    if let Some(device) = bracketed_function(text, " : ") {
        text = device.before;
    }
    if text.starts_with("0x") {
        text = text.split_once(" in ").map_or("", |(_, rest)| rest);
    }
    let mut frame = source_then_function(text).unwrap_or_else(|| function_then_place(text));
    if let Some(module) = module {
        frame.module = Some(module.to_owned());
    }
    frame
}

/// `path:line:function`, the older order.
fn source_then_function(text: &str) -> Option<Frame> {
    // This spares the pattern most frames.
    let mut pairs = text.as_bytes().windows(2);
    if !pairs.any(|pair| pair[0].is_ascii_digit() && pair[1] == b':') {
        return None;
    }
    let found = regex!(r"^([^(<]+?:[0-9]+):([^:].*)$").captures(text)?;
    Some(Frame::new(
        without_offset(&found[2]),
        Source::parse(&found[1]),
    ))
}

/// `function in PLACE`, where either may be missing, and the place is a source line or a module.
fn function_then_place(text: &str) -> Frame {
    if let Some((function, place)) = text.split_once(" in ") {
        function_in(function, place)
    } else if let Some(place) = text.strip_prefix("in ") {
        function_in("", place)
    } else if text.starts_with(['/', '.']) {
        Frame {
            module: Some(text.to_owned()),
            ..Frame::default()
        }
    } else {
        Frame::new(without_offset(text), None)
    }
}

fn function_in(function: &str, place: &str) -> Frame {
    let mut frame = Frame::new(without_offset(function), Source::parse(place));
    if frame.source.is_none() {
        frame.module = Some(place.to_owned());
    }
    frame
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
