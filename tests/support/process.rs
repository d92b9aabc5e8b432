//! Processes that end with their test.

use std::{
    fs::{self, File},
    path::Path,
    process::{ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;
use tickwheel_worker::process_group::ProcessGroup;
use tokio::process::{Child, Command};

use super::{Value, until, within_patience};

/// The `tickwheel` command, with none of the developer's settings.
pub fn tickwheel(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickwheel"));
    command.args(args).current_dir(dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!(self.code, code, "{self:#?}");
        self.stderr
    }
}

pub async fn run(command: &mut Command) -> Output {
    let output = within_patience("a command", command.kill_on_drop(true).output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A process in the background. Its output is shown if the test fails.
pub struct Process {
    pub pid: u32,
    child: Child,
    log: NamedTempFile,
    _group: ProcessGroup,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(&log).unwrap();
        let (group, child) =
            ProcessGroup::spawn(command.stdin(Stdio::null()).stdout(output()).stderr(output())).unwrap();
        Self { pid: child.id().unwrap(), child, log, _group: group }
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid as i32), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        within_patience("a process to end", self.ended()).await
    }

    pub async fn ended(&mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.exit().await;
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.exit().await.success());
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.log).unwrap())
    }

    pub async fn logs(&self, text: &str) {
        until(&format!("{text:?} in a log"), async || self.log().contains(text)).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}", self.pid, tickwheel_common::shorten(&self.log(), 8000));
        }
    }
}
