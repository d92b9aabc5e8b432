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
    format!("{scheme}{}", if is_unclear { "…" } else { before.rsplit('@').next().unwrap_or_default() })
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

    /// An option that names a file, which has to be readable.
    pub fn file(&mut self, name: &str) -> Result<Option<PathBuf>, String> {
        self.take(name).map(PathBuf::from).map(|path| read_named_file(&path).map(|_| path)).transpose()
    }

    pub fn tls_files(&mut self) -> Result<TlsFiles, String> {
        match (self.file("ca")?, self.file("cert")?, self.file("key")?) {
            (_, cert, key) if cert.is_some() != key.is_some() => Err("give cert and key together".to_owned()),
            (ca, cert, key) => Ok(TlsFiles { ca, identity: cert.zip(key) }),
        }
    }

    /// Fails if an option has not been taken. It is not named, as it may be part of a password.
    pub fn refuse_others(self, known: &str) -> Result<(), String> {
        self.0.is_empty().then_some(()).ok_or_else(|| {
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
        assert_eq!(["redis://:s3?cret@h:1", "redis://h:1?pass=s3@cret"].map(redact), ["redis://…"; 2]);
    }
}
