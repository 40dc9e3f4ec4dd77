//! A node's own buckets, as the cluster reads and charges them.

use limiter_common::{
    layout::{busy_slots::RING_LENGTH, key::Key, plan::BucketPlan, slot::LIMIT_PLACES, word::Word},
    meter::bucket::charged,
    table::{Handle, Table, TableSlice},
};

use super::batch::Id;
use crate::{
    digest::digest,
    plan::{Layer, RuleKind, View, bucket_plans, layered_rules},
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

/// One bucket of one limit.
#[derive(Clone, Copy)]
pub struct Place {
    pub limit: usize,
    /// Nothing for a bucket that all sources share.
    key: Option<Key>,
}

pub struct Buckets {
    pub limits: Vec<SharedLimit>,
    /// How far each CPU's busy slots have been read.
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
            // Every rule has the limits at the top, and one of them stands for all.
            let is_own =
                |layer: &Layer| layer.overall.is_none() || rule.id.kind == RuleKind::Unmatched;
            let shared = layers
                .filter(|((layer, _), _)| layer.limit.scope() == Scope::Cluster && is_own(layer));
            for (position, ((layer, record), plan)) in shared.enumerate() {
                let limit = &layer.limit;
                let rate = &layer.quota.rate;
                let scale = record.scale as f64;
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
                std::mem::replace(read, written).max(written.saturating_sub(RING_LENGTH as u64));
            slots.extend((oldest..written).map(|position| ring.at(position).get() as u32));
        }
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().filter_map(|slot| self.identify(view, slot)).collect()
    }

    fn identify(&self, view: View, index: u32) -> Option<(Id, Place)> {
        let resident = Table(&view.table).resident(index);
        let is_its_limit = |SharedLimit { plan, .. }: &SharedLimit| match &resident {
            Some(resident) => plan.limit_id == resident.limit_id,
            None => plan.is_total && usize::from(plan.limit_id) % LIMIT_PLACES == index as usize,
        };
        let limit = self.limits.iter().position(is_its_limit)?;
        let SharedLimit { id, plan, .. } = &self.limits[limit];
        let (shape, address) =
            resident.as_ref().map(|source| (source.shape.0, source.address)).unwrap_or_default();
        let key = resident.map(|source| {
            plan.keyings.of(source.shape.split().0, address).key(address, &view.environment.secret)
        });
        let address = key.map_or(address, |key| key.address);
        Some((digest(&(id, shape, u128::from(address))), Place { limit, key }))
    }

    /// What the bucket has been charged on this node. Nothing, once its source has been evicted.
    pub fn consumed(&self, view: View, place: &Place) -> Option<u64> {
        let limit = &self.limits[place.limit];
        let handle = self.read(&view.table, place)?;
        Some(limit.plan.usage(handle.passed(), 0, 0).0.get() * limit.cost)
    }

    pub fn debt(&self, view: View, place: &Place, now: u64) -> Option<f64> {
        let SharedLimit { plan, scale, .. } = &self.limits[place.limit];
        let empty_at = self.read(&view.table, place)?.ticket.empty_at();
        let balance = plan.bucket.balance(empty_at, plan.clock.read(now));
        Some((plan.bucket.capacity as i64 - balance) as f64 / scale)
    }

    /// Takes away whatever the bucket holds above `most`.
    pub fn lower(&self, view: View, place: &Place, most: f64, now: u64) -> Option<()> {
        let SharedLimit { plan, scale, .. } = &self.limits[place.limit];
        let most = (most * scale) as i64 - plan.overdraft as i64;
        let issued = plan.clock.read(now);
        loop {
            let handle = self.read(&view.table, place)?;
            if plan.bucket.balance(handle.ticket.empty_at(), issued) <= most
                || handle.replace(charged(most, issued, 0))
            {
                return Some(());
            }
        }
    }

    fn read<'a>(&self, table: &'a TableSlice, place: &Place) -> Option<Handle<'a, Word>> {
        match &place.key {
            Some(key) => Table(table).read(key),
            None => Table(table).total(self.limits[place.limit].plan.limit_id),
        }
    }
}
