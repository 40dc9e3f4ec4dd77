//! The kernel's store of bans.

use crate::{
    classify::BanLookup,
    host::BanStore,
    layout::{
        bans::{AutomaticBan, BanPath, ManualBan, Offender, Strikes},
        word::Word,
    },
};
use aya_ebpf::{bindings::BPF_NOEXIST, maps::lpm_trie::Key};
use bytemuck::Zeroable;

use super::{
    Kernel,
    maps::{AUTOMATIC_BANS, BAN_FILTER, CONTROL, MANUAL_BANS, STRIKES},
};

impl BanLookup for Kernel {
    #[inline(always)]
    fn manual_ban(&self, path: BanPath, bits: u32) -> Option<ManualBan> {
        // Aligned, so that the compiler's merged stores are too.
        #[repr(align(8))]
        struct Aligned(Key<BanPath>);
        MANUAL_BANS.get(&Aligned(Key::new(bits, path)).0).map(|entry| entry.longest)
    }

    #[inline(always)]
    fn automatic_ban(&self, offender: &Offender) -> Option<AutomaticBan> {
        // SAFETY: the kernel keeps the entry's memory valid while the program runs.
        unsafe { AUTOMATIC_BANS.get(offender) }.copied()
    }

    #[inline(always)]
    fn ban_filter(&self, index: u32) -> Option<&Word> {
        BAN_FILTER.get(index)
    }
}

impl BanStore for Kernel {
    #[inline(always)]
    fn impose(&self, offender: &Offender, ban: AutomaticBan) {
        // If this fails the source stays limited, and its next strikes try again.
        let _ = AUTOMATIC_BANS.insert(offender, ban, 0);
        CONTROL.get(0).inspect(|control| control.ban_changes.add(1));
    }

    #[inline(always)]
    fn with_strikes<T>(&self, offender: &Offender, visit: impl FnOnce(&Strikes) -> T) -> Option<T> {
        // SAFETY: as in `automatic_ban`.
        let find = || unsafe { STRIKES.get(offender) };
        let strikes = find().or_else(|| {
            let _ = STRIKES.insert(offender, Strikes::zeroed(), BPF_NOEXIST.into());
            find()
        });
        strikes.map(visit)
    }
}
