//! The bytecode against meters written straight from their definitions.
//!
//! Times are whole milliseconds and rates whole bytes a millisecond, so both sides are exact.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use limiter_common::layout::counters::Reason::{
    self, SourceLimit as Red, WithinLimit as Green, YellowPassed as Yellow,
};
use limiter_tests::{
    frames::{udp_of_size, v4},
    scripted::Link,
};

/// `new` gives a limit's flags, its mean milliseconds between packets, and one source's meter.
fn compare<M: FnMut(i64, i64) -> Reason + Clone>(
    colours: usize,
    steps: usize,
    new: impl Fn(&mut Rng) -> (String, i64, M),
) {
    let mut seen = BTreeSet::new();
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let (flags, gap, meter) = new(&mut random);
        let link = Link::limited(&flags);
        let mut meters = [meter.clone(), meter];
        let mut now = 0;
        for step in 0..steps {
            now += match random.u32(..300) {
                0 => 100 * gap,
                1..150 => random.i64(0..=gap),
                _ => 0,
            };
            let source = random.usize(..2);
            let size = random.i64(28..=1500);
            link.set_time(Duration::from_millis(now as u64));
            let reason = link.reason_for(&udp_of_size(v4(source as u32), size as usize));
            assert_eq!(reason, meters[source](now, size), "{flags}, step {step}");
            seen.insert(reason);
        }
    }
    assert_eq!(seen.len(), colours);
}

#[test]
#[ignore = "needs root"]
fn a_loose_bucket_is_that_of_rfc_3290() {
    compare(2, 2000, |random| {
        let rate = random.i64(1..100);
        let capacity = random.i64(500..10_000);
        let mut tokens = capacity;
        let mut then = 0;
        let meter = move |now: i64, size: i64| {
            tokens = (tokens + (now - then) * rate).min(capacity);
            then = now;
            if tokens <= 0 {
                return Red;
            }
            tokens -= size;
            Green
        };
        (format!("--rate {rate}kB/s --capacity {capacity} --conformance loose"), 800 / rate, meter)
    });
}

#[test]
#[ignore = "needs root"]
fn a_window_is_a_full_log_of_accepted_times() {
    let counts = std::cell::RefCell::new([1, 2, 7, 100, 1000, 1024].into_iter());
    compare(2, 6000, |random| {
        let count = counts.borrow_mut().next().unwrap();
        let length = count * random.i64(30..90);
        let mut log = Vec::new();
        let meter = move |now: i64, _| {
            if log.iter().filter(|accepted| now - *accepted < length).count() as i64 >= count {
                return Red;
            }
            log.push(now);
            Green
        };
        (format!("--meter sliding-window --rate {count}/{length}ms"), length / count / 2, meter)
    });
}

#[test]
#[ignore = "needs root"]
fn the_single_rate_meter_is_that_of_rfc_2697() {
    compare(3, 2000, |random| {
        let cir = random.i64(1..100);
        let cbs = random.i64(1000..10_000);
        let ebs = random.i64(1000..10_000);
        let mut c = cbs;
        let mut e = ebs;
        let mut then = 0;
        let meter = move |now: i64, size: i64| {
            let filled = c + (now - then) * cir;
            c = filled.min(cbs);
            e = (e + (filled - cbs).max(0)).min(ebs);
            then = now;
            if c >= size {
                c -= size;
                Green
            } else if e >= size {
                e -= size;
                Yellow
            } else {
                Red
            }
        };
        (
            format!("--meter srtcm --rate {cir}kB/s --capacity {cbs} --excess-capacity {ebs}"),
            1500 / cir,
            meter,
        )
    });
}

#[test]
#[ignore = "needs root"]
fn the_two_rate_meter_is_that_of_rfc_2698() {
    compare(3, 2000, |random| {
        let cir = random.i64(1..100);
        let cbs = random.i64(1000..10_000);
        let pbs = random.i64(1000..10_000);
        let pir = cir + random.i64(0..=cir);
        let mut c = cbs;
        let mut p = pbs;
        let mut then = 0;
        let meter = move |now: i64, size: i64| {
            c = (c + (now - then) * cir).min(cbs);
            p = (p + (now - then) * pir).min(pbs);
            then = now;
            if p < size {
                return Red;
            }
            p -= size;
            if c < size {
                return Yellow;
            }
            c -= size;
            Green
        };
        let peak = format!("--peak-rate {pir}kB/s --peak-capacity {pbs}");
        (format!("--meter trtcm --rate {cir}kB/s --capacity {cbs} {peak}"), 800 / cir, meter)
    });
}
