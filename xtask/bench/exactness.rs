//! What each limiter lets through, as a share of what the limit allows.

use std::time::{Duration, Instant};

use limiter_tests::{
    frames::{ip, udp, v4},
    on_two_cpus,
    server::ETH,
    wire::Wire,
};

use crate::{
    print_cells,
    rig::{NAMES, Rig},
    subject::{Quota, Subject},
};

const DURATION: Duration = Duration::from_secs(3);

/// Small, so that a crowd can pass through it before an offender's bucket has refilled.
const ROOM: u32 = 1024;
const CROWD: u32 = 4 * ROOM;

const OFFENDER: &str = "192.0.2.66";
const NEWCOMERS: u32 = 1 << 24;

pub fn run() {
    let rows = NAMES.into_iter().enumerate().map(|(mechanism, name)| {
        let (offender, lost) = in_a_crowd(&rig(mechanism));
        let shares = [flood_on_two_cpus(&rig(mechanism)), offender, lost];
        [name.into()]
            .into_iter()
            .chain(shares.map(|share| format!("{:.1}%", share * 100.0)))
            .collect()
    });
    let heading =
        ["", "A flood on two CPUs passes", "An offender in a crowd passes", "Quiet newcomers lose"];
    print_cells("Exactness, where 100% is B + R·t", &heading, rows);
}

/// Each counts the packets of the offender and of the newcomers that come through it.
fn rig(mechanism: usize) -> Rig {
    let rig = match mechanism {
        0 => Rig::meter(Quota::USUAL, ROOM),
        1 => Rig::hashlimit(Quota::USUAL, ROOM),
        2 => Rig::xdp(Subject::textbook(Quota::USUAL, ROOM)),
        _ => Rig::xdp(Subject::limiter(ROOM)),
    };
    let counters = format!("ip saddr {OFFENDER} counter\nip saddr {}/8 counter", v4(NEWCOMERS));
    rig.add_chain("arrived", "mangle", "", &counters);
    rig
}

fn allowance(time: Duration) -> f64 {
    100.0 + 1000.0 * time.as_secs_f64()
}

fn flood_on_two_cpus(rig: &Rig) -> f64 {
    let wires = [(); 2].map(|()| Wire::sender(&rig.client, ETH));
    let started = Instant::now();
    on_two_cpus(|cpu| {
        while started.elapsed() < DURATION {
            wires[cpu].send(&udp(ip(OFFENDER)), 200);
        }
    });
    let took = started.elapsed();
    rig.counted::<1>("arrived")[0] / allowance(took)
}

/// Each round is a burst from the offender, one new source's packet, and a crowd of three packets each.
fn in_a_crowd(rig: &Rig) -> (f64, f64) {
    let crowd: Vec<_> = (0..3 * CROWD).map(|packet| udp(v4(packet / 3))).collect();
    let started = Instant::now();
    let mut newcomers = 0;
    let mut took = Duration::ZERO;
    while took < DURATION {
        rig.wire.send(&udp(ip(OFFENDER)), 200);
        took = started.elapsed();
        rig.wire.send(&udp(v4(NEWCOMERS + newcomers)), 1);
        newcomers += 1;
        rig.wire.send_all(&crowd);
    }
    let [offender, arrived] = rig.counted("arrived");
    (offender / allowance(took), 1.0 - arrived / f64::from(newcomers))
}
