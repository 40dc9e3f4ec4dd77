//! The program's maps. The loader sets their sizes and reads them through shared memory.

use crate::{
    layout::{
        bans::{AutomaticBan, BanEntry, BanPath, Offender, Strikes, TRIE_ENTRIES},
        busy_slots::BusySlots,
        classifier::FIELD_ENTRIES,
        connections::{ClientCell, Line, Tracker},
        control::{Control, GENERATIONS},
        cpu::Cpu,
        customers::Account,
        datagrams::DatagramEntry,
        log::LogSet,
        plan::{Plans, Settings},
        queueing::Backlog,
        samples::RING_BYTES,
        sharing::{FloodLog, KnownLine, Sharing},
        slot::Group,
        survey::{SampleSlot, Survey},
        word::Word,
    },
    opaque::opaque,
};
use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    helpers::generated::bpf_get_smp_processor_id,
    macros::map,
    maps::{Array, LpmTrie, LruHashMap, ProgramArray, RingBuf},
};

// State, which outlives any one program.

#[map]
pub static TABLE: Array<Group> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Indexed by CPU, because a per-CPU map cannot be mapped into userspace. The loader makes it, with
/// room for a drop cache in each entry.
#[map]
pub static CPUS: Array<Cpu> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static MANUAL_BANS: LpmTrie<BanPath, BanEntry> = LpmTrie::with_max_entries(TRIE_ENTRIES, 0);

#[map]
pub static AUTOMATIC_BANS: LruHashMap<Offender, AutomaticBan> = LruHashMap::with_max_entries(1, 0);

#[map]
pub static BAN_FILTER: Array<Word> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static STRIKES: LruHashMap<Offender, Strikes> = LruHashMap::with_max_entries(1, 0);

#[map]
pub static LOG_SETS: Array<LogSet> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static LOG_TIMES: Array<Word> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static SAMPLES: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Indexed by CPU.
#[map]
pub static BUSY_SLOTS: Array<BusySlots> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// By slot.
#[map]
pub static COLLATERAL_DROPS: Array<Word> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static SHARING: Array<Sharing> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static KNOWN_FILTER: Array<Word> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static KNOWN_HISTORIES: Array<KnownLine> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static RECENT_SOURCES: Array<Word> = Array::with_max_entries(1, 0);

#[map]
pub static SURVEY: Array<Survey> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static SURVEY_SAMPLES: Array<SampleSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static KNOWN_SOURCES: Array<KnownLine> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Indexed by CPU.
#[map]
pub static FLOOD_LOGS: Array<FloodLog> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Pinned so that XDP and tc share it. Mappable so that each entry is on one cache line.
#[map]
pub static DATAGRAMS: Array<DatagramEntry> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static BACKLOGS: Array<Backlog> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static FIRST_ACCOUNTS: Array<Account> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static LATER_ACCOUNTS: Array<Account> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static TRACKER: Array<Tracker> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static OPENED: Array<Line> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static UDP_CLIENTS: Array<ClientCell> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static ACCEPTED: Array<Line> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static HANDSHAKES: Array<Word> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The programs of each generation of policy.
#[map]
pub static XDP_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(GENERATIONS + 1, 0);

#[map]
pub static TC_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(2 * GENERATIONS, 0);

// What belongs to this program.

/// One for each value of [`Switch::SECOND_PLANS`](crate::layout::control::Switch::SECOND_PLANS).
#[map]
pub static PLANS: Array<Plans> = Array::with_max_entries(2, BPF_F_MMAPABLE);

/// The policy's further XDP programs: the general route, and the hot route's second half.
#[map]
pub static ROUTES: ProgramArray = ProgramArray::with_max_entries(2, 0);

#[map]
pub static LOOKUP_TABLES: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[unsafe(no_mangle)]
// SAFETY: zero is a valid `Settings`.
static SETTINGS: Settings = unsafe { core::mem::zeroed() };

#[inline(always)]
pub fn settings() -> &'static Settings {
    // SAFETY: it is the static's own address. The compiler must not see the zeroes above, as the
    // loader replaces them.
    unsafe { &*(opaque(&raw const SETTINGS as u64) as *const Settings) }
}

/// A global variable, which the program reaches without a map lookup.
#[unsafe(no_mangle)]
static mut FIELD_TABLES: [u64; FIELD_ENTRIES] = [0; FIELD_ENTRIES];

#[inline(always)]
pub fn field_tables() -> &'static [u64; FIELD_ENTRIES] {
    // SAFETY: as in `settings`, and nothing writes it once the program runs.
    unsafe { &*(opaque(&raw const FIELD_TABLES as u64) as *const _) }
}

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn cpu() -> Option<&'static Cpu> {
    // SAFETY: the helper takes no arguments.
    CPUS.get(unsafe { bpf_get_smp_processor_id() })
}
