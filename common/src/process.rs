//! Threads and signals.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Runs a task on a thread and runtime of its own, where nothing else in the process can hold it up.
pub async fn on_own_thread<T, F>(name: &str, task: impl FnOnce() -> F + Send + 'static) -> io::Result<T>
where
    T: Send + 'static,
    F: Future<Output = T>,
{
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let _caller_gone = done.send(runtime.map(|runtime| runtime.block_on(task())));
    })?;
    result.await.map_err(|_| io::Error::other(format!("the {name} thread panicked")))?
}

/// Cancels the next of `stages` at each SIGTERM or Ctrl-C.
pub fn on_signals<const N: usize>(stages: [CancellationToken; N]) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(async move {
        for stage in stages {
            tokio::select! {
                _ = terminate.recv() => stage.cancel(),
                _ = interrupt.recv() => stage.cancel(),
            }
        }
    });
    Ok(())
}
