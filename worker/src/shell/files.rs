//! The folder through which a command gets its inputs and state, and gives its outcome.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, anyhow};
use nix::{libc, unistd::User};
use tempfile::TempDir;
use tickwheel_common::{ResultJson, Span, StateJson, limits};

use crate::{Context, Result, give_up, run_again_in};

const STATE: &str = "state.json";

pub(super) struct Files(TempDir);

impl Files {
    pub fn new(context: &Context, user: Option<&User>) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("tickwheel-")
            .rand_bytes(12)
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        let files = Self(folder.context("cannot make a temporary folder; check TMPDIR")?);
        let inputs = context.task().and_then(|task| task.inputs.as_ref());
        let given = [
            ("inputs.json", inputs.map(ResultJson::as_str)),
            (STATE, context.grant().state.as_ref().map(StateJson::as_str)),
        ];
        let mut made = Vec::new();
        for (name, text) in given.into_iter().filter_map(|(name, text)| Some((name, text?))) {
            made.push(files.write(name, text)?);
        }
        if let Some(user) = user {
            let give = |path: &Path| chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()));
            made.iter().map(PathBuf::as_path).chain([files.path()]).try_for_each(give).with_context(|| {
                format!("cannot run the job as {}; that needs a worker that runs as root", user.name)
            })?;
        }
        Ok(files)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.path().join(name);
        let mut file = File::create_new(&path)?;
        io::Write::write_all(&mut file, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        Ok(path)
    }

    pub fn write_script(&self, interpreter: &str, script: &str) -> Result<PathBuf> {
        // PowerShell runs nothing else.
        self.write(if interpreter.contains("pwsh") { "script.ps1" } else { "script" }, script)
    }

    /// A file that the command has left. It may be another user's, so it must not lead elsewhere or block.
    fn read(&self, name: &str) -> Result<Option<String>> {
        let opened = fs::OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(self.path().join(name));
        let mut text = String::new();
        match opened.and_then(|file| file.take(8 * limits::RESULT_BYTES as u64).read_to_string(&mut text)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(read) if read == 8 * limits::RESULT_BYTES => {
                Err(anyhow!("{name} is too large; the limit is {} bytes", limits::RESULT_BYTES))
            }
            read => read.map(|_| Some(text)).with_context(|| format!("cannot read {name}")),
        }
    }

    fn parse<T: std::str::FromStr<Err = String>>(&self, name: &str) -> Result<Option<T>> {
        let text = self.read(name)?.filter(|text| !text.trim().is_empty());
        text.map(|text| text.parse().map_err(|cause| anyhow!("{name} cannot be kept: {cause}"))).transpose()
    }

    /// The outcome of a command that has ended by itself, with `failure` if its status was not 0.
    pub fn conclude(self, context: &Context, failure: Option<String>) -> Result<Option<ResultJson>> {
        let state = self.parse::<StateJson>(STATE);
        if let Some(state) =
            state.as_ref().ok().and_then(Option::as_ref).filter(|&state| Some(state) != context.grant().state.as_ref())
        {
            context.save_state(state)?;
        }
        match failure {
            Some(failure) => Err(match self.read("give-up")?.as_deref().map(str::trim) {
                Some("") => give_up(format!("it gave up: {failure}")),
                Some(reason) => give_up(format!("it gave up ({reason}): {failure}")),
                None => anyhow!(failure),
            }),
            None => match state.and(self.parse::<Span>("run-again-in"))? {
                Some(delay) => Err(run_again_in(delay.to_duration())),
                None => self.parse("result.json"),
            },
        }
    }
}
