//! Child processes that cannot outlive their parent.

use std::{io, process::Stdio};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::process::{Child, Command};

/// The pipe on its input closes when the parent ends, however that happens.
const WATCHDOG: &str = "trap '' TERM INT HUP; read -r _; kill -s KILL 0";

/// A process group that is killed when this value is dropped, or when this process ends, even by `kill -9`.
#[derive(Debug)]
pub struct ProcessGroup {
    /// Leads the group. It is not reaped before the drop, so the group's id cannot pass to another.
    _watchdog: Child,
    id: Pid,
}

impl ProcessGroup {
    /// Starts `command` in a new group.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = watchdog.id().ok_or(io::ErrorKind::NotFound)? as i32;
        let group = Self { _watchdog: watchdog, id: Pid::from_raw(id) };
        Ok((group, command.process_group(id).spawn()?))
    }

    /// Sends SIGTERM to every process of the group.
    pub fn terminate(&self) {
        let _already_ended = killpg(self.id, Signal::SIGTERM);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _already_ended = killpg(self.id, Signal::SIGKILL);
    }
}
