//! What all connections share.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// `url` without its credentials, for messages and logs.
pub fn redact(url: &str) -> String {
    // Not a URL parser: this must also hide the password of a URL that does not parse.
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let (before, options) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    // An `@` among the options ends a password that has a `?`, or lies in one that is an option.
    let is_unclear = options.contains('@') && !options.contains("password=");
    let address = before.rsplit('@').next().unwrap_or_default();
    format!("{scheme}{}", if is_unclear || !address.split(',').all(is_address) { "…" } else { address })
}

/// Whether it is a path, or a host with any port and path. If not, it may be a password whose `@` was left out.
fn is_address(text: &str) -> bool {
    let authority = text.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
    let (host, port) = authority.rsplit(']').next().and_then(|rest| rest.split_once(':')).unwrap_or((authority, "0"));
    (!host.is_empty() || authority.is_empty() || authority.starts_with('[')) && port.parse::<u16>().is_ok()
}

pub fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// What follows the `?` of a server's URL.
pub struct UrlOptions(BTreeMap<String, String>);

/// PEM files: the authorities to trust instead of the system's, and the client's certificate with its key.
#[derive(Clone)]
pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl UrlOptions {
    /// Splits a URL into what precedes its options, and those.
    pub fn split(url: &str) -> (&str, Self) {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        // Not as a form, in which a `+` would be a space.
        let pairs =
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        (address, Self(pairs.map(|(name, value)| (name.to_ascii_lowercase(), percent_decoded(value))).collect()))
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// An option that names a PEM file with a block of this `label`.
    fn pem_file(&mut self, name: &str, label: &str) -> Result<Option<PathBuf>, String> {
        let Some(path) = self.take(name).map(PathBuf::from) else { return Ok(None) };
        match String::from_utf8_lossy(&read_named_file(&path)?).contains(&format!("{label}-----")) {
            true => Ok(Some(path)),
            false => Err(format!("{name} names {}, which has no {label} in PEM", path.display())),
        }
    }

    pub fn tls_files(&mut self) -> Result<TlsFiles, String> {
        match (
            self.pem_file("ca", "CERTIFICATE")?,
            self.pem_file("cert", "CERTIFICATE")?,
            self.pem_file("key", "PRIVATE KEY")?,
        ) {
            (_, cert, key) if cert.is_some() != key.is_some() => Err("give cert and key together".to_owned()),
            (ca, cert, key) => Ok(TlsFiles { ca, identity: cert.zip(key) }),
        }
    }

    /// Fails if an option has not been taken. It is not named, as it may be part of a password.
    pub fn refuse_others(self, known: &str) -> Result<(), String> {
        self.0.is_empty().ok_or_else(|| {
            format!("the only options are {known}, and special characters in a password are percent-encoded")
        })
    }
}

pub fn read_named_file(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|cause| format!("it names {}, which cannot be read ({cause})", path.display()))
}

/// Makes `ring` the TLS provider, unless the program has chosen one.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and is what async-nats uses")]
pub fn install_tls() {
    let _already_chosen = rustls::crypto::ring::default_provider().install_default();
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn no_form_of_password_survives() {
        for url in [
            "redis://:s3cret@h:1",
            "redis://u:s3/c@ret@h:1",
            "redis://h:1?pass=s3cret",
            "redis://s3cret@h:1",
            "redis://h:1?sentinel_password=s3@cret",
        ] {
            assert_eq!(redact(url), "redis://h:1");
        }
        for rest in
            [":s3?cret@h:1", "h:1?pass=s3@cret", ":s3cret", ":12345", "u:s3cret:h:1", "u:s3cret%40h:1", "u:s3/cret"]
        {
            assert_eq!(redact(&format!("redis://{rest}")), "redis://…");
        }
        for url in ["redis://[::1]:1,[::1],h/0", "unix:///run/redis.sock", "nats://a:1,nats://b:2"] {
            assert_eq!(redact(url), url);
        }
    }
}
