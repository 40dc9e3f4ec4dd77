//! Ends a long-running command cleanly when it is told to stop.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Runs `work` until it ends or a signal arrives, and drops it either way.
pub fn until_stopped(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut quit = signal(SignalKind::quit())?;
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
            _ = quit.recv() => Ok(()),
            result = work => result,
        }
    });
    runtime.shutdown_background();
    result
}
