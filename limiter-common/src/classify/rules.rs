//! Finds a packet's rule in constant time, however many rules there are.
//!
//! Each field of the packet looks up the set of rules that it satisfies, one bit for each. The
//! first rule in all of those sets decides. A field that the frame does not hold, such as the
//! port of a later fragment, rules nothing out.

use bytemuck::{Pod, Zeroable};

use crate::{
    classify::ranges::Ranges,
    parse::{flow::Flow, source::Frame},
    pipeline::host::Host,
};

/// Bit `n` stands for the policy's rule `n`.
pub type RuleSet = u64;

pub const MAX_RULES: usize = RuleSet::BITS as usize;

/// Where each table of rule sets starts among the plan's words, or zero if no rule needs it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Classifier {
    /// The rules that a TCP packet other than a SYN can match.
    pub without_syn: RuleSet,
    /// By family. A class is the position of a rule set.
    pub destinations: [Ranges; 2],
    pub has_destinations: u32,
    pub protocols: u32,
    pub source_ports: u32,
    pub ports: u32,
}

/// The rules that everything but the source allows, for the packet at `offset`.
#[inline(always)]
pub fn by_flow(
    host: &impl Host,
    frame: &impl Frame,
    offset: usize,
    is_ipv6: bool,
) -> Option<RuleSet> {
    let classifier = &host.settings().classifier;
    let flow = Flow::of(frame, offset, is_ipv6)?;
    let mut rules = RuleSet::MAX;
    if classifier.protocols != 0
        && let Some(protocol) = flow.protocol
    {
        rules &= host.word(classifier.protocols.wrapping_add(protocol.into()))?;
    }
    if let Some((source_port, port)) = flow.ports(frame) {
        if classifier.source_ports != 0 {
            rules &= host.word(classifier.source_ports.wrapping_add(source_port.into()))?;
        }
        if classifier.ports != 0 {
            rules &= host.word(classifier.ports.wrapping_add(port.into()))?;
        }
    }
    if classifier.without_syn != RuleSet::MAX && flow.is_syn(frame) == Some(false) {
        rules &= classifier.without_syn;
    }
    if classifier.has_destinations != 0 {
        let ranges = classifier.destinations[usize::from(is_ipv6)];
        rules &= host.word(host.class_of(ranges, flow.destination, is_ipv6))?;
    }
    Some(rules)
}
