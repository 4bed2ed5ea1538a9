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

fn the_planted_fault() -> Value {
    json!([
        "illegal-address",
        KERNEL,
        [3, 7, 11],
        null,
        [2, 0, 0],
        [32, 0, 0]
    ])
}

fn the_planted_fault_with_no_thread() -> Value {
    json!(["illegal-address", KERNEL, [3, 7, 11], null, null, null])
}

#[test]
fn a_dumps_own_tables_give_the_faulting_line_and_its_inline_chain() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("make_core.py fault a && make_core.py fault b --padding 24 && gzip -k a")
        .exits(0);
    for dump in ["a", "b", "a.gz", "- <a"] {
        let report = sandbox.report(dump);
        assert_eq!(essentials(&report), the_planted_fault(), "{dump}");
        assert_eq!(
            report["findings"][0]["device_stack"][1]["function"],
            "embed(float const*, long long, int)"
        );
    }
}

#[test]
fn a_dump_whose_warp_had_exited_names_no_thread() {
    let sandbox = Sandbox::new();
    sandbox.sh("make_core.py exited a").exits(0);
    assert_eq!(
        essentials(&sandbox.report("a")),
        the_planted_fault_with_no_thread()
    );
}

#[test]
fn a_dump_with_no_fault_names_the_running_kernel() {
    Sandbox::new()
        .sh("make_core.py running a && cutriage report --check a")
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
            for (at, byte) in damage {
                *at.get_mut(&mut bytes) = byte;
            }
            let done = sandbox.write("b", bytes).sh("cutriage report b");
            proptest::prop_assert!(done.code == 0 || done.code == 125, "{:?}", done);
        }
    }
}

const CUDA_GDBS: [&str; 3] = ["12.4", "12.9", "13.2"];

fn cuda_gdb_option(version: &str) -> String {
    format!(
        "--cuda-gdb {}",
        tool(&format!("gdb-{version}/bin/cuda-gdb"))
    )
}

#[test]
#[ignore = "needs the real tools"]
fn each_cuda_gdb_adds_the_instruction() {
    let sandbox = Sandbox::new();
    sandbox.sh("make_core.py fault a").exits(0);
    for version in CUDA_GDBS {
        let report = sandbox.report(&format!("{} a", cuda_gdb_option(version)));
        assert_eq!(essentials(&report), the_planted_fault());
        let instruction = report["findings"][0]["instruction"]
            .as_str()
            .unwrap_or_default();
        assert!(
            instruction.starts_with("LDG.E R8"),
            "{version}: {}",
            report["warnings"]
        );
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_dump_that_crashes_cuda_gdb_still_gives_its_fault() {
    let sandbox = Sandbox::new();
    sandbox.sh("make_core.py exited a").exits(0);
    for version in CUDA_GDBS {
        let report = sandbox.report(&format!("{} a", cuda_gdb_option(version)));
        assert_eq!(essentials(&report), the_planted_fault_with_no_thread());
    }
}

#[test]
#[ignore = "needs the real tools"]
fn neither_an_init_file_nor_a_dumps_name_runs_a_debugger_command() {
    let sandbox = Sandbox::new();
    sandbox
        .write(".gdbinit", "shell touch ran")
        .write("../home/.cuda-gdbinit", "shell touch $HOME/ran")
        .sh("make_core.py fault $'a \"b\\nshell touch ran'")
        .exits(0);
    for version in CUDA_GDBS {
        let report = sandbox.report(&format!("{} a*", cuda_gdb_option(version)));
        assert_eq!(essentials(&report), the_planted_fault());
    }
    assert!(!sandbox.cwd.join("ran").exists());
    assert!(!sandbox.cwd.join("../home/ran").exists());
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
fn a_launchers_teardown_does_not_cut_a_dump_short() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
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
}

#[test]
fn a_dump_pipe_that_nobody_reads_does_not_hold_up_a_time_out() {
    let sandbox = Sandbox::new();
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

/// A sandbox for the oldest and for the newest cuda-gdb, with a program `./crash`.
fn with_each_debugger() -> [Sandbox; 2] {
    ["12.4", "13.2"].map(|version| {
        let sandbox = Sandbox::new().on_path(&tool(&format!("gdb-{version}/bin")));
        sandbox
            .write(
                "crash.c",
                "void poke(int *p) { *p = 1; }\nint main() { poke(0); }",
            )
            .sh("cc -g crash.c -o crash")
            .exits(0);
        sandbox
    })
}

#[test]
#[ignore = "needs the real tools"]
fn the_gdb_profile_gives_a_crashs_backtrace_and_status() {
    for sandbox in with_each_debugger() {
        sandbox
            .sh("cutriage --profile gdb --out 'o\nquit' ./crash")
            .exits(139)
            .says("by SIGSEGV in host code at crash.c:1 in poke, called from crash.c:2 in main");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_script_runs_unchanged_under_the_debugger() {
    for sandbox in with_each_debugger() {
        sandbox.program("script", "printf '[%s]' \"$@\" $(cat); exit 7");
        let done = sandbox
            .sh("echo in | cutriage --profile gdb script 'a $b *' ''")
            .exits(7);
        assert_eq!(done.stdout, "[a $b *][][in]");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_time_out_ends_the_program_and_its_debugger() {
    for sandbox in with_each_debugger() {
        sandbox
            .sh("cutriage --profile gdb --timeout 3s sleep 60")
            .exits(124)
            .says("by SIGTERM");
        assert_eq!(sandbox.survivors(), [0; 0]);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn an_interactive_session_is_reported() {
    for sandbox in with_each_debugger() {
        sandbox
            .sh("printf 'bt\\nquit\\ny\\n' | cutriage --profile gdb --interactive ./crash")
            .says("(cuda-gdb)")
            .says("Stopped    by SIGSEGV");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn each_rank_gets_its_own_debugger() {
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

/// After a GPU exception cuda-gdb kills the program. Its status is then SIGKILL, or none that the host knows.
#[test]
fn a_program_that_cuda_gdb_killed_after_an_exception_is_reported_for_the_exception() {
    for signal in ["9", "-1", "void"] {
        let sandbox = Sandbox::new();
        let script = format!("for word; do [[ $word == 'set logging file '* ]] && log=${{word##* }}; done
{{ cat $FIXTURES/logs/cuda-gdb.log; printf '\\ncutriage-ending\\n$1 = void\\n$2 = {signal}\\n'; }} >>$log");
        sandbox
            .program("debugger", &script)
            .sh("cutriage --profile gdb --cuda-gdb debugger --out o true")
            .exits(99)
            .says("trace_rays")
            .omits("SIGKILL");
        assert_eq!(sandbox.json("o/report.json")["ranks"][0]["exit_code"], 137);
    }
}
