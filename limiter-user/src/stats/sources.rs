//! The counters and balance of each tracked source.

use std::{
    cmp::{Ordering, Reverse},
    collections::hash_map::Entry,
    fmt,
    iter::repeat_with,
};

use foldhash::HashMap;
use limiter_common::{
    layout::{
        key::{Address, Family, Shape},
        meter::Clock,
        slot::LIMIT_PLACES,
        word::Word,
    },
    meter::bucket::accrued,
    table::{Handle, Table, TableSlice},
};
use serde::Serialize;

use super::{Counts, Traffic};
use crate::{
    attachment::State,
    kernel::now,
    plan::View,
    policy::{Direction, Prefix},
};

const SLOTS_PER_CLOCK_READING: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SourceCounts {
    pub source: Prefix,
    /// For egress, `source` is the destination.
    #[serde(skip_serializing_if = "Direction::is_ingress")]
    pub direction: Direction,
    #[serde(flatten)]
    pub counts: Counts,
    /// Those of its drops that a shared limit made, or that were forged in its name.
    #[serde(rename = "blameless_packets", skip_serializing_if = "is_zero")]
    pub collateral_packets: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl SourceCounts {
    pub fn own_drops(&self) -> Traffic {
        self.counts.dropped.without(self.collateral_packets)
    }
}

impl fmt::Display for SourceCounts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.direction.is_ingress() { "" } else { "to " }, self.source)
    }
}

/// One slot. There may be millions, so it is kept as small as one with its collateral drops.
#[derive(Clone, Copy)]
pub struct Reading {
    slot: u32,
    limit_id: u16,
    shape: Shape,
    direction: Direction,
    /// Its counts are of what a rule in a dry run would have done.
    is_dry: bool,
    address: Address,
    pub counts: Counts,
    pub collateral_packets: u64,
    /// In tokens or bytes. Infinite where the slot only counts.
    pub balance: f32,
    /// The balance as a share of the capacity.
    pub fullness: f32,
}

impl Reading {
    pub fn source(&self) -> Option<Prefix> {
        let (family, length) = self.shape.split();
        Prefix::from_key(family, self.address, length)
    }

    pub fn named(&self) -> Option<SourceCounts> {
        Some(SourceCounts {
            source: self.source()?,
            direction: self.direction,
            counts: self.counts,
            collateral_packets: self.collateral_packets,
        })
    }

    /// What it lost by its own doing.
    pub fn own_drops(&self) -> Traffic {
        self.counts.dropped.without(self.collateral_packets)
    }

    pub fn collateral_drops(&self) -> Traffic {
        self.counts.dropped.since(self.own_drops())
    }

    /// Sorts those with the most drops of their own first, then those that send most.
    pub fn severity(&self, amount: impl Fn(Traffic) -> u64) -> Reverse<(u64, u64)> {
        let sent = amount(self.counts.passed) + amount(self.counts.dropped);
        Reverse((amount(self.own_drops()), sent))
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let counts = self.counts.since(earlier.counts);
        let own = self.own_drops().since(earlier.own_drops()).packets;
        Self { counts, collateral_packets: counts.dropped.packets.saturating_sub(own), ..*self }
    }

    fn identity(&self) -> (Shape, Address, Direction) {
        (self.shape, self.address, self.direction)
    }

    fn absorb(&mut self, other: &Self) {
        self.counts += other.counts;
        self.collateral_packets += other.collateral_packets;
        if other.fullness < self.fullness {
            self.balance = other.balance;
            self.fullness = other.fullness;
        }
    }
}

/// What turns one limit's stored buckets into balances.
#[derive(Clone, Copy, Default)]
struct Gauge {
    limit_id: u16,
    direction: Direction,
    /// Its slots hold the counters of sources.
    is_listed: bool,
    is_limit: bool,
    is_dry: bool,
    clock: Clock,
    capacity: u64,
    scale: u64,
}

/// One pass over the table.
#[derive(Default)]
pub struct Sources {
    /// In the order of their slots, until they are merged.
    readings: Vec<Reading>,
    pub slots_used: u32,
}

impl Sources {
    pub fn of(state: &State) -> Self {
        let mut sources = Self::default();
        sources.refresh(state.view());
        sources
    }

    /// Reads the table again, into the memory of the last pass.
    pub fn refresh(&mut self, view: View) {
        let gauges = gauges(view);
        let mut time = 0;
        self.readings.clear();
        self.slots_used = 0;
        let table = Table(&view.table);
        let slots = table.shared_slots();
        for index in slots.clone() {
            // A bucket that was charged after the time was read would seem to be in debt.
            if index % SLOTS_PER_CLOCK_READING == 0 {
                time = now();
            }
            let Some(resident) = table.resident(index) else { continue };
            let gauge = &gauges[usize::from(resident.limit_id) % LIMIT_PLACES];
            if gauge.limit_id != resident.limit_id {
                continue;
            }
            self.slots_used += 1;
            let units = match gauge.is_limit {
                true => accrued(
                    resident.handle.ticket.empty_at(),
                    gauge.clock.read(time),
                    gauge.capacity,
                ) as f32,
                false => f32::INFINITY,
            };
            let (counts, collateral_packets) = counts_and_collateral(&table, &resident.handle);
            let reading = Reading {
                slot: index,
                limit_id: gauge.limit_id,
                shape: resident.shape,
                direction: gauge.direction,
                is_dry: gauge.is_dry,
                address: resident.address,
                counts,
                collateral_packets,
                balance: units / gauge.scale as f32,
                fullness: units / gauge.capacity as f32,
            };
            // A slot that changed hands while it was read would mix two sources.
            let is_listed = gauge.is_listed && resident.shape.split().0 != Family::Mac;
            if is_listed && reading.counts.packets() > 0 && resident.is_still_there() {
                self.keep(reading, (slots.end - index) as usize);
            }
        }
        self.add_pending_drops(view);
    }

    /// Grows by doubling, but never past the table's own size.
    fn keep(&mut self, reading: Reading, slots_left: usize) {
        if self.readings.len() == self.readings.capacity() {
            self.readings.reserve_exact(self.readings.len().clamp(1, slots_left));
        }
        self.readings.push(reading);
    }

    fn add_pending_drops(&mut self, View { table, cpus, .. }: View) {
        let pending = cpus.drop_caches().flatten().map(|entry| entry.pending());
        for pending in pending.filter(|pending| pending.packets > 0) {
            if let Ok(at) =
                self.readings.binary_search_by_key(&pending.slot, |reading| reading.slot)
                && Table(&table).tally_for(&pending).is_some()
            {
                self.readings[at].counts.dropped +=
                    Traffic { packets: pending.packets, bytes: pending.bytes };
                if pending.is_collateral {
                    self.readings[at].collateral_packets += pending.packets;
                }
            }
        }
    }

    /// What each source sent between an earlier pass and this one.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut before = earlier.readings.iter().peekable();
        let readings = self.readings.iter().filter_map(|now| {
            while before.next_if(|then| then.slot < now.slot).is_some() {}
            let same = before.peek().filter(|then| {
                (then.slot, then.limit_id, then.identity())
                    == (now.slot, now.limit_id, now.identity())
            });
            Some(same.map_or(*now, |then| now.since(then)))
                .filter(|recent| recent.counts.packets() > 0)
        });
        Self { readings: readings.collect(), slots_used: self.slots_used }
    }

    /// What rules in a dry run would have done to each source.
    pub fn in_dry_rules(&self) -> Merged {
        let readings = self.readings.iter().filter(|reading| reading.is_dry).copied().collect();
        Self { readings, slots_used: 0 }.joined()
    }

    /// What has happened to each source.
    pub fn merged(mut self) -> Merged {
        self.readings.retain(|reading| !reading.is_dry);
        self.joined()
    }

    /// Joins the slots that one source has under different rules.
    fn joined(mut self) -> Merged {
        let mut tenants = vec![0u32; LIMIT_PLACES];
        self.readings
            .iter()
            .for_each(|reading| tenants[usize::from(reading.limit_id) % LIMIT_PLACES] += 1);
        // One rule usually has nearly all the sources, and only the others need hashing.
        let largest = (0..LIMIT_PLACES).max_by_key(|place| tenants[*place]);
        let mut others: HashMap<_, Reading> = HashMap::default();
        self.readings.retain(|reading| {
            if Some(usize::from(reading.limit_id) % LIMIT_PLACES) == largest {
                return true;
            }
            match others.entry(reading.identity()) {
                Entry::Occupied(mut earlier) => earlier.get_mut().absorb(reading),
                Entry::Vacant(vacant) => _ = vacant.insert(*reading),
            }
            false
        });
        if !others.is_empty() {
            for reading in &mut self.readings {
                others.remove(&reading.identity()).inspect(|other| reading.absorb(other));
            }
        }
        self.readings.extend(others.into_values());
        Merged(self.readings)
    }
}

/// A drop that lands between the two reads would be taken for the source's own at the next pass.
fn counts_and_collateral(table: &Table<TableSlice>, handle: &Handle<Word>) -> (Counts, u64) {
    const TRIES: usize = 4;
    let read = || (Counts::from(handle), table.collateral_drops(handle.ticket.index()));
    let is_settled =
        |(counts, _): &(Counts, u64)| counts.dropped.packets == handle.dropped().packets.get();
    let (counts, collateral) = repeat_with(read).take(TRIES).find(is_settled).unwrap_or_else(read);
    (counts, collateral.min(counts.dropped.packets))
}

fn gauges(view: View) -> Vec<Gauge> {
    let mut gauges = vec![Gauge::default(); LIMIT_PLACES];
    for rule in &view.registry.rules {
        for (position, record) in rule.buckets.iter().enumerate() {
            gauges[usize::from(record.limit_id) % LIMIT_PLACES] = Gauge {
                limit_id: record.limit_id,
                direction: rule.id.direction,
                is_listed: position == 0 && !rule.id.is_for_the_link(),
                is_limit: !rule.id.is_builtin() && !record.counts_only,
                is_dry: rule.is_dry,
                clock: record.clock,
                capacity: record.capacity,
                scale: record.scale,
            };
        }
    }
    gauges
}

/// One reading for each source, in no order.
#[derive(Default)]
pub struct Merged(pub Vec<Reading>);

impl Merged {
    /// The counters of the source that `address` belongs to.
    pub fn of_address(&self, address: Prefix) -> Option<Reading> {
        let is_own = |reading: &&Reading| {
            reading.source().is_some_and(|source| source.contains(address.translated()))
        };
        self.0.iter().filter(is_own).copied().reduce(|mut sum, reading| {
            sum.absorb(&reading);
            sum
        })
    }

    /// At most `count` sources: those with the most drops of their own, then those that send most.
    pub fn worst(&self, count: usize) -> Vec<SourceCounts> {
        let severity = |reading: &Reading| reading.severity(|traffic| traffic.packets);
        let worst = self.first(count, |_| true, |a, b| severity(a).cmp(&severity(b)));
        worst.iter().filter_map(Reading::named).collect()
    }

    /// The first `count` of those that are wanted, in `order` and then by address.
    pub fn first(
        &self,
        count: usize,
        mut is_wanted: impl FnMut(&Reading) -> bool,
        order: impl Fn(&Reading, &Reading) -> Ordering,
    ) -> Vec<Reading> {
        let order =
            |a: &Reading, b: &Reading| order(a, b).then_with(|| a.identity().cmp(&b.identity()));
        let mut kept = Vec::new();
        let mut beaten = None;
        for reading in &self.0 {
            if beaten.as_ref().is_none_or(|beaten| order(reading, beaten).is_lt())
                && is_wanted(reading)
            {
                kept.push(*reading);
                if kept.len() > count.saturating_mul(2) {
                    beaten = Some(*kept.select_nth_unstable_by(count, order).1);
                    kept.truncate(count);
                }
            }
        }
        kept.sort_unstable_by(order);
        kept.truncate(count);
        kept
    }
}
