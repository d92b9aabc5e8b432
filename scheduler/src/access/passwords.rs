//! Hashing passwords.

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use super::Result;
use crate::command::{Refusal, RefusalKind};

const LENGTHS: std::ops::RangeInclusive<usize> = 10..=256;

/// A hash takes a core and 19 MiB, so a flood of sign-ins gets one of each.
static HASHING: Semaphore = Semaphore::const_new(1);

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = HASHING.acquire().await;
    tokio::task::spawn_blocking(move || (work(), turn).0).await.expect("hashing does not panic")
}

fn hash_now(password: &str) -> String {
    Argon2::default().hash_password(password.as_bytes()).expect("the defaults are valid").to_string()
}

pub(super) async fn hash(password: String) -> Result<String> {
    if !LENGTHS.contains(&password.chars().count()) {
        let why = format!("use {} to {} characters", LENGTHS.start(), LENGTHS.end());
        return Err(Refusal { field: Some("password".to_owned()), ..RefusalKind::Invalid.because(why) });
    }
    Ok(in_turn(move || hash_now(&password)).await)
}

/// With no `hash` it takes as long, so that the time does not tell who is a user.
pub(super) async fn verify(password: &str, hash: Option<String>) -> bool {
    let password = tickwheel_common::shorten(password, 4 * LENGTHS.end());
    in_turn(move || match hash.as_deref().map(PasswordHash::new) {
        Some(Ok(hash)) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        _ => hash_now(&password).is_empty(),
    })
    .await
}
