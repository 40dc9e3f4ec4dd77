//! Lays out the tree of nodes for the data path.

use limiter_common::layout::{customers::Node, queueing::NODE_PLACES};

use super::{Plan, queue::pace_of};
use crate::{
    digest::digest,
    policy::{Direction, Policy},
};

impl Plan {
    /// `numbers` has each customer's own, in the order of their file.
    pub(super) fn add_network(&mut self, policy: &Policy, numbers: &[u32], way: Direction) {
        let Some(network) = policy.nodes() else { return };
        let entries = &mut self.lookup_tables;
        let mut parents = vec![0; numbers.iter().max().map_or(0, |most| *most as usize + 1)];
        for (number, parent) in numbers.iter().zip(&network.parents) {
            parents[*number as usize] = parent.map_or(0, |parent| parent + 1);
        }
        self.settings.customers.parents = entries.len() as u32;
        entries.extend(parents.chunks(4).map(packed));

        self.settings.customers.nodes = entries.len() as u32;
        // Number zero stands for no node.
        entries.extend([0; Node::ENTRIES as usize]);
        let mut is_taken = vec![false; NODE_PLACES as usize];
        for (position, node) in (0..).zip(&network.nodes) {
            // By its name, so that a change to the file moves hardly any other node.
            let hash = digest(&node.name);
            let mut tags = (0..).map(|step| hash.wrapping_add(step));
            let place = |tag: u64| (tag % u64::from(NODE_PLACES)) as usize;
            let tag =
                tags.find(|tag| !is_taken[place(*tag)]).expect("there are more places than nodes");
            is_taken[place(tag)] = true;
            let mut path =
                Vec::from_iter(network.upwards_from(Some(position)).map(|above| above + 1));
            path.reverse();
            path.resize(8, 0);
            entries.extend([pace_of(node.rate(way)), tag, packed(&path[..4]), packed(&path[4..])]);
        }
    }
}

/// The first in the lowest bits.
fn packed(numbers: &[u16]) -> u64 {
    numbers.iter().rev().fold(0, |word, number| word << 16 | u64::from(*number))
}
