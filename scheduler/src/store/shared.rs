//! Records that belong to no partition, and that any replica may write.

use std::sync::LazyLock;

use serde::de::DeserializeOwned;

use super::{Result, Store, Table, Writes, connection::Script, loads::Values, unpack_all};

static WRITE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("writes.lua"), "write(1)\nreturn 1")));

impl Store {
    /// Makes all of the writes or none, and waits for the replicas.
    pub async fn write_shared(&self, writes: &Writes) -> Result<()> {
        let keys = Vec::from_iter(writes.tables().map(|table| self.keys.table(0, table)));
        let Some(first) = keys.first() else { return Ok(()) };
        let script =
            self.connection.write(first, &WRITE, |script| writes.append_to(script.arg(keys.len()).arg(&keys), 1));
        script.await.map(drop)
    }

    pub async fn shared_record<T: DeserializeOwned>(&self, hash: Table, field: &str) -> Result<Option<T>> {
        let values: Values = self.fields(0, hash, vec![field]).await?;
        Ok(unpack_all("record", values)?.pop())
    }

    pub async fn shared_records<T: DeserializeOwned>(&self, hash: Table) -> Result<Vec<T>> {
        self.all_values("record", 0, hash).await
    }
}
