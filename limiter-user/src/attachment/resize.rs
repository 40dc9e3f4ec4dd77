//! Moves buckets and counters to a table of another size, while packets go on changing them.

use std::time::Duration;

use limiter_common::{
    layout::{
        key::{Address, HashSecret, Key, LimitId},
        plan::Plans,
        word::Word,
    },
    meter::bucket::charged,
    pipeline::meter::locate::rank_of,
    table::{Claim, FREE, Groups, Handle, Lookup, Table, TableSlice},
};

use super::State;
use crate::{
    counters::Counts,
    kernel::bpf::clock,
    plan::{self, Hook},
};

/// Long enough for every packet that met the old program to have left it.
const LAST_PACKETS: Duration = Duration::from_millis(5);

/// Races with packets for a slot in the new table, after which a source counts as evicted.
const CLAIMS: usize = 16;

/// What one slot of the old table holds.
#[derive(Clone, Copy, Default, PartialEq)]
struct Contents {
    limit_id: LimitId,
    address: Address,
    empty_at: u64,
    counts: Counts,
    collateral_drops: u64,
}

pub struct Transfer<G> {
    old: G,
    secret: HashSecret,
    plans: Box<Plans>,
    /// What each old slot held when it was last copied.
    copied: Vec<Contents>,
}

impl<G: Groups<Word = Word>> Transfer<G> {
    /// Fills the table of `new`, which no packet uses yet.
    pub fn begin(old: G, new: &State) -> Self {
        let new = new.view();
        let plans = plan::plans(new.policy, new.registry, new.environment, Hook::Offline);
        let copied = vec![Contents::default(); Table(&old).shared_slots().end as usize];
        let mut transfer = Self { old, secret: new.environment.secret, plans, copied };
        // The second pass is short, which leaves little to catch up on after the swap.
        for _ in 0..2 {
            transfer.for_each_change(&new.table, |_, to, _, latest| {
                to.replace(latest.empty_at);
                to.passed().clear();
                to.dropped().clear();
                add(to, latest.counts);
            });
        }
        transfer
    }

    /// Adds what packets did to the old table since it was copied.
    pub fn finish(mut self, new: &State) {
        let new = new.view();
        for entry in new.cpus.drop_caches().flatten() {
            let pending = entry.pending();
            if let Some(slot) = Table(&new.table).slot_for(&pending) {
                entry.follow(pending.slot, slot);
            }
        }
        std::thread::sleep(LAST_PACKETS);
        self.for_each_change(&new.table, |plans, to, copied, latest| {
            let plan = plans.bucket(latest.limit_id);
            let issued = plan.clock.read(clock::now());
            let balance = |empty_at| plan.bucket.balance(empty_at, issued);
            let had = copied.map_or(plan.bucket.capacity as i64, |copied| balance(copied.empty_at));
            let unpaid = (had - balance(latest.empty_at)).max(0) as u64;
            if !to.replace(charged(balance(to.ticket.empty_at()), issued, unpaid)) {
                to.charge(unpaid);
            }
            add(to, latest.counts.since(copied.map(|copied| copied.counts).unwrap_or_default()));
        });
    }

    /// Visits each bucket that has changed since the last pass, with its slot in the new table and
    /// what that slot was given then.
    fn for_each_change(
        &mut self,
        new: &TableSlice,
        visit: impl Fn(&Plans, &Handle<Word>, Option<Contents>, Contents),
    ) {
        let old = Table(&self.old);
        let now = clock::now();
        for (index, then) in (0..).zip(&mut self.copied) {
            let Some((key, latest)) = read(&old, index, &self.plans, &self.secret) else {
                continue;
            };
            if latest == *then {
                continue;
            }
            let found = match key {
                Some(key) => slot_for(&Table(new), &key, &self.plans, now),
                None => Table(new).total(latest.limit_id).map(|total| (total, false)),
            };
            if let Some((to, is_new)) = found {
                let is_same = (then.limit_id, then.address) == (latest.limit_id, latest.address);
                let copied = (is_same && !is_new).then_some(*then);
                let further = latest
                    .collateral_drops
                    .saturating_sub(copied.map_or(0, |copy| copy.collateral_drops));
                let collateral = Table(new).collateral_drops(to.ticket.index()) + further;
                visit(&self.plans, &to, copied, latest);
                new.collateral_drops(to.ticket.index()).inspect(|count| count.set(collateral));
                *then = latest;
            }
        }
    }
}

/// An old slot, with its key unless it is a reserved one. Nothing if no limit of the policy uses it.
fn read(
    old: &Table<impl Groups<Word = Word>>,
    index: u32,
    plans: &Plans,
    secret: &HashSecret,
) -> Option<(Option<Key>, Contents)> {
    let (key, limit_id, handle) = if old.shared_slots().contains(&index) {
        let resident = old.resident(index)?;
        let keying =
            plans.bucket(resident.limit_id).keyings.of(resident.shape.split().0, resident.address);
        let key = keying.key(resident.address, secret);
        (key.limit_id() == resident.limit_id && keying.shape() == resident.shape).then_some(())?;
        (Some(key), resident.limit_id, resident.handle)
    } else {
        let plan = Some(plans.bucket(index as LimitId)).filter(|plan| plan.is_total)?;
        (None, plan.limit_id, old.total(plan.limit_id)?)
    };
    let address = key.map(|key| key.address).unwrap_or_default();
    let empty_at = handle.ticket.empty_at();
    let counts = (&handle).into();
    Some((
        key,
        Contents {
            limit_id,
            address,
            empty_at,
            counts,
            collateral_drops: old.collateral_drops(handle.ticket.index()),
        },
    ))
}

/// The key's slot, and whether it had to be claimed.
fn slot_for<'a>(
    table: &Table<'a, TableSlice>,
    key: &Key,
    plans: &Plans,
    now: u64,
) -> Option<(Handle<'a, Word>, bool)> {
    let plan = plans.bucket(key.limit_id());
    (0..CLAIMS).find_map(|_| match table.find(key)? {
        Lookup::Found(handle) => Some((handle, false)),
        Lookup::Absent(absence) => {
            let victim = table
                .choose_victim(key.hash, 0, FREE, |resident| rank_of(plans, &resident, now))?;
            match table.claim(key, &absence, &victim, plan.bucket.full(plan.clock.read(now))) {
                Claim::Made(ticket) => Some((table.handle(ticket)?, true)),
                Claim::Raced | Claim::Withdrawn => None,
            }
        }
    })
}

fn add(to: &Handle<Word>, Counts { passed, dropped }: Counts) {
    to.passed().add(passed.packets, passed.bytes);
    to.dropped().add(dropped.packets, dropped.bytes);
}
