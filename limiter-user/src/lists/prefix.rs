//! An address or a network.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use limiter_common::layout::key::{Address, Family};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::problem::Problem;

/// Always without host bits.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Prefix(IpNet);

impl Prefix {
    pub fn new(address: IpAddr, length: u8) -> Option<Self> {
        IpNet::new(address, length).ok().map(|net| Self(net.trunc()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        // Not ipnet's parser: it reads 010 as ten, where other tools read eight.
        let prefix = match text.split_once('/') {
            None => text.parse::<IpAddr>().ok()?.into(),
            Some((address, length)) => Self::new(address.parse().ok()?, length.parse().ok()?)?,
        };
        // Logs of dual-stack servers show IPv4 clients as ::ffff:192.0.2.7.
        match prefix.0.addr().to_canonical() {
            IpAddr::V4(address) if prefix.length() >= 96 => {
                Self::new(address.into(), prefix.length() - 96)
            }
            _ => Some(prefix),
        }
    }

    /// From the data path's form of an address.
    pub fn from_key(family: Family, address: Address, length: u8) -> Option<Self> {
        let address = match family {
            Family::Ipv4 => Ipv4Addr::from((address.high >> 32) as u32).into(),
            Family::Ipv6 => Ipv6Addr::from(u128::from(address)).into(),
            Family::Mac => return None,
        };
        Self::new(address, length)
    }

    pub fn family(self) -> Family {
        if self.0.addr().is_ipv4() { Family::Ipv4 } else { Family::Ipv6 }
    }

    pub fn address(self) -> IpAddr {
        self.0.addr()
    }

    /// Up to 256 of them.
    pub fn first_addresses(self) -> impl Iterator<Item = IpAddr> {
        self.0.hosts().take(256)
    }

    pub fn length(self) -> u8 {
        self.0.prefix_len()
    }

    pub fn is_one_address(self) -> bool {
        self.length() == self.0.max_prefix_len()
    }

    /// The first address, in the top bits of the number as the data path has it.
    pub fn first(self) -> u128 {
        match self.0.addr() {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
            IpAddr::V6(address) => address.to_bits(),
        }
    }

    /// The number after the last address, unless the prefix ends the address space.
    pub fn end(self) -> Option<u128> {
        (self.first() | u128::MAX.checked_shr(self.length().into()).unwrap_or(0)).checked_add(1)
    }

    /// The IPv4 address that this one stands for, if it is one of NAT64's. Otherwise itself.
    pub fn translated(self) -> Self {
        let ipv4 = Address::from(self.first()).behind_nat64().filter(|_| self.length() == 128);
        ipv4.and_then(|address| Self::from_key(Family::Ipv4, address, 32)).unwrap_or(self)
    }

    /// Whether it holds an address in either of its forms.
    pub fn covers(self, address: Self) -> bool {
        self.contains(address) || self.contains(address.translated())
    }

    pub fn contains(self, other: Self) -> bool {
        self.0.contains(&other.0)
    }
}

impl From<IpAddr> for Prefix {
    fn from(address: IpAddr) -> Self {
        Self(address.into())
    }
}

impl FromStr for Prefix {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::parse(text.trim()).ok_or_else(|| {
            Problem::new(
                format!("{text:?} is not an address or a prefix"),
                "write one such as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32",
            )
        })
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.is_one_address() {
            true => self.0.addr().fmt(f),
            false => self.0.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_are_written_in_one_form() {
        for (text, canonical) in [
            ("192.0.2.7/32", "192.0.2.7"),
            ("192.0.2.7/24", "192.0.2.0/24"),
            ("2001:DB8::1/64", "2001:db8::/64"),
            ("::ffff:192.0.2.7", "192.0.2.7"),
        ] {
            assert_eq!(text.parse::<Prefix>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn ambiguous_prefixes_are_refused() {
        for text in ["", "192.0.2", "192.0.2.0/33", "010.0.0.1/8", "example.com", "192.0.2.0/"] {
            assert!(text.parse::<Prefix>().is_err(), "{text}");
        }
    }
}
