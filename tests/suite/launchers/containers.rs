//! Nothing has to be installed in a container's image. bubblewrap with a bare root plays every runtime.

use crate::support::*;

/// A runtime's work: it runs the arguments in a root that has only a shell, the C library, the driver and `$mounts`.
const ENTER_THE_IMAGE: &str = r#"
binds=()
for file in /bin/sh $({ ldd /bin/sh; ldd "$(command -v cutriage)"; } | grep -o '/[^ ]*') \
  /lib/x86_64-linux-gnu/lib{m.so.6,dl.so.2,rt.so.1,pthread.so.0,util.so.1}; do
  binds+=(--ro-bind "$file" "$file")
done
for mount in "${mounts[@]}"; do
  IFS=: read -r outside inside mode <<<"$mount"
  binds+=("--${mode:+ro-}bind" "$outside" "$inside")
done
exec bwrap --unshare-all --proc /proc --dev /dev --tmpfs /tmp --ro-bind "$LD_LIBRARY_PATH" /driver "${binds[@]}" \
  --chdir / --setenv LD_LIBRARY_PATH /driver --setenv PATH /bin --setenv HOME /tmp "$@"
"#;

/// Takes `SUBCOMMAND [MOUNT_OPTION MOUNT | --SWITCH]... IMAGE COMMAND...`, as docker, podman and apptainer do.
fn with_runtime(name: &str) -> Sandbox {
    let sandbox = Sandbox::with_sanitizer("13.2");
    let options = r#"mounts=(); shift
while [[ $1 == -* ]]; do [[ $1 == -v || $1 == --bind ]] && mounts+=("$2") && shift; shift; done; shift"#;
    sandbox.program(name, &format!("{options}{ENTER_THE_IMAGE}"));
    sandbox
}

#[track_caller]
fn assert_injected_with_exit_code_7(sandbox: &Sandbox) {
    let rank = &sandbox.json("o/report.json")["ranks"][0];
    assert_eq!(rank["injected"], true, "{rank}");
    assert_eq!(rank["exit_code"], 7);
}

#[test]
#[ignore = "needs the real tools"]
fn the_printed_command_is_injected_in_a_bare_image_and_keeps_the_exit_code() {
    for launch in ["docker run --rm image", "apptainer exec --nv image.sif"] {
        let sandbox = with_runtime(launch.split(' ').next().unwrap());
        let refusal = sandbox
            .sh(&format!("cutriage --out o {launch} sh -c 'exit 7'"))
            .exits(125)
            .stderr;
        let (_, printed) = refusal.split_once(":\n").unwrap();
        sandbox.sh(printed).exits(7);
        assert_injected_with_exit_code_7(&sandbox);
    }
}

#[test]
#[ignore = "needs the real tools"]
fn srun_gets_our_mounts_beside_the_users_own() {
    let sandbox = Sandbox::with_sanitizer("13.2");
    let pyxis = r#"while [[ $1 == -* ]]; do
  [[ $1 == --container-mounts=* ]] && IFS=, read -ra mounts <<<"${1#*=}"; shift
done
export SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_STEP_ID=0 SLURM_NTASKS=1"#;
    sandbox
        .program("srun", &format!("{pyxis}{ENTER_THE_IMAGE}"))
        .write("data/job", "exit 7");
    let launch = "srun -n1 --container-mounts $PWD/data:/data --container-image=image sh /data/job";
    sandbox.sh(&format!("cutriage --out o {launch}")).exits(7);
    assert_injected_with_exit_code_7(&sandbox);
}

#[test]
fn the_printed_command_keeps_the_users_options() {
    let done = Sandbox::new().sh("cutriage hunt --timeout 5m --attempts=3 podman run image ./app");
    done.exits(125)
        .says("cutriage hunt --timeout 5m --attempts=3 --out /")
        .says(" -- ./app");
}
