//! Reading pending timers.

use tickwheel_common::{Key, Name};

use super::{Result, Store, Table, keys, loads::Values, unpack};
use crate::{
    machine::{TimerPage, TimerPageRequest},
    record::Timer,
};

impl Store {
    /// Those of `keys` that are pending.
    pub async fn timers(&self, job: &Name, keys: &[Key]) -> Result<Vec<(Key, Timer)>> {
        let (partition, fields) = (job.partition(self.partitions), keys.iter().map(Key::as_str).collect());
        let records: Values = self.fields(partition, Table::Timers(job.clone()), fields).await?;
        let present = keys.iter().zip(records).filter_map(|(key, bytes)| Some((key, bytes?)));
        present.map(|(key, bytes)| Ok((key.clone(), unpack("timer", &bytes)?))).collect()
    }

    pub async fn timer_page(&self, request: &TimerPageRequest) -> Result<TimerPage> {
        let TimerPageRequest { job, from: (at, key), count } = request;
        let (order, mut start) = (Table::TimerOrder(job.clone()), b"[".to_vec());
        keys::timer_member(*at, key.as_ref().map_or("", Key::as_str), &mut start);
        let mut range = redis::cmd("ZRANGEBYLEX");
        // One more than was asked for, which is where the next page starts.
        range
            .arg(self.keys.table(job.partition(self.partitions), &order))
            .arg(start)
            .arg("+")
            .arg("LIMIT")
            .arg(0)
            .arg(count + 1);
        let members: Vec<Vec<u8>> = self.connection.query(&range).await?;
        let mut positions = members.iter().filter_map(|member| keys::timer_position(member));
        let keys: Vec<_> = positions.by_ref().take(*count).filter_map(|(_, key)| key).collect();
        Ok(TimerPage { request: request.clone(), next: positions.next(), timers: self.timers(job, &keys).await? })
    }
}
