//! The schedulers and workers of the fault run, each behind proxies of its own.

use futures_util::future::join_all;
use tickwheel_servers::free_port;
use tokio::process::Command;

use crate::support::*;

pub struct Member {
    pub name: String,
    pub process: Process,
    pub to_nats: Vec<Proxy>,
    /// Sentinels and clusters tell clients where to connect, so only a standalone Redis can be behind one.
    pub to_redis: Option<Proxy>,
    pub api: Api,
    command: Command,
}

impl Member {
    async fn start(cluster: &Cluster, role: &str, index: usize, flags: &[&str]) -> Self {
        let (name, address) = (format!("{role}-{index}"), format!("127.0.0.1:{}", free_port().unwrap()));
        let to_nats = join_all(cluster.nats.nodes.iter().map(|node| Proxy::to(node.port))).await;
        let (mut redis, mut to_redis) = (cluster.redis.url_for(Redis::USERS[index]), None);
        if let [only] = &cluster.redis.nodes[..] {
            redis = cluster.redis.url_through(to_redis.insert(Proxy::to(only.port).await).port);
        }
        let mut command = cluster.command(&[role]);
        command
            .args(flags)
            .env("TICKWHEEL_NAME", &name)
            .env("TICKWHEEL_LISTEN", &address)
            .env("TICKWHEEL_REDIS", redis);
        command.env("TICKWHEEL_NATS", cluster.nats.url_through(to_nats.iter().map(|proxy| proxy.port)));
        let api = Api::new(&format!("http://{address}"), &cluster.token);
        Self { name, process: Process::spawn(&mut command), to_nats, to_redis, api, command }
    }

    pub fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.command);
    }
}

pub struct Members {
    pub schedulers: Vec<Member>,
    pub workers: Vec<Member>,
}

impl Members {
    pub async fn start(cluster: &Cluster) -> Self {
        let schedulers = join_all((0..3).map(|index| Member::start(cluster, "scheduler", index, &[]))).await;
        let flags = ["--allow-shell", "--slots", "12"];
        let workers = join_all((0..3).map(|index| Member::start(cluster, "worker", index, &flags))).await;
        for scheduler in &schedulers {
            scheduler.api.is_ready().await;
        }
        Self { schedulers, workers }
    }

    pub fn apis(&self) -> Vec<Api> {
        self.schedulers.iter().map(|scheduler| scheduler.api.clone()).collect()
    }
}
