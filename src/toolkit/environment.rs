//! Recording the machine that a job runs on, without holding the job up.

use super::gpu;
use crate::model::Environment;
use crate::os;
use crate::privacy::PRIVACY;
use crate::privacy::Secrets;
use std::fs;
use std::sync::mpsc;
use std::time::Duration;

/// What can be read at once.
fn quick(secrets: &Secrets) -> Environment {
    let field = |path: &str, name: &str| {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| {
            Some(
                line.strip_prefix(name)?
                    .trim_start_matches(['\t', ' ', ':', '='])
                    .trim_matches('"')
                    .to_owned(),
            )
        })
    };
    let system = rustix::system::uname();
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let recorded = variables.filter(|(name, _)| PRIVACY.is_recorded(name));
    Environment {
        os: field("/etc/os-release", "PRETTY_NAME"),
        kernel: Some(format!(
            "Linux {} {}",
            system.release().to_string_lossy(),
            system.machine().to_string_lossy()
        )),
        cpu: field("/proc/cpuinfo", "model name"),
        driver: gpu::kernel_driver_version(),
        variables: recorded
            .map(|(name, value)| (name, secrets.mask_text(&value.to_string_lossy())))
            .collect(),
        ..Environment::default()
    }
}

/// Collects on a thread of its own. The file in `folder` is written again each time that more is known.
pub struct Recorder(mpsc::Receiver<()>);

impl Recorder {
    pub fn start(secrets: &Secrets, folder: &std::path::Path) -> Self {
        let path = folder.join(crate::rundir::ENVIRONMENT);
        let save =
            move |environment: &Environment| drop(crate::rundir::write_json(&path, environment));
        let (running, finished) = mpsc::channel();
        let secrets = secrets.clone();
        std::thread::spawn(move || {
            let _running: mpsc::Sender<()> = running;
            let ask = |command: duct::Expression| os::output_of(&command, Duration::from_secs(20));
            let mut environment = quick(&secrets);
            environment.libc = ask(duct::cmd!("getconf", "GNU_LIBC_VERSION"))
                .map(|version| version.trim().to_owned());
            environment.git_commit =
                ask(duct::cmd!("git", "rev-parse", "HEAD")).map(|commit| commit.trim().to_owned());
            save(&environment);
            let listing = gpu::list();
            (environment.driver, environment.gpus) = (listing.driver, listing.gpus);
            if environment.git_commit.is_some() {
                save(&environment);
                let changes = ask(duct::cmd!(
                    "git",
                    "--no-optional-locks",
                    "status",
                    "--porcelain",
                    "--untracked-files=no"
                ));
                environment.git_dirty = changes.map(|changes| !changes.is_empty());
            }
            save(&environment);
        });
        Recorder(finished)
    }

    /// Gives a slow nvidia-smi or git a last moment; what they have not said by then stays unknown.
    pub fn finish(self) {
        let _ = self.0.recv_timeout(Duration::from_millis(500));
    }
}
