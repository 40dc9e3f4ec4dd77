//! The conditions of a rule: what each may be written as, and what they come to together.

mod end;

use std::fmt::Display;

pub use end::End;
use limiter_common::{
    layout::classifier::ICMPV6_TYPES,
    parse::ip::{ICMP, ICMPV6, TCP, UDP, has_ports},
};

use super::{Direction, Invalid, Prefix, Rule, TcpFlags, condition::Lengths};
use crate::{problem::Problem, quote::some_of};

const IP_HEADER: usize = 20;
const UDP_HEADER: usize = 8;

impl<L: Clone> Rule<L> {
    pub fn matches_source(&self, source: Prefix) -> bool {
        self.sources().is_none_or(|from| from.prefixes().any(|prefix| prefix.covers(source)))
    }

    /// A condition that only some protocols can meet narrows the protocols too.
    pub fn matches_protocol(&self, number: u8) -> bool {
        let only = |is_given: bool, protocols: &[u8]| !is_given || protocols.contains(&number);
        self.names_protocol(number)
            && (has_ports(number) || (self.port.is_none() && self.source_port.is_none()))
            && only(self.has_tcp_flags(), &[TCP])
            && only(self.icmp_type.is_some(), &[ICMP, ICMPV6])
            && only(self.payload.is_some(), &[TCP, UDP, ICMP, ICMPV6])
            && only(self.established == Some(true), &[TCP, UDP, ICMP, ICMPV6])
            && only(self.established == Some(false), &[TCP, UDP])
    }

    fn names_protocol(&self, number: u8) -> bool {
        self.protocol
            .as_ref()
            .is_none_or(|all| all.iter().any(|protocol| protocol.0.contains(&number)))
    }

    pub fn has_tcp_flags(&self) -> bool {
        self.syn || self.tcp_flags.is_some()
    }

    pub fn matches_tcp_flags(&self, flags: u8) -> bool {
        let syn = self.syn.then_some(&TcpFlags::SYN);
        self.tcp_flags.iter().flatten().chain(syn).all(|wanted| wanted.matches(flags))
    }

    /// Its types of ICMP, and those of ICMPv6 as the data path numbers them.
    pub fn icmp_types(&self) -> Option<impl Iterator<Item = u16>> {
        let is_for_icmpv6_alone = !self.names_protocol(ICMP);
        Some(self.icmp_type.as_ref()?.iter().flat_map(move |kind| {
            let numbers = kind.numbers(is_for_icmpv6_alone).into_iter().zip([0, ICMPV6_TYPES]);
            numbers.filter_map(|(number, first)| Some(first + u16::from(number?)))
        }))
    }

    /// Whether a later fragment could be told to match it from its own headers.
    pub fn looks_past_the_ip_header(&self) -> bool {
        self.source_port.is_some()
            || self.port.is_some()
            || self.has_tcp_flags()
            || self.icmp_type.is_some()
            || self.established.is_some()
            || self.payload.is_some()
    }

    pub fn looks_past_the_source(&self) -> bool {
        self.destinations().is_some()
            || self.protocol.is_some()
            || self.length.is_some()
            || self.ttl.is_some()
            || self.dscp.is_some()
            || self.fragment.is_some()
            || self.known.is_some()
            || self.looks_past_the_ip_header()
    }

    /// Whether it takes more than a packet's source, protocol, ports and TCP flags to match it.
    pub fn looks_past_the_ports(&self) -> bool {
        let rest = Self {
            protocol: None,
            port: None,
            source_port: None,
            syn: Default::default(),
            tcp_flags: None,
            ..self.clone()
        };
        rest.looks_past_the_source()
    }

    pub fn matches_everything(&self) -> bool {
        self.sources().is_none() && !self.looks_past_the_source()
    }

    /// Whether it leaves nothing for the rules below it.
    pub fn takes_everything(&self) -> bool {
        self.matches_everything() && !self.dry_run
    }

    /// Whether two conditions on different fields rule each other out.
    pub fn contradicts_itself(&self) -> bool {
        let ends = self
            .payload
            .iter()
            .flatten()
            .map(|pattern| usize::from(pattern.offset) + pattern.bytes.len());
        let shortest = IP_HEADER + ends.min().map_or(0, |end| UDP_HEADER + end);
        let is_too_short = |lengths: &Vec<Lengths>| {
            lengths.iter().all(|lengths| usize::from(*lengths.0.end()) < shortest)
        };
        let only_opens = (0..=u8::MAX)
            .all(|flags| !self.matches_tcp_flags(flags) || TcpFlags::SYN.matches(flags));
        let has_a_type = |protocol| {
            self.icmp_types().is_none_or(|mut types| {
                types.any(|kind| (kind >= ICMPV6_TYPES) == (protocol == ICMPV6))
            })
        };
        self.length.as_ref().is_some_and(is_too_short)
            || (self.established == Some(true) && only_opens)
            || (self.icmp_type.is_some()
                && ![ICMP, ICMPV6]
                    .into_iter()
                    .any(|protocol| self.names_protocol(protocol) && has_a_type(protocol)))
    }

    /// The conditions in words: `udp, port 53`.
    pub fn conditions(&self) -> String {
        fn listed<T: Display>(label: &str, items: &Option<Vec<T>>) -> Option<String> {
            items.as_ref().map(|items| format!("{label}{}", some_of(items, " or ")))
        }
        let either = |wanted: Option<bool>, yes: &str, no: &str| {
            wanted.map(|wanted| if wanted { yes } else { no }.to_owned())
        };
        let conditions = [
            listed("", &self.protocol),
            self.syn.then(|| "SYN".into()),
            self.tcp_flags.as_ref().map(|all| format!("TCP flags {}", some_of(all, ","))),
            listed("ICMP type ", &self.icmp_type),
            self.sources().map(|end| format!("from {}", end.in_words())),
            listed("source port ", &self.source_port),
            self.destinations().map(|end| format!("to {}", end.in_words())),
            listed("port ", &self.port),
            listed("length ", &self.length),
            listed("TTL ", &self.ttl),
            listed("DSCP ", &self.dscp),
            listed("payload ", &self.payload),
            either(self.fragment, "fragments", "not fragments"),
            either(self.established, "established", "not established"),
            either(self.known, "from known clients", "not from known clients"),
        ];
        let conditions: Vec<_> = conditions.into_iter().flatten().collect();
        let conditions =
            if conditions.is_empty() { "all traffic".into() } else { conditions.join(", ") };
        match self.direction.unwrap_or_default() {
            Direction::Ingress => conditions,
            Direction::Egress => format!("{conditions}, outgoing and by destination"),
            Direction::Both => format!("{conditions}, each way"),
        }
    }

    pub(super) fn check_lists(&self) -> Result<(), Invalid> {
        fn is_empty<T>(list: &Option<Vec<T>>) -> bool {
            list.as_ref().is_some_and(Vec::is_empty)
        }
        let lists = [
            ("from", is_empty(&self.from)),
            ("from_files", is_empty(&self.from_files)),
            ("to", is_empty(&self.to)),
            ("to_files", is_empty(&self.to_files)),
            ("protocol", is_empty(&self.protocol)),
            ("source_port", is_empty(&self.source_port)),
            ("port", is_empty(&self.port)),
            ("tcp_flags", is_empty(&self.tcp_flags)),
            ("icmp_type", is_empty(&self.icmp_type)),
            ("length", is_empty(&self.length)),
            ("ttl", is_empty(&self.ttl)),
            ("dscp", is_empty(&self.dscp)),
            ("payload", is_empty(&self.payload)),
        ];
        let Some((key, _)) = lists.into_iter().find(|(_, is_empty)| *is_empty) else {
            return Ok(());
        };
        let remedy = "fill it in, or leave the key out to match everything";
        Err(Invalid::at(key, Problem::new("an empty list matches nothing", remedy)))
    }
}
