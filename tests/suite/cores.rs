//! Core dumps, cuda-gdb and the hunt. The dumps are synthetic, around a real cubin.

use crate::support::*;
use serde_json::{Value, json};

const KERNEL: &str = "lookup_tokens(float*, float const*, long long const*, int)";

fn essentials(report: &Value) -> Value {
    let finding = &report["findings"][0];
    let lines: Vec<&Value> = finding["device_stack"]
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| &frame["source"]["line"])
        .collect();
    json!([
        finding["kind"],
        finding["kernel"],
        lines,
        finding["address"],
        finding["block"],
        finding["thread"]
    ])
}

#[test]
fn a_dumps_own_tables_give_the_faulting_line_and_its_inline_chain() {
    let sandbox = Sandbox::new();
    sandbox.sh("make_core.py fault a && make_core.py fault b --padding 24 && gzip -k a && make_core.py exited c && make_core.py running d").exits(0);
    for dump in ["a", "b", "a.gz", "- <a"] {
        assert_eq!(
            essentials(&sandbox.report(dump)),
            json!([
                "illegal-address",
                KERNEL,
                [3, 7, 11],
                null,
                [2, 0, 0],
                [32, 0, 0]
            ]),
            "{dump}"
        );
    }
    assert_eq!(
        sandbox.report("a")["findings"][0]["device_stack"][1]["function"],
        "embed(float const*, long long, int)"
    );
    assert_eq!(
        essentials(&sandbox.report("c")),
        json!(["illegal-address", KERNEL, [3, 7, 11], null, null, null])
    );
    sandbox
        .sh("cutriage report --check d")
        .exits(98)
        .says("Running    lookup_tokens, grid (3,1,1), block (64,1,1)");
}

#[test]
fn a_dump_of_a_whole_gpu_is_read() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("make_core.py fault a --sms 132 --warps 64")
        .exits(0);
    assert_eq!(
        essentials(&sandbox.report("a")),
        json!([
            "illegal-address",
            KERNEL,
            [3, 7, 11],
            null,
            [131, 0, 0],
            [2016, 0, 0]
        ])
    );
}

#[test]
fn a_cut_or_foreign_file_is_named_for_what_it_is() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("make_core.py fault a; head -c 9000 a >cut; cutriage report cut")
        .exits(125)
        .says("cut short");
    sandbox
        .sh(": >empty.nvcudmp; cutriage report empty.nvcudmp")
        .exits(125)
        .says("it is empty");
    sandbox
        .sh("cutriage report /bin/sh")
        .exits(125)
        .says("it is a program");
}

proptest::proptest! {
    #![proptest_config(seeded(4))]
    #[test]
    fn a_damaged_dump_gives_a_report_or_an_error(rounds in proptest::collection::vec(proptest::collection::vec(proptest::prelude::any::<(proptest::sample::Index, u8)>(), 60), 25)) {
        let sandbox = Sandbox::new();
        sandbox.sh("make_core.py fault a --sms 1 --warps 1").exits(0);
        for damage in rounds {
            let mut bytes = std::fs::read(sandbox.cwd.join("a")).unwrap();
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            let done = sandbox.write("b", bytes).sh("cutriage report b");
            proptest::prop_assert!(done.code == 0 || done.code == 125, "{:?}", done);
        }
    }
}

#[test]
#[ignore = "needs the real tools"]
fn each_cuda_gdb_adds_the_instruction_and_none_spoils_the_answer() {
    let sandbox = Sandbox::new();
    sandbox
        .write(".gdbinit", "shell touch ran")
        .write("../home/.cuda-gdbinit", "shell touch $HOME/ran");
    sandbox
        .sh("make_core.py fault $'a \"b\\nshell touch ran' && make_core.py exited c")
        .exits(0);
    let samples = format!("{ROOT}/../shared/cores");
    for version in ["12.4", "12.9", "13.2"] {
        let gdb = format!(
            "--cuda-gdb {}",
            tool(&format!("gdb-{version}/bin/cuda-gdb"))
        );
        let report = sandbox.report(&format!("{gdb} a*"));
        assert_eq!(
            essentials(&report),
            json!([
                "illegal-address",
                KERNEL,
                [3, 7, 11],
                null,
                [2, 0, 0],
                [32, 0, 0]
            ])
        );
        assert!(
            report["findings"][0]["instruction"]
                .as_str()
                .is_some_and(|text| text.starts_with("LDG.E R8")),
            "{version}: {}",
            report["warnings"]
        );
        assert_eq!(
            essentials(&sandbox.report(&format!("{gdb} c"))),
            json!(["illegal-address", KERNEL, [3, 7, 11], null, null, null])
        );
        for gdb in [gdb.as_str(), ""]
            .into_iter()
            .filter(|_| std::path::Path::new(&samples).exists())
        {
            let report = |name: &str| {
                sandbox
                    .sh(&format!("cutriage report {gdb} {samples}/{name}.nvcudmp"))
                    .exits(0)
                    .says("gather_rows")
            };
            report("illegal-load")
                .says("oob.cu:3")
                .says("oob.cu:9")
                .omits("oob.cu:10");
            report("no-lineinfo").says("-lineinfo");
            report("warp-exited").says("oob.cu:3").omits("thread (");
            report("no-warps-left").says("oob.cu:3").omits("thread (");
            report("hang").says("Running").omits("FAULT");
        }
    }
    sandbox.sh("! ls ran ~/ran").exits(0);
}

#[test]
#[ignore = "needs the real tools"]
fn the_real_driver_reads_the_dump_settings_as_they_are_meant() {
    let ask = "import ctypes, os
cuda = ctypes.CDLL('libcuda.so.1')
cuda.cuInit(0)
def attribute(number, size):
    value = ctypes.create_string_buffer(size)
    assert cuda.cuCoredumpGetAttributeGlobal(number, value, ctypes.byref(ctypes.c_size_t(size))) == 0
    return value
print(attribute(1, 1).raw, attribute(4, 1).raw, int.from_bytes(attribute(7, 4).raw, 'little'), attribute(5, 1023).value.decode().replace(str(os.getpid()), 'PID'))
print([name for name in ('CUDA_LAUNCH_BLOCKING', 'PYTORCH_NO_CUDA_MEMORY_CACHING') if name in os.environ])";
    let sandbox = Sandbox::with_sanitizer("12.1");
    let done = sandbox
        .write("ask.py", ask)
        .sh("cutriage --profile coredump --out 'o%h' python ask.py")
        .exits(0)
        .says("INCONCLUSIVE")
        .omits("WARNING");
    // The five skip flags, and not skip_abort (16).
    assert_eq!(
        done.stdout,
        format!(
            "b'\\x01' b'\\x01' {} {}/o%h/ranks/tree/gpu.PID.nvcudmp\n[]\n",
            1 + 2 + 4 + 8 + 32,
            sandbox.cwd.display()
        )
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_launchers_teardown_does_not_cut_a_dump_short() {
    let sandbox = Sandbox::with_sanitizer("12.1");
    sandbox.program("job", "if [[ $RANK == 1 ]]; then make_core.py fault --seconds 4; else until ls o/ranks/1/*dmp; do sleep 0.1; done &>/dev/null; fi; exit 1");
    sandbox
        .sh(&format!(
            "cutriage --profile coredump --out o {} --no-python job",
            torchrun(2)
        ))
        .exits(99)
        .says("lookup_tokens")
        .says("first    rank 1");
}

#[test]
fn a_hang_is_asked_which_kernel_it_is_in() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage --profile coredump --timeout 2s sh -c 'make_core.py running --on-request; sleep 60'")
        .exits(124)
        .says("Running    lookup_tokens");
    sandbox.sh("cutriage --profile coredump --timeout 1s sh -c 'mkfifo ${CUDA_COREDUMP_PIPE}; sleep 60'").exits(124);
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn only_this_jobs_xid_gives_a_dump_its_page() {
    let sandbox = Sandbox::new();
    sandbox.program(
        "dmesg",
        "sed \"s/^[^]]*] //; s/pid=40112/pid=$(<pid)/\" $FIXTURES/logs/xid-31.log",
    );
    for (pid, address) in [("$$", json!("0x7f221c601000")), ("1", json!(null))] {
        sandbox
            .sh(&format!(
                "cutriage --profile coredump sh -c 'echo {pid} >pid; exec make_core.py fault'"
            ))
            .exits(99)
            .omits("Suspect the hardware");
        assert_eq!(
            each(&sandbox.report("")["findings"], "address"),
            json!([address])
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn the_gdb_profile_gives_the_backtrace_and_the_true_status() {
    for version in ["12.4", "13.2"] {
        let sandbox = Sandbox::new().on_path(&tool(&format!("gdb-{version}/bin")));
        sandbox
            .write(
                "crash.c",
                "void poke(int *p) { *p = 1; }\nint main() { poke(0); }",
            )
            .sh("cc -g crash.c -o crash")
            .exits(0);
        sandbox
            .sh("cutriage --profile gdb --out 'o\nquit' ./crash")
            .exits(139)
            .says("by SIGSEGV in host code at crash.c:1 in poke, called from crash.c:2 in main");
        sandbox.program("script", "printf '[%s]' \"$@\" $(cat); exit 7");
        assert_eq!(
            sandbox
                .sh("echo in | cutriage --profile gdb script 'a $b *' ''")
                .exits(7)
                .stdout,
            "[a $b *][][in]"
        );
        sandbox
            .sh("cutriage --profile gdb --timeout 3s sleep 60")
            .exits(124)
            .says("by SIGTERM");
        sandbox
            .sh("printf 'bt\\nquit\\ny\\n' | cutriage --profile gdb --interactive ./crash")
            .says("(cuda-gdb)")
            .says("Stopped    by SIGSEGV");
        assert_eq!(sandbox.survivors(), [0; 0]);
    }
    let sandbox = Sandbox::new()
        .on_path(&tool("gdb-12.9/bin"))
        .on_path(&tool("torch/bin"));
    sandbox.program("job", "[[ $RANK == 0 ]] || kill -ABRT $$");
    sandbox
        .sh(&format!(
            "cutriage --profile gdb {} --no-python job",
            torchrun(2)
        ))
        .exits(1)
        .says("rank 1: by SIGABRT");
    assert_eq!(sandbox.report("")["ranks"][1]["exit_code"], 134);
}

const THIRD_TIME: &str = "echo >>runs; gpu ok
if [[ -n $CUDA_COREDUMP_FILE ]]; then [[ $(wc -l <runs) == 3 ]] && make_core.py fault && exit 134
elif [[ $(wc -l <runs) == $1 ]]; then gpu fault unrelated; gpu fault lookup_tokens; fi; true";

#[test]
#[ignore = "needs the real tools"]
fn a_hunt_catches_the_third_attempt_and_then_gets_the_address() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .program("job", THIRD_TIME)
        .sh("cutriage hunt --out o job 5")
        .exits(99)
        .says("overwrite its checkpoints")
        .says("Failure rate 1/3");
    let report = sandbox.json("o/report.json");
    assert_eq!(
        json!([
            report["attempts"],
            report["hunt"],
            each(&report["findings"], "address")
        ]),
        json!([3, {"faulted": 1, "reruns": 2, "confirmed": true}, ["0x7f3a1c000400"]])
    );
    assert_eq!(sandbox.report("o"), report);
    sandbox
        .sh("rm runs; cutriage hunt --reruns 2 job never")
        .exits(99)
        .says("did not confirm")
        .says("earlier kernel")
        .says("kernels.cu:3")
        .says("Next       cutriage job never");
}

#[test]
#[ignore = "needs the real tools"]
fn a_hunt_reports_what_its_other_runs_showed() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "if [[ $CUDA_COREDUMP_FILE ]]; then make_core.py fault; else \"$@\"; fi",
    );
    sandbox
        .sh("cutriage hunt --reruns 1 --out o job gpu fault lookup_tokens_v2")
        .exits(99)
        .says("did not confirm");
    assert_eq!(
        each(&sandbox.json("o/report.json")["findings"], "address"),
        json!([null, "0x7f3a1c000400"])
    );
    sandbox
        .sh("cutriage hunt --reruns 1 job true")
        .exits(99)
        .says("checked nothing")
        .omits("earlier kernel");
    sandbox
        .sh("cutriage hunt --attempts 2 --timeout 2s sh -c 'mkdir once && sleep 60; true'")
        .exits(124)
        .says("timed out");
}

#[test]
fn a_hunt_that_catches_nothing_or_is_interrupted_still_reports() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage hunt --attempts 2 --out o false")
        .exits(98)
        .says("no GPU fault in 2 attempts, though 2 failed");
    let running = sandbox.start(
        "exec cutriage hunt --out p sh -c 'test -e once && touch twice && sleep 60; touch once'",
    );
    sandbox.wait_for(&["twice"]);
    kill("INT", running.id());
    finish(running).exits(130);
    assert_eq!(sandbox.json("p/report.json")["attempts"], 2);
    sandbox
        .sh("cutriage hunt make_core.py fault")
        .exits(99)
        .says("could not be rerun under memcheck");
}
