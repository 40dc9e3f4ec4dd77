//! Messages from the running program, through aya-log.

use std::{
    sync::mpsc::{Receiver, Sender, channel},
    time::Duration,
};

use anyhow::Result;
use aya_log::EbpfLogger;

use super::State;
use crate::{kernel::bpf::clock, problem::Problem};

pub struct Diagnostics {
    /// The reader of one program's messages, and that program's id.
    reader: Option<(u32, EbpfLogger<Collector>)>,
    sender: Sender<String>,
    messages: Receiver<String>,
}

impl Default for Diagnostics {
    fn default() -> Self {
        let (sender, messages) = channel();
        Self { reader: None, sender, messages }
    }
}

impl Diagnostics {
    /// Gives the messages since the last call, and asks for more during `lease`.
    pub fn poll(&mut self, state: &State, lease: Duration) -> Result<Vec<String>> {
        if let Some((_, logger)) = &mut self.reader {
            logger.flush();
        }
        let messages = self.messages.try_iter().collect();
        if self.reader.as_ref().is_none_or(|(id, _)| *id != state.deciding_program()) {
            let collector = Collector(self.sender.clone());
            let mut logger =
                EbpfLogger::init_from_id_with_logger(state.deciding_program(), collector).map_err(
                    |error| {
                        Problem::new(
                            format!("cannot read the program's diagnostics: {error}"),
                            "run it with sudo or CAP_SYS_ADMIN, or leave out -v",
                        )
                    },
                )?;
            // Whatever is waiting was meant for an earlier reader.
            logger.flush();
            self.messages.try_iter().for_each(drop);
            self.reader = Some((state.deciding_program(), logger));
        }
        state.control().verbose_until.set(clock::now() + lease.as_nanos() as u64);
        Ok(messages)
    }
}

struct Collector(Sender<String>);

impl log::Log for Collector {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        // The receiver lives beside the logger, so this cannot fail.
        let _ = self.0.send(record.args().to_string());
    }

    fn flush(&self) {}
}
