//! Traffic that goes on while the guest shuts down.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use limiter_tests::{
    daemon::wait_for,
    frames::{udp, v4},
    server::{json, packets},
};

use super::{system::System, usage};

/// The number of the source that sends.
pub const SOURCE: u32 = 30;

/// Holds how many of its packets `usage` had counted as dropped when it was last asked.
pub const LAST_READING: &str = "/var/tmp/last-reading";

/// Far longer than a shutdown, which is what ends the traffic.
const LONGEST: Duration = Duration::from_secs(120);

/// Starts the traffic in a process of its own, and waits until `eth0` has dropped some that no
/// `usage` has seen, and so none has saved.
pub fn start_traffic(system: &System) {
    let dropped = || packets(&json("stats eth0")).1;
    let mut sender = Command::new(std::env::current_exe().unwrap());
    sender.args(["--ignored", "with_systemd::during_reboot::"]).stdout(Stdio::null());
    #[expect(clippy::zombie_processes, reason = "it has to outlive this process")]
    sender.spawn().unwrap();
    wait_for("true", || (usage::uploaded("eth0").1 > 0).to_string());
    system.write(LAST_READING, &usage::uploaded("eth0").1.to_string());
    let earlier = dropped();
    wait_for("true", || (dropped() > earlier).to_string());
}

#[test]
#[ignore = "needs a guest"]
fn a_source_sends_until_the_guest_stops() {
    let link = System::of_guest().cards();
    let started = Instant::now();
    while started.elapsed() < LONGEST {
        link.sender.send(&udp(v4(SOURCE)), 1);
        std::thread::sleep(Duration::from_millis(10));
    }
}
