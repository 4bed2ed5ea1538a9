use crate::ingest::Input;
use proptest::prelude::*;
use serde_json::{Value, json};
use std::io::{Cursor, Read};

/// The text of a file, and the error that ended it.
fn read(name: &str, file: &str) -> (String, Option<String>) {
    let input = Input::new(name, Box::new(Cursor::new(file.to_owned())));
    let mut text = String::new();
    let outcome = input.unwrap().text().unwrap().read_to_string(&mut text);
    (text, outcome.err().map(|error| error.to_string()))
}

fn text_of(name: &str, file: &str) -> String {
    let (text, error) = read(name, file);
    assert_eq!(error, None, "{file}");
    text
}

fn pretty(value: impl serde::Serialize) -> String {
    serde_json::to_string_pretty(&value).unwrap()
}

/// The log as each service exports it.
fn exports_of(lines: &[String]) -> Vec<String> {
    let each = |entry: &dyn Fn(usize, &str) -> Value| -> Vec<Value> {
        let numbered = lines.iter().enumerate();
        numbered.map(|(at, line)| entry(at, line)).collect()
    };
    let as_lines = |prefix: &str, entries: &[Value]| -> String {
        let lines = entries.iter().map(|entry| format!("{prefix}{entry}\n"));
        lines.collect()
    };
    // A fraction may have any number of digits.
    let time = |at: usize| format!("2030-01-05T04:12:{:02}{}Z", at / 2, ["", ".5"][at % 2]);
    let milliseconds = |at: usize| 1_893_816_720_000 + at as u64;

    let mut google = each(
        &|at, line| json!({"resource": {"labels": {"pod_name": "a"}}, "textPayload": line, "timestamp": time(at)}),
    );
    google.reverse();
    let structured =
        each(&|at, line| json!({"jsonPayload": {"message": line}, "timestamp": time(at)}));
    let events = each(&|at, line| json!({"timestamp": milliseconds(at), "message": line}));
    let collected = each(&|_, line| json!({"message": json!({"log": line}).to_string()}));
    let mut rows = each(
        &|at, line| json!([{"field": "@timestamp", "value": time(at)}, {"field": "@message", "value": line}]),
    );
    rows.reverse();
    let journal = each(
        &|at, line| json!({"__REALTIME_TIMESTAMP": (milliseconds(at) * 1000).to_string(), "MESSAGE": line.as_bytes()}),
    );
    let docker = each(&|at, line| json!({"log": format!("{line}\n"), "time": time(at)}));
    let table = |header: &str, separator: char| {
        let mut rows = Vec::new();
        for (at, line) in lines.iter().enumerate().rev() {
            rows.push(format!(
                "{}{separator}\"{}\"\r\n",
                time(at),
                line.replace('"', "\"\"")
            ));
        }
        format!("{header}\r\n{}", rows.concat())
    };
    vec![
        pretty(&google),
        json!(google).to_string(),
        as_lines("", &google),
        pretty(&structured),
        pretty(json!({"events": events, "nextForwardToken": "f/1"})),
        json!({"nextToken": null, "events": collected}).to_string(),
        pretty(json!({"results": rows, "status": "Complete"})),
        as_lines("", &journal),
        journal.iter().map(|entry| pretty(entry) + "\n").collect(),
        as_lines("", &docker),
        as_lines("1893816720.123 ", &docker),
        pretty(lines),
        table("timestamp,message", ','),
        table("@timestamp;@message", ';'),
        table("Time\tjsonPayload.message", '\t'),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_export_gives_back_the_lines_that_were_printed(
        lines in prop::collection::vec(r#"[ a-z"\\,;<>{}\[\]é漢]{0,12}x"#, 2..6),
    ) {
        for export in exports_of(&lines) {
            prop_assert_eq!(text_of("log", &export), lines.join("\n") + "\n", "{}", export);
        }
    }

    #[test]
    fn a_document_that_was_cut_keeps_its_whole_entries(cut in any::<prop::sample::Index>()) {
        let events: Vec<Value> = (0..9).map(|step| json!({"message": format!("step {step}")})).collect();
        for document in [pretty(&events), json!({"events": events}).to_string()] {
            let kept = &document[..40 + cut.index(document.len() - 43)];
            let whole = kept.matches('}').count();
            let (text, _) = read("log", kept);
            let steps = text.lines().filter(|line| line.starts_with("step "));
            prop_assert!(steps.count() >= whole, "{}", kept);
        }
    }
}

#[test]
fn a_document_that_was_cut_says_so() {
    let (text, error) = read("log", r#"{"events": [{"message": "one"}, {"mess"#);
    assert!(text.contains("\none\n") && error.unwrap().contains("stops in the middle"));
}

#[test]
fn the_prefixes_before_an_entry_stand_before_each_of_its_lines() {
    let line =
        r#"[pod/a/b] 2030-01-05T04:12:00Z {"msg": "failed", "exc_info": "Traceback\n  File"}"#;
    let lines = ["failed", "Traceback", "  File"];
    assert_eq!(
        text_of("log", line),
        lines
            .map(|line| format!("[pod/a/b] 2030-01-05T04:12:00Z {line}\n"))
            .concat()
    );
}

#[test]
fn streams_are_told_apart() {
    let table = "timestamp,message,logStreamName\n1,a,one\n2,b,two\n3,c,one\n";
    assert_eq!(text_of("log", table), "[pod/0] a\n[pod/1] b\n[pod/0] c\n");
}

#[test]
fn a_line_of_the_kernels_keeps_its_time() {
    let entry = r#"{"__REALTIME_TIMESTAMP": "1893816720500000", "MESSAGE": "NVRM: Xid"}"#;
    assert_eq!(
        text_of("log", entry),
        "2030-01-05 04:12:00.500000000 NVRM: Xid\n"
    );
}

#[test]
fn what_stands_around_an_export_is_kept() {
    let pasted = "$ gcloud logging read\n[\n  {\"textPayload\": \"a\"},\n  {\"textPayload\": \"b\"}\n]\nKilled\n";
    assert_eq!(
        text_of("log", pasted),
        "$ gcloud logging read\na\nb\nKilled\n"
    );
}

#[test]
fn an_error_in_another_column_is_kept() {
    let table = "time,message,details\n1,failed,CUDA error: misaligned address\n";
    assert_eq!(
        text_of("log", table),
        "failed\nCUDA error: misaligned address\n"
    );
}

#[test]
fn json_and_tables_that_are_no_exports_stay_as_they_are() {
    for (name, file) in [
        (
            "config.json",
            "{\n  \"lr\": 0.1,\n  \"layers\": [\"a\", \"b\"]\n}\n",
        ),
        ("log", "{\"message\": \"start\"}\nstep 1\nstep 2\n"),
        ("log", "[rank0]: server said {\"message\": \"no\"}\n"),
        ("log", "message\nhello, world\n"),
        ("metrics.csv", "epoch,error\n1,0.5\n"),
    ] {
        assert_eq!(text_of(name, file), file);
    }
}

#[test]
fn a_table_with_an_error_and_no_column_of_messages_is_refused_with_its_fix() {
    let table = Cursor::new("when,text\n1,CUDA error: misaligned address\n");
    let refusal = Input::new("out.CSV", Box::new(table)).err().unwrap();
    assert!(
        refusal
            .to_string()
            .contains("none of its columns is called `message`")
    );
}

#[test]
fn a_log_that_prints_a_tables_columns_or_a_table_keeps_its_plain_lines() {
    let plain = "  File \"a.py\", line 7, in step\nRuntimeError: a, b\n";
    for start in [
        "columns: id, date, message, label\n",
        "time,message\n",
        "time,message\n2030-01-05 04:12:00,started\n",
        "id,date,message\n1,2030-01-05,hello\n",
    ] {
        let text = text_of("job.log", &format!("{start}{plain}"));
        assert!(text.ends_with(plain), "{text}");
    }
}

#[test]
fn a_json_sequence_is_read_as_lines() {
    let file = "\x1e{\"MESSAGE\": \"a\"}\n\x1e{\"MESSAGE\": \"b\"}\n";
    assert_eq!(text_of("journal", file), "a\nb\n");
}
