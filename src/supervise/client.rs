//! The user's client: a shell command that sends a server its traffic, outside the sanitizer and the hook.

use super::known_processes;
use super::relay::Relay;
use super::saved::SavedOutput;
use crate::base::os;
use crate::base::os::process::Process;
use crate::base::os::{MortalGroup, process, raw};
use crate::privacy::Secrets;
use crate::rundir;
use anyhow::{Context, Result};
use std::path::Path;
use std::time::Duration;

/// What a client that is told to end gets before it is killed.
const GRACE: Duration = Duration::from_secs(1);

pub struct Client {
    shell: duct::Handle,
    group: MortalGroup,
}

/// Passes a client's output on to our stderr, and saves it in `folder`.
pub fn relay_into(folder: &Path, secrets: &Secrets) -> Result<Relay> {
    let saved = SavedOutput::create_as(folder, rundir::CLIENT_OUTPUT, secrets)?;
    Ok(Relay::new(Some(saved)))
}

impl Client {
    pub fn start(line: &str, relay: &mut Relay) -> Result<Client> {
        const FAILURE: &str = "cannot start the client";
        let group = MortalGroup::new().context(FAILURE)?;
        // The keyboard is the job's.
        let command = duct::cmd!("/bin/sh", "-c", "--", line).stdin_null();
        let command = group.with_member(&raw::Setup::default().apply(&command));
        let command = relay.attach_to_stderr(&command)?;
        let shell = command.unchecked().start().context(FAILURE)?;
        Ok(Client { shell, group })
    }

    /// Its status as a shell gives it, once it has ended.
    pub fn exit_code(&self) -> Result<Option<i32>> {
        let output = self
            .shell
            .try_wait()
            .context("cannot wait for the client")?;
        Ok(output.map(|output| os::shell_code(output.status)))
    }

    /// What it started and did not wait for, less the helpers that send nothing.
    pub fn stragglers(&self) -> Vec<Process> {
        let mut members = self.group.members();
        members.retain(|member| !known_processes::is_a_helper(member));
        members
    }

    /// Returns once it, and all in its process group, have been killed or have ended.
    pub fn end(self, signal: i32) {
        process::signal_group(self.group.id(), signal);
        let since = std::time::Instant::now();
        while since.elapsed() < GRACE && !self.stragglers().is_empty() {
            std::thread::sleep(Duration::from_millis(10));
        }
        drop(self.group);
        let _ = self.shell.wait_timeout(GRACE);
    }
}
