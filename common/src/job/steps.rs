//! The validation of a job's steps.

use std::collections::BTreeMap;

use super::{Job, JobSpec, Route, StepSpec, actions, checked::refuse_any};
use crate::{
    Name,
    input::{Invalid, nearest},
    limits,
};

/// A valid step. Steps are in an order in which each follows those that it comes after.
#[derive(Clone, Debug)]
pub struct Step {
    pub name: Name,
    /// The positions of the steps that must have succeeded, the mapped one included.
    pub after: Vec<usize>,
    /// The position of the step whose list it has a task for each item of.
    pub map: Option<usize>,
    /// What each of its tasks does, and under which terms.
    pub job: Job,
}

fn needs(spec: &StepSpec) -> impl Iterator<Item = (&'static str, &Name)> {
    spec.after
        .iter()
        .flat_map(|list| &list.0)
        .map(|name| ("after", name))
        .chain(spec.map.iter().map(|name| ("map", name)))
}

pub(super) fn check(job: &JobSpec) -> Result<Box<[Step]>, Invalid> {
    let Some(specs) = &job.steps else { return Ok(Box::new([])) };
    let others = [&actions::kinds(job)[..], &[("shards", job.shards.is_some())]].concat();
    refuse_any(&others, "cannot go with `steps`; move it into a step")?;
    refuse_any(
        &[("route", job.route == Some(Route::Broadcast))],
        "broadcast cannot go with `steps`; give a step `shards`",
    )?;
    refuse_any(
        &[("steps", !(1..=limits::STEPS).contains(&specs.len()))],
        &format!("write 1 to {} of them", limits::STEPS),
    )?;
    for (name, spec) in specs {
        if let Some((field, unknown)) = needs(spec).find(|(_, needed)| !specs.contains_key(needed)) {
            let meant = nearest(unknown.as_str(), specs.keys().map(Name::as_str));
            let fix = meant
                .first()
                .map_or("add it, or take it out here".to_owned(), |meant| format!("did you mean {meant}?"));
            return Err(Invalid::new(format!("steps.{name}.{field}"), format!("no step is named {unknown}; {fix}")));
        }
    }
    let (mut left, mut steps): (BTreeMap<_, _>, Vec<Step>) = (specs.iter().collect(), Vec::new());
    while !left.is_empty() {
        let is_free = |spec: &StepSpec| needs(spec).all(|(_, needed)| !left.contains_key(needed));
        let Some((name, spec)) = left.iter().map(|(&name, &spec)| (name, spec)).find(|(_, spec)| is_free(spec)) else {
            return Err(cycle(&left));
        };
        left.remove(name);
        let position = |needed: &Name| steps.iter().position(|step| step.name == *needed);
        let mut after: Vec<_> = needs(spec).filter_map(|(_, needed)| position(needed)).collect();
        after.sort_unstable();
        after.dedup();
        let job = task_job(spec, job).map_err(|fault| fault.within(&format!("steps.{name}")))?;
        steps.push(Step { name: name.clone(), after, map: spec.map.as_ref().and_then(position), job });
    }
    Ok(steps.into())
}

/// Each of `stuck` waits for another of them, so following those leads round.
fn cycle(stuck: &BTreeMap<&Name, &StepSpec>) -> Invalid {
    let next = |name: &&Name| needs(stuck[name]).map(|(_, needed)| needed).find(|needed| stuck.contains_key(needed));
    let walk: Vec<_> = std::iter::successors(stuck.keys().next().copied(), next).take(2 * stuck.len() + 1).collect();
    let round = &walk[stuck.len()..];
    let length = round[1..].iter().position(|name| *name == round[0]).unwrap_or(0) + 2;
    let names: Vec<_> = round[..length].iter().map(|name| name.as_str()).collect();
    Invalid::new(
        format!("steps.{}", round[0]),
        format!("the steps form a cycle ({}); remove one link", names.join(" after ")),
    )
}

fn task_job(step: &StepSpec, job: &JobSpec) -> Result<Job, Invalid> {
    refuse_any(&[("shards", step.shards.is_some() && step.map.is_some())], "cannot go with `map`; keep one of them")?;
    let (step, of_shell) = (step.clone(), step.shell.as_ref().map(|_| job));
    let env = [of_shell.and_then(|job| job.env.clone()), step.env].into_iter().flatten().reduce(|mut all, own| {
        all.extend(own);
        all
    });
    Job::new(JobSpec {
        shell: step.shell,
        handler: step.handler,
        http: step.http,
        env,
        cwd: step.cwd.or_else(|| of_shell?.cwd.clone()),
        user: step.user.or_else(|| of_shell?.user.clone()),
        interpreter: step.interpreter.or_else(|| of_shell?.interpreter.clone()),
        shards: step.shards,
        group: step.group.or_else(|| job.group.clone()),
        worker: step.worker.or_else(|| job.worker.clone()),
        timeout: step.timeout.or(job.timeout),
        retries: step.retries.or(job.retries),
        backoff: step.backoff.or(job.backoff),
        max_backoff: job.max_backoff,
        route: job.route,
        route_by: job.route_by.clone(),
        on_lost: job.on_lost,
        lost_after: job.lost_after,
        ..JobSpec::default()
    })
}
