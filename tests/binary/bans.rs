use std::time::Duration;

use limiter_tests::{
    frames::{ip, udp, v4},
    server::{Server, assert_says, json, limiter, refused},
};

#[test]
#[ignore = "needs root"]
fn a_ban_lasts_through_changes_until_it_is_lifted() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps --allow 10.0.0.9");
    limiter("ban eth0 10.0.0.0/24");
    limiter("set eth0 --rate 500pps");
    assert_eq!([1, 9, 256].map(|source| server.passes(&udp(v4(source)), 1)), [0, 1, 1]);
    assert_eq!(
        json("stats eth0")["bans"],
        serde_json::json!([{"source": "10.0.0.0/24", "automatic": false, "from_cluster": false, "rule": null, "seconds_left": null}])
    );
    assert_says(&limiter("explain eth0 10.0.0.1"), &["10.0.0.0/24 is banned by hand"]);

    assert_says(&refused("ban eth0 10.0.0.9"), &["allow entry"]);
    assert_says(&refused("unban eth0 10.0.0.1"), &["limiter unban eth0 10.0.0.0/24"]);
    limiter("unban eth0 10.0.0.0/24");
    assert_eq!(server.passes(&udp(v4(1)), 1), 1);
    assert_says(&refused("unban eth0 10.0.0.0/24"), &["not banned"]);
}

#[test]
#[ignore = "needs root"]
fn a_timed_ban_ends_by_itself() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    limiter("ban eth0 10.0.0.1 --for 2s");
    assert_eq!(server.passes(&udp(v4(1)), 1), 0);
    assert!((0.0..=2.0).contains(&json("stats eth0")["bans"][0]["seconds_left"].as_f64().unwrap()));
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(server.passes(&udp(v4(1)), 1), 1);
    assert_eq!(json("stats eth0")["bans"], serde_json::json!([]));
}

#[test]
#[ignore = "needs root"]
fn an_automatic_ban_is_listed_outlives_its_rule_and_can_be_lifted() {
    let server = Server::start();
    let banning = "rule = [{ name = 'strict', ban = { after = 5, within = '1m', for = '10m', covers = 'all' }, limit = [{ rate = '3/hour' }] }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", banning)));
    let frame = udp(ip("2001:db8::1"));
    assert_eq!(server.passes(&frame, 20), 3);
    assert_says(&limiter("stats eth0"), &["BANNED", "2001:db8::/64", "9m 5", "by the rule strict"]);

    limiter(&format!("apply eth0 {}", server.file("policy.toml", "rule = [{ name = 'open' }]")));
    assert_eq!(server.passes(&frame, 1), 0);
    assert_says(&limiter("unban eth0 2001:db8::77"), &["2001:db8::/64"]);
    assert_eq!(server.passes(&frame, 1), 1);
}

#[test]
#[ignore = "needs root"]
fn the_bans_of_a_trial_end_with_it_unless_it_is_confirmed() {
    let server = Server::start();
    let banning = |rate| {
        format!(
            "rule = [{{ name = '{rate}', ban = {{ after = 5, within = '1m', for = '1h', covers = 'all' }}, limit = [{{ rate = '{rate}' }}] }}]"
        )
    };
    let strict = server.file("strict.toml", &banning("1/hour"));
    limiter(&format!("attach eth0 --config {}", server.file("old.toml", &banning("50/hour"))));
    let banned = || json("stats eth0")["bans"].as_array().unwrap().len();
    assert_eq!(server.passes(&udp(v4(1)), 60), 50);

    limiter(&format!("apply eth0 {strict} --confirm-within 2s"));
    assert_eq!((server.passes(&udp(v4(2)), 10), banned()), (1, 2));
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), banned()), ([0, 1], 1));
    limiter("upgrade eth0");
    assert_eq!(([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), banned()), ([0, 1], 1));

    limiter(&format!("apply eth0 {strict} --confirm-within 2s"));
    assert_eq!(server.passes(&udp(v4(3)), 10), 1);
    limiter("confirm eth0");
    std::thread::sleep(Duration::from_secs(2));
    assert_says(&limiter("explain eth0 10.0.0.3"), &["is banned"]);
    assert_eq!((server.passes(&udp(v4(3)), 1), banned()), (0, 2));
}
