//! Moves buckets and counters to a table of another size, while packets go on changing them.

use std::time::Duration;

use limiter_common::{
    layout::key::Key,
    meter::bucket::charged,
    pipeline::host::Host,
    table::{self, Group, RESERVED_GROUPS, Slot, WAYS, Wanted},
};

use super::State;
use crate::{counters::Counts, kernel::bpf::clock, offline::Engine};

/// Long enough for every packet that met the old program to have left it.
const LAST_PACKETS: Duration = Duration::from_millis(5);

const RESERVED_SLOTS: usize = RESERVED_GROUPS as usize * WAYS;

#[derive(Clone, Copy, Default, PartialEq)]
struct Contents {
    identity: u64,
    word: u64,
    counts: Counts,
}

impl From<&Slot> for Contents {
    fn from(slot: &Slot) -> Self {
        Self { identity: slot.header().identity(), word: slot.word.get(), counts: slot.into() }
    }
}

pub struct Migration<'a> {
    old: &'a State,
    /// What each old slot held when it was last copied.
    copied: Vec<Contents>,
}

impl<'a> Migration<'a> {
    /// Fills the table of `new`, which no packet uses yet.
    pub fn begin(old: &'a State, new: &State) -> Self {
        let mut migration = Self { old, copied: vec![Contents::default(); old.table.len() * WAYS] };
        let engine = Engine::over(new.view());
        // The second pass is short, which leaves little to catch up on after the swap.
        for _ in 0..2 {
            migration.copy(&engine);
        }
        migration
    }

    /// Adds what packets did to the old table since it was copied. It claims no slot, as a
    /// process that is killed while it holds one would stall the kernel.
    pub fn finish(self, new: &State) {
        self.follow_pending_drops(new);
        std::thread::sleep(LAST_PACKETS);
        let engine = Engine::over(new.view());
        for (index, (from, then)) in table::slots(&self.old.table).zip(&self.copied).enumerate() {
            let latest = Contents::from(from);
            let Some((limit_id, to)) =
                (latest != *then).then(|| counterpart(&engine, index, from, new)).flatten()
            else {
                continue;
            };
            let plan = engine.bucket(limit_id);
            let issued = plan.clock.read(clock::now());
            let known = match then.identity == latest.identity {
                true => *then,
                false => Contents { word: plan.bucket.full(issued), ..Contents::default() },
            };
            let balance = |word| plan.bucket.balance(word, issued);
            let unpaid = (balance(known.word) - balance(latest.word)).max(0) as u64;
            to.word.update(|word| charged(balance(word), issued, unpaid));
            add(to, latest.counts.since(known.counts));
        }
    }

    fn copy(&mut self, engine: &Engine<&[Group]>) {
        let now = clock::now();
        for (index, (from, then)) in table::slots(&self.old.table).zip(&mut self.copied).enumerate()
        {
            let latest = Contents::from(from);
            if latest == *then {
                continue;
            }
            let place = match key_of(engine, from) {
                _ if index < RESERVED_SLOTS => index as u32,
                Some(key) => {
                    // Or the search would take this for a flood, and stop looking for free slots.
                    engine.cpu().inspect(|cpu| cpu.crowded_searches.set(0));
                    let issued = engine.bucket(key.limit_id()).clock.read(now);
                    engine.search(&Wanted { key, now, issued })
                }
                None => continue,
            };
            if let Some(to) = engine.slot(place) {
                to.word.set(latest.word);
                to.passed.clear();
                to.dropped.clear();
                add(to, latest.counts);
                *then = latest;
            }
        }
    }

    fn follow_pending_drops(&self, new: &State) {
        for refusal in new.cpus.iter().flat_map(|cpu| &cpu.refusals.0) {
            let pending = refusal.pending();
            let group = table::home(pending.hash, new.manifest.environment.groups) as usize / WAYS;
            if let Some(way) = new.table[group].0.iter().position(|slot| pending.belongs_to(slot)) {
                refusal.follow(&pending, (group * WAYS + way) as u32);
            }
        }
    }
}

/// Nothing for a vacant slot, or one whose limit has been removed.
fn key_of(engine: &impl Host, slot: &Slot) -> Option<Key> {
    let header = slot.header();
    let keying = engine.bucket(header.limit_id()).keyings.of(header.shape().split().0 as u32);
    Some(keying.key(slot.address(), &engine.settings().secret))
        .filter(|key| key.limit_id() != 0 && slot.holds(key))
}

/// The limit id of an old slot's bucket, and where that bucket is now.
fn counterpart<'a>(
    engine: &impl Host,
    index: usize,
    old: &Slot,
    new: &'a State,
) -> Option<(u16, &'a Slot)> {
    if index < RESERVED_SLOTS {
        return Some((index as u16, table::reserved(&new.table, index as u16)));
    }
    let key = key_of(engine, old)?;
    Some((key.limit_id(), table::find(&new.table, &key)?))
}

fn add(slot: &Slot, Counts { passed, dropped }: Counts) {
    slot.passed.add(passed.packets, passed.bytes);
    slot.dropped.add(dropped.packets, dropped.bytes);
}
