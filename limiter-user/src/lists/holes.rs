//! Exceptions to a set of networks, where the longest prefix decides.

use std::collections::HashSet;

use super::{prefix::Prefix, spelling::Add};

pub struct Holes {
    sorted: Vec<Prefix>,
    /// Or a network that is repeated would cost a walk through its holes each time.
    already_cut: HashSet<Prefix>,
}

impl Holes {
    pub fn new(mut holes: Vec<Prefix>) -> Self {
        holes.sort_unstable();
        Self { sorted: holes, already_cut: HashSet::new() }
    }

    /// Adds what the holes inside `network` leave of it.
    pub fn cut_from(&mut self, network: Prefix, add: Add) {
        if self.already_cut.insert(network) {
            cut(network, &self.sorted, add);
        }
    }
}

fn cut(network: Prefix, holes: &[Prefix], add: Add) {
    let holes = &holes[holes.partition_point(|hole| *hole < network)..];
    let inside = &holes[..holes.partition_point(|hole| network.contains(*hole))];
    match inside.first() {
        None => add(network),
        Some(hole) if *hole == network => {}
        Some(_) => {
            let length = network.length() + 1;
            let halves = [network.first(), network.first() | 1 << (128 - length)]
                .map(|first| Prefix::from_key(network.family(), first.into(), length));
            halves.into_iter().flatten().for_each(|half| cut(half, inside, add));
        }
    }
}
