//! What the data path needs from the place where it runs: the kernel, or `replay` and `simulate`.

use crate::{
    classify::{BanLookup, LookupTables},
    connections::ConnectionMaps,
    layout::{
        bans::{AutomaticBan, Offender, Strikes},
        busy_slots::BusySlots,
        control::Control,
        cpu::{CachedDrop, Cpu},
        customers::Account,
        datagrams::DatagramEntry,
        plan::{Plans, Settings},
        queueing::Backlog,
        sharing::{FloodLog, KnownLine, Sharing},
        survey::{HEAD_BYTES, SampleSlot, Survey},
        word::Word,
    },
    parse::{Frame, Origin, marking::Marks},
    table::{Groups, logs::Logs},
};

/// Clocks and maps. A lookup gives `None` only past the end of a map.
pub trait Host:
    Groups<Word = Word> + Logs + LookupTables + BanStore + ConnectionMaps + Sized
{
    fn settings(&self) -> &Settings;
    fn plans(&self) -> &Plans;

    /// Nanoseconds on the monotonic clock.
    fn now(&self) -> u64;
    /// [`Self::now`] as of the last tick, which is much cheaper to read.
    fn coarse_now(&self) -> u64;
    /// A counter that advances every few milliseconds and costs almost nothing to read.
    fn tick(&self) -> u32;

    fn cpu(&self) -> Option<&Cpu>;
    /// An entry of the drop cache that follows [`Self::cpu`]. The index wraps round.
    fn cached_drop<'a>(&'a self, cpu: &'a Cpu, index: u64) -> &'a CachedDrop;
    fn control(&self) -> Option<&Control>;
    fn busy_slots(&self) -> Option<&BusySlots>;
    fn sharing(&self) -> Option<&Sharing>;
    /// Two bits for each known source of that line, so that most others never have to read it.
    fn known_filter(&self, line: u32) -> Option<&Word>;
    /// A word for each entry of that line.
    fn known_histories(&self, line: u32) -> Option<&KnownLine>;
    fn recent_sources(&self, index: u32) -> Option<&Word>;
    fn survey(&self) -> Option<&Survey>;
    fn sample_slot(&self, index: u32) -> Option<&SampleSlot>;
    fn known_line(&self, line: u32) -> Option<&KnownLine>;
    fn flood_log(&self) -> Option<&FloodLog>;
    fn datagram(&self, index: u32) -> Option<&DatagramEntry>;
    /// Nothing for account zero.
    fn account(&self, account: u32) -> Option<&Account>;
    fn backlog(&self, index: u32) -> Option<&Backlog>;

    /// Tells whoever is listening of a drop.
    #[inline(always)]
    fn report(&self, _origin: &Origin) {}
}

/// Where automatic bans, and the strikes that lead to them, are written.
pub trait BanStore: BanLookup {
    fn impose(&self, offender: &Offender, ban: AutomaticBan);
    /// Gives `visit` the offender's strikes, made empty if there were none.
    fn with_strikes<T>(&self, offender: &Offender, visit: impl FnOnce(&Strikes) -> T) -> Option<T>;
}

/// A frame on its way through the pipeline.
pub trait Carrier: Frame + Sized {
    /// What the kernel gave the program.
    #[cfg(target_arch = "bpf")]
    fn context(&self) -> Context;

    /// Whether it is passing through a host now, all its bytes at hand, and is not from a capture.
    #[inline(always)]
    fn is_live(&self) -> bool {
        false
    }

    /// The local port of the connected socket that has sent it, if that is known. Otherwise zero.
    #[inline(always)]
    fn socket_port(&self) -> u32 {
        0
    }

    /// Whether an outgoing frame came in by some interface, a container's included.
    #[inline(always)]
    fn is_forwarded(&self) -> bool {
        false
    }

    /// Writes marks into the IP header, in a frame that is going anywhere.
    #[inline(always)]
    fn mark(&self, _origin: &Origin, _marks: Marks) {}

    /// Copies as much of the frame's start as there is.
    #[inline(always)]
    fn copy_head(&self, _head: &[Word; HEAD_BYTES / 8]) {}

    /// Copies the frame to whoever is capturing.
    #[inline(always)]
    fn sample(&self) {}
}

#[cfg(target_arch = "bpf")]
pub enum Context {
    Xdp(*mut aya_ebpf::bindings::xdp_md),
    Tc(*mut aya_ebpf::bindings::__sk_buff),
}

#[cfg(not(target_arch = "bpf"))]
impl Carrier for &[u8] {}
