//! The clocks that BPF programs read, seen from userspace.

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use rustix::{
    thread::{MembarrierCommand, membarrier},
    time::{ClockId, Timespec, clock_getres, clock_gettime},
};

/// What this process's time namespace adds to the clock. BPF programs read the host's.
static OFFSET: LazyLock<i64> = LazyLock::new(|| offset().unwrap_or(0));

pub fn now() -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic)).wrapping_sub(*OFFSET as u64)
}

/// Nothing, on a kernel without time namespaces.
fn offset() -> Option<i64> {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut parts = line.split_whitespace().map(str::parse::<i64>);
    Some(parts.next()?.ok()? * 1_000_000_000 + parts.next()?.ok()?)
}

/// In microseconds. Unlike [`now`], it means the same after a reboot and on another host.
pub fn date() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// The length of the kernel's tick.
pub fn tick() -> Duration {
    Duration::from_nanos(nanoseconds(clock_getres(ClockId::MonotonicCoarse)))
}

pub fn sleep_until(time: u64) {
    std::thread::sleep(Duration::from_nanos(time.saturating_sub(now())));
}

/// Returns once every packet that was in a program at the call has left it, by an RCU grace period.
pub fn outlast_running_packets() {
    // A kernel with tickless CPUs refuses.
    if membarrier(MembarrierCommand::Global).is_err() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
