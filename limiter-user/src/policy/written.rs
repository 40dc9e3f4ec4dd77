//! A limit as a file or the flags give it. Nothing is checked, and what was left out stays out.

use serde::{Deserialize, Serialize};
use serde_with::{serde_as, skip_serializing_none};

use super::{
    Action, Capacity, Conformance, MeterKind, Per, Period, Rate, Scope, Share, syntax::Text,
};

/// The keys of a `[[rule.limit]]`. Manifests use them too, so read `stored` before changing one.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    #[serde(default)]
    pub per: Per,
    #[serde_as(as = "Text")]
    pub rate: Rate,
    #[serde_as(as = "Option<Text>")]
    pub capacity: Option<Capacity>,
    pub cost: Option<u64>,
    pub meter: Option<MeterKind>,
    pub conformance: Option<Conformance>,
    #[serde_as(as = "Option<Text>")]
    pub excess_capacity: Option<Capacity>,
    #[serde_as(as = "Option<Text>")]
    pub peak_rate: Option<Rate>,
    #[serde_as(as = "Option<Text>")]
    pub peak_capacity: Option<Capacity>,
    pub green: Option<Action>,
    pub yellow: Option<Action>,
    /// For what exceeds the limit, or is red.
    #[serde(alias = "red")]
    pub action: Option<Action>,
    #[serde_as(as = "Option<Text>")]
    pub max_delay: Option<Period>,
    pub scope: Option<Scope>,
    pub share: Option<Share>,
}

impl Limit {
    pub fn new(rate: Rate, per: Per) -> Self {
        Self {
            per,
            rate,
            capacity: None,
            cost: None,
            meter: None,
            conformance: None,
            excess_capacity: None,
            peak_rate: None,
            peak_capacity: None,
            green: None,
            yellow: None,
            action: None,
            max_delay: None,
            scope: None,
            share: None,
        }
    }

    pub fn meter(&self) -> MeterKind {
        self.meter.unwrap_or_default()
    }

    /// Clears each setting that the meter has no use for, and gives their keys.
    pub fn shed_unused(&mut self) -> Vec<&'static str> {
        fn shed<T>(setting: &mut Option<T>, is_used: bool) -> bool {
            setting.take_if(|_| !is_used).is_some()
        }
        let meter = self.meter();
        let settings = [
            ("capacity", shed(&mut self.capacity, meter != MeterKind::SlidingWindow)),
            ("cost", shed(&mut self.cost, meter != MeterKind::SlidingWindow)),
            ("conformance", shed(&mut self.conformance, meter == MeterKind::TokenBucket)),
            ("excess_capacity", shed(&mut self.excess_capacity, meter == MeterKind::Srtcm)),
            ("peak_rate", shed(&mut self.peak_rate, meter == MeterKind::Trtcm)),
            ("peak_capacity", shed(&mut self.peak_capacity, meter == MeterKind::Trtcm)),
            ("green", shed(&mut self.green, meter.has_three_colours())),
            ("yellow", shed(&mut self.yellow, meter.has_three_colours())),
        ];
        settings.into_iter().filter_map(|(key, was_shed)| was_shed.then_some(key)).collect()
    }
}
