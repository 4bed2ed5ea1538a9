//! Which findings are the same bug, also against the baselines of the first release.

use super::scene::*;
use crate::model::{JobState, NoteCode};
use serde_json::json;
use std::path::Path;

/// Pairs of kernels that share a bare name, and so an id.
const NAMESAKES: [[&str; 2]; 3] = [
    [
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cute::C<64>>>>(T1::Params)",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnBwdSm90<cute::C<64>>>>(T1::Params)",
    ],
    [
        "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x64_16x6_nn_align4>(T1::Params)",
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_tn_align1>(T1::Params)",
    ],
    [
        "layernorm::forward_kernel(float *)",
        "softmax::forward_kernel(float *)",
    ],
];

fn xid_13(exception: &str) -> String {
    format!(
        "NVRM: Xid (PCI:0000:05:00): 13, pid=7, Graphics SM Warp Exception on (GPC 0, TPC 0, SM 0): {exception}
NVRM: Xid (PCI:0000:05:00): 13, pid=7, Graphics Exception: ESR 0x504730=0xc00e 0x504734=0x0
"
    )
}

/// Saves the report on `names` as the first release would have: with no outcome, and no variant for these kernels.
fn know_as_first_release(scene: &mut Scene, names: &str) {
    let mut report = serde_json::to_value(scene.report(names)).unwrap();
    report.as_object_mut().unwrap().remove("outcome");
    for finding in report["findings"].as_array_mut().unwrap() {
        finding["variant"] = json!(null);
    }
    scene.write("released.json", report.to_string());
    scene.use_baseline(&scene.path("released.json"));
}

#[test]
fn a_baseline_knows_its_kernel_and_not_its_namesake() {
    for [old, new] in NAMESAKES {
        let mut scene = Scene::new();
        scene.write_log("old", &overrun(old, 3));
        scene.write_log("new", &overrun(new, 3));
        scene.know("old");
        assert_eq!([scene.check("old"), scene.check("new")], [0, 99], "{new}");
    }
}

#[test]
fn a_released_baseline_knows_its_kernel_and_not_its_namesake() {
    for [old, new] in NAMESAKES {
        let mut scene = Scene::new();
        scene.write_log("old", &overrun(old, 3));
        scene.write_log("new", &overrun(new, 3));
        know_as_first_release(&mut scene, "old");
        assert_eq!([scene.check("old"), scene.check("new")], [0, 99], "{new}");
    }
}

#[test]
fn a_released_id_is_still_that_kernels_id() {
    let scene = Scene::new();
    scene.write_log("log", &overrun("void scatter_rows<float>(T1 *, int)", 3));
    assert_eq!(scene.report("log").findings[0].id, "6c9f8b34d918");
}

#[test]
fn a_baseline_from_the_xml_knows_the_same_fault_from_the_text_log() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let mut scene = Scene::new();
    scene.write(
        "a.xml",
        std::fs::read(fixtures.join("xml/every-kind.xml")).unwrap(),
    );
    scene.write(
        "log",
        std::fs::read(fixtures.join("logs/sanitizer-12.log")).unwrap(),
    );
    scene.know("a.xml");
    assert!(scene.report("log").findings[0].known);
}

#[test]
fn an_id_rule_covers_every_variant_and_says_so() {
    let [one, other] = NAMESAKES[2];
    let mut scene = Scene::new();
    scene.write_log("log", &(overrun(one, 3) + &overrun(other, 3)));
    scene.suppress(json!({ "id": scene.report("log").findings[0].id }));
    let report = scene.report("log");
    assert_eq!(
        (
            report.suppressed.len(),
            report.has_warning(NoteCode::RuleMatchedSeveral)
        ),
        (2, true)
    );
}

#[test]
fn a_crash_with_no_kernel_frame_or_job_is_never_known() {
    for crash in [CRASH.to_owned(), xid_13("Out Of Range Address")] {
        let mut scene = Scene::new();
        scene.write("log", &crash);
        scene.know("log");
        assert_eq!(scene.check("log"), 99, "{crash}");
    }
}

#[test]
fn an_id_rule_does_not_cover_a_crash_with_no_kernel_frame_or_job() {
    let mut scene = Scene::new();
    scene.write("log", CRASH);
    scene.suppress(json!({ "id": scene.report("log").findings[0].id }));
    assert_eq!(scene.check("log"), 99);
}

#[test]
fn a_crash_with_a_frame_is_known_by_that_frame() {
    let mut scene = Scene::new();
    scene.write("old", crash_in("forward"));
    scene.write("new", crash_in("backward"));
    scene.know("old");
    assert_eq!([scene.check("old"), scene.check("new")], [0, 99]);
}

fn scene_with_a_bare_crash_in_two_jobs() -> Scene {
    let scene = Scene::new();
    let crash = MadeRank::clean().printing(CRASH).exiting(1);
    scene.batch("old", &[("a", crash.clone())]);
    scene.batch("new", &[("b", crash)]);
    scene
}

#[test]
fn a_bare_crash_in_a_batch_is_known_by_its_job() {
    let mut scene = scene_with_a_bare_crash_in_two_jobs();
    scene.know("old");
    assert_eq!([scene.check("old"), scene.check("new")], [0, 99]);
}

#[test]
fn a_released_baseline_knows_a_bare_crash_by_its_job() {
    let mut scene = scene_with_a_bare_crash_in_two_jobs();
    know_as_first_release(&mut scene, "old");
    assert_eq!([scene.check("old"), scene.check("new")], [0, 99]);
}

#[test]
fn two_exceptions_of_xid_13_are_two_findings() {
    let scene = Scene::new();
    scene.write(
        "log",
        xid_13("Out Of Range Address") + &xid_13("Illegal Instruction Encoding"),
    );
    let variants: Vec<_> = scene
        .report("log")
        .findings
        .iter()
        .filter_map(|finding| finding.variant.clone())
        .collect();
    assert_eq!(
        variants,
        ["out of range address", "illegal instruction encoding"]
    );
}

#[test]
fn leaks_with_no_frame_of_the_users_are_told_apart_by_their_library() {
    let leak = |library: &str| {
        let frames = format!(
            "=========     Host Frame: [0x10] in libcuda.so.1\n=========     Host Frame: [0x20] in {library}\n"
        );
        sanitizer_log(&format!(
            "========= Leaked 64 bytes at 0x7f0000000000\n{frames}=========\n"
        ))
    };
    let mut scene = Scene::new();
    scene.write("old", leak("liba.so.1"));
    scene.write("same", leak("liba.so.2"));
    scene.write("new", leak("libb.so.1"));
    scene.know("old");
    assert_eq!([scene.check("same"), scene.check("new")], [0, 99]);
}

/// A static kernel as nvcc names it with `-rdc=true`, in the build that this process made.
fn static_kernel(pid: u32) -> String {
    format!("__nv_static_30__3f1a22bc_4_k_cu_9d0e1f2a_{pid}__ZN2ln7scatterEPf")
}

#[test]
fn a_static_kernel_is_known_after_a_rebuild_even_to_a_released_baseline() {
    let mut scene = Scene::new();
    let night = |pid| {
        [(
            "a",
            MadeRank::with(&overrun(&static_kernel(pid), 3)).exiting(1),
        )]
    };
    scene.batch("old", &night(1234));
    scene.batch("new", &night(5678));
    let mut saved = serde_json::to_value(scene.report("old")).unwrap();
    assert_eq!(saved["findings"][0]["kernel"], "ln::scatter(float*)");

    let released_key = json!({ "id": "0123456789ab", "variant": null });
    saved["findings"][0]["kernel"] = static_kernel(1234).into();
    saved["findings"][0]["id"] = released_key["id"].clone();
    saved["findings"][0]["variant"] = json!(null);
    saved["jobs"][0]["findings"] = json!([released_key]);
    scene.write("released.json", saved.to_string());
    assert_eq!(
        scene.report("released.json").jobs()[0].state,
        JobState::NewFault
    );
    scene.use_baseline(&scene.path("released.json"));
    assert_eq!(scene.check("new"), 0);
}
