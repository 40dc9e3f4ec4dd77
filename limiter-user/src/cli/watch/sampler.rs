//! Reads the counters at each tick, and works out what happened since the last.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tokio::sync::mpsc::{Receiver, channel};

use crate::{
    kernel::{Attachment, Diagnostics, Interface, Mode, PinRoot},
    policy::{Per, Policy},
    stats::{Counts, Pressure, Report, Sources, Totals, Traffic},
};

/// More than any screen shows.
const SOURCES_KEPT: usize = 200;

/// New sources a second that count as a flood, if they also send a quarter of what passes.
const FLOOD_OF_NEWCOMERS: f64 = 1000.0;

pub struct Tick {
    pub time: SystemTime,
    pub elapsed: Duration,
    pub interface: Interface,
    pub mode: Mode,
    pub policy: Policy,
    /// Since attach.
    pub total: Counts,
    /// During this tick.
    pub recent: Report,
    pub pressure: Pressure,
    pub messages: Vec<String>,
}

impl Tick {
    /// What to do about a flood of new sources, which no limit per source can stop.
    pub fn advice(&self) -> Option<String> {
        let newcomers = self.pressure.newcomers_per_second;
        let is_flood = newcomers >= FLOOD_OF_NEWCOMERS
            && newcomers * 4.0 >= self.packet_rate(self.recent.counts.passed);
        if !is_flood || self.policy.limits().any(|limit| limit.per == Per::All) {
            return None;
        }
        let remedy = match self.policy.rules.len() {
            ..=1 => {
                format!("limiter set {} --subnet-rate RATE, or --total-rate RATE", self.interface)
            }
            _ => r#"add a limit with per = "subnet" or per = "all" to the busiest rule"#.into(),
        };
        Some(format!("A flood of new sources, perhaps spoofed, is passing. To stop it:\n{remedy}"))
    }

    pub fn packet_rate(&self, traffic: Traffic) -> f64 {
        traffic.packets as f64 / self.elapsed.as_secs_f64()
    }

    pub fn bit_rate(&self, traffic: Traffic) -> f64 {
        traffic.bytes as f64 * 8.0 / self.elapsed.as_secs_f64()
    }
}

pub type Ticks = Receiver<Result<Tick>>;

struct Reading {
    at: Instant,
    attached_at: SystemTime,
    totals: Totals,
    sources: Sources,
}

impl Reading {
    fn of(attachment: &Attachment) -> Self {
        let state = &attachment.state;
        Self {
            at: Instant::now(),
            attached_at: state.manifest.attached_at,
            totals: Totals::read(&state.cpus),
            sources: Sources::of(state),
        }
    }
}

pub struct Sampler {
    root: PinRoot,
    name: String,
    interval: Duration,
    diagnostics: Option<Diagnostics>,
    last: Reading,
}

impl Sampler {
    pub fn new(root: PinRoot, name: String, interval: Duration, verbose: bool) -> Result<Self> {
        let attachment = Attachment::open(&root, &name)?;
        let last = Reading::of(&attachment);
        let mut sampler =
            Self { root, name, interval, diagnostics: verbose.then(Diagnostics::default), last };
        sampler.messages(&attachment)?;
        Ok(sampler)
    }

    /// Samples on a thread of its own, so that a large table never makes the screen lag.
    pub fn start(mut self) -> Ticks {
        let (sender, receiver) = channel(1);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(self.interval.saturating_sub(self.last.at.elapsed()));
                if sender.blocking_send(self.sample()).is_err() {
                    return;
                }
            }
        });
        receiver
    }

    /// Opens the interface afresh, so that a change of policy or a detach is never missed.
    fn sample(&mut self) -> Result<Tick> {
        let attachment = Attachment::open(&self.root, &self.name)?;
        let mut before = std::mem::replace(&mut self.last, Reading::of(&attachment));
        if before.attached_at != self.last.attached_at {
            (before.totals, before.sources) = Default::default();
        }
        let messages = self.messages(&attachment)?;
        let (now, state) = (&self.last, &attachment.state);
        let elapsed = now.at - before.at;
        Ok(Tick {
            time: SystemTime::now(),
            elapsed,
            mode: attachment.mode,
            policy: state.policy().clone(),
            total: now.totals.counts(),
            recent: Report::recent(
                now.totals.since(&before.totals),
                now.sources.since(&before.sources),
                &state.manifest.ledger,
                SOURCES_KEPT,
            ),
            pressure: Pressure::new(
                state.slots(),
                now.sources.slots_used,
                &before.totals,
                &now.totals,
                elapsed,
            ),
            messages,
            interface: attachment.interface,
        })
    }

    fn messages(&mut self, attachment: &Attachment) -> Result<Vec<String>> {
        let lease = self.interval + Duration::from_secs(1);
        self.diagnostics
            .as_mut()
            .map_or(Ok(Vec::new()), |reader| reader.poll(&attachment.state, lease))
    }
}
