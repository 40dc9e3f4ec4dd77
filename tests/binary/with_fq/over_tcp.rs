//! Real TCP under a limit. `cargo xtask vm over_tcp --nocapture` prints the figures of
//! docs/performance.md.

use std::time::Duration;

use limiter_tests::{
    iperf::megabits,
    server::{Server, limiter, shell},
};

const NETEM: &str = "tc qdisc add dev eth0 root netem delay 20ms limit 10000";

/// A server whose acknowledgements take 20 ms.
fn distant_server() -> Server {
    let server = Server::start();
    server.add_addresses();
    shell(NETEM);
    server
}

#[track_caller]
fn assert_rate(what: &str, megabits: f64, least_percent: f64, most_percent: f64) {
    let percent = megabits / 20.0 * 100.0;
    println!("\n{what}: {megabits:.2} Mbit/s, {percent:.1}%");
    assert!((least_percent..=most_percent).contains(&percent), "{what}: {percent}%");
}

#[test]
#[ignore = "needs root"]
fn one_shaped_flow_gets_the_limit_as_it_does_under_tbf() {
    let server = distant_server();
    // tbf counts the 14 bytes of Ethernet too.
    server.on_client("tc qdisc add dev eth0 root tbf rate 20186667bit burst 25000 latency 50ms");
    let under_tbf = megabits(&server, 5201, "-t 12");
    assert_rate("tbf", under_tbf, 90.0, 101.0);
    server.on_client("tc qdisc del dev eth0 root");
    limiter("attach eth0 --rate 20mbit --action delay");
    let least = (under_tbf / 20.0 * 100.0 - 1.0).max(95.0);
    // The half percent is the receiver's error in timing ten seconds.
    assert_rate("shaped upload", megabits(&server, 5201, "-t 12"), least, 100.5);
    limiter("set eth0 --direction egress");
    assert_rate("shaped download", megabits(&server, 5201, "-t 12 -R"), 95.0, 100.5);
}

#[test]
#[ignore = "needs root"]
fn sixteen_flows_gain_nothing_and_a_third_source_does_not_wait() {
    let server = distant_server();
    server
        .on_client("ip address add 192.0.2.8/24 dev eth0 && ip address add 192.0.2.9/24 dev eth0");
    limiter("attach eth0 --rate 20mbit --action delay");
    let median_ping = || {
        let replies = server.on_client("ping -c 41 -i 0.1 -I 192.0.2.9 192.0.2.1");
        let mut times: Vec<f64> = replies
            .split("time=")
            .skip(1)
            .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
            .collect();
        times.sort_by(f64::total_cmp);
        times[20]
    };
    let idle = median_ping();
    let (many, one, busy) = std::thread::scope(|scope| {
        let many = scope.spawn(|| megabits(&server, 5201, "-t 14 -P 16 -B 192.0.2.7"));
        let one = scope.spawn(|| megabits(&server, 5202, "-t 14 -B 192.0.2.8"));
        std::thread::sleep(Duration::from_secs(6));
        let busy = median_ping();
        (many.join().unwrap(), one.join().unwrap(), busy)
    });
    assert_rate("16 flows", many, 95.0, 105.0);
    assert_rate("1 flow beside them", one, 95.0, 105.0);
    println!("ping: {idle} ms idle, {busy} ms meanwhile");
    assert!(busy < idle + 2.0, "{idle} ms, then {busy} ms");
}

#[test]
#[ignore = "needs root"]
fn with_plain_dropping_one_flow_gets_most_of_the_limit() {
    let server = distant_server();
    limiter("attach eth0 --rate 20mbit");
    assert_rate("dropping", megabits(&server, 5201, "-t 12"), 85.0, 104.0);
}

#[test]
#[ignore = "needs root"]
fn a_shallow_bucket_slows_a_flow_that_is_only_dropped() {
    let server = distant_server();
    limiter("attach eth0 --rate 20mbit --capacity 25000");
    assert_rate("dropping, with 10 ms of capacity", megabits(&server, 5201, "-t 12"), 0.0, 85.0);
}
