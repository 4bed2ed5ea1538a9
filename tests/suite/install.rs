//! Installing cutriage, and installing a sanitizer with it. These use the package managers as they are set up.

use crate::run::RANK_1_FAULTS;
use crate::support::*;

/// Runs a line with this machine's own environment, so that cargo, pip and conda find their settings.
fn on_this_machine(sandbox: &Sandbox, line: &str) -> Done {
    let path = format!("{}:{}", tool("torch/bin"), std::env::var("PATH").unwrap());
    let mut command = sandbox.command(line);
    command.envs(std::env::vars_os()).env("PATH", path);
    finish(sandbox.spawn(&mut command))
}

#[test]
#[ignore = "needs the real tools"]
fn doctor_installs_a_sanitizer_that_run_then_finds() {
    for (with, release) in [("pip", "CUDA 13.5"), ("conda", "CUDA 13.2")] {
        let driver = tool("driver/cuda-compat");
        let sandbox = Sandbox::new().env("LD_LIBRARY_PATH", &driver);
        sandbox
            .sh("cutriage doctor; ! ls ~/.local")
            .exits(0)
            .says("compute-sanitizer was not found");
        let line = format!(
            "XDG_DATA_HOME=$PWD/../home/.local/share LD_LIBRARY_PATH={driver} {CUTRIAGE} doctor --install --with {with}"
        );
        on_this_machine(&sandbox, &line)
            .says("NVIDIA's licence")
            .says("where cutriage will find it");
        sandbox.sh("cutriage --out o true").exits(98).says(release);
        assert_eq!(sandbox.json("o/report.json")["ranks"][0]["injected"], true);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn each_of_the_three_installs_works_from_another_folder() {
    let sandbox = Sandbox::with_stand_in().time_limit(std::time::Duration::from_secs(1800));
    // One build folder and the dev profile spare three release builds; what is packaged is the same.
    let build = format!(
        "export CARGO_TARGET_DIR={}/installs",
        env!("CARGO_TARGET_TMPDIR")
    );
    let checkout = format!(
        "mkdir repo && git -C {ROOT} ls-files -co --exclude-standard -z | tar -C {ROOT} --null --ignore-failed-read -T - -c | tar -C repo -x"
    );
    let commit = "git -C repo init -q && git -C repo add . && git -C repo -c user.name=t -c user.email=t@example.com commit -qm t";
    let installs = [
        "cargo install -q --debug --locked --git file://$PWD/repo --root git cutriage",
        "(cd repo && cargo package -q --no-verify) && tar -xzf $CARGO_TARGET_DIR/package/cutriage-*.crate && cargo install -q --debug --locked --path cutriage-* --root crate",
        "(cd repo && maturin build -q --profile dev --out ../wheels) && python -m venv wheel && wheel/bin/pip install -q --no-index wheels/*.whl",
    ];
    on_this_machine(
        &sandbox,
        &format!(
            "{build}; {checkout} && {commit} && {} && rm -rf repo cutriage-*",
            installs.join(" && ")
        ),
    )
    .exits(0);
    sandbox.write("elsewhere/job.py", RANK_1_FAULTS);
    for prefix in ["git", "crate", "wheel"] {
        sandbox
            .sh(&format!("cd elsewhere; ../{prefix}/bin/cutriage demo"))
            .exits(0)
            .says("FAULT");
        sandbox
            .sh(&format!(
                "cd elsewhere; ../{prefix}/bin/cutriage {} job.py",
                torchrun(2)
            ))
            .exits(99)
            .says("2 of 2 ranks");
    }
}
