use super::*;
use crate::model::{Address, Dim3, Record, TestEnding};
use proptest::prelude::*;
use std::io::Read;

/// Gives a few bytes at a time, as a pipe may.
struct Trickle(std::io::Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

fn read(name: &str, bytes: &[u8], step: usize) -> (Vec<Record>, Facts) {
    let mut reader = Input::evidence(
        name,
        Box::new(Trickle(std::io::Cursor::new(bytes.to_vec()), step)),
    );
    (
        std::iter::from_fn(|| reader.next_record()).collect(),
        reader.finish(),
    )
}

pub fn read_log(log: &str) -> (Vec<Record>, Facts) {
    read("log", log.as_bytes(), usize::MAX)
}

/// Each test that the log names, with its ending.
pub fn endings(log: &str) -> Vec<(String, TestEnding)> {
    let (_, facts) = read_log(log);
    let tests = facts.tests.map(|account| account.tests).unwrap_or_default();
    tests
        .into_iter()
        .map(|test| (test.name, test.ending))
        .collect()
}

pub fn fixtures() -> Vec<(String, Vec<u8>)> {
    let folders = ["logs", "xml", "fuzz"].map(|folder| {
        std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fixtures")
            .join(folder)
    });
    folders
        .iter()
        .flat_map(|folder| crate::rundir::list(folder))
        .map(|path| (crate::rundir::name_of(&path), std::fs::read(path).unwrap()))
        .collect()
}

#[test]
fn every_fixture_gives_printable_records() {
    for (name, bytes) in fixtures() {
        assert!(
            read(&name, &bytes, usize::MAX)
                .0
                .iter()
                .all(|record| crate::base::text::printable(&record.headline()) == record.headline()),
            "{name}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_record_is_read_back_from_any_layout_amid_any_noise(
        kernel in "[a-z][a-z_]{2,12}_k", address in 1u64.., thread in prop::array::uniform3(0u32..1024), line in 1u32..9999,
        layout in 0usize..3, noise in "[ -<>-~\\n]{0,300}", padding in 0usize..400_000, step in 4000usize..70_000,
    ) {
        let place = [format!("{kernel}(int *)+0x10 in k.cu:{line}"), format!("0x10 in /a/k.cu:{line}:{kernel}(int*)"), format!("{kernel}():0x10 in k.cu:{line}")];
        let by = Dim3(thread);
        let log = format!(
            "{}{noise}\n========= Invalid __global__ read of size 4 bytes\n=========     at {}\n{noise}\n=========     by thread {by} in block (0,0,0)\n=========     Address {address:#x} is out of bounds\n",
            "step\n".repeat(padding / 5), place[layout]
        );
        let records = read("log", log.as_bytes(), step).0;
        prop_assert_eq!(records.len(), 1);
        prop_assert_eq!(crate::model::symbol::base(records[0].kernel.as_ref().unwrap()), kernel);
        prop_assert_eq!((records[0].address, records[0].thread, records[0].source.as_ref().unwrap().line), (Some(Address(address)), Some(by), line));
    }

    #[test]
    fn cut_xml_is_never_whole_and_keeps_its_whole_records(cut in any::<prop::sample::Index>(), step in 1usize..500) {
        let xml = include_str!("../../fixtures/xml/every-kind.xml").trim_end();
        let kept = &xml[..cut.index(xml.len())];
        let (records, facts) = read("a.xml", kept.as_bytes(), step);
        prop_assert_eq!(facts.xml_whole, Some(false));
        prop_assert!((0..=1).contains(&(records.len() as isize - kept.matches("</record>").count() as isize)));
    }

    #[test]
    fn each_record_has_its_own_stack_however_stacks_repeat(
        stacks in prop::collection::vec(prop::collection::vec("[a-c]", 0..4), 1..24),
        order in prop::collection::vec(any::<prop::sample::Index>(), 1..60),
        comment in prop::sample::select(&["", "<!-- </hostStack> -->"][..]), step in 1usize..5000,
    ) {
        let record = |stack: &Vec<String>| {
            let frames: String = stack.iter().map(|name| format!("{comment}<frame><func>{name}</func></frame>")).collect();
            format!("<record><kind>Leak</kind><hostStack>{frames}</hostStack><what><size>8</size></what></record>")
        };
        let records: String = order.iter().map(|at| record(at.get(&stacks))).collect();
        let read = read("a.xml", format!("<ComputeSanitizerOutput>{records}</ComputeSanitizerOutput>").as_bytes(), step).0;
        prop_assert_eq!(read.len(), order.len());
        for (record, at) in read.into_iter().zip(order) {
            let names: Vec<String> = record.host_stack.into_iter().filter_map(|frame| frame.function).collect();
            prop_assert_eq!((&names, record.size), (at.get(&stacks), Some(8)));
        }
    }

    #[test]
    fn damaged_input_reads_the_same_in_any_pieces(which in any::<prop::sample::Index>(), damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..12), step in 1usize..200) {
        let (name, mut bytes) = which.get(&fixtures()).clone();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let as_json = |step| serde_json::to_string(&read(&name, &bytes, step).0).unwrap();
        prop_assert_eq!(as_json(step), as_json(usize::MAX));
    }
}

fn xml_with(record: &str) -> (Vec<Record>, Facts) {
    let xml = format!("<ComputeSanitizerOutput><record>{record}</record></ComputeSanitizerOutput>");
    read("a.xml", xml.as_bytes(), usize::MAX)
}

#[test]
fn a_tool_message_in_xml_is_a_note_when_its_level_is_warning() {
    for kind in ["Sanitizer", "Advice"] {
        let (records, facts) = xml_with(&format!(
            "<kind>{kind}</kind><level>Warning</level><what><text>Slow path</text></what>"
        ));
        assert_eq!(
            (records.len(), facts.warnings.len(), facts.problems.len()),
            (0, 1, 0),
            "{kind}"
        );
    }
}

#[test]
fn a_tool_message_in_xml_is_a_gap_at_any_other_level() {
    for level in ["<level>Error</level>", ""] {
        let (_, facts) = xml_with(&format!(
            "<kind>Sanitizer</kind>{level}<what><text>New trouble</text></what>"
        ));
        assert_eq!(facts.problems.len(), 1, "{level}");
    }
}

#[test]
fn a_warning_that_says_a_launch_went_unchecked_is_still_a_gap() {
    let text = "<what><text>Errors might go undetected</text></what>";
    let (_, facts) = xml_with(&format!(
        "<kind>Sanitizer</kind><level>Warning</level>{text}"
    ));
    assert_eq!(facts.problems.len(), 1);
}

#[test]
fn races_and_device_records_in_xml_are_faults_at_any_level() {
    let place = "<where><func>step</func></where>";
    for record in [
        "<kind>Analysis</kind><what><text>Race condition</text></what>".to_owned(),
        format!("<kind>Precise</kind>{place}"),
        format!("<kind>Sanitizer</kind><what><text>Something new</text></what>{place}"),
    ] {
        assert_eq!(
            xml_with(&format!("<level>Warning</level>{record}")).0.len(),
            1,
            "{record}"
        );
    }
}

#[test]
fn error_721_kills_the_context_in_any_spelling() {
    for line in [
        "CUDA error: tensor memory not completely freed",
        "CUDA_ERROR_TENSOR_MEMORY_LEAK",
        "cuda error 721",
    ] {
        let records = read_log(line).0;
        assert!(records[0].kind.kills_context(), "{line}");
    }
}
