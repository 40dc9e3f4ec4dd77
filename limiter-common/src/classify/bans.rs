//! Whether a source is banned. A ban ends by its time alone, so no process has to remove it.

use crate::{
    layout::{
        ban_filter::{IPV6_LEVELS, Mark, ipv6_level},
        bans::{AutomaticBan, BanPath, BanScope, FAMILY_BITS, ManualBan, Offender, ban_path},
        control::Control,
        key::{Family, Shape},
        plan::{BanSettings, BanShape, SHAPES},
        word::Word,
    },
    opaque::opaque,
    parse::Origin,
};

pub trait BanLookup {
    /// The longest manual ban that covers the path and is at most `bits` long.
    fn manual_ban(&self, path: BanPath, bits: u32) -> Option<ManualBan>;
    fn automatic_ban(&self, offender: &Offender) -> Option<AutomaticBan>;
    fn ban_filter(&self, index: u32) -> Option<&Word>;
}

/// False only for a source that has no ban.
#[inline(always)]
pub fn may_be_banned(
    bans: &impl BanLookup,
    settings: &BanSettings,
    control: &Control,
    origin: &Origin,
) -> bool {
    if !settings.has_automatic() && control.has_no_manual_ban.get() != 0 {
        return false;
    }
    if !settings.trusts_filter || !control.has_whole_ban_filter() {
        return true;
    }
    let is_set =
        |mark: Mark| bans.ban_filter(mark.index).is_none_or(|word| !word.get() & mark.bits == 0);
    if origin.family == Family::Ipv4 {
        let [coarse, fine] = Mark::of_ipv4(origin.source, 32);
        return is_set(coarse) && is_set(fine);
    }
    let levels = control.ban_filter.ipv6_levels.get();
    levels != 0
        && (0..IPV6_LEVELS)
            .any(|level| levels >> level & 1 != 0 && is_set(Mark::of_ipv6(origin.source, level)))
}

/// Makes [`may_be_banned`] true of a prefix. One of IPv4 has to fit in a word of the filter.
#[inline(always)]
pub fn mark_banned(bans: &impl BanLookup, control: &Control, offender: &Offender) -> Option<()> {
    let set = |mark: Mark| bans.ban_filter(mark.index).map(|word| word.set_bits(mark.bits));
    match offender.shape().split() {
        (Family::Ipv4, length) => {
            let [coarse, fine] = Mark::of_ipv4(offender.address, length);
            set(coarse).and(set(fine))
        }
        (_, length) => {
            control.ban_filter.ipv6_levels.set_bits(1 << ipv6_level(length));
            set(Mark::of_ipv6(offender.address, ipv6_level(length)))
        }
    }
}

/// The prefix length of a ban of this scope that covers the source. `now` is called only if there is one.
#[inline(always)]
pub fn ban_length(
    bans: &impl BanLookup,
    settings: &BanSettings,
    origin: &Origin,
    scope: BanScope,
    now: impl Fn() -> u64,
) -> Option<u32> {
    (origin.family != Family::Mac).then_some(())?;
    for index in 0..SHAPES as u32 {
        if opaque(index.into()) >= settings.shape_count.into() {
            break;
        }
        if (index < settings.ipv4_shape_count) != (origin.family == Family::Ipv4) {
            continue;
        }
        let BanShape { mask, shape } = settings.shapes[index as usize % SHAPES];
        let offender = Offender::new(origin.source.masked(mask), Shape(shape as u8));
        if has_automatic_ban(bans, settings, offender.within(scope), origin.ttl, &now) {
            return Some(offender.shape().split().1.into());
        }
    }
    // A neighbour is a source by its whole address, and no other packet has to look for such a ban.
    if settings.shape_count != 0 && origin.family == Family::Ipv6 && origin.source.is_link_local() {
        let offender = Offender::new(origin.source, Shape::new(Family::Ipv6, 128));
        if has_automatic_ban(bans, settings, offender.within(scope), origin.ttl, &now) {
            return Some(128);
        }
    }
    if !settings.has_manual {
        return None;
    }
    // A ban that has ended may lie inside a wider one that has not.
    let mut bits = FAMILY_BITS + 128;
    for _ in 0..=128 {
        let ban = bans.manual_ban(ban_path(scope, origin.family, origin.source), bits)?;
        if now() < ban.until {
            return Some(ban.bits.wrapping_sub(FAMILY_BITS));
        }
        bits = ban.bits.wrapping_sub(1);
    }
    None
}

#[inline(always)]
fn has_automatic_ban(
    bans: &impl BanLookup,
    settings: &BanSettings,
    offender: Offender,
    ttl: u8,
    now: &impl Fn() -> u64,
) -> bool {
    bans.automatic_ban(&offender).is_some_and(|ban| {
        !ban.is_from(settings.failed_trial)
            && ban.ttl.get().is_none_or(|only| only == ttl)
            && now() < ban.until
    })
}
