//! The set-ups that tests run over, and one server process of one.

use std::{fs, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tickwheel_servers::{Launch, Server, free_port};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RedisKind {
    Standalone,
    /// A primary, its replicas and three Sentinels.
    Sentinel,
    /// Three primaries and their replicas.
    Cluster,
}

#[derive(Clone, Copy, Debug)]
pub struct SetUp {
    pub redis: RedisKind,
    /// Of each Redis primary.
    pub replicas: usize,
    pub nats_nodes: usize,
    /// Every connection needs TLS with a client certificate, and NATS a credentials file.
    pub secure: bool,
    /// How long a Redis primary may be silent before it is replaced.
    pub failover_ms: u32,
}

impl SetUp {
    pub const STANDALONE: Self =
        Self { redis: RedisKind::Standalone, replicas: 0, nats_nodes: 1, secure: false, failover_ms: 5000 };
    pub const SENTINEL: Self = Self { redis: RedisKind::Sentinel, replicas: 2, ..Self::STANDALONE };
    pub const CLUSTER: Self = Self { redis: RedisKind::Cluster, replicas: 1, ..Self::STANDALONE };
    pub const WIDE_CLUSTER: Self = Self { replicas: 2, ..Self::CLUSTER };

    pub fn from_env() -> Self {
        match std::env::var("TICKWHEEL_TEST_REDIS").as_deref() {
            Err(_) | Ok("standalone") => Self::STANDALONE,
            Ok("sentinel") => Self::SENTINEL,
            Ok("cluster") => Self::CLUSTER,
            Ok(other) => panic!("TICKWHEEL_TEST_REDIS is {other}; use standalone, sentinel or cluster"),
        }
    }

    pub fn with_nats_cluster(self) -> Self {
        Self { nats_nodes: 3, ..self }
    }

    pub fn with_quick_failover(self) -> Self {
        Self { failover_ms: 1500, ..self }
    }
}

/// Makes `cert.pem` and `key.pem`, which every server and client of a secure set-up shows and trusts. Returns the options
/// that name them in a URL.
pub fn identity(dir: &Path) -> String {
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| dir.join(name));
    if !cert.exists() {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&cert, identity.cert.pem()).unwrap();
        fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    }
    format!("ca={0}&cert={0}&key={1}", cert.display(), key.display())
}

/// A server that keeps its port, its data and the changes that it has made to its configuration over a restart.
pub struct Node {
    pub port: u16,
    /// Where the other nodes of its cluster reach it.
    pub peer_port: u16,
    pub launch: Launch,
    server: Option<Server>,
}

impl Node {
    pub fn plan(launch: Launch) -> Self {
        Self { port: free_port().unwrap(), peer_port: free_port().unwrap(), launch, server: None }
    }

    pub async fn start(&mut self) {
        self.server = Some(self.launch.start().await.unwrap());
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().and_then(Server::pid).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub async fn kill(&mut self) {
        self.end_by(Signal::SIGKILL).await;
    }

    pub async fn end_by(&mut self, signal: Signal) {
        self.signal(signal);
        self.server.take().unwrap().failure().await;
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.launch.log()).unwrap_or_default()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            eprintln!("--- {}:{}", self.launch.command[0], self.port);
            last.into_iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
