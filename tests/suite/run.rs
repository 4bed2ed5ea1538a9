//! `cutriage COMMAND`.

use crate::support::*;
use serde_json::json;

pub const RANK_1_FAULTS: &str = "import os, subprocess\nsubprocess.run(['gpu', 'fault' if os.environ['RANK'] == '1' else 'ok'], check=True)\n";

fn accelerate() -> String {
    let options = "--multi_gpu --num_processes 2 --num_machines 1 --mixed_precision no --dynamo_backend no --main_process_ip 127.0.0.1";
    format!(
        "accelerate launch {options} --main_process_port {}",
        free_port()
    )
}

/// It waits for longer than the sanitizer's default time-out when PAUSE is 11.
const SAYS_IF_INJECTED: &str = "import os, time\nprint('injected', 'libsanitizer-collection' in open('/proc/self/maps').read())\ntime.sleep(float(os.environ['PAUSE']))\n";

#[test]
#[ignore = "needs the real tools"]
fn accelerates_ranks_are_out_of_the_raw_sanitizers_reach() {
    let line = format!("PAUSE=11 compute-sanitizer {} job.py", accelerate());
    let sandbox = Sandbox::with_sanitizer("12.1");
    let done = sandbox
        .write("job.py", SAYS_IF_INJECTED)
        .sh(&line)
        .says("No attachable process found");
    assert_eq!(done.stdout.matches("False").count(), 2);
}

#[test]
#[ignore = "needs the real tools"]
fn each_of_accelerates_ranks_gets_a_sanitizer() {
    for (version, pause) in [("12.1", 11), ("13.2", 0), ("13.5", 0)] {
        let sandbox = Sandbox::with_sanitizer(version);
        let line = format!("PAUSE={pause} cutriage --out o {} job.py", accelerate());
        let done = sandbox
            .write("job.py", SAYS_IF_INJECTED)
            .sh(&line)
            .exits(98)
            .says("no GPU is visible")
            .says(&format!("0 of 2 ranks (memcheck, CUDA {version}"))
            .omits("No attachable");
        assert_eq!(done.stdout.matches("True").count(), 2);
        assert_eq!(
            each(&sandbox.json("o/report.json")["ranks"], "injected"),
            json!([true, true])
        );
    }
}

#[test]
fn a_fault_on_rank_1_is_named_from_xml_text_or_both_under_one_id() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("job.py", RANK_1_FAULTS)
        .write("kernels.cu", "a\nb\nout[i] = 1;\n");
    let ids = ["xml", "text", "both"].map(|writes| {
        sandbox
            .sh(&format!(
                "STAND_IN_WRITES={writes} cutriage --out {writes} {} job.py",
                torchrun(2)
            ))
            .exits(99)
            .says("2 of 2 ranks")
            .says("3 | out[i] = 1;");
        let report = sandbox.json(&format!("{writes}/report.json"));
        let finding = &report["findings"][0];
        assert!(finding["kernel"].as_str().unwrap().contains("scatter_rows"));
        assert_eq!(
            json!([finding["address"], finding["ranks"], finding["count"]]),
            json!(["0x7f3a1c000400", [1], 1])
        );
        assert_eq!(sandbox.report(writes), report);
        finding["id"].clone()
    });
    assert!(ids[0] == ids[1] && ids[1] == ids[2]);
    assert_eq!(sandbox.report("")["run"]["folder"], "both");
}

/// Runs two ranks, of which `idle` makes no CUDA call.
fn two_ranks_with_one_idle(options: &str, idle: &str) -> Done {
    Sandbox::with_stand_in()
        .program("job", "[[ $RANK == $1 ]] || gpu ok")
        .sh(&format!(
            "cutriage {options} {} --no-python job {idle}",
            torchrun(2)
        ))
}

#[test]
fn a_job_is_clean_when_every_rank_was_checked() {
    two_ranks_with_one_idle("", "none")
        .exits(0)
        .says("CLEAN")
        .says("2 of 2 ranks");
}

#[test]
fn one_unchecked_rank_makes_a_job_inconclusive() {
    two_ranks_with_one_idle("", "1")
        .exits(98)
        .says("1 of 2 ranks")
        .says("Unchecked  rank 1:");
}

#[test]
fn a_check_of_some_ranks_needs_only_those() {
    two_ranks_with_one_idle("--ranks 0", "1")
        .exits(0)
        .says("covered only rank 0");
}

#[test]
fn a_check_of_some_kernels_says_so() {
    Sandbox::with_stand_in()
        .sh("cutriage --kernel other gpu fault")
        .exits(0)
        .says("only kernels matching other");
}

#[test]
fn a_check_of_a_rank_that_the_job_lacks_is_inconclusive() {
    two_ranks_with_one_idle("--ranks 7", "none")
        .exits(98)
        .says("does not have");
}

#[test]
fn the_programs_own_status_comes_through() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    sandbox.sh("cutriage sh -c 'exit 3'").exits(3);
    sandbox
        .sh("cutriage sh -c 'kill -SEGV $$'")
        .exits(139)
        .says("killed by SIGSEGV");
}

#[test]
fn a_program_that_cannot_be_started_gives_the_shells_codes() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    sandbox
        .sh("cutriage no-such-program")
        .exits(127)
        .says("command not found");
    sandbox.sh("touch plain; cutriage ./plain").exits(126);
    sandbox
        .sh(&format!(
            "cutriage {} --no-python no-such-program",
            torchrun(1)
        ))
        .exits(127);
}

#[test]
fn a_bad_time_out_is_refused_with_an_example() {
    Sandbox::new()
        .sh("cutriage --timeout soon true")
        .exits(125)
        .says("like 90s");
}

#[test]
fn arguments_input_and_output_pass_through_in_odd_folders() {
    for version in ["12.1", "13.5"] {
        let sandbox = Sandbox::with_any_sanitizer(version);
        sandbox.write(
            "a %p dir/my %d job",
            "#!/bin/bash\nprintf '[%s]' \"$@\"; cat; echo err >&2",
        );
        let line = "cd 'a %p dir'; printf '\\0\\377\\r' | cutriage --out 'o 100%' './my %d job' '' --help -- '%p $x' $'\\377' --out >../stdout";
        sandbox.sh(line).exits(98).says("err\n");
        assert_eq!(
            std::fs::read(sandbox.cwd.join("stdout")).unwrap(),
            b"[][--help][--][%p $x][\xff][--out]\0\xff\r"
        );
        assert!(
            sandbox
                .read("a %p dir/o 100%/ranks/tree/sanitizer.log")
                .contains("COMPUTE-SANITIZER")
        );
    }
}

#[test]
fn a_folder_that_holds_a_run_is_refused() {
    Sandbox::new()
        .sh("for _ in 1 2; do cutriage --profile coredump --out o true; done")
        .exits(125)
        .says("already holds another run");
}

#[test]
fn a_reader_that_leaves_gives_the_program_a_broken_pipe() {
    for version in ["12.1", "13.5"] {
        Sandbox::with_any_sanitizer(version)
            .sh("cutriage yes | head -1; exit ${PIPESTATUS[0]}")
            .exits(141);
    }
}

#[test]
fn the_run_folder_is_private() {
    Sandbox::with_stand_in()
        .sh("cutriage --out o gpu ok 2>/dev/null; find o -perm /077 -type d")
        .exits(0)
        .omits("o");
}

#[test]
fn saved_output_has_the_assert_and_not_the_secret() {
    let sandbox = Sandbox::with_any_sanitizer("13.2")
        .env("MY_TOKEN", "t0p-s3cret")
        .env("UNLISTED", "my-own-business");
    sandbox
        .sh("cutriage --out o sh -c 'echo $MY_TOKEN; cat $FIXTURES/logs/torch-assert.log >&2; exit 1'")
        .exits(99)
        .says("t0p-s3cret")
        .says("indexSelectLargeIndex");
    sandbox
        .sh("grep -r -e t0p-s3cret -e my-own-business o")
        .exits(1);
}

#[test]
fn profiles_the_environment_and_flags_layer_in_that_order() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    sandbox.write(
        "cutriage.toml",
        "[profile.mine]\nextends = 'leaks'\nflags = { padding = 8, print-limit = 7 }\nenv = { A = 'file', B = 'file' }",
    );
    let line = "B=shell cutriage --out o --profile mine --sanitizer-arg '--print-limit 9' sh -c 'echo $A $B $CUDA_LAUNCH_BLOCKING $PYTORCH_NO_CUDA_MEMORY_CACHING'";
    assert_eq!(sandbox.sh(line).exits(98).stdout, "file shell 1 1\n");
    let flags = sandbox.json("o/report.json")["run"]["sanitizer_flags"].to_string();
    assert!(
        [
            r#""--padding","8""#,
            r#""--print-limit","9""#,
            r#""--leak-check","full""#
        ]
        .iter()
        .all(|flag| flags.contains(flag)),
        "{flags}"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn each_sanitizer_takes_each_profiles_flags() {
    for profile in ["racecheck", "initcheck", "synccheck"] {
        for version in ["12.1", "13.5"] {
            Sandbox::with_sanitizer(version)
                .sh(&format!("cutriage --profile {profile} --kernel k echo ran"))
                .exits(98)
                .says("ran");
        }
    }
}

#[test]
fn a_misspelt_sanitizer_flag_gets_a_suggestion() {
    Sandbox::with_any_sanitizer("12.1")
        .sh("cutriage --sanitizer-arg=--paddin-g=1 true")
        .exits(125)
        .says("Did you mean `padding`?");
}

#[test]
fn a_typed_sanitizer_is_taken_over() {
    Sandbox::with_any_sanitizer("12.1")
        .sh("cutriage compute-sanitizer --tool racecheck --xml echo --launch-timeout 5")
        .exits(98)
        .says("(racecheck,")
        .says("only the script sees it");
}

#[test]
fn a_dry_run_shows_the_plan_and_makes_no_folder() {
    Sandbox::with_any_sanitizer("12.1")
        .sh("cutriage --dry-run --out never torchrun a.py && ! test -e never")
        .exits(0)
        .says("PYTHON_EXEC=")
        .says("--xml yes")
        .says("CUDA_LAUNCH_BLOCKING=1");
}

#[test]
fn a_sanitizer_without_xml_works_on_its_text_log() {
    let sandbox = Sandbox::with_stand_in();
    let without_xml = "[[ $* == *--xml* ]] && exit 255
[[ $1 == --help ]] || exec $CUTRIAGE_SANITIZER \"$@\"
$CUTRIAGE_SANITIZER --help | grep -v -e --xml -e --padding";
    sandbox.program("old", without_xml);
    sandbox
        .sh("cutriage --sanitizer old gpu fault")
        .exits(99)
        .says("(sanitizer log)");
}

#[test]
#[ignore = "needs the real tools"]
fn a_missing_or_broken_sanitizer_or_driver_is_125_with_the_fix() {
    let sandbox = Sandbox::with_sanitizer("13.2");
    Sandbox::new()
        .sh("cutriage true")
        .exits(125)
        .says("doctor --install");
    sandbox
        .sh("env -u LD_LIBRARY_PATH cutriage true")
        .exits(125)
        .says("no NVIDIA driver library");
    let broken = tool("wheel-13.0/nvidia/cu13");
    sandbox
        .sh(&format!(
            "cutriage --sanitizer {broken}/bin/compute-sanitizer true"
        ))
        .exits(125)
        .says("never starts the program");
}

#[test]
#[ignore = "needs the real tools"]
fn a_proven_sanitizer_that_then_never_starts_the_program_is_125() {
    Sandbox::with_sanitizer("13.2")
        .sh("cutriage true; TMPDIR=/nowhere cutriage true")
        .exits(125)
        .says("never started the program");
}

#[test]
fn a_working_sanitizer_is_proved_once() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    // A script is asked for its version each time, since the sanitizer behind it may have changed.
    sandbox.program(
        "counted",
        "[ \"$1\" = --version ] || echo >>calls; exec compute-sanitizer \"$@\"",
    );
    sandbox.sh("for _ in 1 2 3; do cutriage --sanitizer counted true; done");
    assert_eq!(sandbox.read("calls").len(), 2 + 3);
}

/// With a report in `old` that has the fault of `gpu fault`.
fn with_baseline() -> Sandbox {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh("cutriage --out old sh -c 'gpu fault; exit 1'")
        .exits(99);
    sandbox
}

#[test]
fn a_failure_after_only_a_known_fault_does_not_fail_the_run() {
    with_baseline().sh("cutriage --baseline old/report.json --fail-fast sh -c 'gpu fault; sleep 1; echo went on; exit 1'").exits(0).says("KNOWN").says("went on").says("not checked past");
}

#[test]
fn a_new_fault_beside_a_known_one_fails_the_run() {
    with_baseline()
        .sh("cutriage --baseline old/report.json sh -c 'gpu fault; gpu fault other'")
        .exits(99);
}

#[test]
fn a_known_fault_that_did_not_come_is_gone() {
    with_baseline()
        .sh("cutriage --baseline old/report.json gpu ok")
        .exits(0)
        .says("Gone ");
}

#[test]
fn our_own_side_effect_is_owned_up_to() {
    let done = Sandbox::with_stand_in()
        .sh("cutriage sh -c 'gpu ok; echo CUDA error: operation not permitted when stream is capturing; exit 1'");
    done.exits(1)
        .says("this is probably our doing")
        .says("Next       cutriage --profile cached sh -c");
}

#[test]
#[ignore = "needs the real tools"]
fn gpu_work_without_the_sanitizers_library_is_never_clean() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write(
        "hold.c",
        "#include <fcntl.h>\n#include <unistd.h>\nint main() { open(\"/dev/nvidia0\", O_RDONLY); sleep(2); }",
    );
    let with_device = "mount -t tmpfs none /dev; touch /dev/nvidia0 /dev/null; cutriage sh -c 'gpu ok; ./hold; true'";
    sandbox
        .write("inside", with_device)
        .sh("cc -static hold.c -o hold && unshare -rm bash inside")
        .exits(98)
        .says("hold (pid")
        .says("out of the sanitizer's sight");
}

#[test]
fn a_known_fault_on_one_rank_does_not_excuse_another_rank() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .program(
            "job",
            "gpu ok; if [[ $RANK == 0 ]]; then gpu fault; else echo \"$1\"; exit 7; fi",
        )
        .sh("cutriage --out old gpu fault")
        .exits(99);
    let launch = format!("cutriage --baseline old {} --no-python job", torchrun(2));
    sandbox
        .sh(&format!(
            "{launch} 'CUDA error: an illegal instruction was encountered'"
        ))
        .exits(99);
    sandbox.sh(&format!("{launch} AssertionError")).exits(1);
}

#[test]
#[ignore = "needs the real tools"]
fn a_broken_sanitizer_is_passed_over_for_a_working_one() {
    let broken = tool("wheel-13.0/nvidia/cu13");
    Sandbox::with_sanitizer("13.2")
        .sh(&format!("CUDA_HOME={broken} cutriage true"))
        .exits(98)
        .says("CUDA 13.2");
}

#[test]
fn a_flag_that_narrows_the_check_is_named() {
    Sandbox::with_stand_in()
        .sh("cutriage --sanitizer-arg=--launch-count=1 gpu ok")
        .exits(0)
        .says("covered only what --launch-count 1 leaves in");
}
