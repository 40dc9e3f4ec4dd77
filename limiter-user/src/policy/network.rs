//! The tree of nodes that customers are under: uplinks, towers, sectors.

use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};

use super::{Direction, Policy, Rate};

pub const MAX_NODES: usize = 10_000;

/// Part of the pinned format.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// Each is followed by all that are below it.
    pub nodes: Vec<Node>,
    /// The position of each customer's node, in the order of their file.
    pub parents: Vec<Option<u16>>,
}

#[serde_as]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub parent: Option<u16>,
    #[serde_as(as = "DisplayFromStr")]
    pub down: Rate,
    #[serde_as(as = "DisplayFromStr")]
    pub up: Rate,
}

impl Node {
    pub fn rate(&self, way: Direction) -> &Rate {
        if way.is_ingress() { &self.up } else { &self.down }
    }
}

impl Network {
    pub fn node(&self, position: u16) -> &Node {
        &self.nodes[usize::from(position)]
    }

    /// That position, and those of the nodes above it.
    pub fn upwards_from(&self, position: Option<u16>) -> impl Iterator<Item = u16> {
        std::iter::successors(position, |position| self.node(*position).parent)
    }

    /// One line for each kind of difference, marked `+`, `~` or `-`, with the names that it is of.
    pub fn changes_from<'a>(&'a self, old: &'a Self) -> [(char, Vec<&'a str>); 3] {
        let terms = |network: &'a Self| {
            let each = network.nodes.iter().map(|node| {
                let parent = node.parent.map(|parent| &network.node(parent).name);
                (node.name.as_str(), (parent, &node.down, &node.up))
            });
            std::collections::BTreeMap::from_iter(each)
        };
        let was = terms(old);
        let now = terms(self);
        let changed = now
            .iter()
            .filter(|(name, terms)| was.get(*name).is_some_and(|earlier| earlier != *terms));
        [
            ('+', now.keys().copied().filter(|name| !was.contains_key(name)).collect()),
            ('~', changed.map(|(name, _)| *name).collect()),
            ('-', was.keys().copied().filter(|name| !now.contains_key(name)).collect()),
        ]
    }
}

impl Policy {
    /// Nothing, unless it has some.
    pub fn nodes(&self) -> Option<&Network> {
        self.customers
            .as_ref()
            .map(|list| &*list.network)
            .filter(|network| !network.nodes.is_empty())
    }
}
