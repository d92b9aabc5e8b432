//! Redis in each of its set-ups. Schedulers log in as the ACL user of the docs.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use futures_util::future::join_all;
use redis::{ClientTlsConfig, FromRedisValue, InfoDict, RedisResult, TlsCertificates};
use tickwheel_servers::{Launch, random_secret};

use super::{
    Node, RedisKind, SetUp,
    node::identity,
    project,
    redis_faults::{SENTINELS, user_of_node},
    until, until_some,
};

const SLOTS: usize = 16_384;
const SHARDS: usize = 3;

pub struct Redis {
    pub set_up: SetUp,
    pub nodes: Vec<Node>,
    pub sentinels: Vec<Node>,
    /// Of every user.
    pub password: String,
    dir: PathBuf,
    is_formed: bool,
}

/// The rules that the docs give for a user.
fn documented_rules(user: &str) -> String {
    let docs = fs::read_to_string(project("docs/servers.md")).unwrap();
    docs.lines().find_map(|line| line.strip_prefix(&format!("user {user} on >PASSWORD "))).unwrap().to_owned()
}

impl Redis {
    /// Each can be turned off by itself.
    pub const USERS: [&str; 3] = ["tickwheel", "second", "third"];

    pub fn plan(dir: &Path, set_up: SetUp) -> Self {
        let (nodes, sentinels) = match set_up.redis {
            RedisKind::Standalone => (1, 0),
            RedisKind::Sentinel => (1 + set_up.replicas, 3),
            RedisKind::Cluster => ((1 + set_up.replicas) * SHARDS, 0),
        };
        let node = |index| Node::plan(Launch::redis(dir.join(format!("redis-{index}"))));
        let sentinel = |index| {
            let command = &["redis-server", "./server.conf", "--sentinel"];
            Node::plan(Launch { command, dir: dir.join(format!("sentinel-{index}")), ready: "+monitor" })
        };
        let (nodes, sentinels) = ((0..nodes).map(node).collect(), (0..sentinels).map(sentinel).collect());
        let redis = Self { set_up, nodes, sentinels, password: random_secret(), dir: dir.to_owned(), is_formed: false };
        for (index, node) in redis.nodes.iter().enumerate() {
            node.launch.configure(&(redis.listening(node) + &redis.storing(index))).unwrap();
        }
        for (index, node) in redis.sentinels.iter().enumerate() {
            node.launch.configure(&(redis.listening(node) + &redis.watching(index))).unwrap();
        }
        redis
    }

    fn listening(&self, Node { port, .. }: &Node) -> String {
        let tls = "tls-cert-file ../cert.pem\ntls-key-file ../key.pem\ntls-ca-cert-file ../cert.pem\n\
                   tls-replication yes\ntls-cluster yes";
        let ports = if self.set_up.secure { format!("port 0\ntls-port {port}\n{tls}") } else { format!("port {port}") };
        format!("bind 127.0.0.1\nrequirepass {}\n{ports}\n", self.password)
    }

    /// No test cuts the power, so none waits for the disk, whose delays would count as the scheduler's.
    fn storing(&self, index: usize) -> String {
        let (password, rules) = (&self.password, documented_rules("tickwheel"));
        let users = Self::USERS.map(|user| format!("user {user} on >{password} ~other:* {rules}\n")).concat();
        let peers = (0..self.nodes.len()).map(user_of_node).chain([SENTINELS.to_owned()]);
        let peers = String::from_iter(peers.map(|user| format!("user {user} on >{password} ~* &* +@all\n")));
        let own = user_of_node(index);
        let role = match self.set_up.redis {
            RedisKind::Sentinel if index > 0 => format!("replicaof 127.0.0.1 {}", self.nodes[0].port),
            RedisKind::Cluster => format!(
                "cluster-enabled yes\ncluster-port {}\ncluster-node-timeout {}\ncluster-allow-replica-migration no",
                self.nodes[index].peer_port, self.set_up.failover_ms
            ),
            _ => String::new(),
        };
        format!(
            "save \"\"\nappendonly yes\nappendfsync no\nmasteruser {own}\nmasterauth {password}\n\
             repl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n{users}{peers}{role}\n"
        )
    }

    /// A Sentinel is told of all the others, which it would take seconds to find.
    fn watching(&self, own: usize) -> String {
        let (password, timeout) = (&self.password, self.set_up.failover_ms);
        let mut lines = vec![
            format!("user tickwheel on >{password} {}", documented_rules("tickwheel-sentinel")),
            format!("sentinel myid {own:040}\nsentinel monitor main 127.0.0.1 {} 2", self.nodes[0].port),
            format!("sentinel auth-user main {SENTINELS}\nsentinel auth-pass main {password}"),
            format!("sentinel down-after-milliseconds main {timeout}\nsentinel failover-timeout main 3000"),
        ];
        lines.extend(self.nodes[1..].iter().map(|node| format!("sentinel known-replica main 127.0.0.1 {}", node.port)));
        let others = self.sentinels.iter().enumerate().filter(|&(index, _)| index != own);
        lines.extend(others.map(|(id, node)| format!("sentinel known-sentinel main 127.0.0.1 {} {id:040}", node.port)));
        lines.join("\n")
    }

    fn scheme(&self) -> &str {
        if self.set_up.secure { "rediss" } else { "redis" }
    }

    pub fn url(&self) -> String {
        self.url_for(Self::USERS[0])
    }

    /// Of a standalone server behind a proxy.
    pub fn url_through(&self, port: u16) -> String {
        self.url().replace(&format!(".1:{}?", self.nodes[0].port), &format!(".1:{port}?"))
    }

    pub fn url_for(&self, user: &str) -> String {
        let hosts = |nodes: &[Node]| Vec::from_iter(nodes.iter().map(|it| format!("127.0.0.1:{}", it.port))).join(",");
        let (scheme, password) = (self.scheme(), &self.password);
        let tls = if self.set_up.secure { identity(&self.dir) } else { String::new() };
        match self.set_up.redis {
            RedisKind::Standalone => format!("{scheme}://{user}:{password}@{}?{tls}", hosts(&self.nodes)),
            RedisKind::Sentinel => format!(
                "{scheme}+sentinel://{user}:{password}@{}/main?sentinel_username=tickwheel&sentinel_password={password}&{tls}",
                hosts(&self.sentinels)
            ),
            RedisKind::Cluster => format!("{scheme}+cluster://{user}:{password}@{}?{tls}", hosts(&self.nodes)),
        }
    }

    /// Starts every process, for the first time or again.
    pub async fn start(&mut self) {
        if self.set_up.secure {
            identity(&self.dir);
        }
        let (first, others) = self.nodes.split_at_mut(1);
        first[0].start().await;
        join_all(others.iter_mut().map(Node::start)).await;
        join_all(self.sentinels.iter_mut().map(Node::start)).await;
        if !std::mem::replace(&mut self.is_formed, true) && self.set_up.redis == RedisKind::Cluster {
            self.form_cluster().await;
        }
        self.is_whole().await;
    }

    pub async fn kill(&mut self) {
        join_all(self.sentinels.iter_mut().chain(&mut self.nodes).map(Node::kill)).await;
    }

    async fn form_cluster(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            self.tell(node, &["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            if index < SHARDS {
                let [first, last] = [SLOTS * index / SHARDS, SLOTS * (index + 1) / SHARDS - 1].map(|it| it.to_string());
                self.tell(node, &["CLUSTER", "ADDSLOTSRANGE", &first, &last]).await;
            }
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for Node { port, peer_port, .. } in &self.nodes[..index] {
                self.tell(node, &["CLUSTER", "MEET", "127.0.0.1", &port.to_string(), &peer_port.to_string()]).await;
            }
        }
        for (primary, replica) in self.nodes[..SHARDS].iter().cycle().zip(&self.nodes[SHARDS..]) {
            let command = ["CLUSTER", "REPLICATE", &self.id_of(primary).await];
            until("the nodes to meet", async || self.try_ask::<()>(replica, &command).await.is_ok()).await;
        }
    }

    pub(super) async fn id_of(&self, node: &Node) -> String {
        self.try_ask(node, &["CLUSTER", "MYID"]).await.unwrap()
    }

    /// Waits until the set-up could take the loss of any one node. Every process has to be running.
    pub async fn is_whole(&self) {
        let is_whole = async || {
            let primaries = self.primaries().await.ok()?;
            let (mut copies, mut is_agreed) = (0, true);
            for &index in &primaries {
                let info: String = self.try_ask(&self.nodes[index], &["INFO", "replication"]).await.ok()?;
                copies += info.matches("state=online").count();
            }
            // Valkey's primary calls a replica online a second before that has loaded its copy.
            for node in &self.nodes {
                let info: String = self.try_ask(node, &["INFO", "replication"]).await.ok()?;
                is_agreed &= !info.contains("master_link_status:down");
            }
            for node in self.nodes.iter().filter(|_| self.set_up.redis == RedisKind::Cluster) {
                let state: String = self.try_ask(node, &["CLUSTER", "INFO"]).await.ok()?;
                let view: String = self.try_ask(node, &["CLUSTER", "NODES"]).await.ok()?;
                is_agreed &= state.contains("cluster_state:ok")
                    && view.matches("slave ").count() == SHARDS * self.set_up.replicas
                    && !view.contains("fail");
            }
            for sentinel in &self.sentinels {
                let view: HashMap<String, String> =
                    self.try_ask(sentinel, &["SENTINEL", "MASTER", "main"]).await.ok()?;
                is_agreed &= view["flags"] == "master"
                    && primaries.iter().all(|&it| view["port"] == self.nodes[it].port.to_string());
            }
            (is_agreed && primaries.len() + copies == self.nodes.len()).then_some(())
        };
        until_some("every Redis node to take its place", is_whole).await;
    }

    /// The indexes of the nodes that take themselves for primaries.
    pub async fn primaries(&self) -> RedisResult<Vec<usize>> {
        let mut primaries = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let info: InfoDict = self.try_ask(node, &["INFO", "replication"]).await?;
            primaries.extend((info.get::<String>("role").unwrap() == "master").then_some(index));
        }
        Ok(primaries)
    }

    pub async fn try_ask<T: FromRedisValue>(&self, node: &Node, words: &[&str]) -> RedisResult<T> {
        let url = format!("{}://default:{}@127.0.0.1:{}", self.scheme(), self.password, node.port);
        let client = if self.set_up.secure {
            tickwheel_common::net::install_tls();
            let [client_cert, client_key] = ["cert.pem", "key.pem"].map(|name| fs::read(self.dir.join(name)).unwrap());
            let root_cert = Some(client_cert.clone());
            redis::Client::build_with_tls(
                url,
                TlsCertificates { root_cert, client_tls: Some(ClientTlsConfig { client_cert, client_key }) },
            )?
        } else {
            redis::Client::open(url)?
        };
        let patience = Some(Duration::from_secs(20));
        let config =
            redis::AsyncConnectionConfig::new().set_connection_timeout(patience).set_response_timeout(patience);
        let ask = async || {
            let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await
        };
        // A Sentinel closes every connection to a node whose role it changes.
        let at_once = ConstantBuilder::new().with_delay(Duration::ZERO);
        ask.retry(at_once).when(|error| !self.sentinels.is_empty() && error.is_connection_dropped()).await
    }

    pub async fn tell(&self, node: &Node, words: &[&str]) {
        self.try_ask(node, words).await.unwrap()
    }

    /// Asks the primary that has the command's key.
    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.ask_owner(words).await.1
    }

    async fn ask_owner<T: FromRedisValue>(&self, words: &[&str]) -> (usize, T) {
        for index in self.primaries().await.unwrap() {
            match self.try_ask(&self.nodes[index], words).await {
                Err(error) if error.redirect_node().is_some() => {}
                answer => return (index, answer.unwrap()),
            }
        }
        panic!("no node takes {words:?}");
    }

    /// The index of the primary that has a key.
    pub async fn owner_of(&self, key: &str) -> usize {
        self.ask_owner::<u8>(&["EXISTS", key]).await.0
    }

    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys = Vec::new();
        for index in self.primaries().await.unwrap() {
            keys.extend(self.try_ask::<Vec<String>>(&self.nodes[index], &["KEYS", pattern]).await.unwrap());
        }
        keys
    }

    pub async fn tell_all(&self, words: &[&str]) {
        join_all(self.nodes.iter().map(|node| self.tell(node, words))).await;
    }

    pub async fn configure(&self, settings: &[&str]) {
        self.tell_all(&[&["CONFIG", "SET"], settings].concat()).await;
    }

    /// A cluster lists a replica once it has heard that it has copied something.
    pub async fn lists_all_replicas(&self, primary: usize) -> bool {
        let slots: redis::Value = self.try_ask(&self.nodes[primary], &["CLUSTER", "SLOTS"]).await.unwrap();
        let slots = format!("{slots:?}");
        self.replicas_of(primary).await.iter().all(|&node| slots.contains(&format!("int({})", self.nodes[node].port)))
    }

    /// The indexes of the nodes that copy a primary.
    pub async fn replicas_of(&self, primary: usize) -> Vec<usize> {
        let info: String = self.try_ask(&self.nodes[primary], &["INFO", "replication"]).await.unwrap();
        (0..self.nodes.len()).filter(|&index| info.contains(&format!("port={},", self.nodes[index].port))).collect()
    }
}
