//! The files in which `dev` tells other commands how to reach it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tickwheel_common::Name;
use tickwheel_servers::{Endpoint, write_private};

const ACCESS_FILE: &str = "access.json";

#[derive(Serialize, Deserialize)]
pub struct DevAccess {
    pub url: String,
    pub token: String,
    pub namespace: Name,
    pub redis: Endpoint,
    pub nats: Endpoint,
}

impl DevAccess {
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(ACCESS_FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => {
                bytes.map_err(anyhow::Error::from).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).with_context(
                    || format!("cannot read {}; remove it, and `tickwheel dev` makes a new one", path.display()),
                )
            }
        }
    }

    /// Writes the same facts for commands and, as `env`, for shells.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let variables = [
            ("URL", self.url.clone()),
            ("TOKEN", self.token.clone()),
            ("NAMESPACE", self.namespace.to_string()),
            ("REDIS", self.redis.redis_url()),
            ("NATS", self.nats.nats_url()),
        ];
        let script = variables
            .map(|(name, value)| format!("export TICKWHEEL_{name}='{}'\n", value.replace('\'', r"'\''")))
            .concat();
        write_private(&dir.join("env"), &script)?;
        write_private(&dir.join(ACCESS_FILE), &serde_json::to_string_pretty(self)?)
    }
}

/// Makes the folder, and keeps any other `dev` out of it for as long as the returned file is open.
pub fn claim(dir: &Path) -> Result<File> {
    let unusable = || format!("cannot keep data in {}; choose another folder with --dir", dir.display());
    if !dir.exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(dir).with_context(unusable)?;
        fs::write(dir.join(".gitignore"), "*\n").with_context(unusable)?;
    }
    let lock = File::create(dir.join("lock")).with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another `tickwheel dev` is using {}; stop it, or choose another folder with --dir", dir.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
    }
}
