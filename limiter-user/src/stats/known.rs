//! Whether an address is a known source.

use limiter_common::sharing::{history::History, known::places_of};

use crate::{
    plan::{View, known_keyings},
    policy::{Direction, Prefix},
};

/// A source at one hop count. One behind NAT can have several.
pub struct KnownEntry {
    pub ttl: u8,
    pub usual_packets_per_second: f64,
}

impl View<'_> {
    /// None for an unknown source, or for a source that has come with a surge.
    pub fn known_entries(&self, source: Prefix, way: Direction, now: u64) -> Vec<KnownEntry> {
        let Some(known) = self.known else { return Vec::new() };
        let keyings = known_keyings(self.policy, way, self.environment);
        let family = source.translated().family();
        let address = source.translated().first().into();
        let hash = keyings.of(family, address).key(address, &self.environment.secret).hash;
        let line = hash.group(known.lines.len() as u32) as usize;
        let crowd = self.survey.map(|survey| &survey.state.crowd);
        let found = places_of(&known.lines[line], hash).filter_map(|(place, entry)| {
            let history =
                History(known.histories.get(line).map_or(0, |histories| histories.0[place].get()));
            let usual_packets_per_second = history.usual_packets_per_second();
            crowd
                .is_none_or(|crowd| !crowd.includes(history, now))
                .then(|| KnownEntry { ttl: entry.ttl(), usual_packets_per_second })
        });
        found.collect()
    }

    pub fn known_ttls(&self, source: Prefix, way: Direction) -> Vec<u8> {
        self.known_entries(source, way, crate::kernel::now())
            .iter()
            .map(|entry| entry.ttl)
            .collect()
    }
}
