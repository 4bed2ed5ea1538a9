//! `cutriage doctor` and `demo`. The GPU listings and the torch builds are stand-ins.

use crate::support::*;

fn with_gpu(sandbox: &Sandbox, name: &str, driver: &str, capability: Option<&str>, ecc: &str) {
    let capability = capability.map_or(
        "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2".into(),
        |known| format!("echo {known}"),
    );
    sandbox.program("nvidia-smi", &format!("case $1 in *compute_cap*) {capability} ;; *index*) echo '0, GPU-1, {name}, {driver}, 16000' ;; *ecc*) echo {ecc} ;; *) echo '[N/A]' ;; esac"));
}

fn with_torch(sandbox: &Sandbox, cuda: &str, arches: &str) {
    let module = format!(
        "from types import SimpleNamespace as Part\n__version__ = '9.9'\nversion = Part(cuda='{cuda}')\ncuda = Part(get_arch_list=lambda: '{arches}'.split())"
    );
    sandbox.write("torch.py", module);
}

#[test]
#[ignore = "needs the real tools"]
fn every_sanitizer_and_debugger_is_tried_for_real() {
    let sandbox = Sandbox::with_sanitizer("13.5")
        .on_path(&tool("sanitizer-12.1/bin"))
        .env("CUDA_PATH", &tool("gdb-12.9"))
        .env("CUDA_HOME", &tool("wheel-13.0/nvidia/cu13"));
    let done = sandbox
        .sh("cutriage doctor")
        .exits(1)
        .says("never starts the program")
        .says("(CUDA 13.5)")
        .says("12.1/bin/compute-sanitizer launches, and is the one in use");
    done.says("cuda-gdb   12.9 at")
        .says("no GPU is visible")
        .says("built without CUDA");
    sandbox
        .sh("env -u LD_LIBRARY_PATH cutriage doctor --format json")
        .exits(1)
        .says("\"ready\": false")
        .says("no NVIDIA driver library")
        .says("--gpus all");
}

#[test]
fn a_k80_is_not_called_incompatible() {
    let sandbox = Sandbox::with_any_sanitizer("12.1");
    with_gpu(&sandbox, "Tesla K80", "470.141.03", None, "0");
    with_torch(&sandbox, "11.3", "sm_37 sm_50 sm_86");
    let done = sandbox
        .sh("cutriage doctor")
        .exits(1)
        .says("compute capability 3.7 (Kepler)")
        .says("very likely cannot check")
        .says("cu102")
        .says("cuda-memcheck");
    done.omits("incompatible")
        .omits("has no code for")
        .omits("too old");
    sandbox
        .sh("cutriage doctor --install")
        .exits(125)
        .says("very likely cannot check Kepler");
}

#[test]
#[ignore = "needs the real tools"]
fn a_v100_gets_a_cuda_12_sanitizer_and_a_wheel_that_has_its_code() {
    let sandbox = Sandbox::with_sanitizer("12.1").on_path(&tool("sanitizer-13.2/bin"));
    sandbox.sh("cutriage true").says("CUDA 13.2");
    with_gpu(
        &sandbox,
        "Tesla V100-SXM2-16GB",
        "535.54.03",
        Some("7.0"),
        "0",
    );
    with_torch(&sandbox, "13.0", "sm_75 sm_90 compute_120");
    sandbox
        .sh("cutriage doctor")
        .says("dropped Volta GPUs in CUDA 13.0")
        .says("has no code for the Tesla V100")
        .says("cu126")
        .says("Update the driver to 580.65.06");
    sandbox.sh("cutriage true").says("CUDA 12.1");
}

#[test]
#[ignore = "needs the real tools"]
fn an_h100s_health_is_read_and_a_listing_alone_does_not_pass_the_self_test() {
    let sandbox = Sandbox::with_sanitizer("13.2").env("WSL_DISTRO_NAME", "Ubuntu");
    with_gpu(
        &sandbox,
        "NVIDIA H100 80GB HBM3",
        "590.44.01",
        Some("9.0"),
        "3",
    );
    with_torch(&sandbox, "13.0", "sm_80 sm_90");
    sandbox
        .program("dmesg", "cat $FIXTURES/logs/xid-79.log")
        .program("reg.exe", "exit 1");
    let done = sandbox
        .sh("cutriage doctor")
        .exits(1)
        .says("(Hopper)")
        .says("uncorrected ECC errors")
        .says("Xid 79")
        .says("EnableDebuggerInterface.bat");
    done.says("the kernel was not launched: the driver finds no usable GPU")
        .omits("has no code for");
}

/// The ECC line of `doctor`, with an nvidia-smi that has no `remapped_rows` under --query-gpu, as in driver 535.
fn ecc_with_driver_535(remapped_rows: &str) -> serde_json::Value {
    let sandbox = Sandbox::new();
    let answers = format!(
        "--query-remapped-rows=*) {remapped_rows} ;; \
         *remapped_rows*) echo 'Field is not a valid field to query.'; exit 2 ;; \
         *index*) echo '0, GPU-1, NVIDIA A100, 535.54.03, 16000' ;; *) echo 0 ;;"
    );
    sandbox.program("nvidia-smi", &format!("case $1 in {answers} esac"));
    sandbox.sh("cutriage doctor --format json > doctor.json");
    let checks = sandbox.json("doctor.json")["checks"].clone();
    let mut checks = checks.as_array().unwrap().iter();
    checks.find(|check| check["name"] == "ECC").unwrap().clone()
}

#[test]
fn a_failed_row_remapping_is_found_with_driver_535() {
    let ecc = ecc_with_driver_535("[[ $1 == *failure ]] && echo 1 || echo 0");
    assert_eq!(ecc["detail"], "GPU 0 has a failed row remapping (1)");
}

#[test]
fn memory_is_called_ok_only_if_nvidia_smi_answers_every_question() {
    assert_eq!(ecc_with_driver_535("echo 0")["status"], "ok");
    assert_eq!(ecc_with_driver_535("exit 2")["status"], "unknown");
}

#[test]
#[ignore = "needs the real tools"]
fn the_known_bugs_of_an_older_sanitizer_are_listed_with_their_cure() {
    let doctor_with = |release| {
        let sandbox = Sandbox::with_sanitizer(release);
        with_torch(&sandbox, "13.0", "sm_90");
        sandbox.sh("cutriage doctor")
    };
    doctor_with("13.2")
        .says("does not check TMA loads")
        .says("The sanitizer of CUDA 13.5 has none of them");
    doctor_with("13.5").omits("known bug");
}

#[test]
fn without_a_gpu_the_demo_says_so_and_shows_the_sample() {
    let done = Sandbox::new()
        .sh("CUDA_VISIBLE_DEVICES= cutriage demo")
        .exits(0)
        .says("No GPU is visible")
        .says("This is a sample");
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    assert!(
        done.stdout.contains("scatter_rows<float>") && readme.contains(&done.stdout),
        "the README's capture is out of date"
    );
}

#[test]
fn help_opens_with_examples_and_the_binary_has_its_own_completions_and_man_page() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .sh("cutriage --help")
            .exits(0)
            .stdout
            .starts_with("Examples:")
    );
    sandbox
        .sh("source <(cutriage completions bash) && complete -p cutriage")
        .exits(0);
    sandbox
        .sh("cutriage man")
        .exits(0)
        .says(".TH cutriage 1")
        .says("fail\\-fast");
}
