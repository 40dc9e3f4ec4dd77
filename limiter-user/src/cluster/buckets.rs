//! A node's own buckets, as the cluster reads and charges them.
//!
//! It never claims a slot: a process that was killed while it held one would stall the kernel.

use limiter_common::{
    layout::{
        busy_slots::SIGHTINGS,
        key::Key,
        plan::{BucketPlan, LIMIT_PLACES},
    },
    meter::bucket::charged,
    table::{Slot, WAYS},
};

use super::batch::{Id, digest};
use crate::{
    plan::{View, bucket_plans, layered_rules},
    policy::Scope,
};

/// Amounts are in tokens or bytes, and count an overdraft as part of the balance.
pub struct SharedLimit {
    pub id: Id,
    pub rate: f64,
    pub capacity: f64,
    cost: u64,
    scale: f64,
    plan: BucketPlan,
}

/// Where one bucket is, for as long as its source keeps the slot.
#[derive(Clone, Copy)]
pub struct Place {
    pub limit: usize,
    slot: u32,
    key: Key,
}

pub struct Buckets {
    pub limits: Vec<SharedLimit>,
    /// How far each CPU's busy_slots have been read.
    read: Vec<u64>,
}

impl Buckets {
    pub fn new(view: View) -> Self {
        let mut limits = Vec::new();
        for (rule, entry) in layered_rules(view.policy).iter().zip(&view.registry.rules) {
            let layers = rule.layers.iter().zip(&entry.buckets).zip(bucket_plans(
                rule,
                entry,
                view.environment,
            ));
            let shared = layers.filter(|((layer, _), _)| layer.limit.scope() == Scope::Cluster);
            for (position, ((layer, record), plan)) in shared.enumerate() {
                let (limit, rate, scale) = (&layer.limit, &layer.quota.rate, record.scale as f64);
                limits.push(SharedLimit {
                    id: digest(&(&rule.id, position as u64, limit.per, rate.unit)),
                    rate: rate.per_second(),
                    capacity: (plan.bucket.capacity + plan.overdraft) as f64 / scale,
                    cost: limit.cost(),
                    scale,
                    plan,
                });
            }
        }
        Self { limits, read: view.busy_slots.iter().map(|ring| ring.written.get()).collect() }
    }

    /// The buckets that the data path has pointed to since the last call.
    pub fn reported(&mut self, view: View) -> Vec<(Id, Place)> {
        let mut slots = Vec::new();
        for (ring, read) in view.busy_slots.iter().zip(&mut self.read) {
            let written = ring.written.get();
            let oldest =
                std::mem::replace(read, written).max(written.saturating_sub(SIGHTINGS as u64));
            slots.extend((oldest..written).map(|position| ring.at(position).get() as u32));
        }
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().filter_map(|slot| self.identify(view, slot)).collect()
    }

    fn identify(&self, view: View, index: u32) -> Option<(Id, Place)> {
        let slot = slot_at(view, index)?;
        let header = slot.header();
        let is_its_limit = |limit: &SharedLimit| match limit.plan.is_total {
            0 => limit.plan.limit_id == header.limit_id(),
            _ => usize::from(limit.plan.limit_id) % LIMIT_PLACES == index as usize,
        };
        let limit = self.limits.iter().position(is_its_limit)?;
        let SharedLimit { id, plan, .. } = &self.limits[limit];
        let key = plan
            .keyings
            .of(header.shape().split().0 as u32)
            .key(slot.address(), &view.environment.secret);
        Some((
            digest(&(id, header.shape().0, u128::from(key.address))),
            Place { limit, slot: index, key },
        ))
    }

    /// What the bucket has been charged on this node. Nothing, once its source has been evicted.
    pub fn consumed(&self, view: View, place: &Place) -> Option<u64> {
        let limit = &self.limits[place.limit];
        Some(limit.plan.usage(self.slot(view, place)?, 0, 0).0.get() * limit.cost)
    }

    pub fn debt(&self, view: View, place: &Place, now: u64) -> Option<f64> {
        let SharedLimit { plan, scale, .. } = &self.limits[place.limit];
        let balance = plan.bucket.balance(self.slot(view, place)?.word.get(), plan.clock.read(now));
        Some((plan.bucket.capacity as i64 - balance) as f64 / scale)
    }

    /// Takes away whatever the bucket holds above `most`.
    pub fn lower(&self, view: View, place: &Place, most: f64, now: u64) -> Option<()> {
        let SharedLimit { plan, scale, .. } = &self.limits[place.limit];
        let (most, issued) = ((most * scale) as i64 - plan.overdraft as i64, plan.clock.read(now));
        let word = &slot_at(view, place.slot)?.word;
        loop {
            // As in the data path, the word is read before the slot's key is checked.
            let seen = word.get();
            self.slot(view, place)?;
            if plan.bucket.balance(seen, issued) <= most
                || word.replace(seen, charged(most, issued, 0))
            {
                return Some(());
            }
        }
    }

    fn slot<'a>(&self, view: View<'a>, place: &Place) -> Option<&'a Slot> {
        slot_at(view, place.slot)
            .filter(|slot| self.limits[place.limit].plan.is_total != 0 || slot.holds(&place.key))
    }
}

fn slot_at(view: View<'_>, index: u32) -> Option<&Slot> {
    Some(&view.table.get(index as usize / WAYS)?.0[index as usize % WAYS])
}
