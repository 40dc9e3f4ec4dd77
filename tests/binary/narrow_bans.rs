//! `ban --rule`, and narrow bans beside restarts, trials and the guard for SSH.

use limiter_tests::{
    daemon::wait_for,
    frames::{Frame, ip, udp_between, udp_of_size},
    iperf::megabits,
    server::{
        Server, assert_says, banned, counted, json, limiter, modes, refused, shell, warnings,
    },
    sockets::{connection, transfer},
};

const POLICY: &str = "rule = [
    { name = 'try', port = 443, dry_run = true, limit = [{ rate = 1 }] },
    { name = 'web', port = 443 },
    { name = 'ssh', port = 22 },
    { name = 'dns', port = 53, limit = [{ rate = '1/hour' }], ban = { after = 1, within = '1s', for = '1h' } },
    { name = 'rest' },
]";

fn to(port: u16) -> Frame {
    udp_between(ip("192.0.2.7"), 40_000, port, 18)
}

/// Whether packets to the rules `web`, `dns` and `rest` pass.
fn passing(server: &Server) -> [usize; 3] {
    [443, 53, 9].map(|port| server.passes_tc(&to(port), 1))
}

#[test]
#[ignore = "needs root"]
fn a_ban_from_the_web_needs_no_force_and_leaves_an_ssh_session_alone() {
    for mode in modes() {
        let server = Server::start();
        server.add_addresses();
        let [far, near] =
            connection(&server.client, "192.0.2.1:22", &server.namespace, "0.0.0.0:22");
        let file = server.file("policy.toml", POLICY);
        limiter(&format!("attach eth0 --config {file} --mode {mode}"));
        assert_says(&refused("ban eth0 192.0.2.7 --rule ssh"), &["SSH client", "--force"]);
        assert_says(&refused("ban eth0 192.0.2.7 --rule wbe"), &["no rule \"wbe\"", "web, ssh"]);
        assert_says(&refused("ban eth0 192.0.2.7 --rule try"), &["dry run"]);

        assert_says(
            &limiter("ban eth0 192.0.2.7 --rule web --for 1h"),
            &["from the rule web on eth0"],
        );
        assert_eq!(passing(&server), [0, 1, 1], "{mode}");
        transfer(&far, &near, 100_000);
        let ban = &json("stats eth0")["bans"][0];
        assert_eq!([&ban["covers"], &ban["covered_rule"]], ["rule", "web"]);
        assert_eq!(json("explain eth0 192.0.2.7")["verdict"], "banned");
        assert_says(&limiter("explain eth0 192.0.2.7"), &["for the rule web only", "rest: "]);
        limiter("unban eth0 192.0.2.7");
        assert_eq!((server.passes_tc(&to(443), 1), banned("eth0")), (1, 0));
    }
}

#[test]
#[ignore = "needs root"]
fn one_owners_bans_of_different_scopes_stand_side_by_side_and_outlast_a_restart() {
    let server = Server::start();
    let file = server.file("policy.toml", POLICY);
    let dir = server.path("state");
    let restart = || {
        limiter("detach eth0");
        limiter(&format!("attach eth0 --config {file} --state-dir {dir}"));
    };
    limiter(&format!("attach eth0 --config {file} --state-dir {dir}"));
    limiter("ban eth0 192.0.2.7 --rule web --by jail");
    server.sender().send(&to(53), 2);
    restart();
    assert_eq!(passing(&server), [0, 0, 1]);
    assert_eq!(json("stats eth0")["reasons"]["banned"]["packets"], 2);

    limiter("ban eth0 192.0.2.7 --by jail --for 1h");
    assert_eq!(passing(&server), [0, 0, 0]);
    limiter("unban eth0 192.0.2.7 --by jail");
    restart();
    assert_eq!(passing(&server), [1, 0, 1]);
    limiter("unban eth0 192.0.2.7");
    restart();
    assert_eq!((passing(&server), banned("eth0")), ([1, 1, 1], 0));
}

#[test]
#[ignore = "needs root"]
fn the_first_narrow_ban_has_connections_tracked_until_the_last_has_gone() {
    let server = Server::start();
    server.add_addresses();
    limiter("attach eth0 --rate 1000000pps");
    let [near, far] = connection(&server.namespace, "192.0.2.7:80", &server.client, "0.0.0.0:80");
    assert_eq!(warnings("ban eth0 192.0.2.7 --rule default"), "");
    let other = server.file("policy.toml", "rule = [{ name = 'default' }]");
    let trial = format!("apply eth0 {other} --confirm-within 1m");
    for change in ["status eth0", &trial, "revert eth0"] {
        limiter(change);
        transfer(&far, &near, 100_000);
        assert_eq!(server.passes(&to(9), 1), 0, "{change}");
    }
    limiter("unban eth0 192.0.2.7");
    limiter("upgrade eth0");
    assert!(json("status eth0")["connections"].is_null());
}

#[test]
#[ignore = "needs root"]
fn a_policy_that_lacks_the_rule_of_a_ban_is_warned_of() {
    let server = Server::start();
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", POLICY)));
    limiter("ban eth0 192.0.2.7 --rule web");
    let renamed = server.file("policy.toml", &POLICY.replace("'web'", "'https'"));
    assert_says(&warnings(&format!("apply eth0 {renamed}")), &["rule \"web\"", "drop nothing"]);
    assert_eq!(passing(&server), [1, 1, 1]);
}

#[test]
#[ignore = "needs root"]
fn an_automatic_ban_rests_while_its_rule_is_away() {
    let server = Server::start();
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", POLICY)));
    server.sender().send(&to(53), 2);
    let other = server.file("other.toml", "rule = [{ name = 'rest' }]");
    limiter(&format!("apply eth0 {other} --confirm-within 1m"));
    limiter("ban eth0 10.0.0.1");
    limiter("unban eth0 10.0.0.1");
    assert_eq!((passing(&server), banned("eth0")), ([1, 1, 1], 0));
    limiter("revert eth0");
    assert_eq!((passing(&server), banned("eth0")), ([1, 0, 1], 1));
    assert_eq!(json("stats eth0")["reasons"]["banned"]["packets"], 1);
}

#[test]
#[ignore = "needs root"]
fn an_upload_that_slows_down_is_never_banned_and_one_that_does_not_is() {
    let server = Server::start();
    server.add_addresses();
    shell("ip link set lo up");
    let policy = "[[rule]]\nname = 'a'\nban = { after = 1000, within = '10s', for = '10m' }
        limit = [{ rate = '50mbit' }]";
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", policy)));
    for (port, options) in [(5201, "-t 5"), (5202, "-t 5 -C bbr"), (5203, "-t 5 -C bbr -P 8")] {
        megabits(&server, port, options);
        assert_eq!(banned("eth0"), 0, "{options}");
    }
    assert!(counted("source_limit") > 1000);
    let frame = udp_of_size(ip("192.0.2.7"), 1500);
    server.flooded(&frame, || wait_for("1", || banned("eth0").to_string()));
}

#[test]
#[ignore = "needs root"]
fn an_automatic_ban_ends_with_its_rule() {
    let server = Server::start();
    let file = server.file("policy.toml", POLICY);
    limiter(&format!("attach eth0 --config {file}"));
    server.sender().send(&to(53), 2);
    limiter(&format!("apply eth0 {}", server.file("other.toml", "rule = [{ name = 'rest' }]")));
    limiter(&format!("apply eth0 {file}"));
    assert_eq!((passing(&server), banned("eth0")), ([1, 1, 1], 0));
}

#[test]
#[ignore = "needs root"]
fn a_policy_that_brings_a_ban_down_on_ssh_needs_force() {
    let server = Server::start();
    server.add_addresses();
    let _session = connection(&server.client, "192.0.2.1:22", &server.namespace, "0.0.0.0:22");
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", POLICY)));
    limiter("ban eth0 192.0.2.7 --rule web");
    assert_says(&refused("set eth0 --rule web --port 22,443"), &["from the rule web", "--force"]);
    limiter("set eth0 --rule web --port 80,443");
}

#[test]
#[ignore = "needs root"]
fn a_ban_during_a_trial_says_that_it_spares_no_reply_until_that_ends() {
    let server = Server::start();
    server.add_addresses();
    limiter("attach eth0 --rate 1000pps");
    limiter(&format!(
        "apply eth0 {} --confirm-within 1m",
        server.file("a.toml", "rule = [{ name = 'a' }]")
    ));
    assert_says(&warnings("ban eth0 192.0.2.7 --rule a"), &["replies too", "confirm"]);
    limiter("confirm eth0");
    assert_says(&shell("ping -c 1 -s 3000 192.0.2.7"), &["1 received"]);
}
