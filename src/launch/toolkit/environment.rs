//! Recording the machine that a job runs on, without holding the job up.

use super::gpu;
use crate::base::os;
use crate::model::Environment;
use crate::privacy::{PRIVACY, Secrets};
use crate::rundir;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

/// Collects on a thread of its own. The file in `folder` is written again each time that more is known.
pub struct Recorder {
    finished: mpsc::Receiver<()>,
}

impl Recorder {
    pub fn start(secrets: &Secrets, folder: &Path) -> Self {
        let path = folder.join(rundir::ENVIRONMENT);
        let secrets = secrets.clone();
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || {
            record(&secrets, &path);
            let _ = done.send(());
        });
        Recorder { finished }
    }

    /// Gives a slow nvidia-smi or git a last moment; what they have not said by then stays unknown.
    pub fn finish(self) {
        let _ = self.finished.recv_timeout(Duration::from_millis(500));
    }
}

fn record(secrets: &Secrets, path: &Path) {
    // The run is whole without this file, so a failure to write it stops nothing.
    let save = |environment: &Environment| {
        let _ = rundir::write_json(path, environment);
    };
    let mut environment = quick(secrets);
    environment.libc = answer_of("getconf", &["GNU_LIBC_VERSION"]);
    environment.git_commit = git_commit(".".as_ref());
    save(&environment);

    let listing = gpu::list();
    environment.driver = listing.driver;
    environment.gpus = listing.gpus;
    save(&environment);

    if environment.git_commit.is_some() {
        let status = [
            "--no-optional-locks",
            "status",
            "--porcelain",
            "--untracked-files=no",
        ];
        environment.git_dirty = answer_of("git", &status).map(|changes| !changes.is_empty());
        save(&environment);
    }
}

pub fn git_commit(folder: &Path) -> Option<String> {
    answer_of("git", &["-C", folder.to_str()?, "rev-parse", "HEAD"])
}

/// The top of the git repository that has `folder`.
pub fn git_top(folder: &Path) -> Option<PathBuf> {
    answer_of(
        "git",
        &["-C", folder.to_str()?, "rev-parse", "--show-toplevel"],
    )
    .map(PathBuf::from)
}

fn answer_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = os::output_of(&duct::cmd(program, arguments), Duration::from_secs(20))?;
    Some(output.trim().to_owned())
}

/// What can be read at once.
fn quick(secrets: &Secrets) -> Environment {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut environment = Environment {
        os: field_of("/etc/os-release", "PRETTY_NAME"),
        kernel: Some(format!(
            "Linux {release} {}",
            system.machine().to_string_lossy()
        )),
        cpu: field_of("/proc/cpuinfo", "model name"),
        driver: gpu::kernel_driver_version(),
        ..Environment::default()
    };
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str()
            && PRIVACY.is_recorded(name)
        {
            let value = secrets.mask_text(&value.to_string_lossy());
            environment.variables.insert(name.to_owned(), value);
        }
    }
    environment
}

/// The value in a line such as `NAME="value"` or `name : value`.
fn field_of(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    let value = rest.trim_start_matches(['\t', ' ', ':', '=']);
    Some(value.trim_matches('"').to_owned())
}
