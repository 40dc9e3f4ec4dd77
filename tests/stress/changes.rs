use fastrand::Rng;
use limiter_tests::{
    frames::{udp, v4},
    server::{Server, json, limiter, packets},
};

use super::extent;

#[test]
#[ignore = "needs root"]
fn changes_under_a_flood_leave_no_gap_refill_nothing_and_lose_no_count() {
    let server = Server::start();
    let file = server.file(
        "policy.toml",
        "deny = '203.0.113.0/24'\nrule = [{ name = 'default', limit = [{ rate = '3/day', capacity = 15 }] }]",
    );
    let calls = [
        "set eth0 --rate 2/day",
        "set eth0 --rate 1/day --capacity 20",
        "set eth0 --capacity 10",
        &format!("apply eth0 {file}"),
        "upgrade eth0",
        "upgrade eth0 --max-sources 1024",
        "upgrade eth0 --max-sources 65536",
    ];
    limiter("attach eth0 --rate 1/day --capacity 10");
    assert_eq!(server.passes(&udp(v4(1)), 10), 10);
    assert_eq!(server.passes(&udp(v4(2)), 4), 4);

    let ((), sent) = server.flooded(&udp(v4(1)), || {
        let mut random = Rng::with_seed(1);
        let mut left = extent(15, 1000);
        while left > 0 {
            let at_once = random.usize(1..=left.min(3));
            left -= at_once;
            std::thread::scope(|scope| {
                for _ in 0..at_once {
                    let call = random.choice(calls).unwrap();
                    scope.spawn(move || limiter(call));
                }
            });
        }
    });
    let stats = json("stats eth0");
    assert_eq!((packets(&stats), packets(&stats["sources"][0])), ((14, sent), (10, sent)));
    assert_eq!(server.passes(&udp(v4(2)), 20), 6);
}
