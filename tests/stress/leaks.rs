use aya::{maps::loaded_maps, programs::loaded_programs};
use limiter_tests::{
    daemon::wait_for,
    frames::{udp, v4},
    server::{Server, limiter, network, pins},
};

use super::extent;

fn program_ids() -> Vec<u32> {
    loaded_programs().flatten().map(|program| program.id()).collect()
}

fn map_ids() -> Vec<u32> {
    loaded_maps().flatten().map(|map| map.id()).collect()
}

fn cycle(limits: &[&str], cycles: usize) {
    let server = Server::start();
    let programs = program_ids();
    let maps = map_ids();
    let untouched = network();
    let sender = server.sender();
    for limit in limits.iter().cycle().take(cycles) {
        limiter(&format!("attach eth0 --rate 100pps --max-sources 1024 {limit}"));
        sender.send(&udp(v4(1)), 200);
        limiter("detach eth0");
    }
    assert_eq!((pins(), network()), (String::new(), untouched));
    // The kernel frees them a grace period after their last use.
    wait_for("programs [], maps []", || {
        let new = |now: Vec<u32>, before: &[u32]| -> Vec<u32> {
            now.into_iter().filter(|id| !before.contains(id)).collect()
        };
        format!("programs {:?}, maps {:?}", new(program_ids(), &programs), new(map_ids(), &maps))
    });
}

#[test]
#[ignore = "needs root"]
fn attaching_and_detaching_leaks_nothing() {
    let limits = ["", "--direction both", "--meter sliding-window", "--mode generic"];
    cycle(&limits, extent(8, 1000));
}

mod with_fq {

    #[test]
    #[ignore = "needs root"]
    fn attaching_and_detaching_a_shaper_leaks_nothing() {
        super::cycle(&["--action delay --direction both"], super::extent(1, 25));
    }
}
