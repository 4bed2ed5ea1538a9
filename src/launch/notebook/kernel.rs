//! The `cutriage` Jupyter kernel: ipykernel behind a rank wrapper, with an extension that reports under each cell.

use crate::base::exit::NotStarted;
use crate::base::{os, text};
use crate::rundir;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The hidden command that Jupyter starts: `cutriage __kernel OPTIONS... -- PYTHON...`.
pub const COMMAND: &str = "__kernel";

const SPEC_FILE: &str = "kernel.json";
const IPYKERNEL_ARGUMENTS: [&str; 6] = [
    "-m",
    "ipykernel_launcher",
    "-f",
    "{connection_file}",
    "--ext",
    "cutriage_kernel",
];

/// One kernel in the user's Jupyter data folder.
pub struct KernelSpec {
    name: String,
    pub folder: PathBuf,
}

impl KernelSpec {
    pub fn named(name: &str) -> Result<KernelSpec> {
        let is_allowed =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed),
            "Jupyter cannot call a kernel `{name}`. Use lower-case letters, digits, dots, dashes and underscores"
        );
        let data = match os::variable("JUPYTER_DATA_DIR") {
            Some(folder) => PathBuf::from(folder),
            None => os::data_folder()
                .context("there is no home folder to install into. Set HOME or JUPYTER_DATA_DIR")?
                .with_file_name("jupyter"),
        };
        Ok(KernelSpec {
            name: name.into(),
            folder: data.join("kernels").join(name),
        })
    }

    /// `options` are those of `cutriage rank`.
    pub fn install(&self, python: &Path, options: &[String]) -> Result<()> {
        self.refuse_anothers()?;
        let has_ipykernel =
            "import importlib.util, sys; sys.exit(importlib.util.find_spec('ipykernel') is None)";
        if os::output_of(
            &duct::cmd!(python, "-c", has_ipykernel),
            Duration::from_secs(60),
        )
        .is_none()
        {
            bail!(
                "{} has no ipykernel. Name another Python with --python, or install it:\n    {} -m pip install ipykernel",
                python.display(),
                text::quote(python)
            );
        }
        let mut argv = vec![as_json_text(&os::own_path()?)?, COMMAND.into()];
        argv.extend_from_slice(options);
        argv.extend(["--".into(), as_json_text(python)?]);
        argv.extend(IPYKERNEL_ARGUMENTS.map(String::from));
        let spec = serde_json::json!({
            "argv": argv,
            "display_name": format!("Python ({})", self.name),
            "language": "python",
        });
        std::fs::create_dir_all(&self.folder)
            .with_context(|| rundir::cannot_write(&self.folder))?;
        rundir::write_json(&self.folder.join(SPEC_FILE), &spec)
    }

    /// Returns whether it was there.
    pub fn remove(&self) -> Result<bool> {
        if !self.folder.join(SPEC_FILE).exists() {
            return Ok(false);
        }
        self.refuse_anothers()?;
        std::fs::remove_dir_all(&self.folder)
            .with_context(|| format!("cannot remove {}", self.folder.display()))?;
        Ok(true)
    }

    fn refuse_anothers(&self) -> Result<()> {
        let path = self.folder.join(SPEC_FILE);
        let spec = rundir::read_json::<serde_json::Value>(&path);
        if path.exists() && !spec.is_ok_and(|spec| spec["argv"][1] == COMMAND) {
            bail!(
                "the kernel in {} is not cutriage's, so it is left alone. Choose another --name",
                self.folder.display()
            );
        }
        Ok(())
    }
}

fn as_json_text(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| {
        format!(
            "Jupyter cannot start {}, whose name is not UTF-8",
            path.display()
        )
    })?;
    Ok(text.to_owned())
}

/// What `COMMAND` does. It becomes a rank wrapper, which passes an interrupt on where a supervisor would end the job.
/// Each start gets a new run folder, so that a restarted kernel knows nothing of the old fault.
pub fn start(words: &[OsString]) -> Result<i32> {
    let folder = match rundir::new_folder("-kernel") {
        Ok(folder) => folder,
        // A course's notebooks are often in a folder that cannot be written to.
        Err(error) => rundir::make_fresh(&os::data_folder().ok_or(error)?.join("runs"), "kernel")?,
    };
    rundir::write(&folder.join(".gitignore"), "*\n")?;
    let cutriage = os::own_path()?;
    let mut command = std::process::Command::new(&cutriage);
    let error = command
        .args(["rank", "--out"])
        .arg(&folder)
        .args(words)
        .exec();
    Err(NotStarted::new(cutriage.as_os_str(), &error).into())
}
