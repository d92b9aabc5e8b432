//! NATS subjects, and the connection that schedulers and workers make.

use std::{
    collections::BTreeSet,
    str::FromStr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use smol_str::SmolStr;

use crate::{
    Name,
    net::{self, TlsFiles, UrlOptions, percent_decoded},
    wire::ProcessId,
};

/// The headers that carry an idempotency key: our own, and the one that people know from other APIs.
pub const KEY_HEADERS: [&str; 2] = ["Tickwheel-Key", "Idempotency-Key"];
/// With a key, either of these makes a trigger a timer.
pub const AT_HEADER: &str = "Tickwheel-At";
pub const IN_HEADER: &str = "Tickwheel-In";
pub const DEFAULT_URL: &str = "nats://127.0.0.1:4222";

/// A worker's groups as one token of its subjects, by which NATS permissions can hold it to them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crew(SmolStr);

impl Crew {
    const LONGEST: usize = 200;

    pub fn of(groups: &[Name]) -> Self {
        let names = Vec::from_iter(BTreeSet::from_iter(groups.iter().map(Name::as_str))).join("+");
        match names.len() {
            ..=Self::LONGEST => Self(names.into()),
            _ => Self(format!("+{:032x}", xxhash_rust::xxh3::xxh3_128(names.as_bytes())).into()),
        }
    }

    /// For subscribing to the reports of all.
    pub fn any() -> Self {
        Self("*".into())
    }

    /// That of the subject of a report.
    pub fn in_subject(subject: &str) -> Self {
        Self(subject.split('.').nth(2).unwrap_or_default().into())
    }

    /// What precedes the subjects on which its workers get their answers.
    pub fn inbox(&self) -> String {
        format!("_WORKERS.{}", self.0)
    }
}

/// The subjects of one namespace.
#[derive(Clone, Debug)]
pub struct Subjects(pub Name);

impl Subjects {
    /// Offers to a group's queue.
    pub fn offer(&self, group: &Name) -> String {
        format!("{}.offer.{group}", self.0)
    }

    /// Orders to one worker.
    pub fn worker(&self, crew: &Crew, worker: ProcessId) -> String {
        format!("{}.worker.{}.{worker:016x}", self.0, crew.0)
    }

    /// Orders to every worker.
    pub fn all_workers(&self) -> String {
        format!("{}.worker.all", self.0)
    }

    /// Reports to one replica, or to all.
    pub fn report(&self, crew: &Crew, replica: Option<ProcessId>) -> String {
        match replica {
            Some(replica) => format!("{}.report.{}.{replica:016x}", self.0, crew.0),
            None => format!("{}.report.{}.all", self.0, crew.0),
        }
    }

    /// What precedes the subjects on which a replica gets its answers.
    pub fn scheduler_inbox(&self) -> String {
        format!("{}.inbox", self.0)
    }

    /// Whether a scheduler may answer on it. A caller could otherwise have it publish where the caller may not.
    pub fn is_callers_own(&self, reply: &str) -> bool {
        !reply.starts_with('$') && reply.split('.').next() != Some(self.0.as_str())
    }

    /// What XXL-JOB gateways tell each other.
    pub fn gateway(&self) -> String {
        format!("{}.gateway", self.0)
    }

    /// Commands that one replica forwards to another.
    pub fn command(&self, replica: ProcessId) -> String {
        format!("{}.command.{replica:016x}", self.0)
    }

    /// Logs, to any one replica.
    pub fn log(&self) -> String {
        format!("{}.log", self.0)
    }

    /// What happens to the runs of a job that asks for events.
    pub fn event(&self, job: &Name, event: &str) -> String {
        format!("{}.event.{job}.{event}", self.0)
    }

    /// Replicas' signs of life.
    pub fn beacon(&self) -> String {
        format!("{}.beacon", self.0)
    }

    /// What precedes the job's name in a stored trigger.
    pub fn trigger_prefix(&self) -> String {
        format!("{}.trigger.", self.0)
    }

    /// What precedes the job's name in a trigger that is answered.
    pub fn call_prefix(&self) -> String {
        format!("{}.call.", self.0)
    }
}

/// One or more NATS servers, written as URLs with commas between them, and any options after the last. They show
/// without credentials.
#[derive(Clone)]
pub struct NatsUrl {
    servers: Vec<ServerAddr>,
    tls: TlsFiles,
    /// What the files of the options `creds` and `nkey` hold.
    credentials: Option<String>,
    nkey: Option<String>,
    inbox: String,
}

impl FromStr for NatsUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.trim())
            .map_err(|fix| format!("the value ({} without its credentials) cannot be used: {fix}", net::redact(text)))
    }
}

impl std::fmt::Display for NatsUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.addresses().join(","))
    }
}

impl NatsUrl {
    fn parse(text: &str) -> Result<Self, String> {
        let (urls, mut options) = UrlOptions::split(text);
        let servers = urls.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>().map_err(|_| {
            "it is not a NATS URL; write nats://[USER:PASSWORD@]HOST:PORT or tls://…, with special characters in the password percent-encoded"
        })?;
        let mut secret = |name| -> Result<_, String> {
            let bytes = options.take(name).map(|path| net::read_named_file(path.as_ref())).transpose()?;
            Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace('\r', "")))
        };
        let url = Self {
            servers,
            credentials: secret("creds")?,
            nkey: secret("nkey")?,
            tls: options.tls_files()?,
            inbox: "_INBOX".to_owned(),
        };
        options.refuse_others("creds, nkey, ca, cert and key")?;
        match url.login() {
            Ok(_) => Ok(url),
            Err(cause) => Err(format!("creds needs the file that `nsc generate creds` writes ({cause})")),
        }
    }

    fn login(&self) -> std::io::Result<ConnectOptions> {
        let mut options = match self.servers.iter().find_map(|at| Some((at.username()?, at.password()))) {
            Some((user, Some(password))) => {
                ConnectOptions::with_user_and_password(percent_decoded(user), percent_decoded(password))
            }
            Some((token, None)) => ConnectOptions::with_token(percent_decoded(token)),
            None => ConnectOptions::new(),
        };
        options = self.nkey.iter().fold(options, |options, seed| options.nkey(seed.trim().to_owned()));
        let TlsFiles { ca, identity } = self.tls.clone();
        // Also for the servers that the cluster tells of.
        let is_tls = ca.is_some() || identity.is_some() || self.servers.iter().any(ServerAddr::tls_required);
        options = ca.into_iter().fold(options.require_tls(is_tls), ConnectOptions::add_root_certificates);
        options = identity.into_iter().fold(options, |options, (cert, key)| options.add_client_certificate(cert, key));
        self.credentials.iter().try_fold(options, |options, credentials| options.credentials(credentials))
    }

    /// Has answers come to subjects that start with `prefix`, in place of `_INBOX`.
    pub fn with_inbox(&self, prefix: String) -> Self {
        Self { inbox: prefix, ..self.clone() }
    }

    /// Returns a client at once. It connects, and reconnects, for as long as it lives, and logs why it cannot.
    pub async fn connect(&self, client_name: &str) -> Result<Client, async_nats::ConnectError> {
        net::install_tls();
        let log = Arc::new(EventLog { url: self.clone(), last_warning: Mutex::default() });
        self.options()
            .name(client_name)
            .custom_inbox_prefix(&self.inbox)
            .retry_on_initial_connect()
            // A worker has to be back before its attempts count as lost.
            .reconnect_delay_callback(|attempts| Duration::from_millis((attempts as u64).saturating_sub(1).min(5) * 50))
            // A silent server is left after three of these.
            .ping_interval(Duration::from_millis(500))
            .event_callback(move |event| {
                log.note(event);
                async {}
            })
            .connect(self.addresses())
            .await
    }

    fn options(&self) -> ConnectOptions {
        self.login().expect("it was checked when it was parsed").connection_timeout(Duration::from_secs(2))
    }

    /// Without credentials, as the library logs them.
    fn addresses(&self) -> Vec<String> {
        self.servers.iter().map(|at| format!("{}://{}:{}", at.scheme(), at.host(), at.port())).collect()
    }
}

struct EventLog {
    url: NatsUrl,
    last_warning: Mutex<Option<Instant>>,
}

impl EventLog {
    fn note(&self, event: Event) {
        let mut last_warning = self.last_warning.lock().expect("logging does not panic");
        match event {
            Event::Connected if last_warning.take().is_some() => tracing::info!("connected to NATS at {}", self.url),
            Event::Connected | Event::Draining | Event::Closed => {}
            _ if last_warning.is_some_and(|at| at.elapsed() < Duration::from_secs(10)) => {}
            _ => {
                *last_warning = Some(Instant::now());
                tokio::spawn(warn_of(self.url.clone(), event));
            }
        }
    }
}

async fn warn_of(url: NatsUrl, event: Event) {
    // The event of a failed connection lacks its cause, such as a certificate, which only a single try gives.
    let cause = match event {
        Event::ClientError(_) => url.options().connect(url.addresses()).await.err().map(|cause| cause.to_string()),
        _ => None,
    };
    tracing::warn!("cannot use NATS at {url}: {}; still trying", cause.unwrap_or_else(|| event.to_string()));
}
