//! The policy at a boot that follows a bad edit.

use std::net::{TcpListener, TcpStream};

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{ip, udp, udp_between, v4},
    server::{Server, assert_says, command, json, limiter, refused, shell, warnings_of_attach},
};

use super::reload::{passing, with_lists};

const STATE: &str = "--state-dir /var/lib/limiter";

fn restart(attach: &str) -> String {
    limiter("save eth0");
    limiter("detach eth0");
    warnings_of_attach(attach)
}

#[test]
#[ignore = "needs root"]
fn the_last_good_policy_stands_in_for_a_bad_one_and_says_so_until_that_is_mended() {
    let server = Server::start();
    let attach = format!("{} {STATE}", with_lists(&server));
    limiter(&attach);
    limiter("ban eth0 10.0.0.3");
    shell("ip link set lo up");
    let _serve = Daemon::start(&mut command("serve eth0"));
    let wait_for_metric = |value: u8| {
        wait_for(&format!("policy_stale{{interface=\"eth0\"}} {value}"), || {
            http(9743, "GET /metrics")
        });
    };
    let path = server.path("policy.toml");
    for (edit, cause) in [
        (format!("sed -i s/day/dya/ {path}"), "policy.toml:2"),
        (format!("echo \"deny_files = ['new.txt']\" > {path}"), "new.txt"),
        (format!("rm {path}"), "cannot read"),
    ] {
        shell(&edit);
        assert_says(&restart(&attach), &["last good policy", cause, "limiter apply eth0"]);
        assert_eq!((passing(&server, [1, 2, 3]), server.passes(&udp(v4(4)), 60)), ([0; 3], 50));
    }
    limiter("set eth0 --allow 10.0.0.3");
    restart(&attach);
    assert_eq!(passing(&server, [3]), [1]);
    assert_says(&limiter("status eth0"), &["last good policy", "cannot read"]);
    assert_eq!(json("status eth0")["stale_policy"]["path"], path);
    wait_for_metric(1);

    with_lists(&server);
    limiter(&format!("apply eth0 {path}"));
    assert!(json("status eth0")["stale_policy"].is_null());
    wait_for_metric(0);
}

#[test]
#[ignore = "needs root"]
fn nothing_stands_in_for_a_first_policy_a_trial_or_wrong_flags_and_no_trial_stands_in() {
    let server = Server::start();
    let attach = format!("attach eth0 --config {} {STATE}", server.file("policy.toml", "typo"));
    assert_says(&refused(&attach), &["policy.toml:1"]);
    server.file("policy.toml", "deny = '10.0.0.1'");
    limiter(&attach);
    limiter(&format!(
        "apply eth0 {} --confirm-within 1h",
        server.file("new.toml", "deny = '10.0.0.2'")
    ));
    server.file("policy.toml", "typo");
    restart(&attach);
    assert_eq!(passing(&server, [1, 2]), [0, 1]);

    limiter("detach eth0");
    assert_says(&refused(&format!("{attach} --confirm-within 1h")), &["policy.toml:1"]);
    assert_eq!(command(&format!("{attach} --rate 5pps")).output().unwrap().status.code(), Some(2));
    limiter(&format!("{attach} --allow 10.0.0.1"));
    assert_eq!(passing(&server, [1]), [1]);
}

#[test]
#[ignore = "needs root"]
fn without_an_allow_list_or_its_copy_the_limits_come_up_and_nobody_is_denied() {
    let server = Server::start();
    server.file("staff.txt", "10.0.0.1\n");
    server.file("customers.csv", "name,addresses,down,up\nAnn,10.0.0.5,9mbit,9mbit\n");
    let policy = "deny = '10.0.0.0/30'\nallow_files = ['staff.txt']\ncustomers = 'customers.csv'
        rule = [{ name = 'plans', port = 1, action = 'drop', limit = [{ per = 'customer', rate = '1mbit' }] },
                { name = 'all', limit = [{ rate = '1/day', capacity = 5 }] }]";
    let attach = format!("attach eth0 --config {} {STATE}", server.file("policy.toml", policy));
    limiter(&attach);
    limiter("detach eth0");
    shell(&format!(
        "rm /var/lib/limiter/eth0/list-* {} {}",
        server.path("staff.txt"),
        server.path("customers.csv")
    ));
    assert_says(
        &warnings_of_attach(&attach),
        &["last good policy", "without what depends on", "staff.txt"],
    );
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 9)), [5, 5]);
    assert_says(&refused("reload eth0"), &["staff.txt", "limiter apply"]);
    assert_eq!(server.passes(&udp_between(v4(6), 9, 1, 0), 1), 1);
}

#[test]
#[ignore = "needs root"]
fn a_denied_address_that_is_connected_to_sshd_does_not_keep_the_limits_from_coming_up() {
    for policy in ["deny_files = ['bots.txt']", "deny = '192.0.2.7'"] {
        let server = Server::start();
        server.add_addresses();
        server.file("bots.txt", "192.0.2.7\n");
        let attach = format!("attach eth0 --config {} {STATE}", server.file("policy.toml", policy));
        limiter(&attach);
        limiter("detach eth0");
        let _listener = TcpListener::bind("192.0.2.1:22").unwrap();
        let _bot = server.client.run(|| Ok(TcpStream::connect("192.0.2.1:22")?)).unwrap();
        server.file("bots.txt", "192.0.2.7\n10.0.0.1\n");
        assert_eq!(warnings_of_attach(&attach), "");
        assert_eq!(server.passes(&udp(ip("192.0.2.7")), 1), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn status_says_when_set_has_changed_a_policy_from_a_file() {
    let server = Server::start();
    limiter(&with_lists(&server));
    let is_edited = || json("status eth0")["changed_by_set"] == true;
    server.file("a.txt", "10.0.0.3\n");
    limiter("reload eth0");
    assert!(!is_edited());
    limiter("set eth0 --capacity 60");
    limiter("ban eth0 10.0.0.4");
    assert_says(&limiter("status eth0"), &["policy.toml", "changed since by `set`"]);
    limiter(&format!("apply eth0 {} --confirm-within 1h", server.path("policy.toml")));
    assert!(!is_edited());
    limiter("revert eth0");
    assert!(is_edited());
}
