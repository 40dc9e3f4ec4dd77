//! The kernel's clocks, or those that a test sets.

use aya_ebpf::helpers::generated::{bpf_jiffies64, bpf_ktime_get_coarse_ns, bpf_ktime_get_ns};

use super::maps::{control, settings};

#[inline(always)]
pub fn now() -> u64 {
    if settings().scripted_clock {
        return control().map_or(0, |control| control.scripted_now.get());
    }
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn coarse_now() -> u64 {
    if settings().scripted_clock {
        return now();
    }
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_coarse_ns() }
}

#[inline(always)]
pub fn tick() -> u32 {
    if settings().scripted_clock {
        return control().map_or(0, |control| control.scripted_tick.get() as u32);
    }
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_jiffies64() as u32 }
}
