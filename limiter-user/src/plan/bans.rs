//! What a program is told of bans.

use std::collections::BTreeSet;

use bytemuck::Zeroable;
use limiter_common::layout::{
    ban_filter::IPV4_LENGTH_OF_A_WORD,
    key::{Family, Shape},
    plan::BanSettings,
};
use serde::{Deserialize, Serialize};

use crate::policy::Policy;

/// The kinds of ban that a program looks for. Part of the pinned format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BanKinds {
    pub automatic: bool,
}

/// What a program has to know of bans.
#[derive(Clone, Default)]
pub struct BanTerms {
    /// The prefix lengths of the automatic bans that it looks for.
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
