//! Who a bucket belongs to.

use bytemuck::{Pod, Zeroable};

const NAT64: u64 = 0x0064_ff9b << 32;

/// An address as a 128-bit number. IPv4 and MAC addresses take its top bits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Address {
    pub high: u64,
    pub low: u64,
}

impl Address {
    /// Its first `length` bits are set.
    pub fn mask(length: u8) -> Self {
        (!u128::MAX.checked_shr(length.into()).unwrap_or(0)).into()
    }

    /// Of an IPv6 address: whether it is in fe80::/10. All neighbours share one /64 there.
    #[inline(always)]
    pub fn is_link_local(self) -> bool {
        self.high >> 54 == 0xfe80 >> 6
    }

    /// The IPv4 address that an IPv6 address in 64:ff9b::/96 stands for (RFC 6052).
    #[inline(always)]
    pub fn behind_nat64(self) -> Option<Self> {
        (self.high == NAT64 && self.low >> 32 == 0).then_some(Self { high: self.low << 32, low: 0 })
    }

    #[inline(always)]
    pub fn through_nat64(self) -> Self {
        Self { high: NAT64, low: self.high >> 32 }
    }

    #[inline(always)]
    pub fn masked(self, mask: Self) -> Self {
        Self { high: self.high & mask.high, low: self.low & mask.low }
    }
}

impl From<u128> for Address {
    fn from(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }
}

impl From<Address> for u128 {
    fn from(address: Address) -> Self {
        u128::from(address.high) << 64 | u128::from(address.low)
    }
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub enum Family {
    Ipv4 = 0,
    Ipv6 = 1,
    Mac = 2,
}

/// A family and a prefix length in one byte, so that a slot describes its own address.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Shape(pub u8);

impl Shape {
    const FIRST_IPV6: u8 = 64;
    const MAC: u8 = 255;

    #[inline(always)]
    pub fn new(family: Family, prefix: u8) -> Self {
        Self(match family {
            Family::Ipv4 => prefix,
            Family::Ipv6 => Self::FIRST_IPV6 + prefix,
            Family::Mac => Self::MAC,
        })
    }

    #[inline(always)]
    pub fn split(self) -> (Family, u8) {
        match self.0 {
            Self::MAC => (Family::Mac, 48),
            ..Self::FIRST_IPV6 => (Family::Ipv4, self.0),
            _ => (Family::Ipv6, self.0 - Self::FIRST_IPV6),
        }
    }
}

/// Tells one limit's buckets from another's in the table. Zero is no limit's.
pub type LimitId = u16;

/// How one limit turns the addresses of one family into keys.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Keying {
    mask: Address,
    /// The limit id and the shape, as they stand in a slot's header.
    label: u64,
    /// The label's share of the hash.
    seed: u64,
}

/// Random multipliers, drawn at attach, so that nobody can aim addresses at one group.
pub type HashSecret = [u64; 5];

impl Keying {
    pub fn new(limit_id: LimitId, family: Family, prefix: u8, secret: &HashSecret) -> Self {
        let label = u64::from(limit_id) << 8 | u64::from(Shape::new(family, prefix).0);
        Self { mask: Address::mask(prefix), label, seed: label.wrapping_mul(secret[4]) }
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape(self.label as u8)
    }

    #[inline(always)]
    pub fn prefix_of(&self, address: Address) -> Address {
        address.masked(self.mask)
    }

    /// [`Self::key`] where the hash is already known.
    #[inline(always)]
    pub fn key_with_hash(&self, address: Address, hash: KeyHash) -> Key {
        Key { address: address.masked(self.mask), label: self.label, hash }
    }

    #[inline(always)]
    pub fn key(&self, address: Address, secret: &HashSecret) -> Key {
        let Address { high, low } = address.masked(self.mask);
        // A multilinear hash of the 32-bit words is universal. The last step, a bijection,
        // breaks up the even spacing that it gives to consecutive addresses.
        let mut sum = self.seed.wrapping_add((high >> 32).wrapping_mul(secret[0]));
        if (high << 32) | low != 0 {
            sum = sum
                .wrapping_add((high & 0xffff_ffff).wrapping_mul(secret[1]))
                .wrapping_add((low >> 32).wrapping_mul(secret[2]))
                .wrapping_add((low & 0xffff_ffff).wrapping_mul(secret[3]));
        }
        let hash = KeyHash((sum ^ (sum >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        self.key_with_hash(address, hash)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Zeroable)]
pub struct Key {
    pub address: Address,
    pub label: u64,
    pub hash: KeyHash,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// Eighteen bits that the choice of group does not use. The lowest three are the home way.
    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        (self.0 >> 8) & 0x3_ffff
    }

    /// A number below `groups`.
    #[inline(always)]
    pub fn group(self, groups: u32) -> u32 {
        (((self.0 >> 32) * u64::from(groups)) >> 32) as u32
    }
}

impl Key {
    #[inline(always)]
    pub fn limit_id(&self) -> LimitId {
        (self.label >> 8) as LimitId
    }
}

/// Mixes a word into a hash.
#[inline(always)]
pub fn stir(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
