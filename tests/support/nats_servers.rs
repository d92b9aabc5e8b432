//! One NATS server, or a cluster of them.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use async_nats::jetstream::stream::{ClusterInfo, Info};
use data_encoding::BASE64URL_NOPAD;
use futures_util::future::join_all;
use nkeys::KeyPair;
use tickwheel_common::nats::NatsUrl;
use tickwheel_servers::{Launch, random_secret};

use super::{Node, SetUp, Value, json, node::identity, project, until};

pub struct Nats {
    pub nodes: Vec<Node>,
    pub password: String,
    is_secure: bool,
    dir: PathBuf,
}

impl Nats {
    pub fn plan(dir: &Path, set_up: SetUp) -> Self {
        let nodes = (0..set_up.nats_nodes).map(|index| Node::plan(Launch::nats(dir.join(format!("nats-{index}")))));
        let nats =
            Self { nodes: nodes.collect(), password: random_secret(), is_secure: set_up.secure, dir: dir.to_owned() };
        let access = match set_up.secure {
            true => {
                identity(dir);
                let tls =
                    r#"tls { cert_file: "../cert.pem", key_file: "../key.pem", ca_file: "../cert.pem", verify: true }"#;
                format!("{tls}\n{}", issue_credentials(dir))
            }
            false => format!(r#"authorization {{ user: tickwheel, password: "{}" }}"#, nats.password),
        };
        let routes = Vec::from_iter(nats.nodes.iter().map(|node| format!(r#""nats://127.0.0.1:{}""#, node.peer_port)));
        for Node { port, peer_port, launch, .. } in &nats.nodes {
            // Clients that were told of the other nodes would go round a proxy.
            let cluster = format!(
                r#"cluster {{ name: test, listen: "127.0.0.1:{peer_port}", no_advertise: true, routes: [{}] }}"#,
                routes.join(", ")
            );
            let cluster = if routes.len() > 1 { &cluster } else { "" };
            let own = format!("listen: \"127.0.0.1:{port}\"\nserver_name: n{port}\njetstream {{ store_dir: \".\" }}");
            launch.configure(&format!("{own}\n{access}\n{cluster}\n")).unwrap();
        }
        nats
    }

    pub async fn start(&mut self) {
        join_all(self.nodes.iter_mut().map(Node::start)).await;
    }

    pub async fn kill(&mut self) {
        join_all(self.nodes.iter_mut().map(Node::kill)).await;
    }

    /// It may not have connected yet.
    pub async fn client(&self) -> async_nats::Client {
        self.url().parse::<NatsUrl>().unwrap().connect("test").await.unwrap()
    }

    /// The trigger stream, as JetStream describes it.
    pub async fn stream(&self) -> Option<Info> {
        let mut jetstream = async_nats::jetstream::new(self.client().await);
        jetstream.set_timeout(Duration::from_secs(1));
        Some(jetstream.get_stream("tickwheel-triggers").await.ok()?.cached_info().clone())
    }

    /// Waits until every node has the whole stream, so that any one could be lost.
    pub async fn is_whole(&self) {
        let is_whole = |ClusterInfo { leader, replicas, .. }| {
            self.nodes.len() == 1
                || leader.is_some() && replicas.iter().filter(|it| it.current).count() + 1 == self.nodes.len()
        };
        until("a whole stream", async || self.stream().await.is_some_and(|it| it.cluster.is_none_or(is_whole))).await;
    }

    /// In an older cluster, a leader that wakes after another was elected goes on leading, and undoes what that confirmed.
    pub async fn survives_a_frozen_leader(&self) -> bool {
        let client = self.client().await;
        client.flush().await.unwrap();
        self.nodes.len() == 1 || client.is_server_compatible(2, 10, 27)
    }

    pub fn lose_store(&self) {
        self.nodes.iter().for_each(|node| fs::remove_dir_all(node.launch.dir.join("jetstream")).unwrap());
    }

    pub fn url(&self) -> String {
        self.url_through(self.nodes.iter().map(|node| node.port))
    }

    pub fn url_through(&self, ports: impl Iterator<Item = u16>) -> String {
        let start = if self.is_secure { "tls://".to_owned() } else { format!("nats://tickwheel:{}@", self.password) };
        let urls = Vec::from_iter(ports.map(|port| format!("{start}127.0.0.1:{port}"))).join(",");
        match self.is_secure {
            true => format!("{urls}?{}&creds={}", identity(&self.dir), self.dir.join("scheduler.creds").display()),
            false => urls,
        }
    }
}

/// Writes `scheduler.creds` and `worker.creds`, with the permissions that `deploy/` gives. Returns the settings under which a
/// server accepts them.
fn issue_credentials(dir: &Path) -> String {
    let (operator, account, system) = (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let file = fs::read_to_string(project("deploy/nats-permissions.conf")).unwrap().replace("billing", "default");
    for (role, name) in [("scheduler", "SCHEDULER"), ("worker", "BILLING_WORKER")] {
        let lists = file.split(&format!("{name} = {{")).nth(1).unwrap().lines().skip(1);
        let cells = Vec::from_iter(lists.take(2).map(|list| Vec::from_iter(list.split('"').skip(1).step_by(2))));
        let user = KeyPair::new_user();
        let claims = json!({
            "type": "user", "pub": { "allow": cells[0] }, "sub": { "allow": cells[1] }, "subs": -1, "data": -1, "payload": -1,
        });
        let block = |what, text| format!("-----BEGIN {what}-----\r\n{text}\r\n------END {what}------\r\n\r\n");
        let file =
            block("NATS USER JWT", jwt(&account, &user, claims)) + &block("USER NKEY SEED", user.seed().unwrap());
        fs::write(dir.join(format!("{role}.creds")), file).unwrap();
    }
    let account_jwt = |account, storage| {
        let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "wildcards": true, "disk_storage": storage, "streams": storage, "consumer": storage });
        format!(
            r#"{}: "{}""#,
            KeyPair::public_key(account),
            jwt(&operator, account, json!({ "type": "account", "limits": limits }))
        )
    };
    format!(
        "operator: \"{}\"\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{}\n{}\n}}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        account_jwt(&account, -1),
        account_jwt(&system, 0),
    )
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes()).unwrap()))
}
