//! What a program inherits through cutriage: its variables and signals, and the Python hook.

use crate::support::*;

const VERSIONS: [&str; 3] = ["12.1", "13.2", "13.5"];
/// Prints `[]` for an empty variable, then whether the sanitizer's library is loaded in it and in a child.
const SHOWS_EMPTY: &str = "echo \"[${CUDA_VISIBLE_DEVICES-unset}]\"
grep -l libsanitizer-collection /proc/$$/maps /proc/self/maps | wc -l";
const HAS_HOOK: &str = "python -c 'import sys; print(\"cutriage_hook\" in sys.modules)'";

#[test]
#[ignore = "needs the real tools"]
fn an_empty_variable_reaches_a_program_that_is_still_injected() {
    for version in VERSIONS {
        let sandbox = Sandbox::with_sanitizer(version);
        sandbox.program("job", SHOWS_EMPTY);
        for line in [
            "CUDA_VISIBLE_DEVICES= cutriage job",
            "cutriage env CUDA_VISIBLE_DEVICES= job",
        ] {
            assert_eq!(
                sandbox.sh(line).exits(98).stdout,
                "[]\n2\n",
                "{version}: {line}"
            );
        }
    }
}

#[test]
#[ignore = "needs the real tools"]
fn an_empty_variable_does_not_cost_the_program_its_preloaded_library() {
    for version in VERSIONS {
        let sandbox = Sandbox::with_sanitizer(version);
        sandbox.program(
            "job",
            &format!("{SHOWS_EMPTY}\necho $LD_PRELOAD; grep -l libanl /proc/$$/maps | wc -l"),
        );
        let done = sandbox.sh("CUDA_VISIBLE_DEVICES= LD_PRELOAD=libanl.so.1 cutriage job");
        assert_eq!(done.stdout, "[]\n2\nlibanl.so.1\n1\n", "{version}");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn an_empty_variable_reaches_a_python_behind_a_script() {
    let sandbox = Sandbox::with_sanitizer("13.2");
    sandbox.program(
        "job",
        "python -c 'import os; print(repr(os.environ.get(\"EMPTY\")))'",
    );
    assert_eq!(sandbox.sh("EMPTY= cutriage job").stdout, "''\n");
}

#[test]
fn a_script_with_no_first_line_still_runs_beside_an_empty_variable() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("job", "gpu ok; exit 3")
        .sh("EMPTY= cutriage ./job")
        .exits(3);
}

#[test]
#[ignore = "needs the real tools"]
fn the_program_ignores_sigpipe_only_if_we_were_started_so() {
    let sandbox = Sandbox::with_sanitizer("13.2").on_path(&tool("gdb-13.2/bin"));
    for before in ["", "trap '' PIPE;"] {
        let expected = sandbox
            .sh(&format!("{before} grep SigIgn /proc/self/status"))
            .stdout;
        for way in [
            "cutriage",
            "EMPTY= cutriage",
            "cutriage --profile coredump",
            "cutriage --profile gdb",
        ] {
            let line = format!("{before} {way} grep SigIgn /proc/self/status");
            assert_eq!(sandbox.sh(&line).stdout, expected, "{line}");
        }
    }
}

#[test]
fn the_hook_is_loaded_unless_it_is_turned_off() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    for (options, expected) in [("", "True\n"), ("--python-hook off", "False\n")] {
        assert_eq!(
            sandbox.sh(&format!("cutriage {options} {HAS_HOOK}")).stdout,
            expected
        );
        let hunt = format!("cutriage hunt --attempts 1 {options} {HAS_HOOK}");
        assert_eq!(sandbox.sh(&hunt).stdout, expected);
    }
}

#[test]
fn a_batch_passes_its_choice_of_hook_to_its_jobs() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", &format!("gpu ok; {HAS_HOOK} >>loaded"));
    sandbox.write("jobs.toml", "[[job]]\nname = 'a'\ncommand = ['job']");
    sandbox
        .sh("cutriage batch jobs.toml && cutriage batch --python-hook off jobs.toml")
        .exits(0);
    assert_eq!(sandbox.read("loaded"), "True\nFalse\n");
}

#[test]
fn the_hook_survives_env_and_a_colon_in_the_run_folders_name() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    for front in ["cutriage env PYTHONPATH=src", "cutriage --out 12:30"] {
        assert_eq!(
            sandbox.sh(&format!("{front} {HAS_HOOK}")).stdout,
            "True\n",
            "{front}"
        );
    }
}

#[test]
fn a_dry_run_shows_the_hook_only_when_it_is_on() {
    let sandbox = Sandbox::new();
    sandbox.sh("cutriage --dry-run true").says("PYTHONPATH=");
    sandbox
        .sh("cutriage --dry-run --python-hook off true")
        .exits(0)
        .omits("PYTHONPATH=");
}

#[test]
fn a_ticket_does_not_pack_the_hook() {
    Sandbox::new().sh("cutriage --profile coredump make_core.py fault; cutriage ticket --out t && tar tf t/bundle.tar.gz").exits(0).says("status.json").omits("sitecustomize");
}
