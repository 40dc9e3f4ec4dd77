//! Runs a capture through a policy, or finds the limits that it would have fitted.

mod busiest;
mod copies;
mod frame;
mod merged;
mod order;
mod reader;
mod segments;
mod suggest;
mod tally;
mod unpack;
mod wire;

use std::io::Read;

use anyhow::Result;
pub use frame::CapturedFrame;
use limiter_common::{
    layout::key::{Address, Family},
    parse::{Kind, Origin},
    pipeline::Verdict,
};
pub use merged::USUAL_MTU;
pub use reader::Ending;
pub use suggest::{Suggestions, suggest};
use tally::Counter;
pub use wire::{Capture, Summary};

use crate::{
    offline::Engine,
    policy::{Policy, Prefix},
    stats::{Merged, Report, Totals},
};

pub struct Replayed {
    pub report: Report,
    pub capture: Summary,
    /// Frames that the snap length cut off inside a header that the data path needs.
    pub unreadable: u64,
    /// There were more sources than could be counted, and the quietest were forgotten.
    pub forgot_sources: bool,
}

pub fn replay(
    capture: Capture<impl Read>,
    policy: Policy,
    max_sources: u32,
    top: usize,
) -> Result<Replayed> {
    let grouping = Grouping::of(&policy);
    let (engine, mut counter) =
        (Engine::new(policy, max_sources), Counter::start(max_sources as usize));
    let mut unreadable = 0;
    let capture = capture.read(|now, frame| {
        let (packet, verdict) = (frame.origin(), engine.send(now, frame));
        unreadable += u64::from(packet.kind == Kind::Malformed && frame.is_cut_short());
        if let Some(source) = grouping.source_of(&packet) {
            counter.count((source, packet.size, verdict == Verdict::Drop));
        }
        Ok(())
    })?;
    let tally = counter.finish();
    let view = engine.view();
    // Not the table's own counts, which leave out whoever was allowed, unlimited or evicted.
    let mut report =
        Report::cumulative(Totals::read(view.cpus), &Merged::default(), view.registry, 0);
    let forgot_sources = tally.has_forgotten;
    report.sources = tally.worst(top, grouping);
    Ok(Replayed { report, capture, unreadable, forgot_sources })
}

/// Whether it is IPv6, and its first address.
type Source = (bool, Address);

/// The IPv4 and IPv6 prefix lengths that make one source.
#[derive(Clone, Copy)]
struct Grouping([u8; 2]);

impl Grouping {
    fn of(policy: &Policy) -> Self {
        Self([policy.ipv4_prefix, policy.ipv6_prefix])
    }

    fn source_of(self, packet: &Origin) -> Option<Source> {
        let is_ipv6 = packet.family == Family::Ipv6;
        let host_bits = u128::MAX.checked_shr(self.0[usize::from(is_ipv6)].into()).unwrap_or(0);
        (packet.family != Family::Mac)
            .then(|| (is_ipv6, (u128::from(packet.source) & !host_bits).into()))
    }

    fn prefix(self, (is_ipv6, address): Source) -> Option<Prefix> {
        let family = if is_ipv6 { Family::Ipv6 } else { Family::Ipv4 };
        Prefix::from_key(family, address, self.0[usize::from(is_ipv6)])
    }
}
