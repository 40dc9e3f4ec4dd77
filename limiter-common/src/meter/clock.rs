//! A limit's virtual clock, which counts the token units issued so far.

use crate::{
    layout::meter::{Clock, Line},
    opaque::opaque,
};

impl Line {
    /// The line that issues `units` in every `period` nanoseconds.
    pub fn issuing(units: u128, period: u64) -> Self {
        let period = u128::from(period);
        Self {
            offset: 0,
            whole: (units / period) as u64,
            // Rounded up, so that a token due at an exact instant is there at that instant.
            fraction: ((units % period) << 64).div_ceil(period) as u64,
        }
    }

    /// The same slope, moved so that it shows `reading` at time `now`.
    pub fn through(self, now: u64, reading: u64) -> Self {
        let offset = self.offset.wrapping_add(reading.wrapping_sub(self.read(now)));
        Self { offset, ..self }
    }

    #[inline(always)]
    pub fn read(&self, now: u64) -> u64 {
        let whole = self.offset.wrapping_add(now.wrapping_mul(self.whole));
        if self.fraction == 0 {
            whole
        } else {
            whole.wrapping_add(multiply_high(now, self.fraction))
        }
    }
}

impl Clock {
    pub fn steady(line: Line) -> Self {
        Self { switch_at: 0, after: line, before: line }
    }

    /// Continues this clock's final line, and takes the slope of `next` from `switch_at` on.
    pub fn switching(&self, switch_at: u64, next: Line) -> Self {
        let after = next.through(switch_at, self.after.read(switch_at));
        Self { switch_at, after, before: self.after }
    }

    #[inline(always)]
    pub fn read(&self, now: u64) -> u64 {
        if now >= self.switch_at { &self.after } else { &self.before }.read(now)
    }
}

/// The upper half of a 128-bit product, for which BPF has no instruction.
#[inline(always)]
fn multiply_high(a: u64, b: u64) -> u64 {
    const LOW: u64 = u32::MAX as u64;
    let a_high = a >> 32;
    let a_low = a & LOW;
    let b_high = b >> 32;
    let b_low = b & LOW;
    // Without `opaque`, LLVM recognises the idiom and calls a 128-bit routine that BPF lacks.
    let first = opaque(a_high * b_low + ((a_low * b_low) >> 32));
    let second = a_low * b_high + (first & LOW);
    a_high * b_high + (first >> 32) + (second >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn the_upper_half_of_a_product_is_exact() {
        let edges = [0, 1, u64::from(u32::MAX), 1 << 32, 0x9e37_79b9_7f4a_7c15, u64::MAX];
        for a in edges {
            for b in edges {
                assert_eq!(multiply_high(a, b), ((u128::from(a) * u128::from(b)) >> 64) as u64);
            }
        }
    }

    #[test]
    fn a_token_is_there_at_the_instant_it_is_due() {
        let line = Line::issuing(1, 3 * SECOND);
        assert_eq!(line.read(3 * SECOND - 1), 0);
        assert_eq!(line.read(3 * SECOND), 1);
    }

    #[test]
    fn a_change_of_rate_bends_the_clock_without_a_step() {
        let clock = Clock::steady(Line::issuing(1000, SECOND));
        let slower = clock.switching(5 * SECOND, Line::issuing(1, SECOND));
        assert_eq!([4, 5, 6].map(|seconds| slower.read(seconds * SECOND)), [4000, 5000, 5001]);
    }
}
