//! The data path's host in the kernel.
//!
//! The exported functions are BPF global functions. The verifier checks each once, whatever path
//! led to it, which keeps the program far below its limit of a million instructions. Calls
//! stay shallow, as a whole chain of them shares 512 bytes of stack.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{
    bpf_get_smp_processor_id, bpf_jiffies64, bpf_ktime_get_coarse_ns, bpf_ktime_get_ns, bpf_loop,
};
use limiter_common::{
    classify::{
        bans,
        ranges::{Ranges, UNLISTED},
    },
    layout::{
        cpu::Cpu,
        key::{Address, KeyHash},
        plan::{Plans, Settings},
    },
    opaque::opaque,
    pipeline::{
        attempt::{Scratch, Step},
        drop_cache as refusals,
        drop_cache::Refused,
        flood_filter as shortcut,
        flood_filter::Shortcut,
        host::{Host, MAX_ATTEMPTS},
        simple as enforce,
        simple::Request,
    },
    table::{self, CONTENDED, Group, Wanted, logs::Logs},
};

use crate::{diagnostics, layers, maps};

pub struct Kernel;

impl Host for Kernel {
    #[inline(always)]
    fn settings(&self) -> &Settings {
        maps::settings()
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        if self.settings().scripted_clock != 0 {
            return maps::CONTROL.get(0).map_or(0, |control| control.scripted_now.get());
        }
        // SAFETY: the helper takes no arguments.
        unsafe { bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn coarse_now(&self) -> u64 {
        if self.settings().scripted_clock != 0 {
            return self.now();
        }
        // SAFETY: the helper takes no arguments.
        unsafe { bpf_ktime_get_coarse_ns() }
    }

    #[inline(always)]
    fn tick(&self) -> u32 {
        if self.settings().scripted_clock != 0 {
            return maps::CONTROL.get(0).map_or(0, |control| control.scripted_tick.get() as u32);
        }
        // SAFETY: the helper takes no arguments.
        unsafe { bpf_jiffies64() as u32 }
    }

    #[inline(always)]
    fn cpu(&self) -> Option<&Cpu> {
        // SAFETY: the helper takes no arguments.
        maps::CPUS.get(unsafe { bpf_get_smp_processor_id() })
    }

    #[inline(always)]
    fn scratch(&self) -> Option<&Scratch> {
        maps::SCRATCH.get(0)
    }

    #[inline(always)]
    fn logs(&self) -> impl Logs {
        Self
    }

    #[inline(always)]
    fn group(&self, index: u32) -> Option<&Group> {
        maps::TABLE.get(index)
    }

    #[inline(always)]
    fn plans(&self) -> &Plans {
        maps::plans()
    }

    #[inline(always)]
    fn word(&self, index: u32) -> Option<u64> {
        maps::WORDS.get(index).copied()
    }

    #[inline(always)]
    fn is_in_cluster(&self, now: u64) -> bool {
        maps::CONTROL.get(0).is_some_and(|control| now < control.cluster.until.get())
    }

    #[inline(always)]
    fn is_changing(&self, now: u64) -> bool {
        maps::CONTROL.get(0).is_some_and(|control| now < control.changing_until.get())
    }

    #[inline(always)]
    fn shortcut(&self) -> Option<&Shortcut> {
        maps::SHORTCUT.get(0)
    }

    #[inline(always)]
    fn renew_shortcut(&self, now: u64) {
        limiter_renew_shortcut(now);
    }

    #[inline(always)]
    fn sight(&self, slot: u32) {
        limiter_sight(slot);
    }

    #[inline(always)]
    fn report(&self, request: &Request) {
        diagnostics::report(request);
    }

    #[inline(always)]
    fn class_of(&self, ranges: Ranges, address: Address, is_ipv6: bool) -> u32 {
        limiter_class_of(ranges.directory, ranges.bits, address.high, address.low, is_ipv6.into())
    }

    #[inline(always)]
    fn attempt(&self, request: &Request) -> Option<u8> {
        let outcome = if self.has_layers(request) {
            layers::limiter_attempt_layers(request)
        } else if self.has_shortcut(request.rule)
            && self.shortcut().is_some_and(Shortcut::is_kept_up)
        {
            limiter_attempt_in_flood(request)
        } else {
            limiter_attempt(request)
        };
        u8::try_from(outcome).ok()
    }

    #[inline(always)]
    fn step(&self, step: Step, request: &Request, position: u32) -> Option<u8> {
        u8::try_from(layers::step(step, request, position)).ok()
    }

    #[inline(always)]
    fn commit(&self, request: &Request) -> Option<u8> {
        u8::try_from(layers::limiter_commit(request)).ok()
    }

    #[inline(always)]
    fn undo(&self, locked: u32, charged: u32) {
        layers::limiter_undo(locked, charged);
    }

    #[inline(always)]
    fn is_banned(&self, address: Address, is_ipv6: bool) -> bool {
        limiter_is_banned(address.high, address.low, is_ipv6.into()) != 0
    }

    #[inline(always)]
    fn strike(&self, request: &Request) {
        limiter_strike(request);
    }

    #[inline(always)]
    fn search(&self, wanted: &Wanted) -> u32 {
        // SAFETY: the pointer comes from a reference.
        unsafe { limiter_search(wanted) }
    }

    #[inline(always)]
    fn record_refusal(&self, hash: KeyHash, slot: u32, size: u32, refused: Refused) {
        limiter_record_refusal(hash.0, slot, size, refused.0);
    }

    #[inline(always)]
    fn persist(&self, request: &Request) -> Option<u8> {
        extern "C" fn once(_: u64, request: &Request) -> u64 {
            let outcome = Kernel.attempt(request).map_or(AGAIN, u32::from);
            if let Some(scratch) = Kernel.scratch() {
                scratch.outcome.set(outcome.into());
            }
            opaque((outcome != AGAIN).into()) & 1
        }
        // SAFETY: `once` only reads the request, which outlives the loop.
        unsafe {
            bpf_loop(MAX_ATTEMPTS, once as *mut c_void, &raw const *request as *mut c_void, 0)
        };
        u8::try_from(self.scratch()?.outcome.get()).ok()
    }
}

/// A global function returns one integer, and this one is not a reason.
const AGAIN: u32 = u32::MAX;

/// The body of a global function whose caller made the pointer from a reference.
#[inline(always)]
pub fn outcome_of(request: *const Request, work: impl FnOnce(&Request) -> Option<u8>) -> u32 {
    // SAFETY: the verifier proves the pointer valid or null, and insists on the check.
    unsafe { request.as_ref() }.and_then(work).map_or(AGAIN, u32::from)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_class_of(
    directory: u32,
    bits: u32,
    high: u64,
    low: u64,
    is_ipv6: u32,
) -> u32 {
    Ranges { directory, bits }
        .class_of(&Kernel, Address { high, low }, is_ipv6 != 0)
        .unwrap_or(UNLISTED)
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn limiter_search(wanted: *const Wanted) -> u32 {
    // SAFETY: the caller passes a valid pointer; the verifier insists on the null check.
    unsafe { wanted.as_ref() }.map_or(CONTENDED, |wanted| table::search(&Kernel, wanted))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_attempt(request: *const Request) -> u32 {
    outcome_of(request, |request| enforce::attempt(&Kernel, request))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_record_refusal(hash: u64, slot: u32, size: u32, refused: u32) -> u32 {
    refusals::record(&Kernel, KeyHash(hash), slot, size, Refused(refused));
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_is_banned(high: u64, low: u64, is_ipv6: u32) -> u32 {
    bans::is_banned(&Kernel, is_ipv6 != 0, Address { high, low }).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_strike(request: *const Request) -> u32 {
    outcome_of(request, |request| bans::strike(&Kernel, request).map(|()| 0))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_sight(slot: u32) -> u32 {
    // SAFETY: the helper takes no arguments.
    maps::SIGHTINGS
        .get(unsafe { bpf_get_smp_processor_id() })
        .map(|ring| ring.push(slot))
        .is_some()
        .into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_attempt_in_flood(request: *const Request) -> u32 {
    outcome_of(request, |request| enforce::attempt_in_flood(&Kernel, request))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_renew_shortcut(now: u64) -> u32 {
    shortcut::renew(&Kernel, now).is_some().into()
}
