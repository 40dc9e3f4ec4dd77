//! The Prometheus metrics. Their names and labels are public, and docs/monitoring.md lists them.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use limiter_common::layout::counters::FIRST_DROP;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::{
    customer_metrics,
    monitor::{Snapshot, Snapshots},
    rule_label,
};
use crate::{
    plan::layered_rules,
    policy::{Direction, Per},
    stats::{
        ClusterReport, ConnectionReport, Counts, Flood, Merged, NodeLoad, Rates, Report, Tick,
        Totals, Traffic, reason_text,
    },
};

/// A name that ends in `_total` is a counter, and any other a gauge.
type Metric = (&'static str, &'static str);

const PROTECTED: Metric = ("protected", "1 while limiter is attached to the interface");
const DRY_RUN: Metric = ("dry_run", "1 while drops are only counted");
const BY_RULE: [Metric; 2] =
    [("packets_total", "Packets seen, by rule"), ("bytes_total", "Bytes seen, by rule")];
const BY_DRY_RULE: [Metric; 2] = [
    ("dry_rule_packets_total", "Packets that a rule in a dry run would have passed or dropped"),
    ("dry_rule_bytes_total", "Bytes that a rule in a dry run would have passed or dropped"),
];
const BY_REASON: [Metric; 2] = [
    ("reason_packets_total", "Packets seen, by reason"),
    ("reason_bytes_total", "Bytes seen, by reason"),
];
const TOP: [Metric; 2] = [
    ("top_source_packet_rate", "Packets a second from the worst sources"),
    ("top_source_byte_rate", "Bytes a second from the worst sources"),
];
const TOP_COLLATERAL: Metric = (
    "top_source_blameless_packet_rate",
    "Their drops a second that a shared limit made, or that were forged in their name",
);
const FLOOD: Metric = ("flood", "1 while a flood meets this rule, and drains its limit if any");
const FLOODS: Metric = ("floods", "Floods under way");
const UNCHECKED: Metric =
    ("flood_unchecked_packet_rate", "Packets a second that pass, of floods that nothing holds");
const FLOOD_PACKETS: Metric = ("flood_packet_rate", "Packets a second that it refuses");
const FLOOD_BYTES: Metric = ("flood_byte_rate", "Bytes a second that it refuses");
const FLOOD_INFO: Metric = ("flood_info", "Who sends a flood, and its signature");
const KNOWN_PASSING: Metric =
    ("flood_known_passing_ratio", "The share of known sources' packets that passes in a flood");
const DELAYED: Metric = ("delayed_packets_total", "Packets that waited for their tokens");
const DELAY: Metric = ("delay_seconds_total", "The time that they waited, summed");
const QUEUED: Metric = ("queued_packets", "Packets that are waiting");
const OVERFLOWS: Metric = ("queue_overflows_total", "Packets lost to a full queue");
const PEERS: Metric = ("cluster_peers", "Other nodes heard from in the last second");
const DIFFERING_PEERS: Metric =
    ("cluster_differing_peers", "Those of them that have another policy");
const SYNC_AGE: Metric =
    ("cluster_sync_age_seconds", "The time since the last exchange with Redis");
const BANS: Metric = ("bans", "Bans in force");
const STALE_LIST: Metric =
    ("list_stale", "1 while a list's file cannot be used, and its last good copy is in force");
const STALE_POLICY: Metric = (
    "policy_stale",
    "1 while the policy file cannot be used, and the last good policy is in force",
);
const UNSAVED: Metric =
    ("unsaved", "1 while something cannot be saved to disk, or restored from it");
const CONNECTIONS: Metric = ("connections", "Tracked connections, by the side that opened them");
const CONNECTION_OVERFLOWS: Metric =
    ("connection_overflows_total", "Times that a connection found no room in the table");
const NODE_BYTES: Metric =
    ("node_bytes_total", "Bytes of the customers below a node of the network");
const NODE_RATE: Metric = ("node_limit_byte_rate", "The bytes a second that a node has room for");
const SLOTS: Metric = ("table_slots", "Slots in the table of sources");
const USED_SLOTS: Metric = ("table_used_slots", "Slots that have a resident");
const NEWCOMERS: Metric = ("new_sources_total", "Sources seen that had no slot");
const EVICTIONS: Metric =
    ("evictions_in_debt_total", "Sources forgotten before their bucket had refilled");

pub fn render(snapshots: &Snapshots, with_customers: bool) -> Result<String> {
    let mut page = Page::default();
    for (interface, snapshot) in snapshots {
        page.interface = interface;
        page.add(PROTECTED, &[], f64::from(snapshot.is_some()))?;
        if let Some(snapshot) = snapshot {
            page.add_counters(snapshot)?;
            page.add_gauges(snapshot)?;
            page.add_floods(&snapshot.tick)?;
            page.add_nodes(&snapshot.tick)?;
        }
    }
    let mut text = TextEncoder::new().encode_to_string(&page.registry.gather())?;
    if with_customers {
        customer_metrics::append(&mut text, snapshots)?;
    }
    Ok(text)
}

enum Family {
    Counter(CounterVec),
    Gauge(GaugeVec),
}

#[derive(Default)]
struct Page<'a> {
    registry: Registry,
    families: HashMap<&'static str, Family>,
    interface: &'a str,
}

impl Page<'_> {
    /// Read at the scrape, or the age of the last tick would show as jitter in every rate.
    fn add_counters(&mut self, Snapshot { tick, .. }: &Snapshot) -> Result<()> {
        let state = &tick.attachment.state;
        let registry = &tick.attachment.state.manifest.registry;
        let report = Report::cumulative(Totals::read(&state.cpus), &Merged::default(), registry, 0);
        let mut unaccounted = report.counts;
        for entry in &registry.rules {
            let label = match entry.id.name() {
                Some(name) => rule_label::of_rule(name, entry.id.direction),
                None if entry.id.is_control() => rule_label::of_no_rule(entry.id.direction),
                None => continue,
            };
            let counts = report.totals.row(entry.row).since(entry.baseline);
            self.add_counts(BY_RULE, ("rule", &label), counts, 1.0)?;
            unaccounted = unaccounted.since(counts);
            if entry.is_dry {
                let counts = report.totals.dry_row(entry.row).since(entry.dry_baseline);
                self.add_counts(BY_DRY_RULE, ("rule", &label), counts, 1.0)?;
            }
        }
        if unaccounted != Counts::default() {
            let label = rule_label::of_removed(registry.removals);
            self.add_counts(BY_RULE, ("rule", &label), unaccounted, 1.0)?;
        }
        for (reason, traffic) in report.totals.reasons() {
            let verdict = if reason as u8 >= FIRST_DROP { "dropped" } else { "passed" };
            self.add_traffic(
                BY_REASON,
                [("reason", reason_text(reason).0), ("verdict", verdict)],
                traffic,
                1.0,
            )?;
        }
        self.add(DELAYED, &[], report.delayed.traffic.packets as f64)?;
        self.add(DELAY, &[], report.totals.delay.as_secs_f64())?;
        self.add(NEWCOMERS, &[], report.totals.newcomers as f64)?;
        self.add(EVICTIONS, &[], report.totals.forgotten_early as f64)
    }

    fn add_gauges(&mut self, Snapshot { tick, top }: &Snapshot) -> Result<()> {
        self.add(DRY_RUN, &[], tick.policy().dry_run.into())?;
        self.add(SLOTS, &[], tick.pressure.slots.into())?;
        self.add(USED_SLOTS, &[], tick.pressure.used.into())?;
        let state = &tick.attachment.state;
        self.add(STALE_POLICY, &[], state.provenance().stand_in.is_some().into())?;
        self.add(UNSAVED, &[], state.is_behind_on_disk().into())?;
        let stale: HashSet<_> = tick.policy().stale_lists().map(|(list, _)| &list.path).collect();
        for path in tick.policy().lists().map(|list| &list.path).collect::<HashSet<_>>() {
            self.add(
                STALE_LIST,
                &[("path", &path.to_string_lossy())],
                stale.contains(path).into(),
            )?;
        }
        // A change of policy may have just taken the table away.
        if let Ok(Some(report)) = ConnectionReport::of(state) {
            self.add(CONNECTIONS, &[("kind", "opened")], report.opened as f64)?;
            if let Some(accepted) = report.accepted {
                self.add(CONNECTIONS, &[("kind", "accepted")], accepted as f64)?;
            }
            self.add(CONNECTION_OVERFLOWS, &[], report.overflows as f64)?;
        }
        if let Some(queue) = tick.queue {
            self.add(QUEUED, &[], queue.waiting as f64)?;
            self.add(OVERFLOWS, &[], queue.overflowed as f64)?;
        }
        if let Some(cluster) = ClusterReport::of(&tick.attachment.state) {
            self.add(PEERS, &[], cluster.peers as f64)?;
            self.add(DIFFERING_PEERS, &[], cluster.differing_peers as f64)?;
            self.add(SYNC_AGE, &[], cluster.seconds_since_sync.unwrap_or(f64::INFINITY))?;
        }
        for (kind, origin) in
            [("manual", (false, false)), ("automatic", (true, false)), ("cluster", (false, true))]
        {
            let bans = tick.bans.iter().filter(|ban| (ban.automatic, ban.from_cluster) == origin);
            self.add(BANS, &[("kind", kind)], bans.count() as f64)?;
        }
        let seconds = tick.elapsed.as_secs_f64();
        top.iter().try_for_each(|entry| {
            let label = ("source", &*entry.to_string());
            self.add(TOP_COLLATERAL, &[label], entry.collateral_packets as f64 / seconds)?;
            self.add_counts(TOP, label, entry.counts, seconds)
        })
    }

    /// A calm limit has series too, so that a graph or an alert sees a flood end.
    fn add_floods(&mut self, tick: &Tick) -> Result<()> {
        // Two of limiter's own rules go by one name.
        let mut added = HashSet::new();
        for rule in layered_rules(tick.policy()) {
            let name = match (rule.id.name(), rule.id.name_in_floods()) {
                (Some(name), _) => rule_label::of_rule(name, rule.id.direction),
                (None, Some(_)) => rule_label::of_no_rule(rule.id.direction),
                (None, None) => continue,
            };
            let is_limited = |per: &Per| rule.layers.iter().any(|layer| layer.limit.per == *per);
            for per in Per::SHARED.into_iter().filter(is_limited) {
                if !added.insert((name.clone(), per)) {
                    continue;
                }
                let floods = tick.ongoing_floods().filter(|flood| flood.drains(&rule.id, per));
                self.add_floods_of(
                    &[("rule", &name), ("per", &per.to_string())],
                    floods.collect(),
                )?;
            }
        }
        let mut by_rule = BTreeMap::<_, Vec<_>>::new();
        for flood in tick.ongoing_floods().filter(|flood| flood.per.is_none()) {
            by_rule.entry(&flood.rule).or_default().push(flood);
        }
        for (rule, floods) in by_rule {
            let name = match tick.policy().rules.iter().any(|named| named.name == *rule) {
                true => rule_label::of_rule(rule, Direction::Ingress),
                false => rule_label::of_no_rule(Direction::Ingress),
            };
            self.add_floods_of(&[("rule", &name), ("per", "none")], floods)?;
        }
        self.add(FLOODS, &[], tick.ongoing_floods().count() as f64)?;
        let unchecked = tick.ongoing_floods().filter(|flood| flood.remedy.is_some());
        self.add(
            UNCHECKED,
            &[],
            unchecked.map(|flood| flood.passed_per_second.packets).fold(0.0, |a, b| a + b),
        )
    }

    fn add_nodes(&mut self, tick: &Tick) -> Result<()> {
        for NodeLoad { node, total, .. } in &tick.nodes {
            let parent =
                node.parent.map_or("", |parent| &tick.nodes[usize::from(parent)].node.name);
            for (way, counts, rate) in
                [("down", total.down, &node.down), ("up", total.up, &node.up)]
            {
                let labels = [("node", &*node.name), ("direction", way)];
                self.add(
                    NODE_RATE,
                    &[&labels[..], &[("parent", parent)]].concat(),
                    rate.per_second(),
                )?;
                for (verdict, traffic) in [("passed", counts.passed), ("dropped", counts.dropped)] {
                    self.add(
                        NODE_BYTES,
                        &[&labels[..], &[("verdict", verdict)]].concat(),
                        traffic.bytes as f64,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The largest first.
    fn add_floods_of(&mut self, limit: &[(&str, &str); 2], floods: Vec<&Flood>) -> Result<()> {
        let refused =
            floods.iter().map(|flood| flood.refused_per_second).fold(Rates::default(), Rates::plus);
        self.add(FLOOD, limit, (!floods.is_empty()).into())?;
        self.add(FLOOD_PACKETS, limit, refused.packets)?;
        self.add(FLOOD_BYTES, limit, refused.bits / 8.0)?;
        let mut described = HashSet::new();
        for flood in &floods {
            let signature = flood.signature.to_string();
            let traffic = flood.traffic.as_deref().unwrap_or_default();
            if described.insert(traffic) {
                let traits = [
                    ("senders", flood.senders.into()),
                    ("marks", &*signature),
                    ("traffic", traffic),
                ];
                self.add(FLOOD_INFO, &[&limit[..], &traits].concat(), 1.0)?;
            }
        }
        let known_passing = floods.iter().find_map(|flood| flood.known_passing);
        known_passing.map_or(Ok(()), |share| self.add(KNOWN_PASSING, limit, share))
    }

    fn add_counts(
        &mut self,
        metrics: [Metric; 2],
        label: (&str, &str),
        counts: Counts,
        divisor: f64,
    ) -> Result<()> {
        self.add_traffic(metrics, [label, ("verdict", "passed")], counts.passed, divisor)?;
        self.add_traffic(metrics, [label, ("verdict", "dropped")], counts.dropped, divisor)
    }

    fn add_traffic<const N: usize>(
        &mut self,
        [packets, bytes]: [Metric; 2],
        labels: [(&str, &str); N],
        traffic: Traffic,
        divisor: f64,
    ) -> Result<()> {
        self.add(packets, &labels, traffic.packets as f64 / divisor)?;
        self.add(bytes, &labels, traffic.bytes as f64 / divisor)
    }

    fn add(&mut self, (name, help): Metric, labels: &[(&str, &str)], value: f64) -> Result<()> {
        let (names, values): (Vec<_>, Vec<_>) =
            [("interface", self.interface)].iter().chain(labels).copied().unzip();
        if !self.families.contains_key(name) {
            let options = Opts::new(name, help).namespace("limiter");
            let family = if name.ends_with("_total") {
                let counters = CounterVec::new(options, &names)?;
                self.registry
                    .register(Box::new(counters.clone()))
                    .map(|()| Family::Counter(counters))
            } else {
                let gauges = GaugeVec::new(options, &names)?;
                self.registry.register(Box::new(gauges.clone())).map(|()| Family::Gauge(gauges))
            };
            self.families.insert(name, family?);
        }
        match &self.families[name] {
            Family::Counter(counters) => {
                counters.get_metric_with_label_values(&values)?.inc_by(value)
            }
            Family::Gauge(gauges) => gauges.get_metric_with_label_values(&values)?.add(value),
        }
        Ok(())
    }
}
