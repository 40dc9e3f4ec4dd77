//! What a program is told of bans.

use std::collections::BTreeSet;

use bytemuck::Zeroable;
use limiter_common::layout::{
    ban_filter::IPV4_LENGTH_OF_A_WORD,
    bans::BanScope,
    key::{Family, Shape},
    plan::BanSettings,
};
use serde::{Deserialize, Serialize};

use crate::{digest::digest, policy::Policy};

/// That of a ban for this rule alone.
pub fn scope_of_rule(name: &str) -> BanScope {
    BanScope::of_rule(digest(&name))
}

/// What a program has to know of bans. Part of the pinned format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BanTerms {
    /// The prefix lengths of the automatic bans that it looks for.
    #[serde(with = "as_bytes")]
    pub shapes: BTreeSet<Shape>,
    /// Its own generation, if it is on trial. The bans that it imposes carry that number.
    pub trial: Option<u32>,
    /// The trial that it follows, whose bans ended with it.
    pub failed_trial: Option<u32>,
}

impl BanTerms {
    /// The prefix lengths of the bans that a policy imposes.
    pub fn shapes_of(policy: &Policy) -> impl Iterator<Item = Shape> {
        let lengths = [(Family::Ipv4, policy.ipv4_prefix), (Family::Ipv6, policy.ipv6_prefix)];
        let shapes = lengths.map(|(family, length)| Shape::new(family, length));
        policy.bans_automatically().then_some(shapes).into_iter().flatten()
    }

    /// Whether a program with these terms can do the work of one with the others. It may look for
    /// bans that nobody has any longer.
    pub fn covers(&self, others: &Self) -> bool {
        self.shapes.is_superset(&others.shapes)
            && self.trial == others.trial
            && others.failed_trial.is_none_or(|trial| self.failed_trial == Some(trial))
    }

    pub(super) fn settings(&self) -> BanSettings {
        let mut settings = BanSettings {
            shape_count: self.shapes.len() as u32,
            ipv4_shape_count: self.shapes.range(..Shape::new(Family::Ipv6, 0)).count() as u32,
            trusts_filter: self
                .shapes
                .range(..Shape::new(Family::Ipv4, IPV4_LENGTH_OF_A_WORD))
                .count()
                == 0,
            trial: self.trial.unwrap_or(0),
            failed_trial: self.failed_trial.unwrap_or(0),
            ..BanSettings::zeroed()
        };
        settings
            .shapes
            .iter_mut()
            .zip(&self.shapes)
            .for_each(|(place, shape)| *place = (*shape).into());
        settings
    }
}

mod as_bytes {
    use serde::{Deserializer, Serializer};

    use super::{BTreeSet, Deserialize, Shape};

    pub fn serialize<S: Serializer>(shapes: &BTreeSet<Shape>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(shapes.iter().map(|shape| shape.0))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<BTreeSet<Shape>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(Shape).collect())
    }
}
