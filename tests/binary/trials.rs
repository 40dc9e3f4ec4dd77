//! Trials that are ended before their deadline.

use std::time::Duration;

use limiter_tests::{
    frames::{udp, udp_between, v4},
    server::{Server, assert_says, banned, json, limiter, network, refused},
};

const OLD: &str = "rule = [{ name = 'dns', port = 53, limit = [{ rate = '1/day', capacity = 5 }] },
                           { name = 'rest', limit = [{ rate = '100pps', capacity = 10 }] }]";

/// Has no rule for DNS, and starves and bans the rest.
const NEW: &str = "rule = [
    { name = 'rest', ban = { after = 20, within = '1h', for = '1h' }, limit = [{ rate = '1/day', capacity = 10 }] },
    { name = 'out', direction = 'egress', action = 'drop' }]";

#[test]
#[ignore = "needs root"]
fn revert_brings_back_the_old_rates_and_buckets_at_once_and_ends_the_trial_s_bans() {
    let server = Server::start();
    limiter(&format!("attach eth0 --config {}", server.file("old.toml", OLD)));
    let config = limiter("status eth0 --config");
    let devices = network();
    let query = udp_between(v4(1), 9, 53, 0);
    assert_eq!(server.passes(&query, 3), 3);
    assert_says(&refused("revert eth0"), &["no policy on trial"]);
    limiter(&format!("apply eth0 {} --confirm-within 1h", server.file("new.toml", NEW)));
    assert_eq!(
        [(2, 15), (3, 99)].map(|(source, times)| server.passes(&udp(v4(source)), times)),
        [10, 10]
    );
    limiter("ban eth0 10.0.0.4");
    assert_eq!(banned("eth0"), 2);
    assert_says(&refused("set eth0 --dry-run"), &["limiter revert eth0"]);

    assert_says(&limiter("revert eth0"), &["old policy is back"]);
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!([2, 3, 4].map(|source| server.passes(&udp(v4(source)), 10)), [10, 10, 0]);
    assert_eq!((server.passes(&query, 5), server.delivers(&query, 1), banned("eth0")), (2, 1, 1));
    assert_eq!((limiter("status eth0 --config"), network()), (config, devices));
    assert!(json("status eth0")["trial_seconds_left"].is_null());
    assert_says(&refused("confirm eth0"), &["no policy on trial"]);
    limiter("set eth0 --allow 10.0.0.9");
    assert_eq!(banned("eth0"), 1);
}

#[test]
#[ignore = "needs root"]
fn a_ban_from_an_attach_that_has_come_undone_can_be_lifted() {
    const ATTACH: &str = "attach eth0 --rate 1/day --capacity 1 --state-dir /var/lib/limiter";
    let server = Server::start();
    limiter(&format!("{ATTACH} --confirm-within 1h"));
    limiter("ban eth0 10.0.0.1 10.0.0.2");
    assert_says(&limiter("revert eth0"), &["come undone"]);
    assert_eq!(server.passes(&udp(v4(1)), 3), 3);
    limiter("unban eth0 10.0.0.1");
    assert_says(&refused("status eth0"), &["not confirmed"]);
    assert_says(&refused("ban eth0 10.0.0.3"), &["not confirmed"]);
    limiter(ATTACH);
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 3)), [1, 0]);
}
