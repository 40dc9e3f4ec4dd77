use std::{fmt::Write, net::Ipv4Addr, time::Duration};

use limiter_tests::{
    frames::{ip, udp, udp_between, v4},
    server::{Server, assert_says, json, limiter, packets, pins, refused},
};

const ONE_RULE: &str = "[[rule]]\nname = 'all'\n[[rule.limit]]\nrate = '1/hour'\ncapacity = 3\n";

#[test]
#[ignore = "needs root"]
fn every_example_loads_and_its_policy_applies_again_unchanged() {
    let server = Server::start();
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap();
    let policies: Vec<_> = examples
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    assert!(policies.len() >= 4);
    for policy in policies {
        // Only a guest is sure to have fq.
        let flags = if policy.contains(r#"action = "delay""#) { "--dry-run" } else { "" };
        assert_loads_and_applies_again(&server, &policy, flags);
    }
}

fn assert_loads_and_applies_again(server: &Server, policy: &str, flags: &str) {
    server.file("customers.csv", include_str!("../../examples/customers.csv"));
    server.file("network.csv", include_str!("../../examples/network.csv"));
    limiter(&format!("attach eth0 --config {} {flags}", server.file("example.toml", policy)));
    assert_eq!(server.passes_tc(&udp(v4(1)), 1), 1);
    let status = limiter("status eth0");
    assert!(status.lines().count() < 24 && status.lines().all(|line| line.len() <= 80), "{status}");
    let saved = server.file("saved.toml", &limiter("status eth0 --config"));
    assert_says(&limiter(&format!("apply eth0 {saved}")), &["Nothing has changed"]);
    limiter("detach eth0");
}

mod with_fq {
    use super::{Server, assert_loads_and_applies_again};

    #[test]
    #[ignore = "needs root"]
    fn the_examples_that_delay_load_and_apply_again_unchanged() {
        let server = Server::start();
        assert_loads_and_applies_again(&server, include_str!("../../examples/lan.toml"), "");
        assert_loads_and_applies_again(&server, include_str!("../../examples/provider.toml"), "");
    }
}

#[test]
#[ignore = "needs root"]
fn the_policy_in_force_outlives_its_files() {
    let server = Server::start();
    let list = server.file("drop.txt", "10.0.0.0/30 ; SBL1\n2001:db8::/32\n");
    let file = server.file("policy.toml", &format!("deny_files = ['drop.txt']\n{ONE_RULE}"));
    limiter(&format!("attach eth0 --config {file}"));
    std::fs::remove_file(list).unwrap();
    limiter("set eth0 --allow 10.0.0.2 --total-rate 1000pps");
    assert_says(&limiter("explain eth0 2001:db8::9"), &["dropped", "2001:db8::/32", "drop.txt:2"]);

    let saved = server.file("saved.toml", &limiter("status eth0 --config"));
    assert_says(&limiter(&format!("apply eth0 {saved}")), &["Nothing has changed"]);
    assert_eq!([1, 2, 4].map(|source| server.passes(&udp(v4(source)), 5)), [0, 5, 3]);
}

#[test]
#[ignore = "needs root"]
fn apply_prints_what_changes() {
    let server = Server::start();
    let old = server.file(
        "old.toml",
        &format!("deny = ['10.9.0.0/16']\n[[rule]]\nname = 'gone'\nport = 1\n{ONE_RULE}"),
    );
    let new = server.file(
        "new.toml",
        &format!(
            "deny = ['10.8.0.0/16']\n[[rule]]\nname = 'dns'\nport = 53\n{}",
            ONE_RULE.replace("1/h", "2/h")
        ),
    );
    limiter(&format!("attach eth0 --config {old}"));
    let said = limiter(&format!("apply eth0 {new}"));
    assert_says(
        &said,
        &[
            "+ deny 10.8.0.0/16",
            "- deny 10.9.0.0/16",
            "- rule gone",
            "+ rule dns",
            "- 1/hour",
            "+ 2/hour",
        ],
    );
    assert_says(&refused("set eth0 --rate 5pps"), &["2 rules", "--config"]);
}

#[test]
#[ignore = "needs root"]
fn a_bad_or_empty_list_leaves_the_old_policy_in_force() {
    let server = Server::start();
    server.file("drop.txt", "10.0.0.1\n");
    let file = server.file("policy.toml", "deny_files = ['drop.txt']");
    limiter(&format!("attach eth0 --config {file}"));
    let before = pins();
    for (contents, complaint) in
        [("10.0.0.2\n\n10.0.0.300\n", "drop.txt:3"), ("# nothing today\n", "is empty")]
    {
        server.file("drop.txt", contents);
        assert_says(&refused(&format!("apply eth0 {file}")), &[complaint]);
    }
    assert_eq!(pins(), before);
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), [0, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_million_prefixes_load_and_are_enforced() {
    let server = Server::start();
    let mut list = String::new();
    for n in 0..500_000u32 {
        writeln!(
            list,
            "{}\n2001:db8:{:x}:{:x}::/64",
            Ipv4Addr::from(0x0a00_0000 + n * 2),
            n >> 15,
            (n & 0x7fff) * 2
        )
        .unwrap();
    }
    server.file("drop.txt", &list);
    limiter(&format!(
        "attach eth0 --config {}",
        server.file("policy.toml", "deny_files = ['drop.txt']")
    ));
    let sources = [
        v4(0),
        v4(999_998),
        ip("2001:db8:7:1234::1"),
        v4(1),
        v4(1_000_000),
        ip("2001:db8:7:1235::1"),
    ];
    assert_eq!(sources.map(|source| server.passes(&udp(source), 1)), [0, 0, 0, 1, 1, 1]);
}

#[test]
#[ignore = "needs root"]
fn no_packet_sees_half_a_policy_or_none() {
    let server = Server::start();
    // One drops the flood by its list and the other by its rule. Any mixture lets it through.
    let by_list = server.file("list.toml", "deny = '10.0.0.1'\nrule = [{ name = 'open', port = 9 }, { name = 'all', limit = [{ rate = '1/day' }] }]");
    let by_rule =
        server.file("rule.toml", "rule = [{ name = 'all', limit = [{ rate = '1/day' }] }]");
    limiter(&format!("attach eth0 --config {by_rule}"));
    server.sender().send(&udp(v4(1)), 1);
    let ((), sent) = server.flooded(&udp(v4(1)), || {
        [&by_list, &by_rule]
            .repeat(4)
            .iter()
            .for_each(|file| drop(limiter(&format!("apply eth0 {file}"))))
    });
    assert_eq!(packets(&json("stats eth0")), (1, sent));
}

#[test]
#[ignore = "needs root"]
fn an_unconfirmed_policy_gives_way_with_no_process_left() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    let file = server.file("policy.toml", "deny = '10.0.0.0/8'");
    limiter(&format!("apply eth0 {file} --confirm-within 3s"));
    assert_eq!(server.passes(&udp(v4(1)), 1), 0);
    assert_says(&limiter("status eth0 -v"), &["on trial", "10.0.0.0/8"]);
    assert_says(&refused("set eth0 --dry-run"), &["on trial", "limiter confirm"]);
    limiter("ban eth0 10.0.0.2");

    std::thread::sleep(Duration::from_secs(3));
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), [1, 0]);
    assert_eq!(json("status eth0")["deny"], serde_json::json!([]));
    assert_says(&refused("confirm eth0"), &["no policy on trial"]);
    limiter("set eth0 --rate 5pps");
    assert_eq!(packets(&json("stats eth0")), (1, 2));
}

#[test]
#[ignore = "needs root"]
fn a_confirmed_policy_stays() {
    let server = Server::start();
    limiter("attach eth0 --rate 1000pps");
    limiter(&format!(
        "apply eth0 {} --confirm-within 3s",
        server.file("policy.toml", "deny = '10.0.0.0/8'")
    ));
    limiter("confirm eth0");
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(server.passes(&udp(v4(1)), 1), 0);
    assert!(json("status eth0")["trial_seconds_left"].is_null());
}

#[test]
#[ignore = "needs root"]
fn explain_gives_the_rule_the_balances_and_the_wait() {
    let server = Server::start();
    let dns = "[[rule]]\nname = 'dns'\nport = 53\nlimit = [{ rate = '1/hour', capacity = 2 }, { per = 'subnet', rate = '1/day', capacity = 10 }]";
    let file = server.file(
        "policy.toml",
        &format!("allow = '10.0.0.9'\n{dns}\n[[rule]]\nname = 'office'\nfrom = '192.0.2.0/24'"),
    );
    limiter(&format!("attach eth0 --config {file}"));
    server.sender().send(&udp_between(v4(1), 9, 53, 0), 5);
    let said = limiter("explain eth0 10.0.0.1");
    assert_says(
        &said,
        &[
            "over a limit of the rule dns",
            "0 of 2 tokens",
            "10.0.0.0/24: 8 of 10",
            "again in 59m",
            "3 were dropped",
        ],
    );
    assert!(!said.contains("office"), "{said}");
    assert_says(
        &limiter("explain eth0 10.0.0.2"),
        &["within its limits", "2 of 2 tokens", "8 of 10"],
    );
    assert_says(&limiter("explain eth0 10.0.0.9"), &["always passes", "allow entry 10.0.0.9"]);
}
