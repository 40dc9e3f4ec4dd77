//! What a program of a policy starts from: the plans in force, and this CPU's memory.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use limiter_common::{
    kernel::{Kernel, clock, maps},
    layout::control::{Control, Switch},
    pipeline::{memory::Memory, switch},
};

#[map]
static MEMORY: PerCpuArray<Memory> = PerCpuArray::with_max_entries(1, 0);

/// Keeps the switch's deadlines too, as a packet may have come here without reading it.
#[inline(always)]
pub fn host(control: &Control) -> Option<&'static Kernel> {
    let mut switch = Switch(control.switch.get());
    if switch.has(Switch::OFFERED) {
        core::hint::cold_path();
        switch = Switch(limiter_switch());
    }
    maps::PLANS.get(switch.plans()).map(Kernel::with)
}

/// # Safety
/// One run of a program holds at most one. XDP and tc programs run with soft interrupts off, so no
/// other run on this CPU can begin meanwhile.
#[inline(always)]
pub unsafe fn memory() -> Option<&'static mut Memory> {
    // SAFETY: the caller's promise.
    MEMORY.get_ptr_mut(0).map(|memory| unsafe { &mut *memory })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn limiter_switch() -> u64 {
    // A trial is long, and can end a tick late. An offer is short, and cannot.
    let now = |switch: Switch| match switch.has(Switch::OFFERED) {
        true => clock::now(),
        false => clock::coarse_now(),
    };
    maps::control().map_or(0, |control| switch::read(control, now).0)
}
