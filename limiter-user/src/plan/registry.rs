//! Ties a policy's limits to their buckets and counters, and carries them across changes.
//! Part of the pinned format.

use limiter_common::{
    layout::{
        cpu::NO_RULE_ROW,
        meter::{Clock, Line},
        slot::LIMIT_PLACES,
    },
    table::{Table, TableSlice},
};
use serde::{Deserialize, Serialize};

use super::{Layer, Purpose, RuleId, RuleKind, layered_rules};
use crate::{
    counters::Counts,
    policy::{Direction, Per, Policy, Unit},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registry {
    #[serde(rename = "last_owner")]
    last_limit_id: u16,
    /// How many changes have removed a rule.
    pub removals: u32,
    /// Limiter's own rules, then the policy's.
    pub rules: Vec<RuleRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleRecord {
    #[serde(rename = "name")]
    pub id: RuleId,
    pub row: u8,
    /// What the row had counted, for an earlier rule, when this one got it.
    pub baseline: Counts,
    /// The same, of what rules in a dry run would have done.
    #[serde(default, skip_serializing_if = "Counts::is_zero")]
    pub dry_baseline: Counts,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dry: bool,
    #[serde(rename = "accounts")]
    pub buckets: Vec<BucketRecord>,
    #[serde(skip)]
    pub is_new: bool,
}

/// One bucket's identity in the table, its fixed-point scale and its clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketRecord {
    #[serde(rename = "owner")]
    pub limit_id: u16,
    per: Per,
    pub counts_only: bool,
    is_outer: bool,
    /// It is of a limit at the top of the policy, and every rule has a copy of this record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_overall: bool,
    unit: Unit,
    /// Units in a token or a byte.
    pub scale: u64,
    /// In units.
    pub capacity: u64,
    #[serde(with = "clock_numbers")]
    pub clock: Clock,
    /// The slope that the clock takes on when the policy starts.
    #[serde(skip)]
    pub(super) next_line: Line,
    #[serde(skip)]
    pub is_new: bool,
}

impl Registry {
    /// The registry of `policy`, in which whatever continues from this one keeps its state.
    pub fn successor(&self, policy: &Policy) -> Self {
        let mut next = Self { rules: Vec::new(), ..*self };
        let rules = layered_rules(policy);
        let overall = Direction::WAYS.map(|direction| {
            let id = RuleId { direction, kind: RuleKind::Unmatched };
            let mut layers: Vec<_> =
                rules.iter().filter(|rule| rule.id == id).flat_map(|rule| &rule.layers).collect();
            layers.retain(|layer| layer.overall.is_some());
            layers.sort_by_key(|layer| layer.overall);
            self.records_for(&id, &layers, true, &mut next.last_limit_id)
        });
        for rule in rules {
            let earlier = self.rule(&rule.id);
            let row = earlier.map_or_else(|| self.free_row(&next, &rule.id), |entry| entry.row);
            let own: Vec<_> = rule.layers.iter().filter(|layer| layer.overall.is_none()).collect();
            let mut own =
                self.records_for(&rule.id, &own, false, &mut next.last_limit_id).into_iter();
            let overall = &overall[usize::from(!rule.id.direction.is_ingress())];
            let records = rule.layers.iter().filter_map(|layer| match layer.overall {
                Some(position) => overall.get(position).cloned(),
                None => own.next(),
            });
            let records = records.collect();
            let baseline = earlier.map(|entry| entry.baseline).unwrap_or_default();
            next.rules.push(RuleRecord {
                id: rule.id,
                row,
                baseline,
                dry_baseline: earlier.map(|entry| entry.dry_baseline).unwrap_or_default(),
                is_dry: rule.is_dry,
                buckets: records,
                is_new: earlier.is_none(),
            });
        }
        next.removals += u32::from(
            self.rules.iter().any(|entry| next.rules.iter().all(|kept| kept.row != entry.row)),
        );
        next
    }

    /// The records of a rule's own layers, or of those at the top, each continued if it can be.
    fn records_for(
        &self,
        id: &RuleId,
        layers: &[&Layer],
        is_overall: bool,
        last_limit_id: &mut u16,
    ) -> Vec<BucketRecord> {
        let earlier = self.rule(id).into_iter().flat_map(|entry| &entry.buckets);
        let inherited =
            inherit(earlier.filter(|record| record.is_overall == is_overall).collect(), layers);
        let mut records: Vec<BucketRecord> = Vec::new();
        for (layer, record) in layers.iter().zip(inherited) {
            // The two buckets of a meter are compared, so they need one scale.
            let scale = records
                .last()
                .filter(|_| layer.purpose == Purpose::Outer)
                .map(|committed| committed.scale);
            let record = record.filter(|record| scale.is_none_or(|scale| scale == record.scale));
            records.push(record.unwrap_or_else(|| {
                BucketRecord::opened(self.free_limit_id(last_limit_id), scale, layer)
            }));
        }
        records
    }

    /// This registry, with its clocks carrying on from where those of a policy on trial will be.
    pub fn resuming_after(&self, trial: &Self) -> Self {
        let mut resumed = Self { rules: self.rules.clone(), ..*trial };
        resumed.removals += 1;
        for record in resumed.rules.iter_mut().flat_map(|rule| &mut rule.buckets) {
            if let Some(on_trial) = trial.buckets().find(|other| other.limit_id == record.limit_id)
            {
                record.clock = on_trial.clock;
            }
        }
        resumed
    }

    pub fn rule(&self, id: &RuleId) -> Option<&RuleRecord> {
        self.rules.iter().find(|entry| entry.id == *id)
    }

    /// Fixes the moment from which new rates apply.
    pub fn start(&mut self, switch_at: u64) {
        for record in self.rules.iter_mut().flat_map(|rule| &mut rule.buckets) {
            if record.changes_rate() {
                record.clock = record.clock.switching(switch_at, record.next_line);
            }
        }
    }

    /// A bucket for all sources has a reserved slot, which no packet claims and so none fills.
    /// Each new one is filled here.
    pub fn fill_new_buckets(&self, table: TableSlice, now: u64) {
        for record in self.buckets().filter(|record| record.is_new) {
            let full = record.clock.read(now).wrapping_sub(record.capacity);
            Table(&table).total(record.limit_id).map(|total| total.replace(full));
        }
    }

    /// When the last change of rate takes effect.
    pub fn settled_at(&self) -> u64 {
        self.buckets().map(|record| record.clock.switch_at).max().unwrap_or(0)
    }

    pub fn buckets(&self) -> impl Iterator<Item = &BucketRecord> {
        self.rules.iter().flat_map(|rule| &rule.buckets)
    }

    fn free_row(&self, next: &Self, id: &RuleId) -> u8 {
        if id.is_builtin() && id.direction.is_ingress() {
            return NO_RULE_ROW;
        }
        if let Some(control) =
            next.rule(&RuleId { direction: id.direction, kind: RuleKind::Control })
            && id.is_builtin()
        {
            return control.row;
        }
        let is_free =
            |row: &u8| self.rules.iter().chain(&next.rules).all(|entry| entry.row != *row);
        (0..=u8::MAX).find(is_free).expect("two policies have fewer rules than there are rows")
    }

    /// Numbers are not reused for a long time, so the slots of a removed limit match nothing.
    fn free_limit_id(&self, last: &mut u16) -> u16 {
        let place = |limit_id: u16| usize::from(limit_id) % LIMIT_PLACES;
        loop {
            *last = last.wrapping_add(1);
            if *last != 0 && self.buckets().all(|record| place(record.limit_id) != place(*last)) {
                return *last;
            }
        }
    }
}

/// Gives each layer the earlier record most like it, so that reordering limits keeps their buckets.
/// The same unit and rate are preferred, then the same unit, then any record of the same kind.
fn inherit(mut unclaimed: Vec<&BucketRecord>, layers: &[&Layer]) -> Vec<Option<BucketRecord>> {
    let likenesses: [fn(&BucketRecord, &BucketRecord) -> bool; 3] = [
        |was, now| was.unit == now.unit && !now.changes_rate(),
        |was, now| was.unit == now.unit,
        |_, _| true,
    ];
    let mut records = vec![None; layers.len()];
    for is_like in likenesses {
        for (record, layer) in records.iter_mut().zip(layers).filter(|(record, _)| record.is_none())
        {
            let kind = (
                layer.limit.per,
                layer.purpose == Purpose::CountOnly,
                layer.purpose == Purpose::Outer,
            );
            let fits = |was: &&BucketRecord| {
                (was.per, was.counts_only, was.is_outer) == kind
                    && is_like(was, &was.continued(layer))
            };
            *record =
                unclaimed.iter().position(fits).map(|at| unclaimed.remove(at).continued(layer));
        }
    }
    records
}

impl BucketRecord {
    fn opened(limit_id: u16, scale: Option<u64>, layer: &Layer) -> Self {
        let scale = scale.unwrap_or(match layer.quota.rate.unit {
            Unit::Tokens => 1_000_000,
            Unit::Bytes => 100,
        });
        let record = Self::new(limit_id, scale, Clock::default(), layer);
        Self { clock: Clock::steady(record.next_line), is_new: true, ..record }
    }

    fn continued(&self, layer: &Layer) -> Self {
        let quota = &layer.quota;
        // A new unit gets the scale that keeps each bucket as full as it was.
        let keeping_fullness = self.capacity.div_ceil(quota.capacity);
        let scale = match quota.rate.unit {
            unit if unit == self.unit => self.scale,
            Unit::Tokens => keeping_fullness.clamp(1000, 1_000_000),
            Unit::Bytes => keeping_fullness.clamp(1, 1000),
        };
        Self::new(self.limit_id, scale, self.clock, layer)
    }

    fn new(
        limit_id: u16,
        scale: u64,
        clock: Clock,
        Layer { limit, quota, purpose, overall, .. }: &Layer,
    ) -> Self {
        let (amount, nanoseconds) = quota.rate.as_fraction();
        let next_line = Line::issuing(u128::from(amount) * u128::from(scale), nanoseconds);
        Self {
            limit_id,
            per: limit.per,
            counts_only: *purpose == Purpose::CountOnly,
            is_outer: *purpose == Purpose::Outer,
            is_overall: overall.is_some(),
            is_new: false,
            unit: quota.rate.unit,
            scale,
            capacity: quota.capacity * scale,
            clock,
            next_line,
        }
    }

    fn changes_rate(&self) -> bool {
        Line { offset: 0, ..self.clock.after } != self.next_line
    }
}

mod clock_numbers {
    use limiter_common::layout::meter::Clock;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(clock: &Clock, serializer: S) -> Result<S::Ok, S::Error> {
        bytemuck::cast::<_, [u64; 7]>(*clock).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Clock, D::Error> {
        <[u64; 7]>::deserialize(deserializer).map(bytemuck::cast)
    }
}
