//! A flood of new sources changes no verdict.

use std::time::Duration;

use fastrand::Rng;
use limiter_tests::{
    baselines::{Driver, Traffic},
    frames::{udp_of_size, v4},
    on_two_cpus, pin_to_cpu,
    scripted::{Link, Pass, secs},
};
use limiter_user::stats::Totals;

/// By then the flood has lasted a while.
const WARM: Duration = Duration::from_millis(1500);

/// Has IPv6 sources, which no test uses for anything else.
struct Flood(Driver);

impl Flood {
    fn on(link: &Link) -> Self {
        let program = link.root.xdp().unwrap().fd().unwrap();
        let flood = Self(Driver::of(Traffic::Ipv6, program, u32::MAX));
        (0..5).for_each(|step| flood.surge(link, WARM * step / 5));
        flood
    }

    fn surge(&self, link: &Link, time: Duration) {
        link.set_time(time);
        self.0.send(5000);
    }
}

fn totals(link: &Link) -> Totals {
    Totals::read(&link.program.state.cpus)
}

#[test]
#[ignore = "needs root"]
fn every_verdict_in_a_flood_is_that_of_a_calm_link() {
    pin_to_cpu(0);
    for limit in [
        "--rate 1000pps --capacity 1",
        "--rate 500pps --capacity 7 --cost 2",
        "--rate 100pps --capacity 4",
        "--rate 8mbit --capacity 3000",
    ] {
        let [calm, link] = [(); 2].map(|()| Link::with_table(limit, 1 << 18));
        let flood = Flood::on(&link);
        let mut random = Rng::with_seed(1);
        let mut time = WARM;
        let mut refused = 0;
        for step in 0..1500 {
            time += Duration::from_micros(random.u64(..400));
            if step % 60 == 0 {
                flood.surge(&link, time);
            }
            let frame = udp_of_size(v4(random.u32(..12)), random.usize(46..1400));
            let times = random.usize(1..4);
            let verdicts = link.send_at(time, &frame, times);
            assert_eq!(verdicts, calm.send_at(time, &frame, times), "{limit} at {time:?}");
            refused += verdicts.iter().filter(|verdict| **verdict != Pass).count();
        }
        assert!(refused > 0, "{limit}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_debt_from_before_the_flood_is_kept() {
    pin_to_cpu(0);
    let link = Link::with_table("--rate 100pps --capacity 100", 1 << 18);
    let flood = Driver::of(Traffic::Ipv6, link.root.xdp().unwrap().fd().unwrap(), u32::MAX);
    let frame = udp_of_size(v4(1), 46);
    assert_eq!(link.passes_at(secs(0.0), &frame, 100), 100);
    for step in 0..=30 {
        link.set_time(secs(0.1) * step);
        flood.send(5000);
        if step % 5 == 0 && step > 0 {
            assert_eq!(link.passes_at(secs(0.1) * step, &frame, 60), 50, "step {step}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn two_cpus_racing_for_slots_give_each_source_its_capacity() {
    const SOURCES: u32 = 50_000;
    let link = Link::with_table("--rate 1000pps --capacity 2", 1 << 20).with_real_ticks();
    pin_to_cpu(0);
    let flood = Flood::on(&link);
    for cpu in [0, 1] {
        pin_to_cpu(cpu);
        flood.surge(&link, WARM);
    }
    // The flood's own debts have run out.
    link.set_time(WARM + secs(0.005));
    let before = totals(&link);
    let drivers = [link.driver(SOURCES), link.driver(SOURCES)];
    on_two_cpus(|cpu| drivers[cpu].send(20 * SOURCES));
    let counted = totals(&link).since(&before);
    assert_eq!(counted.counts().passed.packets, 2 * u64::from(SOURCES));
}
