//! Which of a source's packets a ban drops.

use limiter_common::layout::bans::BanScope;
use serde::{Deserialize, Serialize};

use super::label::RuleName;
use crate::plan::scope_of_rule;

/// From the widest to the narrowest. Part of the formats of the file of bans and of Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Covers {
    #[default]
    Everything,
    /// All but replies to this side and the link's upkeep.
    All,
    /// Of that, what this rule decides.
    Rule(RuleName),
}

impl Covers {
    pub fn is_everything(&self) -> bool {
        *self == Self::Everything
    }

    pub fn rule(&self) -> Option<&RuleName> {
        if let Self::Rule(name) = self { Some(name) } else { None }
    }

    pub fn includes(&self, other: &Self) -> bool {
        self == other || (self.rule().is_none() && self < other)
    }

    pub fn scope(&self) -> BanScope {
        match self {
            Self::Everything => BanScope::EVERYTHING,
            Self::All => BanScope::ALL_RULES,
            Self::Rule(name) => scope_of_rule(name.as_str()),
        }
    }
}
