//! The data path's host in the kernel: its clocks and maps.

mod bans;
mod bytes;
pub mod clock;
mod connections;
pub mod diagnostics;
pub mod maps;
mod samples;
pub mod tc;
pub mod xdp;

use crate::{
    classify::LookupTables,
    host::Host,
    layout::{
        busy_slots::{BusySlots, MOST_RINGS},
        classifier::FIELD_ENTRIES,
        control::Control,
        cpu::{CachedDrop, Cpu},
        customers::{Account, position_of},
        datagrams::DatagramEntry,
        log::{LogSet, Pool},
        plan::{Plans, Settings},
        queueing::Backlog,
        sharing::{FloodLog, KnownLine, Sharing},
        slot::Group,
        survey::{SampleSlot, Survey},
        word::Word,
    },
    opaque::{bounded, opaque},
    parse::Origin,
    table::{Groups, logs::Logs},
};
use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;

/// It is a reference to the plans in force, so that a packet meets the same ones throughout.
#[repr(transparent)]
pub struct Kernel(Plans);

impl Kernel {
    #[inline(always)]
    pub fn with(plans: &Plans) -> &Self {
        // SAFETY: the two types have one layout.
        unsafe { &*(&raw const *plans).cast() }
    }
}

impl Host for Kernel {
    #[inline(always)]
    fn settings(&self) -> &Settings {
        maps::settings()
    }

    #[inline(always)]
    fn plans(&self) -> &Plans {
        &self.0
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        clock::now()
    }

    #[inline(always)]
    fn coarse_now(&self) -> u64 {
        clock::coarse_now()
    }

    #[inline(always)]
    fn tick(&self) -> u32 {
        clock::tick()
    }

    #[inline(always)]
    fn cpu(&self) -> Option<&Cpu> {
        maps::cpu()
    }

    #[inline(always)]
    fn cached_drop<'a>(&'a self, cpu: &'a Cpu, index: u64) -> &'a CachedDrop {
        let cache = (opaque(&raw const *cpu as u64) + size_of::<Cpu>() as u64) as *const CachedDrop;
        // SAFETY: the loader sizes the map's entries for this mask, and the verifier checks that.
        unsafe { &*cache.add((index & self.settings().drop_cache_mask) as usize) }
    }

    #[inline(always)]
    fn control(&self) -> Option<&Control> {
        maps::control()
    }

    #[inline(always)]
    fn busy_slots(&self) -> Option<&BusySlots> {
        // SAFETY: the helper takes no arguments.
        maps::BUSY_SLOTS.get(unsafe { bpf_get_smp_processor_id() } % MOST_RINGS)
    }

    #[inline(always)]
    fn sharing(&self) -> Option<&Sharing> {
        maps::SHARING.get(0)
    }

    #[inline(always)]
    fn known_filter(&self, line: u32) -> Option<&Word> {
        maps::KNOWN_FILTER.get(line)
    }

    #[inline(always)]
    fn known_histories(&self, line: u32) -> Option<&KnownLine> {
        maps::KNOWN_HISTORIES.get(line)
    }

    #[inline(always)]
    fn recent_sources(&self, index: u32) -> Option<&Word> {
        maps::RECENT_SOURCES.get(index)
    }

    #[inline(always)]
    fn survey(&self) -> Option<&Survey> {
        maps::SURVEY.get(0)
    }

    #[inline(always)]
    fn sample_slot(&self, index: u32) -> Option<&SampleSlot> {
        maps::SURVEY_SAMPLES.get(index)
    }

    #[inline(always)]
    fn known_line(&self, line: u32) -> Option<&KnownLine> {
        maps::KNOWN_SOURCES.get(line)
    }

    #[inline(always)]
    fn flood_log(&self) -> Option<&FloodLog> {
        // SAFETY: the helper takes no arguments.
        maps::FLOOD_LOGS.get(unsafe { bpf_get_smp_processor_id() })
    }

    #[inline(always)]
    fn datagram(&self, index: u32) -> Option<&DatagramEntry> {
        maps::DATAGRAMS.get(index)
    }

    #[inline(always)]
    fn account(&self, account: u32) -> Option<&Account> {
        // Hidden, or the two lookups become one through a pointer, which the kernel cannot inline.
        match position_of(account) {
            Ok(index) => {
                maps::FIRST_ACCOUNTS.get(index).inspect(|_| _ = core::hint::black_box(0u8))
            }
            Err(index) => maps::LATER_ACCOUNTS.get(index),
        }
    }

    #[inline(always)]
    fn backlog(&self, index: u32) -> Option<&Backlog> {
        maps::BACKLOGS.get(index)
    }

    #[inline(always)]
    fn report(&self, origin: &Origin) {
        diagnostics::report(origin);
    }
}

impl Groups for Kernel {
    type Word = Word;

    #[inline(always)]
    fn group(&self, index: u32) -> Option<&Group> {
        maps::TABLE.get(index)
    }

    #[inline(always)]
    fn shared_groups(&self) -> u32 {
        self.settings().groups
    }

    #[inline(always)]
    fn collateral_drops(&self, slot: u32) -> Option<&Word> {
        maps::COLLATERAL_DROPS.get(slot)
    }
}

impl Logs for Kernel {
    #[inline(always)]
    fn pool(&self) -> Pool {
        self.settings().logs
    }

    #[inline(always)]
    fn set(&self, index: u32) -> Option<&LogSet> {
        maps::LOG_SETS.get(index)
    }

    #[inline(always)]
    fn time(&self, index: u32) -> Option<&Word> {
        maps::LOG_TIMES.get(index)
    }
}

impl LookupTables for Kernel {
    #[inline(always)]
    fn entry(&self, index: u32) -> Option<u64> {
        maps::LOOKUP_TABLES.get(index).copied()
    }

    #[inline(always)]
    fn field_entry(&self, index: u32) -> u64 {
        maps::field_tables()[bounded::<FIELD_ENTRIES>(index)]
    }
}
