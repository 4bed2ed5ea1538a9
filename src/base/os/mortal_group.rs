//! A process group that cannot outlive us.

use super::process::Process;
use super::{process, raw};
use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// All of its processes are killed when this is dropped, or when we end in any way.
pub struct MortalGroup {
    leader: Child,
    /// The leader kills the group when this pipe closes, so even KILL needs no handler.
    _lifeline: PipeWriter,
}

impl MortalGroup {
    pub fn new() -> std::io::Result<MortalGroup> {
        let (reader, lifeline) = std::io::pipe()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read line; kill -s KILL 0"]);
        command.stdin(reader).process_group(0);
        // A member's `kill 0`, or a scheduler's signal to every process, must not end the leader first.
        let shield = raw::Setup {
            ignore: raw::SHIELDED.to_vec(),
            ..raw::Setup::default()
        };
        shield.apply_to(&mut command);
        Ok(MortalGroup {
            leader: command.spawn()?,
            _lifeline: lifeline,
        })
    }

    pub fn id(&self) -> u32 {
        self.leader.id()
    }

    /// Makes `command` start in this group.
    pub fn with_member(&self, command: &duct::Expression) -> duct::Expression {
        let id = self.id() as i32;
        command.before_spawn(move |command| {
            command.process_group(id);
            Ok(())
        })
    }

    /// Those of our descendants that are in it, less the leader.
    pub fn members(&self) -> Vec<Process> {
        let mut members = process::descendants(std::process::id());
        members.retain(|member| member.group == self.id() && member.pid != self.id());
        members
    }
}

impl Drop for MortalGroup {
    fn drop(&mut self) {
        process::signal_group(self.id(), libc::SIGKILL);
        let _ = self.leader.wait();
    }
}
