//! Messages from the running program, through aya-log.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::mpsc::{Receiver, Sender, channel},
    time::Duration,
};

use anyhow::Result;
use aya_log::EbpfLogger;
use limiter_common::layout::key::{Address, Family};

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
        let message = record.args().to_string();
        // The receiver lives beside the logger, so this cannot fail.
        let _ = self.0.send(describe_drop(&message).unwrap_or(message));
    }

    fn flush(&self) {}
}

/// The program sends a size, a family and the two halves of an address.
fn describe_drop(message: &str) -> Option<String> {
    let numbers: Vec<u64> =
        message.split(' ').map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let [size, family, high, low] = numbers.try_into().ok()?;
    let source = if family == Family::Ipv4 as u64 {
        Ipv4Addr::from((high >> 32) as u32).to_string()
    } else if family == Family::Ipv6 as u64 {
        Ipv6Addr::from(u128::from(Address { high, low })).to_string()
    } else {
        high.to_be_bytes().map(|byte| format!("{byte:02x}"))[..6].join(":")
    };
    Some(format!("refused {size} bytes from {source}"))
}

#[test]
fn a_drop_names_its_source_in_each_family() {
    let describe =
        |family: Family, high: u64| describe_drop(&format!("46 {} {high} 1", family as u8));
    assert_eq!(
        describe(Family::Ipv4, 0x0a00_0001 << 32).unwrap(),
        "refused 46 bytes from 10.0.0.1"
    );
    assert_eq!(describe(Family::Ipv6, 0xfd00 << 48).unwrap(), "refused 46 bytes from fd00::1");
    let mac = describe(Family::Mac, 0x0200_0000_000a << 16).unwrap();
    assert_eq!(mac, "refused 46 bytes from 02:00:00:00:00:0a");
}
