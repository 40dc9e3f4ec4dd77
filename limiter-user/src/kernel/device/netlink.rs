//! Route netlink, for callers that are not asynchronous.

use anyhow::Result;
use rtnetlink::Handle;

/// Runs requests in the calling thread's network namespace.
pub fn netlink<T>(requests: impl AsyncFnOnce(Handle) -> Result<T>) -> Result<T> {
    block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        requests(handle).await
    })
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(work)
}
