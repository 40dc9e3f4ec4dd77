use limiter_tests::{
    frames::{udp, v4},
    server::{Server, assert_says, command, json, limiter, packets, pins, refused, shell},
};

#[test]
#[ignore = "needs root"]
fn attach_says_what_is_in_force_and_that_it_covers_ssh() {
    let _server = Server::start();
    let said = limiter("attach eth0 --rate 500pps --allow 192.0.2.10");
    assert_says(&said, &["native", "500pps", "capacity 500", "192.0.2.10", "SSH", "262,144"]);
    assert_says(&limiter("status"), &["eth0 is protected", "500pps"]);
}

#[test]
#[ignore = "needs root"]
fn set_changes_only_what_is_named() {
    let server = Server::start();
    limiter(
        "attach eth0 --rate 1/hour --burst 6 --cost 2 --allow 192.0.2.10 --ipv6-prefix 56 --dry-run",
    );
    server.sender().send(&udp(v4(1)), 4);
    limiter("set eth0 --rate 2/hour --allow 192.0.2.11");
    let status = json("status eth0");
    let limit = &status["rules"][0]["limits"][0];
    assert_eq!(
        (&limit["rate"], &limit["capacity"], &limit["cost"]),
        (&"2/hour".into(), &6.into(), &2.into())
    );
    assert_eq!(status["allow"], serde_json::json!(["192.0.2.10", "192.0.2.11"]));
    assert_eq!((&status["ipv6_prefix"], &status["dry_run"]), (&56.into(), &true.into()));

    limiter("set eth0 --no-dry-run --disallow 192.0.2.10");
    let receiver = server.receiver();
    server.sender().send(&udp(v4(1)), 4);
    assert_eq!(receiver.drain().len(), 0);
    assert_eq!(packets(&json("stats eth0")), (3, 5));
    assert_eq!(json("status eth0")["allow"], serde_json::json!(["192.0.2.11"]));
}

#[test]
#[ignore = "needs root"]
fn a_refused_change_changes_nothing() {
    let _server = Server::start();
    limiter("attach eth0 --rate 10pps --capacity 5");
    let before = pins();
    assert_eq!(command("set eth0 --cost 6").output().unwrap().status.code(), Some(2));
    assert_says(&refused("set eth0 --disallow 192.0.2.1"), &["not an entry"]);
    assert_eq!(pins(), before);
}

#[test]
#[ignore = "needs root"]
fn detach_ends_the_limit_and_leaves_nothing() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour");
    limiter("detach eth0");
    assert!(!shell("ip link show eth0").contains("xdp"));
    assert_eq!(pins(), "");
    let receiver = server.receiver();
    server.sender().send(&udp(v4(1)), 5);
    assert_eq!(receiver.drain().len(), 5);
    assert_says(&refused("status eth0"), &["not protected", "limiter attach eth0"]);
    assert_says(&refused("detach eth0"), &["not attached"]);
}

#[test]
#[ignore = "needs root"]
fn stats_lists_the_worst_offenders_first() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/hour --capacity 2");
    for (source, count) in [(1, 5), (2, 1), (3, 9), (4, 2)] {
        server.sender().send(&udp(v4(source)), count);
    }
    let table = limiter("stats eth0 --top 3");
    let listed: Vec<_> =
        table.split_whitespace().filter(|word| word.starts_with("10.0.0.")).collect();
    assert_eq!(listed, ["10.0.0.3", "10.0.0.1", "10.0.0.4"]);
}

#[test]
#[ignore = "needs root"]
fn a_renamed_interface_stays_protected_under_its_new_name() {
    let _server = Server::start();
    limiter("attach eth0 --rate 10pps");
    shell("ip link set eth0 down && ip link set eth0 name wan");
    assert_eq!(json("status")["interfaces"][0]["interface"], "wan");
    limiter("detach wan");
    assert_eq!(pins(), "");
}

#[test]
#[ignore = "needs root"]
fn interfaces_of_one_name_in_two_namespaces_are_kept_apart() {
    let server = Server::start();
    limiter("attach eth0 --rate 10pps");
    server
        .client
        .run(|| Ok((limiter("attach eth0 --rate 20pps"), limiter("detach eth0"))))
        .unwrap();
    assert_says(&limiter("status eth0"), &["10pps"]);
}

#[test]
#[ignore = "needs root"]
fn no_change_replaces_the_program_on_the_interface() {
    let server = Server::start();
    let file = server.file("policy.toml", "deny = '10.0.0.0/8'");
    limiter("attach eth0 --rate 10pps");
    let attached = shell("ip link show eth0");
    assert_says(&attached, &[&format!("id {}", json("status eth0")["program_id"])]);
    for line in [
        "set eth0 --rate 20pps --direction both",
        "ban eth0 192.0.2.66",
        "unban eth0 192.0.2.66",
        "upgrade eth0 --max-sources 64",
        &format!("apply eth0 {file} --confirm-within 1m"),
        "confirm eth0",
    ] {
        limiter(line);
        assert_eq!(shell("ip link show eth0"), attached, "{line}");
    }
    assert_eq!(server.passes(&udp(v4(1)), 1), 0);
}
