//! Ends a long-running command when it is told to stop, or when one of its threads has died.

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

/// A process that has lost a thread would look alive and do half of its work.
pub fn exit_if_any_thread_panics() {
    std::panic::set_hook(Box::new(|fault| {
        let fault = fault.to_string().replace('\n', " ");
        super::text::to_stderr(format_args!(
            "error: a thread {fault}\n  help: start it again, and report this. The limits stay in force"
        ));
        std::process::exit(1);
    }));
}

#[test]
fn a_thread_that_dies_ends_the_process_and_says_so() {
    const AS_CHILD: &str = "LIMITER_TEST_PANIC";
    if std::env::var_os(AS_CHILD).is_some() {
        exit_if_any_thread_panics();
        return drop(std::thread::spawn(|| panic!("on purpose")).join());
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.arg("a_thread_that_dies").env(AS_CHILD, "1").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && said.contains("on purpose\n  help:"), "{said}");
}
