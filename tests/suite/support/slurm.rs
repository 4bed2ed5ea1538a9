//! A real Slurm for a test.

use super::helpers::ROOT;
use super::running::Running;
use super::sandbox::Sandbox;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// The controller's port, and one for each node.
const PORTS_PER_CLUSTER: u32 = 3;
const PORTS_PER_PROCESS: u32 = 120;

/// A real Slurm of two nodes, for as long as this lives.
pub struct Slurm {
    daemons: Running,
    home: Sandbox,
}

/// Ports below those that the kernel hands out, which another run of the tests is unlikely to choose.
fn first_port() -> u32 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let offset = TAKEN.fetch_add(PORTS_PER_CLUSTER, Ordering::Relaxed);
    20_000 + std::process::id() % 100 * PORTS_PER_PROCESS + offset
}

impl Slurm {
    pub fn start() -> Slurm {
        // The daemons outlive several of the test's own commands.
        let home = Sandbox::new().time_limit(Duration::from_secs(900));
        let line = format!("exec {ROOT}/tests/support/slurm \"$PWD\" {}", first_port());
        let mut command = home.command(&line);
        let mut daemons = home.spawn(command.stdin(Stdio::piped()).stderr(Stdio::inherit()));
        let mut said = String::new();
        let stdout = daemons.stdout.take().unwrap();
        BufReader::new(stdout).read_line(&mut said).unwrap();
        assert_eq!(said, "up\n");
        Slurm { daemons, home }
    }

    pub fn sandbox(&self) -> Sandbox {
        let config = self.home.cwd.join("slurm.conf");
        Sandbox::with_stand_in().env("SLURM_CONF", config.to_str().unwrap())
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // Waiting closes the script's stdin, which tells it to stop the daemons.
        self.daemons.wait().unwrap();
    }
}
