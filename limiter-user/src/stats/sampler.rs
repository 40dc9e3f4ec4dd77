//! Reads the counters again and again, and works out what happened in between.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;

use super::{
    ActiveCustomer, BanReport, Counts, Flood, FloodTracker, Merged, PartReport, Pressure, Report,
    Samples, Sources, Totals, Traffic,
    bans::BanReader,
    nodes::{NodeLoad, NodeTracker},
    usage::UsageTracker,
};
use crate::{
    attachment::{Attachment, Queue},
    kernel::now,
    policy::Policy,
};

const LEAST_SAMPLED: Duration = Duration::from_secs(1);

pub struct Tick {
    pub time: SystemTime,
    pub elapsed: Duration,
    pub attachment: Arc<Attachment>,
    /// Since attach, without sources.
    pub total: Report,
    /// During this tick, without sources.
    pub recent: Report,
    /// Those that sent anything during this tick.
    pub sources: Merged,
    /// What rules in a dry run would have done to them.
    pub dry_run_sources: Merged,
    pub customers: Vec<ActiveCustomer>,
    pub nodes: Vec<NodeLoad>,
    pub bans: Vec<BanReport>,
    /// Those under way, largest first, and then those that ended during this tick.
    pub floods: Vec<Flood>,
    /// What comes in, by the sample.
    pub traffic: Vec<PartReport>,
    /// The share of known sources' packets that passes, by the sample.
    pub known_passing: Option<f64>,
    pub pressure: Pressure,
    pub queue: Option<Queue>,
    /// Why the policy is not being enforced, and the remedy on a second line.
    pub damage: Option<String>,
}

impl Tick {
    pub fn policy(&self) -> &Policy {
        self.attachment.state.policy()
    }

    pub fn ongoing_floods(&self) -> impl Iterator<Item = &Flood> {
        self.floods.iter().filter(|flood| !flood.ended)
    }

    pub fn advice(&self) -> Option<String> {
        self.damage.clone().or_else(|| {
            let remedy = self.ongoing_floods().find_map(|flood| flood.remedy.as_ref())?;
            Some(format!("A flood is passing. To stop it:\n{remedy}"))
        })
    }

    pub fn packet_rate(&self, traffic: Traffic) -> f64 {
        traffic.packets as f64 / self.elapsed.as_secs_f64()
    }

    pub fn bit_rate(&self, traffic: Traffic) -> f64 {
        traffic.bytes as f64 * 8.0 / self.elapsed.as_secs_f64()
    }

    /// Passed and dropped, each with its name.
    pub fn verdicts(&self, counts: Counts) -> [(&'static str, Traffic); 2] {
        let dropped = if self.policy().dry_run { "would drop" } else { "dropped" };
        [("passed", counts.passed), (dropped, counts.dropped)]
    }
}

pub struct Sampler {
    pub read_at: Instant,
    /// Kept while its program runs, as mapping a large table afresh costs more than reading it.
    mapped: Arc<Attachment>,
    totals: Totals,
    sources: Sources,
    /// The pass before the last, kept for its memory.
    spare: Sources,
    floods: FloodTracker,
    bans: BanReader,
    usage: UsageTracker,
    nodes: NodeTracker,
}

impl Sampler {
    pub fn new(attachment: Arc<Attachment>) -> Self {
        let mut usage = UsageTracker::default();
        // If this fails, so does the first sample.
        let _ = usage.update(&attachment.state);
        Self {
            usage,
            nodes: NodeTracker::default(),
            read_at: Instant::now(),
            totals: Totals::read(&attachment.state.cpus),
            sources: Sources::of(&attachment.state),
            spare: Sources::default(),
            floods: FloodTracker::new(attachment.state.view(), &attachment.interface.name, now()),
            bans: BanReader::default(),
            mapped: attachment,
        }
    }

    /// Takes the interface opened afresh, so that no change of policy is missed.
    pub fn sample(&mut self, attachment: Arc<Attachment>) -> Result<Tick> {
        let state = &attachment.state;
        let earlier = &self.mapped.state;
        let read_at = Instant::now();
        if earlier.manifest.attached_at != state.manifest.attached_at {
            (self.totals, self.sources, self.usage) = Default::default();
        } else if earlier.slots() != state.slots() {
            // Every source has moved, so this tick has nothing to compare them with.
            self.sources = Sources::of(state);
        }
        if (earlier.program_id, earlier.generation()) != (state.program_id, state.generation()) {
            self.mapped = attachment.clone();
        }
        let totals = Totals::read(&state.cpus);
        let elapsed = read_at - self.read_at;
        let before = std::mem::replace(&mut self.totals, totals.clone());
        self.read_at = read_at;
        let floods = self.floods.update(state.view(), now());
        let samples =
            Samples::read(state.view(), elapsed.max(LEAST_SAMPLED).as_nanos() as u64, now());
        std::mem::swap(&mut self.sources, &mut self.spare);
        self.sources.refresh(self.mapped.state.view());
        let registry = &state.manifest.registry;
        let none = Merged::default();
        let sources = self.sources.since(&self.spare);
        let customers = self.usage.update(state)?;
        Ok(Tick {
            time: SystemTime::now(),
            elapsed,
            pressure: Pressure::new(
                state.slots(),
                self.sources.slots_used,
                &before,
                &totals,
                elapsed,
            ),
            recent: Report::recent(totals.since(&before), &none, registry, 0),
            total: Report::cumulative(totals, &none, registry, 0),
            dry_run_sources: sources.in_dry_rules(),
            sources: sources.merged(),
            nodes: self.nodes.update(state.policy(), &customers),
            customers,
            bans: self.bans.read(state)?,
            floods,
            traffic: PartReport::all(state.view(), &samples),
            known_passing: samples.known_passing(),
            queue: attachment.queue()?,
            damage: attachment
                .lasting_damage()?
                .map(|problem| format!("{}.\n{}", problem.cause, problem.remedy)),
            attachment,
        })
    }
}
