//! Samples on a thread of its own, so that a large table never makes the screen lag.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::{Receiver, channel};

use crate::{
    attachment::{Attachment, Diagnostics, PinRoot},
    stats::{Sampler, Tick},
};

/// Each tick, with the kernel's messages during it.
pub type Ticks = Receiver<Result<(Tick, Vec<String>)>>;

pub fn start(root: PinRoot, name: String, interval: Duration, verbose: bool) -> Result<Ticks> {
    let mut diagnostics = verbose.then(Diagnostics::default);
    let mut open = move || -> Result<_> {
        let attachment = Attachment::open(&root, &name)?;
        let lease = interval + Duration::from_secs(1);
        let messages = diagnostics.as_mut().map(|reader| reader.poll(&attachment.state, lease));
        Ok((attachment.into(), messages.transpose()?.unwrap_or_default()))
    };
    let mut sampler = Sampler::new(open()?.0);
    let (sender, receiver) = channel(1);
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(interval.saturating_sub(sampler.read_at.elapsed()));
            let tick = open()
                .and_then(|(attachment, messages)| Ok((sampler.sample(attachment)?, messages)));
            if sender.blocking_send(tick).is_err() {
                return;
            }
        }
    });
    Ok(receiver)
}
