//! Runs a capture through a policy, or finds the limits that it would have fitted.

mod busiest;
mod copies;
mod demand;
mod downloads;
mod draft;
mod floods;
mod flow;
mod frame;
mod ladder;
mod merged;
mod order;
mod propose;
mod reader;
mod segments;
mod services;
mod suggest;
mod survey;
mod tally;
mod undecided;
mod unpack;
mod wire;

use std::io::Read;

use anyhow::Result;
pub use draft::draft_policy;
use floods::Lookout;
pub use floods::ReplayedFlood;
pub use frame::CapturedFrame;
use limiter_common::{host::Host, parse::Kind, pipeline::Verdict};
pub use merged::USUAL_MTU;
pub use propose::{LimitProposals, Proposal, Proposals, propose};
pub use reader::Ending;
use serde::Serialize;
pub use suggest::{Suggestions, suggest};
use tally::{Counter, Fate};
pub use undecided::Undecided;
use undecided::UndecidedCounts;
pub use wire::{Capture, Summary};

use crate::{
    offline::Engine,
    policy::Policy,
    stats::{Counts, Merged, Report, Totals},
};

#[derive(Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    pub report: Report,
    pub undecided: Vec<Undecided>,
    pub floods: Vec<ReplayedFlood>,
    /// Their uploads, the worst first.
    pub customers: Vec<CustomerCounts>,
    #[serde(skip)]
    pub capture: Summary,
    /// Frames that the snap length cut off inside a header that the data path needs.
    #[serde(skip)]
    pub unreadable: u64,
    /// There were more sources than could be counted, and the quietest were forgotten.
    #[serde(skip)]
    pub forgot_sources: bool,
}

#[derive(Serialize)]
pub struct CustomerCounts {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
}

pub fn replay(
    capture: Capture<impl Read>,
    policy: Policy,
    max_sources: u32,
    top: usize,
) -> Result<Replayed> {
    let engine = Engine::new(policy, max_sources);
    let mut counter = Counter::start(max_sources as usize);
    let view = engine.view();
    let mut unreadable = 0;
    let mut undecided = UndecidedCounts::default();
    let mut lookout = Lookout::new(view);
    let capture = capture.read(|now, frame| {
        lookout.advance_to(view, now);
        let judged = engine.judge(now, frame);
        if let Some(rule) = judged.undecided_rule {
            undecided.count(rule);
            return Ok(());
        }
        let packet = frame.with_neighbour_source(judged.origin);
        unreadable += u64::from(packet.kind == Kind::Malformed && frame.is_cut_short());
        let fate = match judged.verdict {
            Verdict::Drop if judged.is_collateral => Fate::DroppedCollateral,
            Verdict::Drop => Fate::Dropped,
            _ => Fate::Passed,
        };
        if let Some(source) = view.policy.source_of(packet.family, packet.source) {
            counter.count((source, packet.size, fate));
        }
        Ok(())
    })?;
    let tally = counter.finish();
    // Not the table's own counts, which leave out whoever was allowed, unlimited or evicted.
    let mut report = Report::cumulative(
        Totals::read(view.cpus).with_replies(capture.downloads),
        &Merged::default(),
        view.registry,
        0,
    );
    let forgot_sources = tally.has_forgotten;
    report.sources = tally.worst(top);
    let undecided = undecided.named(view.registry);
    let mut customers: Vec<_> =
        engine.uploads().filter(|(_, counts)| counts.packets() > 0).collect();
    customers.sort_by_key(|(_, counts)| counts.severity());
    let named = |(name, counts): (&str, _)| CustomerCounts { name: name.into(), counts };
    let customers = customers.into_iter().take(top).map(named).collect();
    let floods = lookout.finish(view, engine.now());
    Ok(Replayed { report, undecided, floods, customers, capture, unreadable, forgot_sources })
}
