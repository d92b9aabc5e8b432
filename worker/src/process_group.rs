//! Child processes that cannot outlive their parent.

use std::{ffi::OsStr, io, path::Path, process::Stdio};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

const WATCHDOG: &str = include_str!("watchdog.sh");

/// A process group that is killed when this value is dropped, or when this process ends, even by `kill -9`.
#[derive(Debug)]
pub struct ProcessGroup {
    /// Leads the group. While it has not been reaped, the group's id cannot pass to another.
    watchdog: Child,
}

impl ProcessGroup {
    /// Starts `command` in a new group.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        Self::start(command, ["".as_ref(); 2])
    }

    /// Starts `command` in a new group, with `variable` set to `folder`. Processes that leave the group are still found
    /// by that variable, and the folder is removed if this process is killed.
    pub(crate) fn spawn_marked(command: &mut Command, variable: &str, folder: &Path) -> io::Result<(Self, Child)> {
        let mark = format!("{variable}={}", folder.display());
        Self::start(command.env(variable, folder), [mark.as_ref(), folder.as_ref()])
    }

    fn start(command: &mut Command, arguments: [&OsStr; 2]) -> io::Result<(Self, Child)> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "tickwheel-watchdog"])
            .args(arguments)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = watchdog.id().ok_or(io::ErrorKind::NotFound)? as i32;
        let group = Self { watchdog };
        Ok((group, command.process_group(id).spawn()?))
    }

    /// Sends SIGTERM to every process of the tree.
    pub async fn terminate(&mut self) {
        if let Some(orders) = &mut self.watchdog.stdin {
            let _already_ended = orders.write_all(b"\n").await;
        }
    }

    /// Sends SIGKILL to every process of the tree.
    pub(crate) async fn kill(mut self) {
        // Waiting closes its input.
        let _already_ended = self.watchdog.wait().await;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.watchdog.id() {
            let _already_ended = killpg(Pid::from_raw(id as i32), Signal::SIGKILL);
        }
    }
}
