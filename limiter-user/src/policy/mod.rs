//! What the operator asked for, validated.

mod limit;
mod prefix;
mod quantity;
mod rate;

pub use limit::Limit;
pub use prefix::Prefix;
pub use quantity::{Capacity, Unit};
pub use rate::Rate;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;

/// The name of the one rule that the flags of `attach` stand for.
pub const DEFAULT_RULE: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Addresses that share this many leading bits are one source.
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
    pub dry_run: bool,
    pub allow: Vec<Prefix>,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            ipv4_prefix: 32,
            ipv6_prefix: 64,
            dry_run: false,
            allow: Vec::new(),
            rules: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    #[serde(default, rename = "limit")]
    pub limits: Vec<Limit>,
}

impl Policy {
    pub fn validate(&self) -> Result<(), Problem> {
        self.rules.iter().flat_map(|rule| &rule.limits).try_for_each(Limit::validate)
    }
}
