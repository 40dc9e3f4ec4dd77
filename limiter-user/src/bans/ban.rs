//! One owner's ban of one prefix, or its unban.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    covers::Covers,
    label::{BanReason, OwnerName},
    time::{Date, Uptime},
};
use crate::policy::Prefix;

/// Two copies of one ban end within this of each other.
const SAME_END: Duration = Duration::from_secs(5);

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

/// How a ban came to this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From a command, or from before a restart.
    Local,
    Cluster,
    /// The program imposed it, and forgets it when newer ones need the room.
    Program,
    /// The same under a policy on trial, with which it ends unless that is confirmed.
    Trial,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ban {
    pub prefix: Prefix,
    pub owner: BanOwner,
    pub covers: Covers,
    /// The only TTL that it is for. Only the program holds such a ban, and it is not passed on.
    pub ttl: Option<u8>,
    /// For an automatic ban, the name of its rule.
    pub reason: Option<BanReason>,
    /// Orders one owner's bans and unbans of a prefix, on every node.
    pub made: Date,
    pub end: Uptime,
    /// An unban. It is kept until its end, so that no copy of the ban can bring that back.
    pub is_lifted: bool,
    pub origin: Origin,
}

impl Ban {
    pub fn new(prefix: Prefix, owner: BanOwner, made: Date, end: Uptime) -> Self {
        Self {
            prefix,
            owner,
            covers: Covers::Everything,
            ttl: None,
            reason: None,
            made,
            end,
            is_lifted: false,
            origin: Origin::Local,
        }
    }

    pub fn lifted(&self, on: Date) -> Self {
        Self {
            is_lifted: true,
            covers: self.covers.clone(),
            ..Self::new(self.prefix, self.owner.clone(), on, self.end)
        }
    }

    /// What it has in common with those that it can replace.
    pub fn subject(&self) -> (Prefix, &BanOwner, &Covers) {
        (self.prefix, &self.owner, &self.covers)
    }

    /// Whether the disk and the cluster get a copy. They could not end a trial's bans with it, and
    /// a TTL means nothing on another path.
    pub fn is_passed_on(&self) -> bool {
        self.origin != Origin::Trial && self.ttl.is_none()
    }

    pub fn holds_at(&self, now: Uptime) -> bool {
        !self.is_lifted && self.end > now
    }

    pub fn is_automatic(&self) -> bool {
        self.owner == BanOwner::Automatic
    }

    pub fn is_of_the_program(&self) -> bool {
        matches!(self.origin, Origin::Program | Origin::Trial)
    }

    /// Of two with one subject, the higher stands. An unban wins a tie.
    pub fn rank(&self) -> (Date, bool) {
        (self.made, self.is_lifted)
    }

    pub fn supersedes(&self, other: &Self) -> bool {
        self.rank() > other.rank() || (self.rank() == other.rank() && self.outlasts(other))
    }

    /// By more than two copies of one ban can differ.
    pub fn outlasts(&self, other: &Self) -> bool {
        self.end > other.end.after(Some(SAME_END))
    }
}
