//! The load of each node of a network, which is that of the customers below it.

use foldhash::HashMap;

use super::{ActiveCustomer, Usage};
use crate::policy::{Node, Policy};

#[derive(Clone)]
pub struct NodeLoad {
    pub node: Node,
    /// How many are above it.
    pub depth: usize,
    pub recent: Usage,
    /// Since this reader began.
    pub total: Usage,
}

#[derive(Default)]
pub(super) struct NodeTracker(HashMap<String, Usage>);

impl NodeTracker {
    /// Each node is followed by all that are below it.
    pub fn update(&mut self, policy: &Policy, customers: &[ActiveCustomer]) -> Vec<NodeLoad> {
        let Some(network) = policy.nodes() else { return Vec::new() };
        let load = |node: &Node| NodeLoad {
            node: node.clone(),
            depth: network.upwards_from(node.parent).count(),
            recent: Usage::default(),
            total: self.0.get(&node.name).copied().unwrap_or_default(),
        };
        let mut loads: Vec<_> = network.nodes.iter().map(load).collect();
        for customer in customers {
            for position in network.upwards_from(customer.parent) {
                let load = &mut loads[usize::from(position)];
                load.recent += customer.recent;
                load.total += customer.recent;
            }
        }
        self.0 = loads.iter().map(|load| (load.node.name.clone(), load.total)).collect();
        loads
    }
}
