//! What each format of log and XML gives, and what surrounds its lines.

use super::*;
use serde_json::json;

const ANSWERS: [(&str, &str); 20] = [
    (
        "sanitizer-12.log",
        "out-of-bounds | void moe::route_tokens<long>(const T1 *, int) | 0x7f1e44a01f40 | load.cuh:14",
    ),
    (
        "sanitizer-11.log",
        "misaligned | blur(float4*, int) | 0x7fa000200004 | blur.cu:88",
    ),
    (
        "cuda-memcheck-10.log",
        "out-of-bounds | prefix_sum(int*, int) | 0x400 | scan.cu:21",
    ),
    (
        "racecheck.log",
        "race | tile_sum(float *) | - | tiles.cu:12",
    ),
    (
        "initcheck.log",
        "uninitialized | axpy(float *, const float *) | 0x7f5c00000100 | axpy.cu:5",
    ),
    (
        "synccheck.log",
        "barrier | reduce_half(int *) | - | sm_20_intrinsics.hpp:60",
    ),
    ("leak.log", "leak | - | 0x7f0a10400000 | -"),
    (
        "unknown-kind.log",
        "unknown | pipeline(int) | - | pipeline.cu:70",
    ),
    (
        "cuda-gdb.log",
        "out-of-bounds | trace_rays | - | shade.cu:31",
    ),
    (
        "dump-lines.log",
        "misaligned | pack_bits(unsigned int*, unsigned char const*, int) | - | -",
    ),
    ("xid-31.log", "illegal-address | - | 0x7f221c601000 | -"),
    ("xid-79.log", "gpu-hardware | - | - | -"),
    (
        "torch-assert.log",
        "assert | indexSelectLargeIndex | - | Indexing.cu:1422",
    ),
    ("torch-illegal-access.log", "illegal-address | - | - | -"),
    ("cupy.log", "misaligned | - | - | -"),
    ("tensorflow.log", "kernel-failure | - | - | -"),
    ("jax.log", "illegal-address | - | - | -"),
    ("llama-cpp.log", "illegal-instruction | - | - | -"),
    ("plain-cuda.log", "illegal-address | - | - | -"),
    ("notebook.ipynb", "illegal-address | - | - | -"),
];

#[test]
fn each_format_gives_one_finding_and_blames_only_what_it_names() {
    for (name, answer) in ANSWERS {
        let report = Sandbox::new().report(&fixture(&format!("logs/{name}")));
        assert_eq!(
            (
                first_finding(&report).as_str(),
                report["findings"].as_array().unwrap().len()
            ),
            (answer, 1),
            "{name}"
        );
        assert!(report["next"].is_string(), "{name}");
    }
}

#[test]
fn prefixes_and_colours_change_nothing_but_give_the_rank() {
    let prefixes = [
        ("[rank3]: ", json!([3])),
        ("[1,3]<stderr>:", json!([3])),
        ("[prterun-node-77@1,3]<stdout>: ", json!([3])),
        (" 3: ", json!([3])),
        ("[3] ", json!([3])),
        ("0: [default3]:", json!([3])),
        (
            "\x1b[1;36m(VllmWorker rank=3 pid=81)\x1b[0;0m ERROR 02-11 10:31:07 [worker.py:52] ",
            json!([3]),
        ),
        (
            "\x1b[36m(Trainer pid=4410, ip=192.0.2.8)\x1b[0m ",
            json!([]),
        ),
        ("2026-02-11T10:31:07.1234567Z ", json!([])),
        ("2026-02-11T10:31:07.12+08:00 stderr F ", json!([])),
        ("> ", json!([])),
        (" 40%|####      | 4/10\r", json!([])),
    ];
    let sandbox = Sandbox::new();
    for (name, answer) in ANSWERS.iter().filter(|(name, _)| {
        ["sanitizer-11", "cuda-gdb", "dump-lines", "torch-"]
            .iter()
            .any(|start| name.starts_with(start))
    }) {
        for (prefix, ranks) in &prefixes {
            let lines: String = std::fs::read_to_string(fixture(&format!("logs/{name}")))
                .unwrap()
                .lines()
                .map(|line| format!("{prefix}{line}\n"))
                .collect();
            let report = sandbox
                .write("log", format!("```\n{lines}```\n"))
                .report("log");
            assert_eq!(
                (
                    first_finding(&report).as_str(),
                    &report["findings"][0]["ranks"]
                ),
                (*answer, ranks),
                "{name} behind {prefix:?}"
            );
        }
    }
}

#[test]
fn encodings_and_compression_change_nothing() {
    let sandbox = Sandbox::new();
    for name in [
        "logs/sanitizer-12.log",
        "logs/cuda-gdb.log",
        "logs/torch-illegal-access.log",
        "xml/every-kind.xml",
    ] {
        let clean = sandbox.report(&fixture(name))["findings"].clone();
        for saved in [
            "sed 's/$/\\r/'",
            "tr '\\n' '\\r'",
            "(printf '\\357\\273\\277'; cat)",
            "iconv -t UTF-16",
            "(printf '\\376\\377'; iconv -t UTF-16BE)",
            "gzip",
            "sed 's/ /\\xc2\\xa0/g'",
            "(printf '\\0\\377\\376\\1\\n'; cat; printf '\\0\\200')",
            "iconv -t UTF-16 | gzip",
        ] {
            sandbox
                .sh(&format!("cat $FIXTURES/{name} | {saved} >log"))
                .exits(0);
            assert_eq!(
                sandbox.report("- <log")["findings"],
                clean,
                "{name} through {saved}"
            );
        }
    }
}

#[test]
fn a_function_that_may_not_be_the_kernel_is_not_blamed() {
    let logs = [
        "Illegal access to address (@global)0x7f00 detected.\nProgram received signal CUDA_EXCEPTION_1, Lane Illegal Address.\n0x0000 in helper (p=0x7f00) at a.cu:4\n",
        "<frozen importlib._bootstrap_external>:883: _call_with_frames_removed: block: [0,0,0], thread: [1,0,0] Assertion `i` failed.\n",
        "Loops.cuh:9: operator(): block: [0,0,0], thread: [1,0,0] Assertion `i` failed.\n",
    ];
    let found = logs.map(|log| first_finding(&Sandbox::new().write("log", log).report("log")));
    assert_eq!(
        found,
        [
            "illegal-address | - | 0x7f00 | a.cu:4",
            "assert | - | - | -",
            "assert | - | - | Loops.cuh:9"
        ]
    );
}

#[test]
fn a_rank_on_only_the_first_line_of_a_logged_traceback_counts() {
    let sandbox = Sandbox::new();
    sandbox.sh("sed 's/^Traceback/[2026-02-11 10:31:07 TP4] worker failed: &/' $FIXTURES/logs/torch-illegal-access.log >log").exits(0);
    assert_eq!(sandbox.report("log")["findings"][0]["ranks"], json!([4]));
}

#[test]
fn a_traceback_in_one_entry_of_a_json_log_gives_the_users_line() {
    let plain = fixture("logs/torch-illegal-access.log");
    let entry = json!({"level": "error", "exception": std::fs::read_to_string(&plain).unwrap()});
    let sandbox = Sandbox::new();
    let caller = &sandbox.write("log", entry.to_string()).report("log")["findings"][0]["caller"];
    assert!(caller.is_object());
    assert_eq!(caller, &sandbox.report(&plain)["findings"][0]["caller"]);
}

#[test]
fn writers_interleaved_line_by_line_keep_their_own_records() {
    let sandbox = Sandbox::new();
    for (one, other, ranks) in [
        ("7: ", "2: ", json!([[7], [2]])),
        ("node1: ", "node2: ", json!([[], []])),
        ("trainer-0  | ", "trainer-1  | ", json!([[], []])),
        ("[pod/a/main] ", "[pod/b/main] ", json!([[], []])),
        ("[trainer0]:", "[trainer1]:", json!([[], []])),
        (
            "(Worker pid=9, ip=192.0.2.1) ",
            "(Worker pid=9, ip=192.0.2.2) ",
            json!([[], []]),
        ),
        ("0: [default1]:", "1: [default1]:", json!([[1], []])),
        (
            "(Worker_PP0_TP1 pid=8) ",
            "(Worker_PP1_TP1 pid=9) ",
            json!([[1], []]),
        ),
    ] {
        sandbox.sh(&format!("paste -d '\\n' <(sed 's%^%{one}%' $FIXTURES/logs/sanitizer-11.log) <(sed 's%^%{other}%' $FIXTURES/logs/cuda-memcheck-10.log) >log")).exits(0);
        let findings = &sandbox.report("log")["findings"];
        assert_eq!(
            [each(findings, "ranks"), each(findings, "address")],
            [ranks, json!(["0x7fa000200004", "0x400"])],
            "{one}"
        );
    }
}

#[test]
fn only_a_rank_of_the_job_is_taken_from_a_lines_words() {
    for (words, ranks) in [
        ("[PG 0 Rank 5] watchdog:", json!([5])),
        ("[Local Rank 1] [Global Rank 9]", json!([9])),
        ("local_rank=1 global_rank=9", json!([9])),
        (
            "FAILED test_lora.py::test_shrink[dtype0-rank64] -",
            json!([]),
        ),
        ("Trial 4 with {'lr': 0.1, rank=16} failed:", json!([])),
        ("LoRA rank 8:", json!([])),
        ("#12 34.56", json!([])),
        ("###", json!([])),
    ] {
        let log =
            format!("{words} RuntimeError: CUDA error: an illegal memory access was encountered\n");
        assert_eq!(
            Sandbox::new().write("log", log).report("log")["findings"][0]["ranks"],
            ranks,
            "{words}"
        );
    }
}

#[test]
fn an_asserts_path_keeps_its_spaces_and_nothing_before_it() {
    for (start, file) in [
        ("/srv/My Project/k.cu", "/srv/My Project/k.cu"),
        ("3/9 [00:01, 2it/s]/srv/k.cu", "/srv/k.cu"),
        ("saved to /srv/out ../aten/k.cu", "../aten/k.cu"),
        ("saved to /srv/out /aten/k.cu", "/aten/k.cu"),
    ] {
        let log =
            format!("{start}:10: f: block: [0,0,0], thread: [1,0,0] Assertion `i < n` failed.\n");
        assert_eq!(
            Sandbox::new().write("log", log).report("log")["findings"][0]["source"]["file"],
            file
        );
    }
}

#[test]
fn xml_has_every_kind_and_the_same_ids_as_text() {
    let sandbox = Sandbox::new();
    let report = sandbox.report("$FIXTURES/xml/every-kind.xml");
    assert_eq!(
        each(&report["findings"], "kind"),
        json!([
            "invalid-access",
            "illegal-instruction",
            "race",
            "uninitialized",
            "barrier",
            "unknown",
            "leak"
        ])
    );
    assert_eq!(
        each(&report["findings"][2]["race"], "access"),
        json!(["write", "read"])
    );
    assert_eq!(
        (
            &report["findings"][0]["kernel"],
            &report["harmless"][0]["count"]
        ),
        (&json!("route_tokens<long>"), &json!(1))
    );
    for (at, log) in [
        (0, "sanitizer-12"),
        (2, "racecheck"),
        (3, "initcheck"),
        (4, "synccheck"),
        (5, "unknown-kind"),
        (6, "leak"),
    ] {
        assert_eq!(
            report["findings"][at]["id"],
            sandbox.report(&format!("$FIXTURES/logs/{log}.log"))["findings"][0]["id"],
            "{log}"
        );
    }
    sandbox
        .sh("cat $FIXTURES/xml/every-kind.xml $FIXTURES/logs/sanitizer-12.log >mixed")
        .exits(0);
    for both in [
        "$FIXTURES/xml/every-kind.xml $FIXTURES/logs/sanitizer-12.log",
        "mixed",
    ] {
        let finding = &sandbox.report(both)["findings"][0];
        assert_eq!(
            (&finding["count"], &finding["allocation"]["size"]),
            (&json!(1), &json!(4096)),
            "{both}"
        );
    }
}

#[test]
fn the_terminal_report_has_cause_totals_and_a_next_step() {
    let done = Sandbox::new()
        .sh("cp $FIXTURES/logs/sanitizer-12.log s.log; cutriage report --check s.log")
        .exits(99)
        .omits("\x1b");
    let done = done
        .says("kernel   route_tokens<long>   /srv/job/csrc/load.cuh:14")
        .says("3,904 bytes past the end of a 4,096-byte allocation");
    let done = done
        .says("from     /srv/job/model.py:77 in route")
        .says("514 errors, of which 511 were past the print limit");
    done.says("Aftermath  later calls returned cudaErrorLaunchFailure")
        .says("Hidden     1 harmless")
        .says("Next       ${EDITOR:-vi} +14 /srv/job/csrc/load.cuh");
    Sandbox::new()
        .sh("cutriage report $FIXTURES/logs/torch-illegal-access.log")
        .exits(0)
        .says("may be innocent")
        .says("cudnn.benchmark = False")
        .says("Aftermath  cuDNN failed");
    Sandbox::new()
        .sh("cutriage report $FIXTURES/logs/xid-79.log")
        .says("Suspect the hardware");
}

#[test]
fn different_functors_are_different_findings_under_one_id() {
    let record = |functor: &str, line| {
        format!(
            "========= Invalid __global__ read of size 4 bytes\n=========     at void at::native::vectorized_elementwise_kernel<4, at::native::{functor}<float>, std::array<char*, 2ul>>(int)+0x10 in Loops.cuh:{line}\n"
        )
    };
    let sandbox = Sandbox::new();
    sandbox
        .write("old", record("MulFunctor", 5) + &record("MulFunctor", 7))
        .write(
            "new",
            record("FillFunctor", 5) + &record("MulFunctor", 9) + &record("MulFunctor", 11),
        );
    sandbox
        .sh("cutriage report --format json old >old.json")
        .exits(0);
    let findings = &sandbox.report("--baseline old.json new")["findings"];
    assert_eq!(
        (each(findings, "variant"), each(findings, "known")),
        (json!(["FillFunctor", "MulFunctor"]), json!([false, true]))
    );
    assert_eq!(
        (
            &findings[0]["id"],
            findings[1]["sites"].as_array().unwrap().len()
        ),
        (&findings[1]["id"], 2)
    );
}
