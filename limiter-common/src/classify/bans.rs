//! Bans, which end by themselves. The keys and values are part of the pinned format.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{
        key::{Address, Family, Shape},
        plan::DENIED_RULE,
        word::Word,
    },
    pipeline::{host::Host, simple::Request},
};

/// Bans of each kind, by hand and automatic.
pub const MAX_BANS: u32 = 65_536;

/// The end of a ban that has none.
pub const FOREVER: u64 = u64::MAX;

/// What the trie of manual bans is keyed by: the family, then the address, in network order.
pub type BanPath = [u32; 5];

/// Bits of a [`BanPath`] that come before the address.
pub const FAMILY_BITS: u32 = 32;

#[inline(always)]
pub fn ban_path(family: u32, address: Address) -> BanPath {
    let Address { high, low } = address;
    let word = |bits: u64| (bits as u32).to_be();
    [family, word(high >> 32), word(high), word(low >> 32), word(low)]
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ManualBan {
    pub until: u64,
    /// The length of its key, family included.
    pub bits: u32,
    pub is_from_cluster: u32,
}

/// A source, and for strikes also the rule that it offends against.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Offender {
    pub address: Address,
    shape: u32,
    row: u32,
}

impl Offender {
    pub fn shape(&self) -> Shape {
        Shape(self.shape as u8)
    }

    #[inline(always)]
    fn of(host: &impl Host, family: u32, address: Address) -> Self {
        // That rule is always there, and keyed by source.
        let key =
            host.rule(DENIED_RULE).keyings.of(family).key_with_hash(address, Zeroable::zeroed());
        Self { address: key.address, shape: key.label as u8 as u32, row: 0 }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct AutomaticBan {
    pub until: u64,
    /// The row of counters of the rule that imposed it.
    pub row: u64,
}

/// The refusals of one source since its window opened.
#[repr(C)]
#[derive(Zeroable)]
pub struct Strikes {
    window_ends: Word,
    count: Word,
}

impl Strikes {
    /// Gives whether that was one too many.
    #[inline(always)]
    fn add(&self, ban: &BanPlan, now: u64) -> bool {
        if now >= self.window_ends.get() {
            self.count.set(0);
            self.window_ends.set(now + ban.within);
        }
        self.count.add(1);
        let is_out = self.count.get() >= ban.after;
        if is_out {
            self.window_ends.set(0);
        }
        is_out
    }
}

/// When a rule bans. `after` is zero in a rule that never does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BanPlan {
    pub after: u64,
    pub within: u64,
    pub duration: u64,
}

/// Where a [`Host`] keeps bans.
pub trait BanStore {
    /// The longest manual ban that covers the path and is at most `bits` long.
    fn manual_ban(&self, path: BanPath, bits: u32) -> Option<ManualBan>;
    fn automatic_ban(&self, offender: &Offender) -> Option<AutomaticBan>;
    fn impose(&self, offender: &Offender, ban: AutomaticBan);
    /// Gives `visit` the offender's strikes, made empty if there were none.
    fn with_strikes<T>(&self, offender: &Offender, visit: impl FnOnce(&Strikes) -> T) -> Option<T>;
}

#[inline(always)]
pub fn is_banned(host: &impl Host, is_ipv6: bool, address: Address) -> bool {
    let settings = host.settings();
    let family = if is_ipv6 { Family::Ipv6 } else { Family::Ipv4 };
    if settings.has_automatic_bans != 0
        && let Some(ban) = host.automatic_ban(&Offender::of(host, family as u32, address))
        && host.coarse_now() < ban.until
    {
        return true;
    }
    if settings.has_manual_bans == 0 {
        return false;
    }
    // A ban that has ended may lie inside a wider one that has not.
    let mut bits = FAMILY_BITS + 128;
    for _ in 0..=128 {
        let Some(ban) = host.manual_ban(ban_path(family as u32, address), bits) else { break };
        if host.coarse_now() < ban.until {
            return true;
        }
        bits = ban.bits.wrapping_sub(1);
    }
    false
}

/// Notes that a source exceeded its own limit, and bans it if it has done so often enough.
#[inline(always)]
pub fn strike(host: &impl Host, request: &Request) -> Option<()> {
    let rule = host.rule(request.rule);
    if rule.ban.after == 0 {
        return None;
    }
    let offender = Offender::of(host, request.family, request.address);
    let now = host.coarse_now();
    let of_rule = Offender { row: rule.row.into(), ..offender };
    if host.with_strikes(&of_rule, |strikes| strikes.add(&rule.ban, now))? {
        host.impose(
            &offender,
            AutomaticBan { until: now + rule.ban.duration, row: rule.row.into() },
        );
    }
    Some(())
}
