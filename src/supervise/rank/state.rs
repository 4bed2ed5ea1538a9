//! What a wrapper knows about its rank.

use crate::base::os;
use crate::base::os::process;
use crate::launch::toolkit::{gpu, python};
use crate::privacy::Secrets;
use crate::rundir;
use crate::rundir::{Engine, Place, Plan, Status};
use crate::supervise::part::PartFolder;
use anyhow::Result;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub struct WrappedRank<'a> {
    pub part: &'a PartFolder,
    pub plan: &'a Plan,
    pub folder: PathBuf,
    pub status: Status,
    pub secrets: Secrets,
    /// Every process that the rank has had, to know its Xids by.
    pub pids: Vec<u32>,
    pub was_started: bool,
}

fn slurm_node(plan: &Plan) -> Option<String> {
    // Another launcher may copy the first node's variables to the others.
    let is_its_own = !plan.spans_nodes || plan.launchers.iter().any(|name| name == "srun");
    os::variable("SLURMD_NODENAME").filter(|_| is_its_own)
}

impl<'a> WrappedRank<'a> {
    /// Makes the rank's folder, and saves its first status.
    pub fn create(
        part: &'a PartFolder,
        plan: &'a Plan,
        place: Place,
        secrets: Secrets,
    ) -> Result<Self> {
        // Making the folders anew would leave one that nobody reads or removes.
        let plan_file = part.folder.join(rundir::PLAN);
        anyhow::ensure!(plan_file.exists(), "{} is gone", plan_file.display());
        let name = match place.rank {
            Some(rank) => rank.to_string(),
            None => "tree".into(),
        };
        let folder = rundir::make_fresh(&part.run_folder().join(rundir::RANKS), &name)?;
        let status = Status {
            place,
            host: os::host_name(),
            node: slurm_node(plan),
            part: part.name(),
            wrapper: process::Identity::own(),
            gpu_visible: gpu::any_visible(),
            ..Status::default()
        };
        let rank = WrappedRank {
            part,
            plan,
            folder,
            status,
            secrets,
            pids: Vec::new(),
            was_started: false,
        };
        rank.save()?;
        Ok(rank)
    }

    pub fn save(&self) -> Result<()> {
        rundir::write_json(&self.folder.join(rundir::STATUS), &self.status)
    }

    pub fn is_selected(&self) -> bool {
        self.plan.selects(self.status.place.rank.unwrap_or(0))
    }

    pub fn runs_under(&self, engine: Engine) -> bool {
        self.plan.engine == engine && self.is_selected()
    }

    /// A launcher passes a Ctrl-C on at once, before the supervisor can ask for stacks. Where the keyboard
    /// reaches the program only through that launcher and us, we can hold the signal back.
    pub fn can_hold_signals(&self) -> bool {
        let Some(supervisor) = &self.plan.supervisor else {
            return false;
        };
        if !self.plan.python_hook || !supervisor.is_here() {
            return false;
        }
        process::Process::read(supervisor.pid).is_some_and(|supervisor| {
            supervisor.has_terminal && supervisor.group != process::own_group()
        })
    }

    pub fn note_exit(&mut self, status: ExitStatus) {
        self.status.exit_code = Some(os::shell_code(status));
        self.status.signal = status.signal();
    }

    pub fn note_fault(&mut self, at: Option<f64>) {
        if self.status.first_fault_at.is_none() {
            self.status.first_fault_at = at;
        }
    }

    pub fn note_python(&mut self, path: &Path) {
        // Reading a site-packages folder once per node is enough.
        let is_first_on_node = self.status.place.local_rank.unwrap_or(0) == 0;
        let is_known = match &self.status.python {
            Some(known) => path.as_os_str() == known.path.as_str(),
            None => false,
        };
        if is_first_on_node && !is_known {
            self.status.python = Some(python::describe(path));
        }
    }
}
