//! Each meter as its definition gives it. It forgets nothing, and shares no code with limiter.

use std::{collections::HashMap, net::IpAddr};

use super::case::{LARGEST_PACKET, Limit, Meter, PERIOD, Packet, Per};

/// Counts in parts of a token, so that a step adds `rate` of them.
struct Bucket {
    parts: i64,
    most: i64,
    rate: i64,
}

impl Bucket {
    fn full(capacity: i64, rate: i64) -> Self {
        Self { parts: capacity * PERIOD, most: capacity * PERIOD, rate }
    }

    /// Gives what overflows.
    fn refill(&mut self, steps: i64, extra: i64) -> i64 {
        let filled = self.parts + steps * self.rate + extra;
        self.parts = filled.min(self.most);
        filled - self.parts
    }
}

/// One limit's record of one source, subnet or total.
struct Account {
    limit: Limit,
    now: i64,
    committed: Bucket,
    /// E of RFC 2697, or P of RFC 2698.
    second: Bucket,
    /// B + R·t, less all that has passed, over the worst stretch of time that ends now.
    bound: Bucket,
    accepted: Vec<i64>,
}

impl Account {
    fn new(limit: Limit) -> Self {
        let Limit { rate, capacity, .. } = limit;
        let largest = limit.cost.unwrap_or(LARGEST_PACKET);
        let (second, bound) = match limit.meter {
            Meter::Strict | Meter::Window => ((0, 0), (capacity.max(largest), rate)),
            Meter::Loose => ((0, 0), (capacity + largest, rate)),
            Meter::Srtcm { excess } => ((excess, 0), (capacity + excess, rate)),
            Meter::Trtcm { peak_rate: rate, peak_capacity: most } => ((most, rate), (most, rate)),
        };
        let [committed, second, bound] =
            [(capacity, rate), second, bound].map(|(most, rate)| Bucket::full(most, rate));
        Self { limit, now: 0, committed, second, bound, accepted: Vec::new() }
    }

    fn advance(&mut self, now: i64) {
        let steps = now - std::mem::replace(&mut self.now, now);
        let overflow = self.committed.refill(steps, 0);
        let is_single_rate = matches!(self.limit.meter, Meter::Srtcm { .. });
        self.second.refill(steps, if is_single_rate { overflow } else { 0 });
        self.bound.refill(steps, 0);
        self.accepted.retain(|time| now - time < PERIOD);
    }

    fn price(&self, packet: &Packet) -> i64 {
        self.limit.cost.unwrap_or(packet.size) * PERIOD
    }

    fn admits(&self, packet: &Packet) -> bool {
        let price = self.price(packet);
        let committed = &self.committed;
        let second = &self.second;
        match self.limit.meter {
            Meter::Strict => committed.parts >= price.min(committed.most),
            Meter::Loose => committed.parts > 0,
            Meter::Window => (self.accepted.len() as i64) < self.limit.capacity,
            Meter::Srtcm { .. } => committed.parts >= price || second.parts >= price,
            Meter::Trtcm { .. } => second.parts >= price,
        }
    }

    /// Forgetting moves tokens between C and E, and a packet is paid from only one of them. So all
    /// that is certain of srTCM is that a packet fits if together they hold twice its price.
    fn admits_whatever_was_forgotten(&self, packet: &Packet) -> bool {
        match self.limit.meter {
            Meter::Srtcm { .. } if self.limit.per != Per::All => {
                self.committed.parts + self.second.parts >= 2 * self.price(packet)
            }
            _ => self.admits(packet),
        }
    }

    /// A packet that should not have passed leaves a debt.
    fn charge(&mut self, packet: &Packet) {
        let price = self.price(packet);
        let is_green = self.committed.parts >= price;
        match self.limit.meter {
            Meter::Strict | Meter::Loose => self.committed.parts -= price,
            Meter::Window => self.accepted.push(self.now),
            Meter::Srtcm { .. } if !is_green && self.second.parts >= price => {
                self.second.parts -= price
            }
            Meter::Srtcm { .. } => self.committed.parts -= price,
            // C only chooses between green and yellow, which both pass.
            Meter::Trtcm { .. } => self.second.parts -= price,
        }
        self.bound.parts -= price;
    }
}

/// Accounts by rule, limit, and the leading bytes of the address.
#[derive(Default)]
pub struct Model(HashMap<(usize, usize, Vec<u8>), Account>);

/// What the limits of its rule make of a packet.
pub struct Opinion {
    pub admits: bool,
    pub admits_whatever_was_forgotten: bool,
    /// Every limit for all sources is still within B + R·t.
    pub totals_hold: bool,
}

impl Model {
    /// Judges the packet, and then charges it if it really passed.
    pub fn observe(&mut self, limits: &[Limit], packet: &Packet, has_passed: bool) -> Opinion {
        let mut all =
            Opinion { admits: true, admits_whatever_was_forgotten: true, totals_hold: true };
        for (index, limit) in limits.iter().enumerate() {
            let owner = match (limit.per, packet.source) {
                (Per::All, _) => Vec::new(),
                (Per::Source, IpAddr::V4(address)) => address.octets().into(),
                (Per::Subnet, IpAddr::V4(address)) => address.octets()[..3].into(),
                (Per::Source, IpAddr::V6(address)) => address.octets()[..8].into(),
                (Per::Subnet, IpAddr::V6(address)) => address.octets()[..6].into(),
            };
            let account =
                self.0.entry((packet.rule, index, owner)).or_insert_with(|| Account::new(*limit));
            account.advance(packet.time);
            all.admits &= account.admits(packet);
            all.admits_whatever_was_forgotten &= account.admits_whatever_was_forgotten(packet);
            if has_passed {
                account.charge(packet);
            }
            all.totals_hold &= limit.per != Per::All || account.bound.parts >= 0;
        }
        all
    }
}
