//! What operators and networks do to Redis's nodes.
//!
//! Each node logs in to the others as a user of its own, and the Sentinels as another. A link is cut by locking that out.

use std::time::Duration;

use super::{Redis, until};

pub(super) const SENTINELS: &str = "sentinel";

pub(super) fn user_of_node(index: usize) -> String {
    format!("node-{index}")
}

impl Redis {
    /// It lasts over a restart.
    async fn set_user(&self, node: usize, user: &str, rule: &str) {
        self.tell(&self.nodes[node], &["ACL", "SETUSER", user, rule]).await;
        self.tell(&self.nodes[node], &["CONFIG", "REWRITE"]).await;
    }

    /// As when packets vanish, the connections stay open.
    pub async fn hide_from_sentinels(&self, side: &[usize]) {
        for &node in side {
            self.set_user(node, SENTINELS, "-@all").await;
        }
    }

    /// No node on that side copies one on the other, or is copied by one.
    pub async fn cut_replication(&self, side: &[usize]) {
        for outer in (0..self.nodes.len()).filter(|node| !side.contains(node)) {
            for (primary, replica) in side.iter().flat_map(|&inner| [(inner, outer), (outer, inner)]) {
                self.set_user(primary, &user_of_node(replica), "off").await;
                self.tell(&self.nodes[primary], &["CLIENT", "KILL", "USER", &user_of_node(replica)]).await;
            }
        }
    }

    pub async fn mend_cuts(&self) {
        for node in 0..self.nodes.len() {
            self.tell_all(&["ACL", "SETUSER", &user_of_node(node), "on"]).await;
        }
        for node in 0..self.nodes.len() {
            self.set_user(node, SENTINELS, "+@all").await;
        }
    }

    /// Has a replica take over from a primary that is well, as an operator would.
    pub async fn fail_over(&self, primary: usize) {
        if let Some(sentinel) = self.sentinels.first() {
            // It refuses while it has no replica to promote, and gives up if another Sentinel demotes that again.
            let has_switched = async || {
                let named: (String, u16) =
                    self.try_ask(sentinel, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]).await.unwrap();
                if named.1 == self.nodes[primary].port {
                    let _asked_again = self.try_ask::<()>(sentinel, &["SENTINEL", "FAILOVER", "main"]).await;
                }
                named.1 != self.nodes[primary].port
            };
            until("a promoted replica", has_switched).await;
        } else {
            self.tell(&self.nodes[self.replicas_of(primary).await[0]], &["CLUSTER", "FAILOVER"]).await;
        }
        until("the primary to step down", async || self.primaries().await.is_ok_and(|now| !now.contains(&primary)))
            .await;
    }

    /// Has a replica of a cluster take over without a word to its primary.
    pub async fn promote_by_force(&self, replica: usize) {
        self.tell(&self.nodes[replica], &["CLUSTER", "FAILOVER", "FORCE"]).await;
        self.is_promoted(replica).await;
    }

    pub async fn is_promoted(&self, node: usize) {
        until("the promotion", async || self.primaries().await.is_ok_and(|primaries| primaries.contains(&node))).await;
    }

    /// Moves the slot of a key to the next primary, one key at a time and with `pause` after each.
    pub async fn move_slot(&self, key: &str, pause: Duration) {
        let (from, primaries) = (self.owner_of(key).await, self.primaries().await.unwrap());
        let to = primaries.iter().copied().find(|&index| index > from).unwrap_or(primaries[0]);
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let slot = self.try_ask::<u16>(source, &["CLUSTER", "KEYSLOT", key]).await.unwrap().to_string();
        let (source_id, target_id, port) =
            (self.id_of(source).await, self.id_of(target).await, target.port.to_string());
        self.tell(target, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &source_id]).await;
        self.tell(source, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]).await;
        let next_key = async || {
            self.try_ask::<Vec<String>>(source, &["CLUSTER", "GETKEYSINSLOT", &slot, "1"]).await.unwrap().pop()
        };
        while let Some(key) = next_key().await {
            self.tell(source, &["MIGRATE", "127.0.0.1", &port, &key, "0", "20000", "AUTH", &self.password]).await;
            tokio::time::sleep(pause).await;
        }
        for index in [to, from].into_iter().chain(primaries.into_iter().filter(|index| ![to, from].contains(index))) {
            self.tell(&self.nodes[index], &["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]).await;
        }
    }
}
