use std::{thread::sleep, time::Duration};

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{ETHERNET_LENGTH, SENDER_MAC, arp, changed, udp, v4},
    server::{
        ETH, Server, assert_says, command, json, limiter, network, packets, pins, refused, shell,
    },
    wire::Wire,
};

const TRIAL: Duration = Duration::from_secs(3);

const STRICT: &str = "deny = '10.0.0.9'
[[rule]]
name = 'all'
direction = 'both'
ban = { after = 2, within = '1h', for = '1h' }
limit = [{ rate = '1/day', capacity = 1 }]";

fn attach_strict(server: &Server) -> String {
    let file = server.file("strict.toml", STRICT);
    limiter(&format!("attach eth0 --config {file} --confirm-within {}s", TRIAL.as_secs()))
}

fn sent_out(server: &Server, times: usize) -> usize {
    let receiver = Wire::receiver(&server.client, ETH);
    let sender = Wire::sender(&server.namespace, ETH);
    (0..times).for_each(|_| sender.offer(&udp(v4(1))));
    receiver.drain().len()
}

#[test]
#[ignore = "needs root"]
fn an_unconfirmed_attach_drops_nothing_after_its_deadline() {
    let server = Server::start();
    let malformed = changed(udp(v4(3)), ETHERNET_LENGTH, &[0x41]);
    // Over its limit and then banned, banned by hand, denied, and malformed.
    let frames = [udp(v4(1)), udp(v4(2)), udp(v4(9)), malformed];
    let passing = || frames.each_ref().map(|frame| server.passes(frame, 5));
    assert_says(&attach_strict(&server), &["comes undone in 3s", "limiter confirm eth0"]);
    limiter("ban eth0 10.0.0.2");
    assert_eq!((passing(), sent_out(&server, 5)), ([1, 0, 0, 0], 1));
    assert_eq!(json("stats eth0")["bans"].as_array().unwrap().len(), 2);

    sleep(TRIAL);
    assert_eq!((passing(), sent_out(&server, 5)), ([5; 4], 5));
    assert_eq!(server.passes(&arp(SENDER_MAC), 3000), 3000);
}

#[test]
#[ignore = "needs root"]
fn every_command_and_the_metrics_say_that_an_attach_came_undone() {
    let server = Server::start();
    shell("ip link set lo up");
    let _serve = Daemon::start(&mut command("serve eth0"));
    let scrape = || http(9743, "GET /metrics");
    attach_strict(&server);
    assert_says(&limiter("status eth0"), &["on trial", "comes undone in"]);
    assert_says(&refused("set eth0 --dry-run"), &["limiter confirm eth0", "limiter detach eth0"]);
    wait_for(r#"limiter_protected{interface="eth0"} 1"#, scrape);

    // No packet comes to move the switch.
    sleep(TRIAL);
    for line in ["status eth0", "confirm eth0", "set eth0 --rate 5pps", "ban eth0 10.0.0.2"] {
        let phrases = ["not protected", "not confirmed", "limiter attach eth0", "limiter detach"];
        assert_says(&refused(line), &phrases);
    }
    assert_eq!(json("status")["interfaces"][0]["protected"], false);
    assert_says(&limiter("doctor eth0"), &["not confirmed"]);
    wait_for(r#"limiter_protected{interface="eth0"} 0"#, scrape);
}

#[test]
#[ignore = "needs root"]
fn attach_and_detach_clear_away_an_attach_that_came_undone() {
    let server = Server::start();
    let untouched = network();
    let let_one_come_undone = || {
        limiter("attach eth0 --rate 1/day --direction both --confirm-within 1s");
        sleep(Duration::from_secs(1));
    };
    let_one_come_undone();
    limiter("detach eth0");
    assert_eq!((pins(), network()), (String::new(), untouched.clone()));

    let_one_come_undone();
    limiter("attach eth0 --rate 1/day --capacity 3");
    assert_eq!(server.passes(&udp(v4(1)), 5), 3);
    assert_eq!((packets(&json("stats eth0")), network()), ((3, 2), untouched));
}

#[test]
#[ignore = "needs root"]
fn a_confirmed_attach_stays_with_its_buckets_and_bans() {
    let server = Server::start();
    attach_strict(&server);
    assert_eq!([server.passes(&udp(v4(1)), 5), server.passes(&udp(v4(2)), 1)], [1, 1]);
    assert_says(&refused("attach eth0 --rate 5pps"), &["already attached"]);
    limiter("confirm eth0");
    sleep(TRIAL);
    assert_eq!(json("stats eth0")["bans"][0]["source"], "10.0.0.1");
    assert_eq!([1, 2, 9].map(|source| server.passes(&udp(v4(source)), 1)), [0; 3]);
    assert!(json("status eth0")["trial_seconds_left"].is_null());
}

#[test]
#[ignore = "needs root"]
fn a_later_trial_returns_to_the_confirmed_policy() {
    let server = Server::start();
    limiter("attach eth0 --rate 1/day --capacity 2 --confirm-within 1m");
    limiter("confirm eth0");
    let file = server.file("strict.toml", STRICT);
    limiter(&format!("apply eth0 {file} --confirm-within 1s"));
    sleep(Duration::from_millis(1200));
    assert_says(&limiter("status eth0 -v"), &["is protected", "capacity 2"]);
    assert_eq!(server.passes(&udp(v4(9)), 5), 2);
}
