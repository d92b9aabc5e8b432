//! A dump of XXL-JOB's database.

mod job;

use std::{
    collections::{BTreeSet, HashMap},
    io::Read,
};

use anyhow::{Context, Result};
use tickwheel_common::Name;

pub use self::job::{Columns, FIELDS, glue_type, id_in, name_start};
use crate::{
    Import, Imported, Options, buffered,
    draft::{Draft, Names, given},
    sql::{Dump, Row},
};

/// Each as it is called from 2.1 on, and before.
const JOBS: [&str; 2] = ["xxl_job_info", "qrtz_trigger_info"];
const GROUPS: [&str; 2] = ["xxl_job_group", "qrtz_trigger_group"];

/// The rows with their ids, which a set-up script may leave to the database.
fn numbered<'a>(dump: &'a Dump, tables: [&'static str; 2]) -> Vec<(i64, &'a Row)> {
    let mut highest = 0_i64;
    let number = |row: &'a Row| {
        let id = row.number("id").ok().flatten().unwrap_or(highest.saturating_add(1));
        highest = highest.max(id);
        (id, row)
    };
    tables.into_iter().flat_map(|table| dump.rows(table)).map(number).collect()
}

fn columns(row: &Row) -> Result<Columns> {
    Columns::NAMES.into_iter().map(|name| Ok((name, row.text(name)?.to_owned()))).collect::<Result<_>>().map(Columns)
}

pub fn read(reader: impl Read, options: &Options) -> Result<Import> {
    let mut dump = Dump::read(buffered(reader)?, &[JOBS, GROUPS].concat())?;
    let (mut jobs, mut notes, mut names) = (dump.failures(options), std::mem::take(&mut dump.notes), Names::default());
    let (rows, groups) = (numbered(&dump, JOBS), numbered(&dump, GROUPS));
    let name = |&(id, row): &(i64, &Row)| {
        names.next(&columns(row).unwrap_or_default().wanted_name(id), options.prefix.as_ref())
    };
    let names = Vec::from_iter(rows.iter().map(name));
    let apps: HashMap<_, _> = groups.iter().copied().collect();
    let import = |((_, row), name): (&(i64, &Row), &Name), children: &HashMap<String, &Name>| {
        Imported::new(name.clone(), row.line, draft(row, &apps, children, options), options)
    };
    // A child is named only if it is carried over itself.
    let carried = rows.iter().zip(&names).filter(|&job| import(job, &HashMap::new()).job.is_ok());
    let children = carried.map(|((id, _), name)| (id.to_string(), name)).collect();
    jobs.extend(rows.iter().zip(&names).map(|job| import(job, &children)));

    let used = BTreeSet::from_iter(rows.iter().filter_map(|(_, row)| row.number("job_group").ok()?));
    for (id, row) in groups.iter().filter(|(id, _)| used.contains(id)) {
        let (app, listed) = (row.text("app_name").unwrap_or_default(), row.flag("address_type").unwrap_or_default());
        let addresses = row.text("address_list").unwrap_or_default().split(',').filter_map(given).filter(|_| listed);
        notes.push(format!(
            "for xxl-gateway: --group-id {app}={id}{}",
            String::from_iter(addresses.map(|it| format!(" --executor {app}={it}")))
        ));
    }
    Import::new(notes, jobs, "dump the tables xxl_job_group and xxl_job_info with their rows")
}

fn draft(row: &Row, apps: &HashMap<i64, &Row>, children: &HashMap<String, &Name>, options: &Options) -> Result<Draft> {
    let columns = columns(row)?;
    let app = match (row.number("job_group")?.and_then(|id| apps.get(&id)), &options.group) {
        (_, Some(group)) => group.as_str(),
        (app, None) => app
            .with_context(|| {
                format!(
                    "its group {} is not in xxl_job_group; dump that table too, or pass --group",
                    columns.get("job_group")
                )
            })?
            .text("app_name")?,
    };
    let (known, unknown): (BTreeSet<_>, _) = columns.child_ids().partition(|id| children.contains_key(*id));
    let mut draft = columns.draft(app.trim(), known.iter().map(|id| children[*id].clone()).collect(), options.zone)?;
    draft.notes.extend(
        unknown
            .iter()
            .map(|id| format!("its child {id} is not among the jobs that are carried over, so it is left out")),
    );
    if !row.has("schedule_type") && !row.has("trigger_status") {
        draft.notes.push("the dump does not say whether it was running, so it is stopped".to_owned());
    }
    Ok(draft)
}
