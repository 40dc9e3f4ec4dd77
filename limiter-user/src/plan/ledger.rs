//! Ties a policy's limits to their buckets and counters, and carries them across changes.
//! Part of the pinned format.

use limiter_common::{
    clock::{Clock, Line},
    cpu::NO_RULE_ROW,
    plan::OWNER_PLACES,
};
use serde::{Deserialize, Serialize};

use crate::policy::{Limit, Policy, Rule, Unit};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    last_owner: u16,
    /// The control traffic's rule, then the policy's.
    pub rules: Vec<RuleEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleEntry {
    pub name: String,
    pub row: u8,
    pub accounts: Vec<Account>,
}

/// One limit's identity in the table, its fixed-point scale and its clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub owner: u16,
    unit: Unit,
    /// Units in a token or a byte.
    pub scale: u64,
    /// In units.
    pub capacity: u64,
    #[serde(with = "clock_words")]
    pub clock: Clock,
    /// The slope that the clock takes on when the policy starts.
    #[serde(skip)]
    next_line: Line,
}

/// The budget of each neighbour for ARP, PPP control and neighbour discovery.
pub fn control_rule() -> Rule {
    let rate = "1000pps".parse().expect("a valid rate");
    Rule { name: String::new(), limits: vec![Limit::new(rate)] }
}

impl Ledger {
    /// The ledger of `policy`, in which whatever continues from this one keeps its state.
    pub fn successor(&self, policy: &Policy) -> Self {
        let mut next = Self { last_owner: self.last_owner, rules: Vec::new() };
        for rule in [control_rule()].iter().chain(&policy.rules) {
            let earlier = self.rules.iter().find(|entry| entry.name == rule.name);
            let row = earlier.map_or_else(|| self.free_row(&next, rule), |entry| entry.row);
            let mut heirs = earlier.into_iter().flat_map(|entry| &entry.accounts);
            let accounts = rule
                .limits
                .iter()
                .map(|limit| match heirs.next() {
                    Some(account) => account.continued(limit),
                    None => Account::opened(self.free_owner(&mut next.last_owner), limit),
                })
                .collect();
            next.rules.push(RuleEntry { name: rule.name.clone(), row, accounts });
        }
        next
    }

    /// Fixes the moment from which new rates apply.
    pub fn start(&mut self, switch_at: u64) {
        for account in self.rules.iter_mut().flat_map(|rule| &mut rule.accounts) {
            if account.changes_rate() {
                account.clock = account.clock.switching(switch_at, account.next_line);
            }
        }
    }

    /// When the last change of rate takes effect.
    pub fn settled_at(&self) -> u64 {
        self.accounts().map(|account| account.clock.switch_at).max().unwrap_or(0)
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.rules.iter().flat_map(|rule| &rule.accounts)
    }

    fn free_row(&self, next: &Self, rule: &Rule) -> u8 {
        if rule.name.is_empty() {
            return NO_RULE_ROW;
        }
        let is_free =
            |row: &u8| self.rules.iter().chain(&next.rules).all(|entry| entry.row != *row);
        (0..=u8::MAX).find(is_free).expect("two policies have fewer rules than there are rows")
    }

    /// Numbers are not reused for a long time, so the slots of a removed limit match nothing.
    fn free_owner(&self, last: &mut u16) -> u16 {
        let place = |owner: u16| usize::from(owner) % OWNER_PLACES;
        loop {
            *last = last.wrapping_add(1);
            if *last != 0 && self.accounts().all(|account| place(account.owner) != place(*last)) {
                return *last;
            }
        }
    }
}

impl Account {
    fn opened(owner: u16, limit: &Limit) -> Self {
        let scale = match limit.rate.unit {
            Unit::Tokens => 1_000_000,
            Unit::Bytes => 100,
        };
        let account = Self::new(owner, scale, Clock::default(), limit);
        Self { clock: Clock::steady(account.next_line), ..account }
    }

    fn continued(&self, limit: &Limit) -> Self {
        // A new unit gets the scale that keeps each bucket as full as it was.
        let keeping_fullness = self.capacity.div_ceil(limit.capacity());
        let scale = match limit.rate.unit {
            unit if unit == self.unit => self.scale,
            Unit::Tokens => keeping_fullness.clamp(1000, 1_000_000),
            Unit::Bytes => keeping_fullness.clamp(1, 1000),
        };
        Self::new(self.owner, scale, self.clock, limit)
    }

    fn new(owner: u16, scale: u64, clock: Clock, limit: &Limit) -> Self {
        let (amount, nanoseconds) = limit.rate.as_fraction();
        let next_line = Line::issuing(u128::from(amount) * u128::from(scale), nanoseconds);
        Self {
            owner,
            unit: limit.rate.unit,
            scale,
            capacity: limit.capacity() * scale,
            clock,
            next_line,
        }
    }

    fn changes_rate(&self) -> bool {
        Line { offset: 0, ..self.clock.after } != self.next_line
    }
}

mod clock_words {
    use limiter_common::clock::Clock;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(clock: &Clock, serializer: S) -> Result<S::Ok, S::Error> {
        bytemuck::cast::<_, [u64; 7]>(*clock).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Clock, D::Error> {
        <[u64; 7]>::deserialize(deserializer).map(bytemuck::cast)
    }
}
