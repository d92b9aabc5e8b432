//! What all connections share.

/// `url` without its credentials, for messages and logs.
pub fn redact(url: &str) -> String {
    // Not a URL parser: this must also hide the password of a URL that does not parse.
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let address = rest.rsplit('@').next().unwrap_or_default();
    format!("{scheme}{}", address.split(['?', '#']).next().unwrap_or_default())
}

/// Makes `ring` the TLS provider, unless the program has chosen one.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and is what async-nats uses")]
pub fn install_tls() {
    let _already_chosen = rustls::crypto::ring::default_provider().install_default();
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_form_of_password_survives() {
        for url in ["redis://:s3cret@h:1", "redis://u:s3/c@ret@h:1", "redis://h:1?pass=s3cret", "redis://s3cret@h:1"] {
            assert_eq!(super::redact(url), "redis://h:1");
        }
    }
}
