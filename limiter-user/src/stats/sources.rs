//! The counters of each tracked source.

use limiter_common::{
    cpu::Cpu,
    key::{Address, Shape},
    plan::OWNER_PLACES,
    table::{Group, RESERVED_GROUPS, WAYS},
};
use serde::Serialize;

use super::{Counts, Traffic};
use crate::{
    kernel::State,
    plan::{Ledger, is_control},
    policy::Prefix,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SourceCounts {
    pub source: Prefix,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Copy)]
struct Reading {
    slot: u32,
    owner: u16,
    shape: Shape,
    address: Address,
    counts: Counts,
}

impl Reading {
    fn source(&self) -> Option<Prefix> {
        let (family, length) = self.shape.split();
        Prefix::from_key(family, self.address, length)
    }
}

/// One pass over the table.
#[derive(Default)]
pub struct Sources {
    /// In the order of their slots.
    readings: Vec<Reading>,
    pub slots_used: u32,
}

impl Sources {
    pub fn of(state: &State) -> Self {
        Self::read(&state.table, &state.cpus, &state.manifest.ledger)
    }

    pub(crate) fn read(table: &[Group], cpus: &[Cpu], ledger: &Ledger) -> Self {
        // The owner in each place, and whether its keys are senders of control traffic.
        let mut owners = vec![None; OWNER_PLACES];
        for rule in &ledger.rules {
            for account in &rule.accounts {
                owners[usize::from(account.owner) % OWNER_PLACES] =
                    Some((account.owner, is_control(&rule.name)));
            }
        }
        let mut sources = Self::default();
        let slots = table.iter().flat_map(|group| &group.0).zip(0..);
        for (slot, index) in slots.skip(RESERVED_GROUPS as usize * WAYS) {
            let header = slot.header();
            let owner = header.owner();
            let Some((_, is_control)) =
                owners[usize::from(owner) % OWNER_PLACES].filter(|live| live.0 == owner)
            else {
                continue;
            };
            sources.slots_used += 1;
            let counts = Counts { passed: (&slot.passed).into(), dropped: (&slot.dropped).into() };
            let reading = Reading {
                slot: index,
                owner,
                shape: header.shape(),
                address: slot.address(),
                counts,
            };
            // A slot that changed hands while it was read would mix two sources.
            if !is_control && counts.packets() > 0 && slot.header().identity() == header.identity()
            {
                sources.readings.push(reading);
            }
        }
        sources.add_pending_drops(table, cpus);
        sources
    }

    fn add_pending_drops(&mut self, table: &[Group], cpus: &[Cpu]) {
        let pending = cpus.iter().flat_map(|cpu| &cpu.refusals.0).map(|refusal| refusal.pending());
        for pending in pending.filter(|pending| pending.packets > 0) {
            let index = pending.slot as usize;
            if let Ok(at) =
                self.readings.binary_search_by_key(&pending.slot, |reading| reading.slot)
                && pending.belongs_to(&table[index / WAYS].0[index % WAYS])
            {
                self.readings[at].counts.dropped +=
                    Traffic { packets: pending.packets, bytes: pending.bytes };
            }
        }
    }

    /// What each source sent between an earlier pass and this one.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut before = earlier.readings.iter().peekable();
        let readings = self.readings.iter().filter_map(|now| {
            while before.next_if(|then| then.slot < now.slot).is_some() {}
            let same = before.peek().filter(|then| {
                (then.slot, then.owner, then.shape, then.address)
                    == (now.slot, now.owner, now.shape, now.address)
            });
            let counts = same.map_or(now.counts, |then| now.counts.since(then.counts));
            (counts.packets() > 0).then_some(Reading { counts, ..*now })
        });
        Self { readings: readings.collect(), slots_used: self.slots_used }
    }

    /// The counters of the source that `address` belongs to, under all rules together.
    pub fn counts_of(&self, address: Prefix) -> Option<Counts> {
        let mut own = self
            .readings
            .iter()
            .filter(|reading| reading.source().is_some_and(|source| source.contains(address)));
        let mut counts = own.next()?.counts;
        own.for_each(|reading| counts += reading.counts);
        Some(counts)
    }

    /// At most `count` sources: those with the most drops, then those with the most traffic.
    pub fn worst(mut self, count: usize) -> Vec<SourceCounts> {
        self.merge_rules();
        let severity =
            |reading: &Reading| (reading.counts.severity(), reading.shape, reading.address);
        if count < self.readings.len() {
            self.readings.select_nth_unstable_by_key(count, severity);
            self.readings.truncate(count);
        }
        self.readings.sort_unstable_by_key(severity);
        let named = self.readings.iter().filter_map(|reading| {
            Some(SourceCounts { source: reading.source()?, counts: reading.counts })
        });
        named.collect()
    }

    /// A source has a slot under each rule that it has matched.
    fn merge_rules(&mut self) {
        if self.readings.windows(2).all(|pair| pair[0].owner == pair[1].owner) {
            return;
        }
        self.readings.sort_unstable_by_key(|reading| (reading.address, reading.shape));
        self.readings.dedup_by(|next, kept| {
            let is_same = (next.address, next.shape) == (kept.address, kept.shape);
            if is_same {
                kept.counts += next.counts;
            }
            is_same
        });
    }
}
