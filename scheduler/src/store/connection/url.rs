//! The URLs of Redis's set-ups.

use std::{str::FromStr, sync::Arc};

use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, RedisResult,
    TlsCertificates, cluster::ClusterClientBuilder, io::tcp::TcpSettings,
};
use tickwheel_common::net::{self, TlsFiles, UrlOptions};

use super::{Servers, cluster::Cluster, sentinel::Sentinels, standalone::Standalone};

const FORMS: &str = "it is not a Redis URL; write redis://[[USER]:PASSWORD@]HOST:PORT[/DB], redis+sentinel://…@HOST:PORT,HOST:PORT/NAME[/DB] or \
    redis+cluster://…@HOST:PORT,HOST:PORT, with rediss for TLS and special characters in the password percent-encoded";

/// A Redis server, the Sentinels that watch one, or a cluster. It shows without credentials.
#[derive(Clone)]
pub struct RedisUrl {
    pub(super) servers: Arc<dyn Servers>,
    pub(super) shown: Arc<str>,
    pub(crate) is_cluster: bool,
    /// How many replicas must have a write before it counts.
    pub(crate) min_replicas: u32,
}

impl RedisUrl {
    pub(crate) fn of(servers: Arc<dyn Servers>, shown: &str) -> Self {
        Self { servers, shown: shown.into(), is_cluster: false, min_replicas: 0 }
    }

    /// Sets how many replicas must have a write before it counts. The default is 1 with Sentinel or Cluster, else 0.
    pub fn with_min_replicas(self, count: Option<u32>) -> Self {
        Self { min_replicas: count.unwrap_or(self.min_replicas), ..self }
    }
}

impl std::fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.shown)
    }
}

impl FromStr for RedisUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        net::install_tls();
        let shown = net::redact(url.trim());
        parse(url.trim(), &shown)
            .map_err(|fix| format!("the value ({shown} without its credentials) cannot be used: {fix}"))
    }
}

fn parse(url: &str, shown: &str) -> Result<RedisUrl, String> {
    // The crate's messages may quote the password.
    let malformed = |_| FORMS.to_owned();
    let (scheme, rest) = url.split_once("://").ok_or(FORMS)?;
    let scheme = scheme.to_ascii_lowercase();
    let (scheme, set_up) = scheme.split_once('+').unwrap_or((&scheme, ""));
    if [scheme, set_up].contains(&"unix") {
        return Ok(RedisUrl::of(Arc::new(Standalone::new(Client::open(url).map_err(malformed)?)), shown));
    }
    let (rest, mut options) = UrlOptions::split(rest);
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let (name, database) = if set_up == "sentinel" { path.split_once('/').unwrap_or((path, "")) } else { ("", path) };
    let node = |host: &str| {
        let port = if set_up == "sentinel" && (host.ends_with(']') || !host.contains(':')) { ":26379" } else { "" };
        format!("{scheme}://{login}{}{port}/{database}", host.trim()).into_connection_info()
    };
    let nodes = hosts.split(',').map(node).collect::<RedisResult<Vec<_>>>().map_err(malformed)?;
    let sentinel_login = [options.take("sentinel_username"), options.take("sentinel_password")];
    let certificates = certificates(&options.tls_files()?)?;
    options.refuse_others("ca, cert, key, sentinel_username and sentinel_password")?;
    let is_tls = matches!(nodes[0].addr(), ConnectionAddr::TcpTls { .. });
    if certificates.is_some() && !is_tls {
        return Err("ca, cert and key are for TLS, so start it with rediss".to_owned());
    }
    let dialer = Dialer { login: nodes[0].redis_settings().clone(), is_tls, certificates };
    let unusable = |cause| format!("the Redis client refuses it ({cause})");
    match set_up {
        "" if nodes.len() == 1 => {
            Ok(RedisUrl::of(Arc::new(Standalone::new(dialer.client_for(&nodes[0]).map_err(unusable)?)), shown))
        }
        "sentinel" if !name.is_empty() => {
            let asker = Dialer { login: login_of(sentinel_login), ..dialer.clone() };
            let sentinels = nodes.iter().map(|node| asker.client_for(node)).collect::<RedisResult<_>>();
            let sentinels = Sentinels::new(sentinels.map_err(unusable)?, net::percent_decoded(name), dialer);
            Ok(RedisUrl { min_replicas: 1, ..RedisUrl::of(Arc::new(sentinels), shown) })
        }
        "cluster" => {
            let builder = ClusterClientBuilder::new(nodes).tcp_settings(tcp_settings());
            let builder = dialer.certificates.into_iter().fold(builder, ClusterClientBuilder::certs);
            let client = Cluster::new(builder).map_err(unusable)?;
            Ok(RedisUrl { is_cluster: true, min_replicas: 1, ..RedisUrl::of(Arc::new(client), shown) })
        }
        _ => Err(FORMS.to_owned()),
    }
}

fn login_of([username, password]: [Option<String>; 2]) -> RedisConnectionInfo {
    let login = username.into_iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_username);
    password.into_iter().fold(login, RedisConnectionInfo::set_password)
}

fn certificates(files: &TlsFiles) -> Result<Option<TlsCertificates>, String> {
    let root_cert = files.ca.as_deref().map(net::read_named_file).transpose()?;
    let client_tls = match &files.identity {
        Some((cert, key)) => {
            Some(ClientTlsConfig { client_cert: net::read_named_file(cert)?, client_key: net::read_named_file(key)? })
        }
        None => None,
    };
    Ok((root_cert.is_some() || client_tls.is_some()).then_some(TlsCertificates { client_tls, root_cert }))
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// All that it takes to reach a server, but its address.
#[derive(Clone)]
pub(super) struct Dialer {
    login: RedisConnectionInfo,
    is_tls: bool,
    certificates: Option<TlsCertificates>,
}

impl Dialer {
    pub fn client(&self, host: &str, port: u16) -> RedisResult<Client> {
        let address = match self.is_tls {
            true => ConnectionAddr::TcpTls { host: host.to_owned(), port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host.to_owned(), port),
        };
        self.client_for(&address.into_connection_info()?)
    }

    fn client_for(&self, node: &ConnectionInfo) -> RedisResult<Client> {
        let node = node.clone().set_redis_settings(self.login.clone()).set_tcp_settings(tcp_settings());
        match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(node, certificates),
            None => Client::open(node),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_up_is_read_and_shows_without_its_secrets() {
        for (url, shown, min_replicas) in [
            ("REDIS://u:s3cret@h:1/2", "REDIS://h:1/2", 0),
            (
                "rediss+sentinel://:s3cret@a,[::1], b:2/main/3?sentinel_password=s3@cret",
                "rediss+sentinel://a,[::1], b:2/main/3",
                1,
            ),
            ("redis+cluster://u:s3cret@a:1,b:2", "redis+cluster://a:1,b:2", 1),
        ] {
            let url: RedisUrl = url.parse().unwrap();
            assert_eq!((url.to_string().as_str(), url.min_replicas), (shown, min_replicas));
        }
    }

    #[test]
    fn a_wrong_url_says_how_to_mend_it_and_repeats_no_secret() {
        for (url, fix) in [
            ("redis://:s3cret@a:1,b:2", "redis+cluster://"),
            ("redis+sentinel://:s3cret@a:1", "/NAME"),
            ("redis://:x?s3cret@a:1", "percent-encoded"),
            ("redis://a:1?pasword=s3cret", "sentinel_password"),
            ("rediss://a:1?ca=Cargo.toml", "has no CERTIFICATE"),
            ("rediss://a:1?ca=none.pem", "none.pem"),
            ("redis://:s3cret:a:1", "is not a Redis URL"),
        ] {
            let message = url.parse::<RedisUrl>().err().unwrap();
            assert!(message.contains(fix) && !message.contains("s3cret"), "{url}: {message}");
        }
    }
}
