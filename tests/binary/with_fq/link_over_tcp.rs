//! A router's link under real TCP. `cargo xtask vm link_over_tcp --nocapture` prints the figures of
//! docs/performance.md.

use std::{thread::sleep, time::Duration};

use limiter_tests::{
    router::{PATH, Router, Transfer, Way, host, rates},
    server::{json, limiter, packets, shell},
};

/// In megabits a second.
const LINK: f64 = 20.0;

fn attach(router: &Router, action: &str, limits: &str) {
    let policy = format!(
        "rule = [{{ name = 'link', direction = 'both', action = '{action}', limit = [{limits}] }}]"
    );
    limiter(&format!("attach eth0 --config {}", router.server.file("link.toml", &policy)));
}

fn shared_link(hosts: u8, action: &str) -> Router {
    let router = Router::with_hosts(hosts);
    attach(&router, action, "{ per = 'all', rate = '20mbit' }");
    router
}

/// Starts this many flows on each host, and lets them settle.
fn load(router: &Router, flows: &[usize], way: Way, congestion: &str) -> Vec<Transfer> {
    let connect = |(number, flows): (u8, &usize)| router.connect(number, *flows, way, congestion);
    let transfers: Vec<_> = (0..).zip(flows).map(connect).collect();
    transfers.iter().for_each(Transfer::start);
    sleep(Duration::from_secs(2));
    transfers
}

#[derive(Debug)]
struct Outcome {
    /// Each host's percentage of an equal share.
    shares: Vec<f64>,
    /// The percentage of the link.
    used: f64,
    /// What the first host's ping rises by, at the median and at the 95th percentile.
    ping: [f64; 2],
    /// How long its bulk flows wait.
    wait: f64,
}

fn measure(what: &str, router: &Router, transfers: &[Transfer]) -> Outcome {
    let (rates, (pings, wait)) = rates(transfers, || {
        sleep(Duration::from_secs(2));
        (router.pings(0), transfers[0].wait())
    });
    let outcome = Outcome {
        shares: rates.iter().map(|rate| rate * rates.len() as f64 / LINK * 100.0).collect(),
        used: rates.iter().sum::<f64>() / LINK * 100.0,
        ping: [pings[49] - PATH, pings[94] - PATH],
        wait,
    };
    println!("\n{what}: {outcome:.1?}");
    outcome
}

fn jains_index(rates: &[f64]) -> f64 {
    let squares: f64 = rates.iter().map(|rate| rate * rate).sum();
    rates.iter().sum::<f64>().powi(2) / (rates.len() as f64 * squares)
}

#[test]
#[ignore = "needs root"]
fn hosts_get_equal_shares_whatever_their_number_of_flows() {
    let router = shared_link(3, "delay");
    for way in [Way::Down, Way::Up] {
        let transfers = load(&router, &[16, 1, 1], way, "cubic");
        let outcome = measure(&format!("limiter, {way:?}"), &router, &transfers);
        assert!(outcome.shares.iter().all(|share| (90.0..=110.0).contains(share)), "{outcome:?}");
        assert!((95.0..=101.0).contains(&outcome.used) && outcome.ping[1] <= 5.0, "{outcome:?}");
    }
}

/// Both count the 14 bytes of Ethernet unless they are told not to.
#[test]
#[ignore = "needs root"]
fn the_same_hosts_fill_the_link_under_cake_and_under_htb() {
    let router = Router::with_hosts(3);
    let class = |number: u8| {
        format!(
            "tc class add dev eth0 parent 1:1 classid 1:1{number} htb rate 6666kbit ceil 20mbit quantum 1514 && \
             tc qdisc add dev eth0 parent 1:1{number} fq_codel && \
             tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {} flowid 1:1{number}",
            host(number)
        )
    };
    let htb = format!(
        "tc qdisc add dev eth0 root handle 1: stab overhead -14 htb && \
         tc class add dev eth0 parent 1: classid 1:1 htb rate 20mbit quantum 1514 && {}",
        [0, 1, 2].map(class).join(" && ")
    );
    let cake =
        "tc qdisc add dev eth0 root cake bandwidth 20mbit besteffort dual-dsthost overhead 0";
    for (name, setup) in [("CAKE", cake), ("HTB with fq_codel", &htb)] {
        shell(setup);
        let outcome = measure(name, &router, &load(&router, &[16, 1, 1], Way::Down, "cubic"));
        assert!((90.0..=102.0).contains(&outcome.used), "{outcome:?}");
        shell("tc qdisc del dev eth0 root");
    }
}

#[test]
#[ignore = "needs root"]
fn a_late_host_soon_has_its_share_and_what_it_leaves_is_used() {
    let router = shared_link(2, "delay");
    let mut transfers = load(&router, &[16], Way::Down, "cubic");
    transfers.push(router.connect(1, 1, Way::Down, "cubic"));
    transfers[1].start();
    let next_second = |transfers: &[_]| rates(transfers, || sleep(Duration::from_secs(1))).0;
    let late = [(); 3].map(|()| next_second(&transfers)[1] / LINK * 200.0);
    transfers.remove(0);
    let alone = [(); 2].map(|()| next_second(&transfers)[0] / LINK * 100.0);
    println!("\na late host, each second: {late:.1?}% of its share; then alone: {alone:.1?}%");
    assert!(late[1..].iter().all(|share| *share >= 90.0) && alone[1] >= 90.0);
}

#[test]
#[ignore = "needs root"]
fn a_hundred_busy_hosts_get_equal_shares() {
    let router = Router::with_hosts(100);
    attach(&router, "delay", "{ per = 'all', rate = '50mbit' }");
    let flows: Vec<_> = (0..100).map(|number| if number % 10 == 0 { 4 } else { 1 }).collect();
    let transfers = load(&router, &flows, Way::Down, "cubic");
    let (rates, ()) = rates(&transfers, || sleep(Duration::from_secs(5)));
    let index = jains_index(&rates);
    let used = rates.iter().sum::<f64>() * 2.0;
    println!("\n100 hosts: Jain's index {index:.4}, {used:.1}% of the link");
    assert!(index >= 0.98 && used >= 95.0, "{rates:.2?}");
}

#[test]
#[ignore = "needs root"]
fn a_total_that_drops_leaves_each_host_most_of_its_share() {
    let router = shared_link(3, "drop");
    for way in [Way::Down, Way::Up] {
        // Sources become known in calm times.
        (0..3).for_each(|number| _ = router.pings(number));
        let transfers = load(&router, &[16, 1, 1], way, "cubic");
        let outcome = measure(&format!("dropping, {way:?}"), &router, &transfers);
        assert!(outcome.shares.iter().all(|share| *share >= 70.0), "{outcome:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_busy_host_keeps_its_ping_and_a_short_queue() {
    let router = Router::with_hosts(1);
    attach(&router, "delay", "{ rate = '20mbit' }");
    for congestion in ["cubic", "bbr"] {
        for (flows, way) in [(1, Way::Down), (8, Way::Down), (8, Way::Up)] {
            let transfers = load(&router, &[flows], way, congestion);
            let outcome = measure(&format!("{flows} x {congestion}, {way:?}"), &router, &transfers);
            // The wait of many flows varies by a millisecond or two from one second to the next.
            let seconds = if flows == 1 { 1 } else { 6 };
            let later: f64 = (1..seconds).map(|_| transfers[0].wait()).sum();
            let wait = (outcome.wait + later) / f64::from(seconds);
            assert!(
                outcome.ping[1] <= 5.0 && wait <= 16.0 && outcome.used >= 95.0,
                "{outcome:?}, {wait}"
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn flows_with_ecn_are_marked_and_lose_nothing() {
    let router = Router::with_hosts(1);
    router.use_ecn();
    attach(&router, "delay", "{ rate = '20mbit' }");
    for way in [Way::Down, Way::Up] {
        let transfers = load(&router, &[4], way, "cubic");
        let dropped = || packets(&json("stats eth0")).1;
        let before = dropped();
        let outcome = measure(&format!("ECN, {way:?}"), &router, &transfers);
        assert!(outcome.wait <= 16.0 && outcome.used >= 95.0 && dropped() == before, "{outcome:?}");
    }
}
