//! Compares many prefixes with many others, without trying every pair.

use std::collections::BTreeMap;

use super::{Listing, Policy, Prefix, Side};

/// In order, and without those that lie inside another.
pub struct PrefixSet(Vec<Prefix>);

impl FromIterator<Prefix> for PrefixSet {
    fn from_iter<I: IntoIterator<Item = Prefix>>(prefixes: I) -> Self {
        let mut prefixes: Vec<_> = prefixes.into_iter().collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| earlier.contains(*later));
        Self(prefixes)
    }
}

impl PrefixSet {
    pub fn widest(&self) -> &[Prefix] {
        &self.0
    }

    /// The member that holds all of `prefix`.
    pub fn holding(&self, prefix: Prefix) -> Option<Prefix> {
        let before = &self.0[..self.0.partition_point(|member| *member <= prefix)];
        before.last().copied().filter(|member| member.contains(prefix))
    }

    pub fn overlaps(&self, prefix: Prefix) -> bool {
        let next = self.0.get(self.0.partition_point(|member| *member < prefix));
        next.is_some_and(|member| prefix.contains(*member)) || self.holding(prefix).is_some()
    }
}

impl Policy {
    /// [`Self::listing_of`], for each of `prefixes` that has one.
    pub fn listings_of(&self, side: Side, prefixes: &[Prefix]) -> BTreeMap<Prefix, Listing<'_>> {
        let mut found = BTreeMap::new();
        if self.listings(side).next().is_none() {
            return found;
        }
        let mut forms: Vec<_> = prefixes
            .iter()
            .flat_map(|&prefix| [(prefix, prefix), (prefix.translated(), prefix)])
            .collect();
        forms.sort_unstable();
        forms.dedup();
        for listing in self.listings(side) {
            let later = &forms[forms.partition_point(|(form, _)| *form < listing.prefix)..];
            for (_, prefix) in later.iter().take_while(|(form, _)| listing.prefix.contains(*form)) {
                found.entry(*prefix).or_insert(listing);
            }
        }
        found
    }
}

#[test]
fn a_set_answers_as_trying_every_pair_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut prefix = || match (random.u8(..), random.u8(0..=8)) {
        (last, bits) if random.bool() => Prefix::new([10, 0, 0, last].into(), 24 + bits).unwrap(),
        (last, bits) => {
            Prefix::new([0xa00, 0, 0, 0, 0, 0, 0, last.into()].into(), 120 + bits).unwrap()
        }
    };
    for _ in 0..2000 {
        let members = [(); 5].map(|()| prefix());
        let other = prefix();
        let set = PrefixSet::from_iter(members);
        let is_held = members.iter().any(|member| member.contains(other));
        assert_eq!(set.holding(other).is_some(), is_held);
        assert_eq!(
            set.overlaps(other),
            is_held || members.iter().any(|member| other.contains(*member))
        );
        let policy = Policy { deny: members.into(), ..Policy::default() };
        assert_eq!(policy.listings_of(Side::Deny, &[other]).len(), usize::from(is_held));
    }
}
