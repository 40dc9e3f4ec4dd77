//! What `explain` and `stats` give a script.

use limiter_tests::{
    frames::{udp, udp_between, udp_of_size, v4},
    server::{Server, assert_says, json, limiter, packets},
};
use serde_json::json;

const POLICY: &str = r#"
allow = '10.0.0.9'
deny_files = ['drop.txt']
[[rule]]
name = '53'
from = '10.0.0.0/16'
port = 53
limit = [{ rate = '1/hour', capacity = 2 }, { per = 'subnet', rate = '1/day', capacity = 4 }]
"#;

fn attach(server: &Server) {
    server.file("drop.txt", "# listed\n10.9.0.0/16\n");
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", POLICY)));
}

#[test]
#[ignore = "needs root"]
fn explain_gives_a_script_the_limit_the_balances_and_the_wait() {
    let server = Server::start();
    attach(&server);
    let send = |source, times| server.sender().send(&udp_between(v4(source), 9, 53, 0), times);
    send(1, 5);
    let over = json("explain eth0 10.0.0.1");
    assert_eq!((&over["verdict"], packets(&over)), (&json!("over_limit"), (2, 3)));
    assert_eq!(
        over["limit"],
        json!({ "rule": "53", "direction": "ingress", "per": "source", "rate": "1/hour" })
    );
    let rule = &over["rules"][0];
    let subnet = &over["rules"][0]["buckets"][1];
    assert!((3500.0..=3600.0).contains(&rule["wait_seconds"].as_f64().unwrap()), "{rule}");
    assert_eq!((&subnet["prefix"], &subnet["capacity"]), (&json!("10.0.0.0/24"), &json!(4)));
    assert!((2.0..2.01).contains(&subnet["balance"].as_f64().unwrap()), "{subnet}");

    let within = json("explain eth0 10.0.0.2");
    assert_eq!((&within["verdict"], &within["limit"]), (&json!("within_limits"), &json!(null)));
    assert_eq!((&within["known_ttls"], packets(&within)), (&json!([]), (0, 0)));
    send(3, 2);
    let victim = json("explain eth0 10.0.0.2");
    assert_eq!(victim["verdict"], "shared_limit_drained");
    assert_eq!(victim["limit"]["per"], "subnet");
}

#[test]
#[ignore = "needs root"]
fn explain_gives_a_script_the_entry_or_the_ban_and_always_the_same_fields() {
    let server = Server::start();
    attach(&server);
    limiter("ban eth0 10.8.0.0/16 --for 1h");
    let all @ [allowed, denied, banned, _] = &["10.0.0.9", "10.9.1.1", "10.8.1.1", "2001:db8::1"]
        .map(|address| json(&format!("explain eth0 {address}")));
    assert_eq!(
        all.each_ref().map(|one| &one["verdict"]),
        ["allowed", "denied", "banned", "unlimited"]
    );
    assert_eq!(allowed["entry"], json!({ "prefix": "10.0.0.9", "file": null, "line": null }));
    assert!(denied["entry"]["file"].as_str().unwrap().ends_with("/drop.txt"), "{denied}");
    assert_eq!(denied["entry"]["line"], 2);
    assert_eq!(banned["ban"]["source"], "10.8.0.0/16");
    let fields = all.each_ref().map(|one| one.as_object().unwrap().keys().collect::<Vec<_>>());
    assert!(fields.iter().all(|other| *other == fields[0]), "{fields:?}");
}

#[test]
#[ignore = "needs root"]
fn stats_sorts_all_sources_before_it_takes_the_top() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000B/day --capacity 3000B");
    // Of these, 1, 2, 30, 3 and 10 pass.
    server.sender().send(&udp(v4(2)), 1);
    server.sender().send(&udp_of_size(v4(10), 1400), 20);
    server.sender().send(&udp_of_size(v4(11), 100), 30);
    server.sender().send(&udp_of_size(v4(12), 800), 25);
    server.sender().send(&udp_of_size(v4(13), 290), 31);
    for (order, first) in [
        ("dropped", ["10.0.0.12", "10.0.0.13"]),
        ("passed", ["10.0.0.11", "10.0.0.13"]),
        ("packets", ["10.0.0.13", "10.0.0.11"]),
        ("bytes", ["10.0.0.10", "10.0.0.12"]),
        ("address", ["10.0.0.2", "10.0.0.10"]),
    ] {
        let line = format!("stats eth0 --top 2 --sort {order}");
        let text = limiter(&line);
        let stats = json(&line);
        let in_text = text.split_whitespace().filter(|word| word.starts_with("10.0.0."));
        assert_eq!(in_text.collect::<Vec<_>>(), first, "{order}");
        assert_eq!([0, 1].map(|row| &stats["sources"][row]["source"]), first, "{order}");
    }
}

#[test]
#[ignore = "needs root"]
fn explain_names_a_drop_rule_and_blames_no_limit_for_its_drops() {
    let server = Server::start();
    let policy = "rule = [
        { name = 'pest', from = '10.0.0.1', action = 'drop' },
        { name = 'ntp', port = 123, action = 'drop' },
        { name = 'rest', limit = [{ rate = '100pps' }] }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    assert_says(&limiter("explain eth0 10.0.0.1"), &["is dropped by the rule pest"]);
    assert_eq!(json("explain eth0 10.0.0.1")["verdict"], "dropped_by_rule");

    assert_eq!(server.passes(&udp(v4(2)), 1), 1);
    let ((text, partly), _) = server.flooded(&udp_between(v4(2), 9, 123, 0), || {
        (limiter("explain eth0 10.0.0.2"), json("explain eth0 10.0.0.2"))
    });
    assert_says(&text, &["within its limits", "port 123\n    all of it is dropped"]);
    assert_eq!(partly["verdict"], "within_limits");
    let ntp = &partly["rules"][0];
    assert_eq!(
        [&ntp["drops_all"], &ntp["wait_seconds"], &ntp["buckets"]],
        [&json!(true), &json!(null), &json!([])]
    );
}
