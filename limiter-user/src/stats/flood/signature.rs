//! What most of a flood's packets have in common.

use std::fmt;

use limiter_common::{
    layout::survey::Sample,
    parse::ip::{TCP, has_ports},
};
use serde::{Deserialize, Serialize};

/// Fewer samples than this can agree by chance.
pub const LEAST_SAMPLES: usize = 4;

const TCP_FLAGS: [&str; 6] = ["FIN", "SYN", "RST", "PSH", "ACK", "URG"];

/// Each is set if three samples in four agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub protocol: Option<u8>,
    pub tcp_flags: Option<u8>,
    pub source_port: Option<u16>,
    pub port: Option<u16>,
    /// In bytes, from the IP header on.
    pub size: Option<u32>,
    pub ttl: Option<u8>,
}

impl Signature {
    pub fn of(samples: &[Sample]) -> Self {
        let protocol = usual(samples, |sample| sample.protocol).filter(|protocol| *protocol != 0);
        // Where other protocols have ports, ICMP has its type and its checksum.
        let is_port = |port: &u16| *port != 0 && protocol.is_some_and(has_ports);
        Self {
            protocol,
            tcp_flags: usual(samples, |sample| sample.tcp_flags).filter(|_| protocol == Some(TCP)),
            source_port: usual(samples, |sample| sample.source_port).filter(is_port),
            port: usual(samples, |sample| sample.port).filter(is_port),
            size: usual(samples, |sample| sample.size),
            ttl: usual(samples, |sample| sample.ttl),
        }
    }
}

fn usual<T: Copy + Ord>(samples: &[Sample], field: fn(&Sample) -> T) -> Option<T> {
    let mut values: Vec<_> = samples.iter().map(field).collect();
    values.sort_unstable();
    // A value that most samples have is also their median.
    let median = *values.get(values.len() / 2)?;
    let agreeing = values.iter().filter(|value| **value == median).count();
    (values.len() >= LEAST_SAMPLES && agreeing * 4 >= values.len() * 3).then_some(median)
}

/// `UDP from port 123, 468 bytes, TTL 241`, or nothing if the packets have nothing in common.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let flow = [
            self.protocol.map(protocol_name),
            self.tcp_flags.map(flag_names),
            self.source_port.map(|port| format!("from port {port}")),
            self.port.map(|port| format!("to port {port}")),
        ];
        let flow = flow.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let parts = [
            Some(flow).filter(|flow| !flow.is_empty()),
            self.size.map(|size| format!("{size} bytes")),
            self.ttl.map(|ttl| format!("TTL {ttl}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

fn protocol_name(protocol: u8) -> String {
    match protocol {
        1 => "ICMP".into(),
        TCP => "TCP".into(),
        17 => "UDP".into(),
        47 => "GRE".into(),
        50 => "ESP".into(),
        58 => "ICMPv6".into(),
        _ => format!("protocol {protocol}"),
    }
}

fn flag_names(flags: u8) -> String {
    let set = (0..).zip(TCP_FLAGS).filter(|(bit, _)| flags >> bit & 1 != 0);
    let names: Vec<_> = set.map(|(_, name)| name).collect();
    if names.is_empty() { "without flags".into() } else { names.join("-") }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn signature(count: u16, sample: impl Fn(u16) -> Sample) -> String {
        Signature::of(&(0..count).map(sample).collect::<Vec<_>>()).to_string()
    }

    #[test]
    fn only_what_most_samples_share_is_a_mark() {
        let syn = Sample { protocol: TCP, tcp_flags: 2, port: 443, ..Sample::zeroed() };
        let varied = |n: u16| Sample {
            source_port: 1000 + n,
            size: if n < 2 { 1500 } else { 60 },
            ttl: 50 + n as u8 % 2,
            ..syn
        };
        assert_eq!(signature(8, varied), "TCP SYN to port 443, 60 bytes");
        assert_eq!([0, 3].map(|count| signature(count, |_| syn)), ["", ""]);
    }
}
