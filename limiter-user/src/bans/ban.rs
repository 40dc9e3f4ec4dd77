//! One owner's ban of one prefix.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use limiter_common::layout::bans::FOREVER;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{policy::Prefix, problem::Problem};

pub(super) const NAME_BYTES: usize = 64;
pub(super) const REASON_BYTES: usize = 256;

pub type OwnerName = Label<NAME_BYTES>;
pub type BanReason = Label<REASON_BYTES>;

/// One line of up to `N` bytes, which is safe on a terminal.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Label<const N: usize>(Arc<str>);

impl<const N: usize> Label<N> {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<const N: usize> FromStr for Label<N> {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let cause = match text.len() {
            0 => "the text is empty",
            length if length > N => "the text is too long",
            _ if text.contains(upsets_a_line) => "the text holds a control character",
            _ => return Ok(Self(text.into())),
        };
        Err(Problem::new(cause, format!("write one line of 1 to {N} bytes")))
    }
}

/// Control characters, and Unicode's line separators and overrides of the direction of writing.
fn upsets_a_line(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl<const N: usize> fmt::Display for Label<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Part of the formats of the file of bans and of Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BanOwner {
    /// Whoever gives no name.
    #[default]
    Anonymous,
    /// The rules of a policy.
    Automatic,
    Named(OwnerName),
}

impl BanOwner {
    pub fn name(&self) -> Option<&OwnerName> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActiveBan {
    pub prefix: Prefix,
    /// Zero for a ban that has been lifted.
    pub until: u64,
    /// When it was made, in microseconds. Zero for one of the program's, or of an earlier release.
    pub date: u64,
    pub owner: BanOwner,
    /// For an automatic ban, the name of its rule.
    pub reason: Option<BanReason>,
    pub is_from_cluster: bool,
    /// The program imposed it, and forgets it when newer ones need the room.
    pub is_evictable: bool,
    /// A policy on trial imposed it, so it ends with that policy unless that is confirmed.
    pub is_on_trial: bool,
}

impl ActiveBan {
    pub fn new(prefix: Prefix, owner: BanOwner, until: u64) -> Self {
        let (date, reason, is_from_cluster, is_evictable, is_on_trial) = Default::default();
        Self { prefix, until, date, owner, reason, is_from_cluster, is_evictable, is_on_trial }
    }

    /// The end of a ban that starts now.
    pub fn end_of(duration: Option<Duration>, now: u64) -> u64 {
        duration.map_or(FOREVER, |duration| now + duration.as_nanos() as u64)
    }

    pub fn lifted(&self) -> Self {
        Self::new(self.prefix, self.owner.clone(), 0)
    }

    pub fn is_automatic(&self) -> bool {
        self.owner == BanOwner::Automatic
    }

    /// `None` for a ban with no end.
    pub fn time_left(&self, now: u64) -> Option<Duration> {
        (self.until != FOREVER).then(|| Duration::from_nanos(self.until.saturating_sub(now)))
    }
}
