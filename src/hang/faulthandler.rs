//! The stacks that Python's `faulthandler` prints.

use crate::model::{Frame, Source};
use crate::text::regex;

const OUR_HOOK: &str = "/cutriage_hook/";

/// The main thread's frames, innermost first. Threads are printed from the newest to the oldest.
pub fn main_stack(printed: &str) -> Vec<Frame> {
    let frame_line = regex!(r#"^  File "(?<file>.*)", line (?<line>[0-9]+|\?+) in (?<name>.*)$"#);
    let mut stack = Vec::new();
    for line in printed.lines() {
        if line.ends_with("(most recent call first):") {
            stack.clear();
        } else if let Some(found) = frame_line.captures(line)
            && !found["file"].contains(OUR_HOOK)
        {
            let source = Source {
                file: unescape(&found["file"]),
                line: found["line"].parse().unwrap_or(0),
            };
            stack.push(Frame::new(&unescape(&found["name"]), Some(source)));
        }
    }
    stack
}

/// It writes only ASCII, and escapes the rest as a Python string would.
fn unescape(text: &str) -> String {
    let escape = regex!(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})");
    let decoded = escape.replace_all(text, |found: &regex::Captures| {
        let code = u32::from_str_radix(&found[0][2..], 16).ok();
        match code.and_then(char::from_u32) {
            Some(letter) if !letter.is_control() => letter.to_string(),
            _ => found[0].to_owned(),
        }
    });
    decoded.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_thread_is_the_main_one() {
        let printed = r#"Thread 0x00007f1 [pin] (most recent call first):
  File "/env/threading.py", line 359 in wait

Current thread 0x00007f2 (most recent call first):
  File "/job/donn\xe9es.py", line 4 in load_batch
  File "/run/.python/cutriage_hook/process_groups.py", line 9 in create
  File "/job/train.py", line 31 in <module>
"#;
        let stack: Vec<String> = main_stack(printed).iter().map(Frame::to_string).collect();
        assert_eq!(
            stack,
            [
                "/job/données.py:4 in load_batch",
                "/job/train.py:31 in <module>"
            ]
        );
    }
}
