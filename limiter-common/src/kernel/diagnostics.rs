//! A sample of drops for `limiter watch -v`, sent through aya-log.

use crate::{host::Host, layout::key::Family, parse::Origin};
use aya_log_ebpf::info;

/// Each CPU sends at most ten messages a second, however hard the flood.
const REPORT_PERIOD_NS: u64 = 100_000_000;

#[inline(always)]
pub fn report(host: &impl Host, origin: &Origin) {
    let Some(control) = host.control() else { return };
    let verbose_until = control.verbose_until.get();
    if verbose_until == 0 {
        return;
    }
    core::hint::cold_path();
    let now = host.now();
    if now >= verbose_until {
        return control.verbose_until.set(0);
    }
    if let Some(cpu) = host.cpu()
        && now >= cpu.next_report.get()
    {
        cpu.next_report.set(now + REPORT_PERIOD_NS);
        let Origin { source, family, size, .. } = *origin;
        // The result is kept, or the compiler would drop it and the verifier would miss it.
        core::hint::black_box(limiter_log(source.high, source.low, family as u32, size));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_log(high: u64, low: u64, family: u32, size: u32) -> u32 {
    if family == Family::Ipv4 as u32 {
        info!((), "refused {} bytes from {:i}", size, (high >> 32) as u32);
    } else if family == Family::Ipv6 as u32 {
        let address = (u128::from(high) << 64 | u128::from(low)).to_be_bytes();
        info!((), "refused {} bytes from {:i}", size, address);
    } else {
        let [mac @ .., _, _] = high.to_be_bytes();
        info!((), "refused {} bytes from {:mac}", size, mac);
    }
    0
}
