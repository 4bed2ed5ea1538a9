//! A folder and an environment for one test.

use super::done::Done;
use super::helpers::{CUTRIAGE, ROOT, eventually, fixture, has_real_tools, tool};
use super::processes;
use super::running::{Running, finish};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Far more than any command needs on an idle machine: it is there to end a hang, not to measure.
const TIME_LIMIT: Duration = Duration::from_secs(300);
const OFFLINE: &str = include_str!("../../support/offline.env");

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/sanitizer");

/// What the sanitizer of a CUDA release calls itself.
fn own_version(release: &str) -> &'static str {
    match release {
        "12.1" => "2023.1.1",
        "13.2" => "2026.1.0",
        "13.5" => "2026.4.0",
        _ => panic!("the tests have no sanitizer of CUDA {release}"),
    }
}

fn sanitizer_folder(version: &str) -> String {
    if version == "13.5" {
        tool("wheel-13.5/nvidia/cu13/bin")
    } else {
        tool(&format!("sanitizer-{version}/bin"))
    }
}

/// A folder and an environment of its own, in which shell lines run. Its processes end with it.
pub struct Sandbox {
    root: tempfile::TempDir,
    pub cwd: PathBuf,
    env: BTreeMap<String, String>,
    time_limit: Duration,
}

impl Sandbox {
    /// With cutriage and the system's programs, and nothing of CUDA's.
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().to_str().unwrap().to_owned();
        for name in ["work", "home", "bin"] {
            fs::create_dir(root.path().join(name)).unwrap();
        }
        symlink(CUTRIAGE, format!("{folder}/bin/cutriage")).unwrap();
        for helper in ["gpu", "make_core.py"] {
            let source = format!("{ROOT}/tests/support/{helper}");
            symlink(source, format!("{folder}/bin/{helper}")).unwrap();
        }
        let mut env = BTreeMap::new();
        for line in OFFLINE.lines() {
            if !line.starts_with('#') {
                let (name, value) = line.split_once('=').unwrap();
                env.insert(name.to_owned(), value.to_owned());
            }
        }
        let sandbox = Sandbox {
            cwd: root.path().join("work"),
            root,
            env,
            time_limit: TIME_LIMIT,
        };
        sandbox
            .env("HOME", &format!("{folder}/home"))
            .env("PATH", &format!("{folder}/bin:/usr/bin:/bin:/usr/sbin"))
            .env("FIXTURES", &fixture(""))
            .env(processes::MARK, &folder)
    }

    /// With the driver library, PyTorch and a real sanitizer.
    pub fn with_sanitizer(version: &str) -> Self {
        Sandbox::new()
            .on_path(&tool("torch/bin"))
            .on_path(&sanitizer_folder(version))
            .env("LD_LIBRARY_PATH", &tool("driver/cuda-compat"))
            .env("GLOO_SOCKET_IFNAME", "lo")
    }

    /// For a test that needs a `compute-sanitizer`, a `python` and a `torchrun`, but is not about them. They are the
    /// real ones under `tests/run`. Otherwise they are the stand-in, the system's Python and a small launcher.
    pub fn with_any_sanitizer(version: &str) -> Self {
        if has_real_tools() {
            return Sandbox::with_sanitizer(version);
        }
        let sandbox = Sandbox::new().env("STAND_IN_VERSION", own_version(version));
        let folder = sandbox.root.path().join("substitutes");
        fs::create_dir(&folder).unwrap();
        for (name, source) in [
            ("compute-sanitizer", STAND_IN),
            ("python", "/usr/bin/python3"),
            ("torchrun", &format!("{ROOT}/tests/support/torchrun.py")),
        ] {
            symlink(source, folder.join(name)).unwrap();
        }
        sandbox.on_path(folder.to_str().unwrap())
    }

    /// The same, with the stand-in supplying a GPU's records. Under `tests/run`, the oldest real sanitizer is under it.
    pub fn with_stand_in() -> Self {
        Sandbox::with_stand_in_over("12.1")
    }

    /// Sanitizers up to CUDA 12.6 can spin for ever when several bash scripts of one process tree start programs at
    /// once. `gpu` is such a script, so a job that calls it from several processes of one tree needs "13.2".
    pub fn with_stand_in_over(version: &str) -> Self {
        let sandbox = Sandbox::with_any_sanitizer(version).env("CUTRIAGE_SANITIZER", STAND_IN);
        if !has_real_tools() {
            return sandbox;
        }
        let real = format!("{}/compute-sanitizer", sanitizer_folder(version));
        sandbox.env("REAL_SANITIZER", &real)
    }

    /// With PyTorch's CUDA build on two simulated GPUs, and the stand-in. tests/device/README.md describes them.
    pub fn on_device() -> Self {
        let sandbox = Sandbox::new();
        let folder = sandbox.root.path().to_str().unwrap().to_owned();
        let mut sandbox = sandbox
            .env("CUTRIAGE_TEST_TOOLS", &tool(""))
            .env("SIMULATED_FOLDER", &folder);
        let own_programs = format!("{folder}/bin");
        let listing = sandbox.sh(&format!("{ROOT}/tests/device/run env --null"));
        for line in listing.exits(0).stdout.split_terminator('\0') {
            let (name, value) = line.split_once('=').unwrap();
            sandbox = sandbox.env(name, value);
        }
        let path = format!("{own_programs}:{}", sandbox.env["PATH"]);
        sandbox.env("PATH", &path)
    }

    /// The same, with one GPU.
    pub fn on_one_gpu() -> Self {
        Sandbox::on_device().env("CUDA_VISIBLE_DEVICES", "0")
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Puts a folder first on PATH, after only the sandbox's own programs.
    pub fn on_path(self, folder: &str) -> Self {
        let (own, rest) = self.env["PATH"].split_once(':').unwrap();
        let path = format!("{own}:{folder}:{rest}");
        self.env("PATH", &path)
    }

    /// Changes how long each command may take.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.cwd.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by a child, so that no other test's fork holds a script open while it is run.
        duct::cmd!("tee", &path)
            .stdin_bytes(content.as_ref())
            .stdout_null()
            .run()
            .unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// A bash script that is found by its name.
    pub fn program(&self, name: &str, body: &str) -> &Self {
        self.write(&format!("../bin/{name}"), format!("#!/bin/bash\n{body}\n"))
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.cwd.join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// A line that is ready to start, for a test that changes its streams first. Start it with `spawn`.
    pub fn command(&self, line: &str) -> Command {
        // `nohup` and `&` leave signals ignored, and a shell can neither trap nor restore one that it inherits so.
        // This option of env restores and unblocks them all.
        let mut command = Command::new("env");
        command
            .args(["--default-signal", "setsid", "bash", "-c", line])
            .current_dir(&self.cwd)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Starts a `command` under this sandbox's time limit.
    pub fn spawn(&self, command: &mut Command) -> Running {
        Running::spawn(command, self.root.path(), self.time_limit)
    }

    /// Starts a line; with `exec` in front, the child is that program.
    pub fn start(&self, line: &str) -> Running {
        self.spawn(&mut self.command(line))
    }

    #[track_caller]
    pub fn sh(&self, line: &str) -> Done {
        finish(self.start(line))
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        let done = self.sh(&format!("cutriage report --format json {arguments}"));
        serde_json::from_str(&done.exits(0).stdout).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, files: &[&str]) {
        eventually(&format!("{files:?}"), || {
            files.iter().all(|file| self.cwd.join(file).exists())
        });
    }

    /// The processes that were started in this sandbox and are still there.
    pub fn survivors(&self) -> Vec<u32> {
        processes::marked_with(self.root.path())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        processes::kill_with_relatives(self.survivors());
    }
}
