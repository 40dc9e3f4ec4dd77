//! The two clocks that bans go by.

use std::{fs, sync::LazyLock, time::Duration};

use limiter_common::layout::bans::FOREVER;

use crate::{digest::digest, kernel::bpf::clock};

/// Nanoseconds on the kernel's clock, which is never set, and starts again at each boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub u64);

impl Uptime {
    pub const NEVER: Self = Self(FOREVER);

    pub fn now() -> Self {
        Self(clock::now())
    }

    /// With no duration, [`Self::NEVER`].
    pub fn after(self, duration: Option<Duration>) -> Self {
        let nanoseconds = duration.and_then(|duration| u64::try_from(duration.as_nanos()).ok());
        Self(self.0.saturating_add(nanoseconds.unwrap_or(FOREVER)))
    }

    /// Zero once `end` has come, and nothing if it never will.
    pub fn until(self, end: Self) -> Option<Duration> {
        (end != Self::NEVER).then(|| Duration::from_nanos(end.0.saturating_sub(self.0)))
    }
}

/// Microseconds since 1970. It means the same after a reboot and on another host, but may be wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub u64);

impl Date {
    /// Earlier than any other.
    pub const UNKNOWN: Self = Self(0);

    pub fn from_milliseconds(milliseconds: u64) -> Self {
        Self(milliseconds.saturating_mul(1000))
    }

    pub fn milliseconds(self) -> u64 {
        self.0 / 1000
    }

    /// False for what a clock shows before it has been set.
    pub fn is_plausible(self) -> bool {
        const START_OF_2025: u64 = 1_735_689_600_000_000;
        self.0 >= START_OF_2025
    }

    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros() as u64))
    }

    /// Zero once `end` has come.
    pub fn until(self, end: Self) -> Duration {
        Duration::from_micros(end.0.saturating_sub(self.0))
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// One instant on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub uptime: Uptime,
    pub date: Date,
    /// Tells one boot from another, where the kernel says.
    pub boot: Option<u64>,
}

static BOOT: LazyLock<Option<u64>> =
    LazyLock::new(|| fs::read("/proc/sys/kernel/random/boot_id").ok().map(|id| digest(&id)));

impl Moment {
    pub fn now() -> Self {
        let boot = *BOOT;
        Self { date: Date(clock::date()), uptime: Uptime::now(), boot }
    }

    /// This moves only when the date is set, or the host has slept. It is rounded, so that the time
    /// between the readings of the two clocks does not show.
    pub fn date_of_boot(self) -> Date {
        const GRAIN: u64 = 10_000;
        Date(self.date.0.saturating_sub(self.uptime.0 / 1000) / GRAIN * GRAIN)
    }

    pub fn date_at(self, uptime: Uptime) -> Date {
        self.date_of_boot().after(Duration::from_nanos(uptime.0))
    }
}
