//! Private Redis and NATS servers on loopback, which end with the process that started them.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use tickwheel_worker::process_group::ProcessGroup;
use tokio::process::{Child, Command};

/// Redis reads all of its data before it is ready.
const START_TIMEOUT: Duration = Duration::from_mins(5);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub fn random_secret() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 32)
}

/// A loopback port that is free now, and that this process has not given out before.
///
/// It is below those that the system gives to outgoing connections, one of which could take it during a restart.
pub fn free_port() -> Result<u16> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock().expect("nothing panics under this lock");
    let candidates = std::iter::repeat_with(|| rand::random_range(10_000..32_000));
    candidates.take(1000).find(|&port| given.insert(port) && is_free(port)).context("no port on 127.0.0.1 is free")
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Where a private server listens, and its password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub port: u16,
    pub password: String,
}

impl Endpoint {
    pub fn random() -> Result<Self> {
        Ok(Self { port: free_port()?, password: random_secret() })
    }

    /// The endpoint of an earlier start, so that clients need no new address, unless its port has been taken.
    pub fn reuse(earlier: Option<Self>) -> Result<Self> {
        earlier.filter(|earlier| is_free(earlier.port)).map_or_else(Self::random, Ok)
    }

    pub fn redis_url(&self) -> String {
        format!("redis://default:{}@127.0.0.1:{}", self.password, self.port)
    }

    pub fn nats_url(&self) -> String {
        format!("nats://tickwheel:{}@127.0.0.1:{}", self.password, self.port)
    }
}

/// A running server. Dropping it kills it.
pub struct Server {
    launch: Launch,
    group: ProcessGroup,
    child: Child,
}

/// How to start a server.
#[derive(Clone)]
pub struct Launch {
    /// The program and its arguments. Its configuration is `./server.conf`.
    pub command: &'static [&'static str],
    pub dir: PathBuf,
    /// What it logs once it serves.
    pub ready: &'static str,
}

impl Launch {
    pub fn redis(dir: PathBuf) -> Self {
        Self { command: &["redis-server", "./server.conf"], dir, ready: "Ready to accept connections" }
    }

    pub fn nats(dir: PathBuf) -> Self {
        Self { command: &["nats-server", "-c", "./server.conf"], dir, ready: "Server is ready" }
    }

    /// In a file, as any user can read a command line.
    pub fn configure(&self, config: &str) -> Result<&Self> {
        let dir = &self.dir;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(dir)
            .with_context(|| format!("cannot make {}", dir.display()))?;
        write_private(&dir.join("server.conf"), config)?;
        Ok(self)
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    pub async fn start(&self) -> Result<Server> {
        let (program, log) = (self.command[0], self.log());
        let output = File::create(&log)?;
        let mut command = Command::new(program);
        // Debian puts nats-server where only root's PATH looks.
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        command
            .args(&self.command[1..])
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let (group, child) = ProcessGroup::spawn(&mut command).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!(
                "{program} is not installed; `apt-get install redis-server nats-server` or `brew install redis nats-server` gets both servers"
            ),
            _ => anyhow!("cannot start {program}: {error}"),
        })?;
        let mut server = Server { launch: self.clone(), group, child };
        let is_ready = async {
            while !fs::read_to_string(&log).is_ok_and(|text| text.contains(self.ready)) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            error = server.failure() => Err(error),
            started = tokio::time::timeout(START_TIMEOUT, is_ready) => match started {
                Ok(()) => Ok(server),
                Err(_) => bail!("{program} did not become ready; see {}", log.display()),
            },
        }
    }
}

impl Server {
    /// Starts Redis with its data in `dir`, syncing each write. `settings` are further lines of its configuration.
    pub async fn redis(dir: &Path, at: &Endpoint, settings: &str) -> Result<Self> {
        let Endpoint { port, password } = at;
        let config = format!(
            "bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave \"\"\nappendonly yes\nappendfsync always\n\
             maxmemory-policy noeviction\n{settings}\n"
        );
        Launch::redis(dir.join("redis")).configure(&config)?.start().await
    }

    /// Starts NATS with JetStream's data in `dir`. `settings` are further lines of its configuration.
    pub async fn nats(dir: &Path, at: &Endpoint, settings: &str) -> Result<Self> {
        let Endpoint { port, password } = at;
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\nauthorization {{ user: tickwheel, password: \"{password}\" }}\n\
             jetstream {{ store_dir: \".\" }}\n{settings}\n"
        );
        Launch::nats(dir.join("nats")).configure(&config)?.start().await
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits for the server to end, and says how it did.
    pub async fn failure(&mut self) -> anyhow::Error {
        let status = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let log = fs::read_to_string(self.launch.log()).unwrap_or_default();
        anyhow!(
            "{} ended ({status}); the last line of {} is: {}",
            self.launch.command[0],
            self.launch.log().display(),
            log.lines().last().unwrap_or_default()
        )
    }

    /// Asks the server to stop, and kills it if it does not.
    pub async fn stop(mut self) {
        self.group.terminate().await;
        let _killed_on_drop = tokio::time::timeout(STOP_TIMEOUT, self.child.wait()).await;
    }
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(text.as_bytes())?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
