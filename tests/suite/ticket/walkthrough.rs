//! The manual's opening walk shows what its commands print.

use crate::support::*;
use regex::Regex;

const PAGE: &str = include_str!("../../../docs/walkthrough.md");

/// The page's code blocks in one language.
fn blocks(language: &str) -> Vec<&'static str> {
    let mut blocks = Vec::new();
    for rest in PAGE.split(&format!("```{language}\n")).skip(1) {
        blocks.push(rest.split("```").next().unwrap());
    }
    blocks
}

/// Without what differs from one run or machine to the next.
fn steady(text: &str) -> String {
    let changing = Regex::new(r"(?m)\d{4}-\d\d-\d\d-\d{4}|^Redacted .*| +$").unwrap();
    changing.replace_all(text, "").into_owned()
}

#[test]
#[ignore = "needs the real tools"]
fn each_capture_is_what_its_command_prints() {
    let sandbox = Sandbox::with_sanitizer("12.1");
    let [program, reproducer] = blocks("python")[..] else {
        panic!("the page has a program and its reproducer");
    };
    sandbox
        .write("train.py", program)
        .sh("ln -s $FIXTURES fixtures");
    for capture in blocks("console") {
        let (command, shown) = capture
            .strip_prefix("$ ")
            .unwrap()
            .split_once('\n')
            .unwrap();
        let printed = steady(&sandbox.sh(&format!("{command} 2>&1")).stdout);
        assert!(
            printed.ends_with(&steady(shown)),
            "`{command}` printed:\n{printed}"
        );
    }
    assert_eq!(
        sandbox.sh("cat cutriage-runs/*/repro.py").stdout,
        reproducer
    );
}
