//! The flags of `import` and `xxl-gateway`.

use std::{path::PathBuf, str::FromStr};

use clap::{Args, ValueEnum, builder::BoolishValueParser, value_parser};
use tickwheel_common::{Name, Span, schedule::Zone, wire::relayed};
use tickwheel_gateway::Address;

use super::Namespace;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Source {
    /// A MySQL dump of its database
    XxlJob,
    /// Its XML job file, or a MySQL or PostgreSQL dump of its tables
    Quartz,
    /// A user's crontab, or with --system one that has a user column
    Crontab,
}

#[derive(Args)]
pub struct ImportArgs {
    #[arg(ignore_case = true)]
    pub source: Source,
    /// `-` is standard input
    pub file: PathBuf,
    /// The zone that the old scheduler ran in, like Asia/Shanghai
    #[arg(long)]
    pub zone: Zone,
    /// The crontab has a user column, as /etc/crontab and the files in /etc/cron.d do
    #[arg(long)]
    pub system: bool,
    /// Make every job paused, for `resume --group` at the cut-over
    #[arg(long)]
    pub paused: bool,
    /// Leave out the jobs that cannot be carried over, and print the rest
    #[arg(long)]
    pub partial: bool,
    /// The group of every job [default: an XXL-JOB job's app, or `default`]
    #[arg(long)]
    pub group: Option<Name>,
    /// Run every job only on the worker of this name
    #[arg(long, value_name = "NAME")]
    pub worker: Option<String>,
    /// Put this before every job's name, like web1-
    #[arg(long)]
    pub prefix: Option<Name>,
    /// Carry over Quartz triggers that name calendars, which you define yourself
    #[arg(long)]
    pub with_calendars: bool,
}

/// An app's name, `=`, and a value.
#[derive(Clone)]
pub struct OfApp<T>(pub String, pub T);

impl<T: FromStr<Err: ToString>> FromStr for OfApp<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (app, value) = text
            .split_once('=')
            .filter(|(app, _)| !app.trim().is_empty())
            .ok_or("start it with an app's name and `=`")?;
        Ok(Self(app.trim().to_owned(), value.trim().parse().map_err(|cause: T::Err| cause.to_string())?))
    }
}

#[derive(Args)]
pub struct GatewayArgs {
    /// The address that executors call, in place of the admin's
    #[arg(long, env = "TICKWHEEL_XXL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// The executors' xxl.job.accessToken
    #[arg(long, env = "TICKWHEEL_ACCESS_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub access_token: Option<String>,
    /// Accept executors that have no token. Whoever can reach the gateway can then take runs and forge results
    #[arg(long, env = "TICKWHEEL_ALLOW_BLANK_TOKEN", value_parser = BoolishValueParser::new())]
    pub allow_blank_token: bool,
    /// An app's own token, as in XXL-JOB 3.5
    #[arg(long, env = "TICKWHEEL_APP_TOKEN", hide_env_values = true, value_name = "APP=TOKEN", value_delimiter = ',')]
    pub app_token: Vec<String>,
    /// An executor that does not register itself
    #[arg(long, env = "TICKWHEEL_EXECUTOR", value_name = "APP=URL", value_delimiter = ',')]
    pub executor: Vec<OfApp<Address>>,
    /// The old admin, which gets the registrations and the results of its own runs during a cut-over
    #[arg(long, env = "TICKWHEEL_FORWARD_TO", value_name = "URL")]
    pub forward_to: Option<Address>,
    /// How many attempts run at once on each executor
    #[arg(long, env = "TICKWHEEL_SLOTS", value_name = "N", default_value_t = 512, value_parser = value_parser!(u32).range(1..=i64::from(relayed::SLOTS)))]
    pub slots: u32,
    /// Pass no GLUE scripts on
    #[arg(long, env = "TICKWHEEL_NO_GLUE", value_parser = BoolishValueParser::new())]
    pub no_glue: bool,
    /// How long a result may be awaited from an executor that is no longer running the job
    #[arg(long, env = "TICKWHEEL_RESULT_WAIT", value_name = "DURATION", default_value = "45s")]
    pub result_wait: Span,
    /// The zone of jobs that are made through the admin's endpoints, which need it
    #[arg(long, env = "TICKWHEEL_ZONE")]
    pub zone: Option<Zone>,
    /// The `jobGroup` by which callers of the admin's endpoints know an app
    #[arg(long, env = "TICKWHEEL_GROUP_ID", value_name = "APP=ID", value_delimiter = ',')]
    pub group_id: Vec<OfApp<i64>>,
    /// NATS: nats://[USER:PASSWORD@]HOST:PORT, or tls:// for TLS [default: that of `dev` in DIR, or nats://127.0.0.1:4222]
    #[arg(long, env = "TICKWHEEL_NATS", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,
    #[command(flatten)]
    pub namespace: Namespace,
}
