//! Customers' accounts, and the roster that says whose each is. Both outlast every policy, so a
//! customer keeps its usage for as long as it keeps its name.

use std::path::Path;

use anyhow::{Context, Result};
use aya::EbpfLoader;
use foldhash::{HashMap, HashSet};
use limiter_common::layout::customers::{
    Account, FIRST_NUMBERS, LATER_NUMBERS, account_of, position_of,
};
use serde::{Deserialize, Serialize};

use super::mapped::{Mapped, bytes_if_pinned, repin_bytes};
use crate::{
    counters::{Counts, Usage, UsageByName},
    policy::{Direction, Policy, UNLISTED},
};

const FIRST: (&str, &str) = ("FIRST_ACCOUNTS", "first-accounts");
const LATER: (&str, &str) = ("LATER_ACCOUNTS", "later-accounts");
const ROSTER: &str = "roster";

const EARLIER_USAGE: &str = "earlier-usage";

/// All that usage is read from. Without the first there is none.
pub const USAGE_PINS: [&str; 4] = [ROSTER, FIRST.1, LATER.1, EARLIER_USAGE];

pub fn has_had_customers(dir: &Path) -> Result<bool> {
    Ok(dir.join(ROSTER).try_exists()?)
}

/// What customers had used before the accounts began. Part of the pinned format.
#[derive(Default, Serialize, Deserialize)]
pub struct EarlierUsage {
    /// Of the saved files that it has been taken from. The first is for a file that has to be begun.
    pub file_ids: Vec<u64>,
    pub usage: UsageByName,
}

impl EarlierUsage {
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let bytes = bytes_if_pinned(&dir.join(EARLIER_USAGE))?;
        Ok(bytes.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    pub fn pin(&self, dir: &Path) -> Result<()> {
        repin_bytes(&dir.join(EARLIER_USAGE), &postcard::to_stdvec(self)?)
    }
}

/// Adds to `usage` what the accounts have counted, for customers who have left too.
pub fn with_counts(dir: &Path, mut usage: UsageByName) -> Result<UsageByName> {
    let accounts = Accounts::open(dir)?;
    for (number, name) in (0..).zip(Roster::open(dir)?.0) {
        let counts = |way| accounts.of(number, way).map(Counts::from).unwrap_or_default();
        let counted = Usage { down: counts(Direction::Egress), up: counts(Direction::Ingress) };
        if counted != Usage::default() {
            *usage.0.entry(name).or_default() += counted;
        }
    }
    Ok(usage)
}

pub fn use_pins(loader: &mut EbpfLoader, dir: &Path, highest_number: u32) {
    let later = (highest_number >= FIRST_NUMBERS).then_some((LATER, LATER_NUMBERS));
    for ((name, pin), numbers) in later.into_iter().chain([(FIRST, FIRST_NUMBERS)]) {
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, 2 * numbers);
    }
}

pub struct Accounts {
    first: Option<Mapped<Account>>,
    later: Option<Mapped<Account>>,
}

impl Accounts {
    pub fn open(dir: &Path) -> Result<Self> {
        let open = |(_, pin): (_, &str)| {
            let pin = dir.join(pin);
            pin.try_exists()?.then(|| Mapped::open(&pin)).transpose()
        };
        Ok(Self { first: open(FIRST)?, later: open(LATER)? })
    }

    /// Nothing, if no program has had a use for it yet.
    pub fn of(&self, number: u32, way: Direction) -> Option<&Account> {
        match position_of(account_of(number, !way.is_ingress())) {
            Ok(index) => self.first.as_ref()?.get(index as usize),
            Err(index) => self.later.as_ref()?.get(index as usize),
        }
    }

    fn clear(&self, number: u32) {
        for account in Direction::WAYS.into_iter().filter_map(|way| self.of(number, way)) {
            account.bucket(false).set(0);
            account.bucket(true).set(0);
            account.passed.clear();
            account.dropped.clear();
        }
    }
}

/// Names, each at its number.
#[derive(Default)]
pub struct Roster(Vec<String>);

impl Roster {
    pub fn open(dir: &Path) -> Result<Self> {
        let Some(bytes) = bytes_if_pinned(&dir.join(ROSTER))? else { return Ok(Self::default()) };
        postcard::from_bytes(&bytes).map(Self).context("cannot read the names of customers")
    }

    /// The number of each of the policy's customers, and then that of the unlisted if they have one yet.
    pub fn numbers(&self, policy: &Policy) -> Result<Vec<u32>> {
        let numbers: HashMap<_, _> = self.0.iter().map(String::as_str).zip(0..).collect();
        let each = policy.each_customer().map(|customer| numbers.get(customer.name).copied());
        let unlisted = numbers.get(UNLISTED).filter(|_| policy.customers.is_some());
        each.chain(unlisted.copied().map(Some))
            .collect::<Option<_>>()
            .context("the customers have changed meanwhile")
    }

    /// Gives a number to each customer that has none. Only when they run out does one that is in
    /// neither policy lose its own.
    pub fn enrol(dir: &Path, policy: &Policy, in_force: &Policy) -> Result<Self> {
        if policy.customers.is_none() && in_force.customers.is_none() {
            return Ok(Self::default());
        }
        let mut roster = Self::open(dir)?;
        let known: HashSet<_> = roster.0.iter().map(String::as_str).collect();
        // The policy in force may be an earlier release's, and is loaded again after a trial.
        let names = || policy.account_names().chain(policy.customers.is_none().then_some(UNLISTED));
        let mut new: Vec<_> = names().filter(|name| !known.contains(name)).collect();
        if new.is_empty() {
            return Ok(roster);
        }
        let room = (FIRST_NUMBERS + LATER_NUMBERS) as usize - roster.0.len();
        let mut without_room = new.split_off(room.min(new.len())).into_iter().peekable();
        roster.0.extend(new.into_iter().map(String::from));
        if without_room.peek().is_some() {
            let kept: HashSet<_> = names().chain(in_force.account_names()).collect();
            let departed =
                (0..).zip(&mut roster.0).filter(|(_, name)| !kept.contains(name.as_str()));
            let accounts = Accounts::open(dir)?;
            for ((number, name), successor) in departed.zip(without_room) {
                accounts.clear(number);
                *name = successor.into();
            }
        }
        repin_bytes(&dir.join(ROSTER), &postcard::to_stdvec(&roster.0)?)?;
        Ok(roster)
    }
}
