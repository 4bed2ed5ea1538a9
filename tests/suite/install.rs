//! Installing cutriage, and installing a sanitizer with it. These use the package managers as they are set up.

use crate::run::RANK_1_FAULTS;
use crate::support::*;
use std::sync::Mutex;
use std::time::Duration;

/// Runs a line with this machine's own environment, so that cargo, pip and conda find their settings.
fn on_this_machine(sandbox: &Sandbox, line: &str) -> Done {
    let path = format!("{}:{}", tool("torch/bin"), std::env::var("PATH").unwrap());
    let mut command = sandbox.command(line);
    command.envs(std::env::vars_os()).env("PATH", path);
    finish(sandbox.spawn(&mut command))
}

fn doctor_installs(installer: &str, release: &str) {
    let driver = tool("driver/cuda-compat");
    let sandbox = Sandbox::new().env("LD_LIBRARY_PATH", &driver);
    sandbox
        .sh("cutriage doctor; ! ls ~/.local")
        .exits(0)
        .says("compute-sanitizer was not found");
    let settings = format!("XDG_DATA_HOME=$PWD/../home/.local/share LD_LIBRARY_PATH={driver}");
    let line = format!("{settings} {CUTRIAGE} doctor --install --with {installer}");
    on_this_machine(&sandbox, &line)
        .says("NVIDIA's licence")
        .says("where cutriage will find it");
    sandbox.sh("cutriage --out o true").exits(98).says(release);
    assert_eq!(sandbox.json("o/report.json")["ranks"][0]["injected"], true);
}

#[test]
#[ignore = "needs the real tools"]
fn doctor_installs_a_sanitizer_with_pip_that_run_then_finds() {
    doctor_installs("pip", "CUDA 13.5");
}

#[test]
#[ignore = "needs the real tools, and a conda"]
fn doctor_installs_a_sanitizer_with_conda_that_run_then_finds() {
    doctor_installs("conda", "CUDA 13.2");
}

/// A sandbox with this checkout's files in `repo`, as a fresh clone would have them.
fn with_checkout() -> Sandbox {
    let sandbox = Sandbox::with_stand_in().time_limit(Duration::from_secs(1800));
    let script = format!(
        "set -e
         mkdir repo
         git -C {ROOT} ls-files --cached --others --exclude-standard -z > files
         tar -C {ROOT} --null --ignore-failed-read -T files -c | tar -C repo -x
         cd repo
         git init -q
         git add .
         git -c user.name=test -c user.email=test@example.com commit -qm test"
    );
    on_this_machine(&sandbox, &script).exits(0);
    sandbox
}

/// Runs the commands that a user would, then removes the source, which the installed program must not need.
/// The release profile's optimisation is turned off: it takes minutes, and changes nothing of what is packaged
/// or linked. The builds share their dependencies, so they take turns. Each first cleans cutriage itself, as
/// cargo would take the last build of another copy of the source for this one's.
fn build(sandbox: &Sandbox, commands: &str) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let script = format!(
        "set -e
         export CARGO_TARGET_DIR={}/installs CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
         (cd repo && cargo clean -q --release --package cutriage)
         (cd repo && cargo clean -q --release --package cutriage --target $(rustc --print host-tuple))
         {commands}
         rm -rf repo cutriage-*",
        env!("CARGO_TARGET_TMPDIR")
    );
    on_this_machine(sandbox, &script).exits(0);
}

/// The command that starts with these words, as a page gives it between backticks or on a line of its own.
#[track_caller]
fn documented(page: &str, start: &str) -> String {
    let text = std::fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let mut pieces = text.split(['`', '\n', '#']);
    match pieces.find(|piece| piece.starts_with(start)) {
        Some(command) => command.trim().to_owned(),
        None => panic!("{page} has no `{start}`"),
    }
}

#[track_caller]
fn assert_works(sandbox: &Sandbox, prefix: &str) {
    let cutriage = format!("cd elsewhere; ../{prefix}/bin/cutriage");
    sandbox.write("elsewhere/job.py", RANK_1_FAULTS);
    sandbox
        .sh(&format!("{cutriage} demo"))
        .exits(0)
        .says("FAULT");
    sandbox
        .sh(&format!("{cutriage} {} job.py", torchrun(2)))
        .exits(99)
        .says("2 of 2 ranks");
}

#[test]
#[ignore = "needs the real tools"]
fn cargo_installs_it_from_a_git_repository() {
    let sandbox = with_checkout();
    let install = documented("README.md", "cargo install --locked --git");
    let install = install.replace("URL", "file://$PWD/repo");
    build(&sandbox, &format!("CARGO_INSTALL_ROOT=$PWD/git {install}"));
    assert_works(&sandbox, "git");
}

#[test]
#[ignore = "needs the real tools"]
fn the_readmes_first_command_shows_a_report_in_a_fresh_clone() {
    let sandbox = with_checkout();
    let demo = documented("README.md", "cargo run");
    build(&sandbox, &format!("(cd repo && {demo}) > report.txt"));
    assert!(sandbox.read("report.txt").contains("FAULT"));
}

#[test]
#[ignore = "needs the real tools"]
fn cargo_and_pip_install_it_from_the_packaged_source() {
    let sandbox = with_checkout();
    let with_cargo = documented("README.md", "cargo install --locked --path");
    let with_pip = documented("README.md", "pip install");
    let commands = format!(
        "(cd repo && cargo package -q --no-verify --target-dir ../packaged)
         tar -xzf packaged/package/cutriage-*.crate
         cp repo/pyproject.toml cutriage-*/
         python -m venv pip
         (cd cutriage-* && CARGO_INSTALL_ROOT=../cargo {with_cargo} && PATH=../pip/bin:$PATH {with_pip})"
    );
    build(&sandbox, &commands);
    assert_works(&sandbox, "cargo");
    assert_works(&sandbox, "pip");
}

/// The newest glibc that a symbol of this program needs, as a list of numbers.
fn glibc_needed(sandbox: &Sandbox, program: &str) -> Vec<u32> {
    let line = format!("readelf --version-info --wide {program} | grep -oP 'Name: GLIBC_\\K\\S+'");
    let mut newest = Vec::new();
    for version in sandbox.sh(&line).exits(0).stdout.lines() {
        let numbers: Vec<u32> = version
            .split('.')
            .map(|part| part.parse().unwrap())
            .collect();
        newest = newest.max(numbers);
    }
    newest
}

#[test]
#[ignore = "needs the real tools"]
fn the_wheel_is_for_manylinux2014_and_runs_on_glibc_2_17() {
    let sandbox = with_checkout();
    let make_wheel = documented("docs/testing.md", "maturin build");
    let commands = format!(
        "(cd repo && {make_wheel})
         python -m venv wheel
         wheel/bin/pip install -q --no-index $CARGO_TARGET_DIR/wheels/*-manylinux2014*.whl
         rm -r $CARGO_TARGET_DIR/wheels"
    );
    build(&sandbox, &commands);
    let tag = format!("py3-none-manylinux2014_{}", std::env::consts::ARCH);
    sandbox
        .sh("cat wheel/lib/python*/site-packages/cutriage-*.dist-info/WHEEL")
        .says(&format!("Tag: {tag}\n"));
    let needed = glibc_needed(&sandbox, "wheel/bin/cutriage");
    assert!(needed <= vec![2, 17], "it needs glibc {needed:?}");

    let old = tool("glibc-2.17/x86_64-conda-linux-gnu/sysroot/lib64");
    sandbox
        .sh(&format!(
            "{old}/ld-linux-x86-64.so.2 --library-path {old} wheel/bin/cutriage demo"
        ))
        .exits(0)
        .says("FAULT");
    assert_works(&sandbox, "wheel");
}
