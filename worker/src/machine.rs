//! The worker's side of the protocol, without I/O. Times are milliseconds on the worker's monotonic clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tickwheel_common::{
    limits,
    run::{AttemptState, RunId},
    shorten,
    wire::{
        Answer, Claim, Decline, Finish, Grant, Heartbeat, Offer, Orders, ProcessId, Profile, Report, Token, relayed,
        split_by_size,
    },
};

use crate::outcome::Sequel;

/// Tokens are the worker's own, so a fixed hash is safe, and it makes a simulation repeatable.
type ByToken<T> = HashMap<Token, T, foldhash::fast::FixedState>;

const HEARTBEAT_MS: u64 = 1000;
const RESEND_MS: u64 = 250;
/// Leaving and joining the queue group costs NATS more than a declined offer, so a short spell of being full stays in.
const LEAVE_AFTER_MS: u64 = 50;
/// With this many results unconfirmed the worker takes nothing more, which keeps a heartbeat within one message.
const MOST_UNCONFIRMED: usize = 20_000;

/// What the machine asks of its surroundings.
#[derive(Debug)]
pub enum Effect {
    /// To one replica, or to all.
    Send(Option<ProcessId>, Report),
    Start(RunId, Grant),
    Stop(Token),
    /// Join or leave the queue groups.
    Listen(bool),
}

/// How a handler ended, and the state that it saved, as JSON.
#[derive(Debug)]
pub struct Ending {
    pub fate: Fate,
    pub save: Option<String>,
}

#[derive(Debug)]
pub enum Fate {
    /// With its result, as JSON.
    Succeeded(Option<String>),
    Failed(String, Option<Sequel>),
    /// Because it was asked to.
    Stopped,
}

struct Running {
    run: RunId,
    granted_by: ProcessId,
    deadline: Option<u64>,
    /// What the attempt is recorded as, and why, once it has been asked to stop.
    stopping: Option<(AttemptState, &'static str)>,
}

#[derive(Default)]
struct Draft {
    answers: Vec<Answer>,
    claims: Vec<Claim>,
    results: Vec<Finish>,
}

pub struct Machine {
    id: ProcessId,
    profile: Profile,
    seq: u64,
    /// What `seq` rises from with the clock, so that a relay's reports are newer than those of its earlier process.
    seq_origin: Option<u64>,
    next_token: Token,
    /// Each with the time that it was last sent.
    claimed: ByToken<(RunId, u64)>,
    running: ByToken<Running>,
    finished: ByToken<(Finish, u64)>,
    deadlines: BTreeSet<(u64, Token)>,
    drafts: BTreeMap<Option<ProcessId>, Draft>,
    effects: Vec<Effect>,
    listening: bool,
    full_since: Option<u64>,
    /// The replicas that were told that no slot is free, and will offer nothing until they hear otherwise.
    told_full: BTreeSet<Option<ProcessId>>,
    draining: bool,
    heartbeat_at: u64,
    resend_at: u64,
}

impl Machine {
    pub fn new(id: ProcessId, profile: Profile) -> Self {
        Self {
            id,
            profile,
            seq: 0,
            seq_origin: None,
            next_token: 1,
            claimed: HashMap::default(),
            running: HashMap::default(),
            finished: HashMap::default(),
            deadlines: BTreeSet::new(),
            drafts: BTreeMap::new(),
            effects: Vec::new(),
            listening: false,
            full_since: None,
            told_full: BTreeSet::new(),
            draining: false,
            heartbeat_at: 0,
            resend_at: 0,
        }
    }

    /// `micros` is the wall clock at time zero.
    pub fn of_relay(id: ProcessId, profile: Profile, random: u64, micros: u64) -> Self {
        Self { next_token: relayed::first(random), seq_origin: Some(micros), ..Self::new(id, profile) }
    }

    pub fn on_orders(&mut self, now: u64, orders: Orders) {
        for token in orders.refused {
            self.claimed.remove(&token);
        }
        for token in orders.confirmed {
            self.finished.remove(&token);
        }
        for grant in orders.grants {
            self.start(now, orders.replica, grant);
        }
        for token in orders.stop {
            self.stop(token, AttemptState::Cancelled, "the scheduler stopped the attempt");
        }
        if let Some(offer) = orders.offer {
            self.claim(now, orders.replica, offer);
        }
        if orders.roll_call {
            self.announce(now);
        }
    }

    /// Tells every replica everything, for one that may not have heard it.
    pub fn announce(&mut self, now: u64) {
        self.heartbeat_at = now;
        self.resend(now, 0);
    }

    fn claim(&mut self, now: u64, replica: ProcessId, offer: Offer) {
        let able = offer.needs.is_among(&self.profile.can_run);
        let room = if able { self.free() as usize } else { 0 };
        let declined = (room < offer.runs.len()).then_some(match (able, self.draining) {
            (false, _) => Decline::Unable,
            (true, true) => Decline::Draining,
            (true, false) => Decline::Full,
        });
        let tokens = self.new_tokens(room.min(offer.runs.len()));
        let draft = self.drafts.entry(Some(replica)).or_default();
        draft.answers.push(Answer { offer: offer.id, declined });
        for (run, token) in offer.runs.into_iter().zip(tokens) {
            self.claimed.insert(token, (run, now));
            draft.claims.push(Claim { run, token });
        }
    }

    /// A relay's have the lowest free slots.
    fn new_tokens(&mut self, count: usize) -> Vec<Token> {
        let first = self.next_token;
        if !relayed::is(first) {
            self.next_token += count as u64;
            return (first..self.next_token).collect();
        }
        let mut is_taken = [false; relayed::SLOTS as usize];
        self.claimed
            .keys()
            .chain(self.running.keys())
            .for_each(|&token| is_taken[relayed::slot(token) as usize] = true);
        self.next_token += u64::from(relayed::SLOTS);
        (first..self.next_token).filter(|&token| !is_taken[relayed::slot(token) as usize]).take(count).collect()
    }

    fn start(&mut self, now: u64, granted_by: ProcessId, grant: Grant) {
        let Some(run) = self.admit(now, &grant) else { return };
        let deadline = grant.timeout_ms.map(|timeout| now.saturating_add(timeout));
        self.deadlines.extend(deadline.map(|deadline| (deadline, grant.token)));
        self.running.insert(grant.token, Running { run, granted_by, deadline, stopping: None });
        self.effects.push(Effect::Start(run, grant));
    }

    /// What a grant is for, if it is to be acted on.
    fn admit(&mut self, now: u64, Grant { token, inherited, start_by, .. }: &Grant) -> Option<RunId> {
        if inherited.is_some() {
            let is_foreign =
                relayed::is(self.next_token) && relayed::process(*token) != relayed::process(self.next_token);
            return inherited
                .filter(|_| is_foreign && !self.running.contains_key(token) && !self.finished.contains_key(token));
        }
        // The claim of a void grant stays, and sending it again brings a fresh grant or a refusal. Taking the token out
        // is what keeps a repeated grant from starting anything.
        (now <= *start_by).then(|| self.claimed.remove(token))?.map(|(run, _)| run)
    }

    fn stop(&mut self, token: Token, state: AttemptState, why: &'static str) {
        if let Some(running @ Running { stopping: None, .. }) = self.running.get_mut(&token) {
            running.stopping = Some((state, why));
            self.effects.push(Effect::Stop(token));
        }
    }

    pub fn on_ended(&mut self, now: u64, token: Token, ending: Ending) {
        let Some(running) = self.running.remove(&token) else { return };
        if let Some(deadline) = running.deadline {
            self.deadlines.remove(&(deadline, token));
        }
        let mut finish =
            Finish { ended: Some(now), save: ending.save, ..Finish::new(running.run, token, AttemptState::Failed) };
        match ending.fate {
            Fate::Succeeded(result) => (finish.state, finish.result) = (AttemptState::Succeeded, result),
            Fate::Failed(_, Some(Sequel::Defer(delay))) => {
                (finish.state, finish.wait_ms) = (AttemptState::Deferred, Some(delay.as_millis() as u64));
            }
            Fate::Failed(error, Some(Sequel::Lost)) => (finish.state, finish.error) = (AttemptState::Lost, Some(error)),
            Fate::Failed(error, sequel) => {
                (finish.error, finish.for_good) =
                    (Some(shorten(&error, limits::ERROR_BYTES)), sequel == Some(Sequel::GiveUp));
                #[cfg(feature = "http")]
                if let Some(Sequel::RetryAfter(delay)) = sequel {
                    finish.wait_ms = Some(delay.as_millis() as u64);
                }
            }
            Fate::Stopped => {
                let (state, why) = running.stopping.unwrap_or((AttemptState::Lost, "the handler was dropped"));
                (finish.state, finish.error) = (state, Some(why.to_owned()));
            }
        }
        // Masking can lengthen them, and a report that NATS refuses would be sent without end.
        if finish.size() > limits::RESULT_BYTES + 4 * limits::STATE_BYTES {
            let error = Some("the result is too large once its secrets are masked; leave them out of it".to_owned());
            finish = Finish { error, ..Finish::new(running.run, token, AttemptState::Failed) };
        }
        self.drafts.entry(Some(running.granted_by)).or_default().results.push(finish.clone());
        self.finished.insert(token, (finish, now));
    }

    /// A draining worker takes no more runs. What has been claimed still runs.
    pub fn set_draining(&mut self, now: u64, draining: bool) {
        self.draining = draining;
        self.heartbeat_at = now;
    }

    /// Ends the drain early: gives back the claims and stops the attempts, which are recorded as lost.
    pub fn abandon(&mut self, now: u64) {
        self.set_draining(now, true);
        self.claimed.clear();
        for token in self.running.keys().copied().collect::<Vec<_>>() {
            self.stop(token, AttemptState::Lost, "the worker shut down before the attempt ended");
        }
    }

    /// Whether a drain is over: nothing runs and every result is confirmed.
    pub fn is_drained(&self) -> bool {
        self.draining && self.claimed.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }

    /// The last report.
    pub fn farewell(&mut self, now: u64) -> Report {
        let heartbeat = Heartbeat { gone: true, ..self.heartbeat() };
        Report { heartbeat: Some(heartbeat), ..self.report(now) }
    }

    /// When [`poll`](Self::poll) next has something to do, if nothing happens before.
    pub fn wake_at(&self) -> u64 {
        let waiting = !self.claimed.is_empty() || !self.finished.is_empty();
        let leave_at = self.full_since.filter(|_| self.listening).map(|since| since + LEAVE_AFTER_MS);
        let timeout_at = self.deadlines.first().map(|&(deadline, _)| deadline);
        [waiting.then_some(self.resend_at), leave_at, timeout_at]
            .into_iter()
            .flatten()
            .fold(self.heartbeat_at, u64::min)
    }

    pub fn poll(&mut self, now: u64) -> Vec<Effect> {
        while let Some(&(_, token)) = self.deadlines.first().filter(|&&(deadline, _)| deadline <= now) {
            self.deadlines.pop_first();
            self.stop(token, AttemptState::TimedOut, "the attempt took longer than the job's timeout");
        }
        if now >= self.resend_at {
            self.resend(now, RESEND_MS);
        }
        let full = self.free() == 0;
        self.full_since = full.then(|| self.full_since.unwrap_or(now));
        let listen =
            !full || self.listening && !self.draining && self.full_since.is_some_and(|at| now < at + LEAVE_AFTER_MS);
        for replica in self.told_full.extract_if(.., |_| !full) {
            self.drafts.entry(replica).or_default();
        }
        if listen != self.listening {
            self.drafts.entry(None).or_default();
        }
        if listen != std::mem::replace(&mut self.listening, listen) {
            self.effects.push(Effect::Listen(listen));
        }
        if now >= self.heartbeat_at {
            self.heartbeat_at = now + HEARTBEAT_MS;
            let report = Report { heartbeat: Some(self.heartbeat()), ..self.report(now) };
            self.send(None, report);
        }
        for (to, mut draft) in std::mem::take(&mut self.drafts) {
            for results in split_by_size(draft.results, Finish::size) {
                let (answers, claims) = (std::mem::take(&mut draft.answers), std::mem::take(&mut draft.claims));
                let report = Report { answers, claims, results, ..self.report(now) };
                self.send(to, report);
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn send(&mut self, to: Option<ProcessId>, report: Report) {
        self.told_full.extend((report.free == 0).then_some(to));
        self.effects.push(Effect::Send(to, report));
    }

    /// Sends to all replicas what has gone unanswered for `age`, as its partition may have a new holder.
    fn resend(&mut self, now: u64, age: u64) {
        self.resend_at = now + RESEND_MS / 2;
        for (&token, (run, sent_at)) in self.claimed.iter_mut().filter(|(_, (_, sent_at))| *sent_at + age <= now) {
            *sent_at = now;
            self.drafts.entry(None).or_default().claims.push(Claim { run: *run, token });
        }
        for (finish, sent_at) in self.finished.values_mut().filter(|(_, sent_at)| *sent_at + age <= now) {
            *sent_at = now;
            self.drafts.entry(None).or_default().results.push(finish.clone());
        }
    }

    fn free(&self) -> u32 {
        if self.draining || self.finished.len() >= MOST_UNCONFIRMED {
            return 0;
        }
        self.profile.slots.saturating_sub((self.claimed.len() + self.running.len()) as u32)
    }

    fn report(&mut self, now: u64) -> Report {
        self.seq = (self.seq + 1).max(self.seq_origin.map_or(0, |origin| origin + now * 1000));
        Report {
            worker: self.id,
            seq: self.seq,
            clock: now,
            free: self.free(),
            listening: self.listening,
            answers: Vec::new(),
            claims: Vec::new(),
            results: Vec::new(),
            heartbeat: None,
        }
    }

    fn heartbeat(&self) -> Heartbeat {
        Heartbeat {
            profile: self.profile.clone(),
            draining: self.draining,
            gone: false,
            next_token: self.next_token,
            claimed: self.claimed.keys().copied().collect(),
            running: self.running.iter().map(|(&token, running)| Claim { run: running.run, token }).collect(),
            finished: self.finished.keys().copied().collect(),
        }
    }
}

#[cfg(test)]
mod tests;
