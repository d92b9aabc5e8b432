//! Dialling in turns. A replica has some twenty connections. Made at once, with TLS on a busy host, they would all time out and
//! then all try again.

use std::time::Duration;

use tokio::sync::Mutex;

/// One that hangs holds up the next for no longer.
const HEAD_START: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Turns(Mutex<()>);

impl Turns {
    pub async fn take<T>(&self, dial: impl Future<Output = T>) -> T {
        let (turn, mut dial) = (self.0.lock().await, std::pin::pin!(dial));
        let early = tokio::time::timeout(HEAD_START, &mut dial).await;
        drop(turn);
        match early {
            Ok(outcome) => outcome,
            Err(_) => dial.await,
        }
    }
}
