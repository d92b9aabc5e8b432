//! Reading calendars, and which jobs use them.

use tickwheel_common::{Name, schedule::Calendars};

use super::{Result, Store, Table, corrupt, parse_names};

impl Store {
    /// A partition's copy. That of the first is the original.
    pub async fn calendars(&self, partition: u8) -> Result<Calendars> {
        let key = self.keys.table(partition, &Table::Calendars);
        let json: Option<Vec<u8>> = self.connection.query(redis::cmd("HGET").arg(key).arg("all")).await?;
        json.map_or(Ok(Calendars::default()), |json| serde_json::from_slice(&json).map_err(corrupt("calendar")))
    }

    pub async fn partitions_with_old_calendars(&self) -> Result<Vec<u8>> {
        let mut pipeline = redis::pipe();
        for partition in self.all_partitions() {
            pipeline.hget(self.keys.table(partition, &Table::Calendars), "revision");
        }
        let revisions: Vec<Option<u64>> = self.connection.pipeline(&pipeline).await?;
        Ok(self.all_partitions().filter(|&partition| revisions[usize::from(partition)] < revisions[0]).collect())
    }

    /// Some of the jobs that name a calendar, if any do.
    pub async fn some_users_of(&self, calendar: &Name) -> Result<Vec<Name>> {
        let (mut pipeline, start, end) = (redis::pipe(), format!("[{calendar}:"), format!("({calendar};"));
        for partition in self.all_partitions() {
            pipeline.zrangebylex_limit(self.keys.table(partition, &Table::CalendarUsers), &start, &end, 0, 1);
        }
        let members: Vec<Vec<String>> = self.connection.pipeline(&pipeline).await?;
        parse_names(members.concat().into_iter().map(|mut member| member.split_off(start.len() - 1)).collect())
    }
}
