//! Whether a source is banned. A ban ends by its time alone, so no process has to remove it.

use crate::{
    layout::{
        bans::{AutomaticBan, BanPath, FAMILY_BITS, ManualBan, Offender, ban_path},
        plan::{BanSettings, SHAPES},
    },
    opaque::bounded,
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
    for index in 0..settings.shape_count {
        let shape = settings.shapes[bounded::<SHAPES>(index)];
        if shape.split().0 == origin.family
            && let Some(ban) = bans.automatic_ban(&Offender::new(origin.source, shape))
            && !ban.is_from(settings.failed_trial)
            && now() < ban.until
        {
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
