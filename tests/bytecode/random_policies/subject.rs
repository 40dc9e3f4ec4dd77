//! The limiters that a case is sent through.

use std::time::Duration;

use aya::programs::{TestRun, TestRunOptions, Xdp};
use fastrand::Rng;
use limiter_tests::{
    baselines::{Driver, Traffic},
    frames::{ip, udp},
    scripted::{Link, Pass, policy},
};
use limiter_user::{offline::Engine, stats::Totals};

use super::case::Case;

/// The new sources in one surge of a flood.
const SURGE: u32 = 5000;

pub trait Subject {
    fn passes(&self, time: Duration, frame: &[u8]) -> bool;

    /// Sends the first rule a packet from each of many sources in 2001:db8::/32.
    fn surge(&self, _time: Duration) {
        unimplemented!("this subject takes no flood")
    }

    fn totals(&self) -> Option<Totals> {
        None
    }
}

pub fn kernel(case: &Case) -> Link {
    let link = Link::new(policy(&case.policy()), case.slots, true);
    // The drop cache is in use wherever a step outlasts this kernel's tick.
    if case.step >= link.program.state.tick() { link.with_real_ticks() } else { link }
}

pub fn replay(case: &Case) -> Engine {
    Engine::new(policy(&case.policy()), case.slots)
}

impl Subject for Link {
    fn passes(&self, time: Duration, frame: &[u8]) -> bool {
        self.send_at(time, frame, 1) == [Pass]
    }

    fn surge(&self, time: Duration) {
        self.set_time(time);
        Driver::of(Traffic::Ipv6, self.root.xdp().unwrap().fd().unwrap(), u32::MAX).send(SURGE);
    }

    fn totals(&self) -> Option<Totals> {
        Some(Totals::read(&self.program.state.cpus))
    }
}

impl Subject for Engine {
    fn passes(&self, time: Duration, frame: &[u8]) -> bool {
        self.send(time.as_nanos() as u64, &frame) == Pass
    }

    fn surge(&self, time: Duration) {
        const SECOND_HALF_OF_THE_PREFIX: std::ops::Range<usize> = 26..30;
        let mut random = Rng::with_seed(time.as_nanos() as u64);
        let mut frame = udp(ip("2001:db8::1"));
        for _ in 0..SURGE {
            random.fill(&mut frame[SECOND_HALF_OF_THE_PREFIX]);
            self.passes(time, &frame);
        }
    }

    fn totals(&self) -> Option<Totals> {
        Some(Totals::read(self.view().cpus))
    }
}

/// A program on the real clock.
impl Subject for Xdp {
    fn passes(&self, _: Duration, frame: &[u8]) -> bool {
        let options = TestRunOptions { data_in: Some(frame), ..Default::default() };
        self.test_run(options).unwrap().return_value == Pass as u32
    }
}
