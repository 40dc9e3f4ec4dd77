//! Whether a source is banned. A ban ends by its time alone, so no process has to remove it.

use crate::{
    layout::{
        bans::{AutomaticBan, BanPath, FAMILY_BITS, ManualBan, Offender, ban_path},
        key::{Family, Shape},
        plan::{BanSettings, BanShape, SHAPES},
    },
    parse::Origin,
};

pub trait BanLookup {
    /// The longest manual ban that covers the path and is at most `bits` long.
    fn manual_ban(&self, path: BanPath, bits: u32) -> Option<ManualBan>;
    fn automatic_ban(&self, offender: &Offender) -> Option<AutomaticBan>;
}

/// `now` is called only for a source that has a ban.
#[inline(always)]
pub fn is_banned(
    bans: &impl BanLookup,
    settings: &BanSettings,
    origin: &Origin,
    now: impl Fn() -> u64,
) -> bool {
    let (first, end) = match origin.family {
        Family::Ipv4 => (0, settings.ipv4_shape_count),
        Family::Ipv6 => (settings.ipv4_shape_count, settings.shape_count),
        Family::Mac => return false,
    };
    for index in first..end {
        let BanShape { mask, shape } = settings.shapes[index as usize % SHAPES];
        let offender = Offender::new(origin.source.masked(mask), Shape(shape as u8));
        if has_automatic_ban(bans, settings, &offender, &now) {
            return true;
        }
    }
    // A neighbour is a source by its whole address, and no other packet has to look for such a ban.
    if settings.shape_count != 0 && origin.family == Family::Ipv6 && origin.source.is_link_local() {
        let offender = Offender::new(origin.source, Shape::new(Family::Ipv6, 128));
        if has_automatic_ban(bans, settings, &offender, &now) {
            return true;
        }
    }
    if !settings.has_manual {
        return false;
    }
    // A ban that has ended may lie inside a wider one that has not.
    let mut bits = FAMILY_BITS + 128;
    for _ in 0..=128 {
        let Some(ban) = bans.manual_ban(ban_path(origin.family, origin.source), bits) else {
            break;
        };
        if now() < ban.until {
            return true;
        }
        bits = ban.bits.wrapping_sub(1);
    }
    false
}

#[inline(always)]
fn has_automatic_ban(
    bans: &impl BanLookup,
    settings: &BanSettings,
    offender: &Offender,
    now: &impl Fn() -> u64,
) -> bool {
    bans.automatic_ban(offender)
        .is_some_and(|ban| !ban.is_from(settings.failed_trial) && now() < ban.until)
}
