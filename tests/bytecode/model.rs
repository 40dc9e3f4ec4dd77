//! The bytecode against a naive token bucket that shares no code with it.

use std::time::Duration;

use fastrand::Rng;
use limiter_tests::{
    frames::{udp_of_size, v4},
    scripted::{Link, Pass},
};

/// Tokens are counted in parts of this size, which makes every rate below a whole number.
const DAY: i128 = 86_400_000_000_000;

#[derive(Clone, Copy)]
struct NaiveBucket {
    parts: i128,
    updated: i128,
}

impl NaiveBucket {
    fn refill(&mut self, now: i128, per_day: i128, capacity: i128) {
        self.parts = (self.parts + (now - self.updated) * per_day).min(capacity * DAY);
        self.updated = now;
    }
}

/// From one a day to the highest rate allowed, evenly over the orders of magnitude.
fn random_rate(random: &mut Rng, in_bytes: bool) -> i128 {
    let most = if in_bytes { 50_000_000_000 } else { 1_000_000_000 } * 86_400;
    let least = if in_bytes { 1000 } else { 1 };
    let bits = random.u32(0..=52);
    random.i128(least..=least + (1 << bits)).min(most)
}

#[test]
#[ignore = "needs root"]
fn verdicts_are_those_of_an_exact_token_bucket() {
    let mut compared = 0;
    let mut passed = 0;
    let mut ties = 0;
    for seed in 0..16 {
        let mut random = Rng::with_seed(seed);
        let in_bytes = seed % 2 == 1;
        let (suffix, cost) = if in_bytes { ("B", 1) } else { ("", random.i128(1..=5)) };
        let capacity =
            if in_bytes { random.i128(1000..=20_000) } else { cost * random.i128(1..=20) + 1 };
        // The data path rounds each reading of its clock to a millionth of a token or a hundredth of a byte.
        let rounding = DAY / if in_bytes { 100 } else { 1_000_000 };
        let mut per_day = random_rate(&mut random, in_bytes);
        let mut link = Link::limited(&format!(
            "--rate {per_day}{suffix}/day --capacity {capacity} --cost {cost}"
        ));
        let mut buckets = [NaiveBucket { parts: capacity * DAY, updated: 0 }; 3];
        let mut now = 0;

        for step in 1..=3000 {
            if step % 1001 == 0 {
                buckets.iter_mut().for_each(|bucket| bucket.refill(now, per_day, capacity));
                per_day = random_rate(&mut random, in_bytes);
                link.set_at(
                    Duration::from_nanos(now as u64),
                    &format!("--rate {per_day}{suffix}/day"),
                );
            }
            let source = random.usize(..buckets.len());
            let size = random.i128(28..=1500);
            let price = if in_bytes { size } else { cost } * DAY;
            now += match random.u32(..200) {
                0 => capacity * DAY / per_day,
                1..100 => random.i128(0..=price / per_day * 2 / 3 + 1),
                _ => 0,
            };
            let frame = udp_of_size(v4(source as u32), size as usize);
            let verdict = link.send_at(Duration::from_nanos(now as u64), &frame, 1)[0] == Pass;

            let bucket = &mut buckets[source];
            bucket.refill(now, per_day, capacity);
            let margin = bucket.parts - price.min(capacity * DAY);
            if verdict != (margin >= 0) {
                assert!(margin.abs() <= 4 * rounding, "seed {seed}, step {step}: off by {margin}");
                ties += 1;
            }
            if verdict {
                bucket.parts -= price;
                passed += 1;
            }
            compared += 1;
        }
    }
    assert!(ties <= compared / 2000, "{ties} verdicts turned on rounding");
    assert!((compared / 5..compared * 4 / 5).contains(&passed), "{passed} of {compared} passed");
}
