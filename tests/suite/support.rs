use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const CUTRIAGE: &str = env!("CARGO_BIN_EXE_cutriage");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn fixture(name: &str) -> String {
    format!("{ROOT}/fixtures/{name}")
}

pub fn tool(path: &str) -> String {
    format!(
        "{}/{path}",
        std::env::var("CUTRIAGE_TEST_TOOLS").expect("run this test through tests/run")
    )
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn torchrun(ranks: u32) -> String {
    format!(
        "torchrun --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {}",
        free_port()
    )
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(700);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Default::default()
    }
}

pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let since = Instant::now();
    while !check() {
        assert!(
            since.elapsed() < Duration::from_secs(120),
            "never happened: {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[derive(Debug)]
pub struct Done {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no `{words}` in stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn omits(self, words: &str) -> Self {
        assert!(
            !self.stdout.contains(words) && !self.stderr.contains(words),
            "`{words}` in stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// A folder and an environment of its own, in which shell lines run.
pub struct Sandbox {
    root: tempfile::TempDir,
    pub cwd: PathBuf,
    env: BTreeMap<String, String>,
}

impl Sandbox {
    /// With cutriage and the system's programs, and nothing of CUDA's.
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let [cwd, home, bin] = ["work", "home", "bin"].map(|name| root.path().join(name));
        [&cwd, &home, &bin]
            .iter()
            .for_each(|folder| std::fs::create_dir(folder).unwrap());
        std::os::unix::fs::symlink(CUTRIAGE, bin.join("cutriage")).unwrap();
        for helper in ["gpu", "make_core.py"] {
            std::os::unix::fs::symlink(format!("{ROOT}/tests/support/{helper}"), bin.join(helper))
                .unwrap();
        }
        let env = [
            ("HOME", home.to_str().unwrap()),
            (
                "PATH",
                &format!("{}:/usr/bin:/bin:/usr/sbin", bin.display()),
            ),
            ("FIXTURES", &fixture("")),
            ("SANDBOX", root.path().to_str().unwrap()),
        ];
        Sandbox {
            env: env
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            cwd,
            root,
        }
    }

    /// With the driver library, PyTorch and a real sanitizer.
    pub fn with_sanitizer(version: &str) -> Self {
        let sanitizer = if version == "13.5" {
            tool("wheel-13.5/nvidia/cu13/bin")
        } else {
            tool(&format!("sanitizer-{version}/bin"))
        };
        Sandbox::new()
            .on_path(&tool("torch/bin"))
            .on_path(&sanitizer)
            .env("LD_LIBRARY_PATH", &tool("driver/cuda-compat"))
            .env("GLOO_SOCKET_IFNAME", "lo")
    }

    /// The same, with the stand-in supplying a GPU's records.
    pub fn with_stand_in() -> Self {
        Sandbox::with_sanitizer("12.1")
            .env(
                "REAL_SANITIZER",
                &tool("sanitizer-12.1/bin/compute-sanitizer"),
            )
            .env(
                "CUTRIAGE_SANITIZER",
                &format!("{ROOT}/tests/support/sanitizer"),
            )
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn on_path(self, folder: &str) -> Self {
        let (own, rest) = self.env["PATH"].split_once(':').unwrap();
        let path = format!("{own}:{folder}:{rest}");
        self.env("PATH", &path)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.cwd.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by a child, so that no other test's fork holds a script open while it is run.
        duct::cmd!("tee", &path)
            .stdin_bytes(content.as_ref())
            .stdout_null()
            .run()
            .unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// A bash script that is found by its name.
    pub fn program(&self, name: &str, body: &str) -> &Self {
        self.write(&format!("../bin/{name}"), format!("#!/bin/bash\n{body}\n"))
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.cwd.join(name)).unwrap_or_default())
            .into_owned()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("setsid");
        command
            .args(["bash", "-c", line])
            .current_dir(&self.cwd)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }

    pub fn sh(&self, line: &str) -> Done {
        finish(self.start(line))
    }

    /// Starts a line; with `exec` in front, the child is that program.
    pub fn start(&self, line: &str) -> Child {
        self.command(line)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        serde_json::from_str(
            &self
                .sh(&format!("cutriage report --format json {arguments}"))
                .exits(0)
                .stdout,
        )
        .unwrap()
    }

    pub fn wait_for(&self, files: &[&str]) {
        eventually(&format!("{files:?}"), || {
            files.iter().all(|file| self.cwd.join(file).exists())
        });
    }

    /// The processes that were started in this sandbox and are still there.
    pub fn survivors(&self) -> Vec<u32> {
        let mark = format!("SANDBOX={}\0", self.root.path().display());
        let is_ours = |pid: &u32| {
            std::fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|environ| String::from_utf8_lossy(&environ).contains(&mark))
        };
        std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(is_ours)
            .collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.survivors()
            .into_iter()
            .for_each(|pid| kill("KILL", pid));
    }
}

pub fn kill(signal: &str, pid: u32) {
    let _ = duct::cmd!("bash", "-c", format!("kill -{signal} {pid}"))
        .stderr_null()
        .run();
}

pub fn finish(child: Child) -> Done {
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Done {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// One field of each item of a JSON list.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

/// A real Slurm of two nodes, for as long as this lives.
pub struct Slurm {
    daemons: Child,
    home: tempfile::TempDir,
}

impl Slurm {
    pub fn start() -> Slurm {
        static NEXT_PORT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let port = 20_000
            + std::process::id() % 500 * 20
            + NEXT_PORT.fetch_add(3, std::sync::atomic::Ordering::Relaxed);
        let home = tempfile::tempdir().unwrap();
        let mut command = Command::new(Path::new(ROOT).join("tests/support/slurm"));
        let mut daemons = command
            .arg(home.path())
            .arg(port.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(daemons.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(line, "up\n");
        Slurm { daemons, home }
    }

    pub fn sandbox(&self) -> Sandbox {
        Sandbox::with_stand_in().env(
            "SLURM_CONF",
            self.home.path().join("slurm.conf").to_str().unwrap(),
        )
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.daemons.wait().unwrap();
    }
}
