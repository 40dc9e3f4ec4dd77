//! Whether fair sharing knows an address.

use limiter_common::{layout::sharing::line_of, sharing::known::entries_of};

use crate::{
    plan::{View, known_keyings, layered_rules},
    policy::{Direction, Prefix},
};

impl View<'_> {
    pub fn uses_known_sources(&self) -> bool {
        self.sharing.is_some() && layered_rules(self.policy).iter().any(|rule| rule.knows_sources())
    }

    /// The TTLs at which the source is known: none for a stranger, and several behind some NATs.
    pub fn known_ttls(&self, source: Prefix, way: Direction) -> Vec<u8> {
        let keyings = known_keyings(self.policy, way, self.environment);
        let (family, address) = (source.translated().family(), source.translated().first().into());
        let key = keyings.of(family, address).key(address, &self.environment.secret);
        let line = self.sharing.and_then(|sharing| sharing.known.get(line_of(key.hash) as usize));
        line.iter().flat_map(|line| entries_of(line, key.hash)).map(|entry| entry.ttl()).collect()
    }
}
