//! Bans as scripts make them: in bulk, in their own names, and on several interfaces.

use std::time::Duration;

use aya::maps::{LpmTrie, Map, MapData};
use limiter_tests::{
    frames::{ip, udp, v4},
    server::{
        Server, assert_says, banned, fed, json, limiter, lines_of, refusal, refused, shell,
        warnings, wrong_usage,
    },
};
use serde_json::json;

const OPEN: &str = "attach eth0 --rate 1000pps --allow 10.255.0.9";

/// How many entries the trie with this pin holds, whose keys and values have these sizes.
fn entries_in<const K: usize, const V: usize>(pin: &str) -> usize {
    let path = shell(&format!("find /sys/fs/bpf -name {pin}"));
    let map = Map::LpmTrie(MapData::from_pin(path.trim()).unwrap());
    LpmTrie::<_, [u8; K], [u8; V]>::try_from(map).unwrap().keys().count()
}

#[test]
#[ignore = "needs root"]
fn many_prefixes_are_banned_and_unbanned_all_or_none() {
    let server = Server::start();
    limiter(OPEN);
    let many = lines_of(1..=20_000);
    for (flaw, cause) in [("10.0.0.x", "standard input:20001"), ("10.255.0.9", "allow entry")] {
        assert_says(&refusal(fed("ban eth0 -", &format!("{many}{flaw}\n"))), &[cause]);
        assert_eq!(banned("eth0"), 0);
    }
    let saved = format!("\u{feff}IP Address\r\n\r\n{}", many.replace('\n', "\r\n"));
    let said = fed("ban eth0 2001:db8::/32 - 10.255.0.9 --for 600 --skip-allowed", &saved);
    assert_eq!(said.stdout, b"Banned 20,001 prefixes from eth0 for 10m.\n");
    let sources = [v4(1), v4(20_000), ip("2001:db8::1"), v4(20_001)];
    assert_eq!(sources.map(|source| server.passes(&udp(source), 1)), [0, 0, 0, 1]);

    assert_says(&refusal(fed("unban eth0 - 10.9.9.9", &many)), &["10.9.9.9 is not banned"]);
    assert_eq!(banned("eth0"), 20_001);
    assert!(fed("unban eth0 -", &many).status.success());
    assert_eq!(sources.map(|source| server.passes(&udp(source), 1)), [1, 1, 0, 1]);
    assert_eq!(fed("ban eth0 -", "").stdout, b"There was nothing to ban.\n");
}

#[test]
#[ignore = "needs root"]
fn an_address_stays_banned_while_any_owner_bans_it() {
    let server = Server::start();
    limiter(OPEN);
    limiter("ban eth0 10.0.0.1 --by crowdsec --reason http-probing");
    let said = warnings("ban eth0 10.0.0.1 --by fail2ban --for 1h --reason sshd");
    assert_says(&said, &["stays banned for longer, by crowdsec (http-probing), with no end"]);
    for command in ["stats eth0", "explain eth0 10.0.0.1"] {
        assert_says(
            &limiter(command),
            &["by crowdsec (http-probing)", "by fail2ban (sshd)", "59m"],
        );
    }
    let ban = &json("explain eth0 10.0.0.1")["ban"];
    assert_eq!([&ban["by"], &ban["also"][0]["reason"]], [&json!("crowdsec"), &json!("sshd")]);

    assert_says(&warnings("unban eth0 10.0.0.1 --by crowdsec"), &["by fail2ban"]);
    assert_says(&limiter("unban eth0 10.0.0.1 10.0.0.2 --by crowdsec"), &["no such ban"]);
    assert_eq!(server.passes(&udp(v4(1)), 1), 0);
    limiter("unban eth0 0.0.0.0/0 ::/0 --by fail2ban");
    assert_eq!(server.passes(&udp(v4(1)), 1), 1);
}

#[test]
#[ignore = "needs root"]
fn no_number_of_owners_frees_an_address_early() {
    let server = Server::start();
    limiter(&format!("{OPEN} --state-dir /var/lib/limiter"));
    limiter("ban eth0 10.0.0.0/24 --for 1m");
    for owner in 1..=20 {
        limiter(&format!("ban eth0 10.0.0.1 --by tool{owner} --for {owner}h"));
    }
    limiter("unban eth0 10.0.0.0/24 --by tool20");
    limiter("detach eth0");
    limiter(&format!("{OPEN} --state-dir /var/lib/limiter"));
    assert_says(&limiter("explain eth0 10.0.0.1"), &["by tool19", "18h 59m"]);
    limiter("ban eth0 10.0.0.0/24 --for 1ms");
    for owner in (1..=19).rev() {
        assert_eq!(json("stats eth0")["bans"][0]["by"], format!("tool{owner}"));
        assert_eq!(server.passes(&udp(v4(1)), 1), 0);
        limiter(&format!("unban eth0 10.0.0.1 --by tool{owner}"));
    }
    assert_eq!((server.passes(&udp(v4(1)), 1), banned("eth0")), (1, 0));
    assert!(entries_in::<20, 176>("bans") <= 1);
}

#[test]
#[ignore = "needs root"]
fn an_owner_named_hand_is_not_taken_for_none() {
    let _server = Server::start();
    limiter(OPEN);
    limiter("ban eth0 10.0.0.1 --for 1h");
    limiter("ban eth0 10.0.0.1 --by hand");
    assert_says(&limiter("explain eth0 10.0.0.1"), &["by \"hand\"", "by hand"]);
    limiter("unban eth0 10.0.0.1 --by hand");
    assert_says(&limiter("explain eth0 10.0.0.1"), &["by hand", "59m"]);
}

#[test]
#[ignore = "needs root"]
fn a_ban_of_more_than_ten_years_has_no_end() {
    let _server = Server::start();
    limiter(OPEN);
    for time in ["999999999", "99999999999999999999999", "20years"] {
        assert_says(
            &limiter(&format!("ban eth0 10.0.0.1 --for {time}")),
            &["until it is unbanned"],
        );
        assert!(json("stats eth0")["bans"][0]["seconds_left"].is_null());
    }
}

#[test]
#[ignore = "needs root"]
fn a_ban_that_shortens_its_owners_says_so_and_another_owners_holds() {
    let server = Server::start();
    limiter(OPEN);
    limiter("ban eth0 10.0.0.1 10.0.0.2");
    assert_says(&warnings("ban eth0 10.0.0.1 --for 1s"), &["shortens", "no end"]);
    limiter("ban eth0 10.0.0.2 --for 1 --by script");
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!([1, 2].map(|source| server.passes(&udp(v4(source)), 1)), [1, 0]);
    assert_eq!(warnings("ban eth0 10.0.0.1 --for 300d"), "");
    assert_says(&limiter("stats eth0"), &["299d 23h"]);
}

#[test]
#[ignore = "needs root"]
fn names_reasons_and_times_that_cannot_be_kept_are_refused() {
    let _server = Server::start();
    limiter(OPEN);
    for (flags, cause) in [
        (format!("--by {}", "é".repeat(33)), "too long"),
        ("--by=".into(), "empty"),
        ("--reason \u{1b}[2J".into(), "control character"),
        ("--by a\u{202e}b".into(), "control character"),
        ("--for 0".into(), "length of time"),
    ] {
        assert_says(&wrong_usage(&format!("ban eth0 10.0.0.1 {flags}")), &[cause]);
    }
    limiter("ban eth0 10.0.0.1 --reason=");
    let reason = format!(r#""\{}"#, "é".repeat(127));
    limiter(&format!("ban eth0 10.0.0.1 --reason {reason}"));
    assert_eq!(json("stats eth0")["bans"][0]["reason"], reason);
}

#[test]
#[ignore = "needs root"]
fn one_command_acts_on_several_interfaces_or_on_none() {
    let _server = Server::start();
    shell("ip link add eth1 type veth peer name eth2");
    limiter(OPEN);
    limiter("attach eth1 --rate 1000pps --allow 10.0.0.7 --mode generic");
    let counts = || ["eth0", "eth1"].map(banned);
    assert_says(&refused("ban eth0,eth1 10.0.0.1 10.0.0.7"), &["allow entry"]);
    assert_says(&refused("ban eth0,eth2 10.0.0.1"), &["eth2 is not protected"]);
    assert_eq!(counts(), [0, 0]);
    assert_says(&limiter("ban eth1,eth0,eth1 10.0.0.1"), &["from eth0, eth1 until"]);
    limiter("ban eth1 10.0.0.2");
    assert_eq!(counts(), [1, 2]);
    limiter("unban eth0,eth1 10.0.0.1 10.0.0.2");
    assert_eq!(counts(), [0, 0]);
}

#[test]
#[ignore = "needs root"]
fn bans_that_have_ended_give_their_memory_back() {
    let _server = Server::start();
    limiter(OPEN);
    limiter("ban eth0 10.255.0.1 --by keeper --reason stays");
    fed("ban eth0 - --for 1s --by gone", &lines_of(1..=5000));
    let stored = || [entries_in::<20, 176>("bans"), entries_in::<4, 320>("ban-labels")];
    assert_eq!(stored(), [5001, 2]);
    std::thread::sleep(Duration::from_secs(1));
    limiter("ban eth0 10.255.0.2");
    assert_eq!(stored(), [2, 1]);
    assert_says(&limiter("explain eth0 10.255.0.1"), &["by keeper (stays)"]);
}

#[test]
#[ignore = "needs root"]
fn there_is_room_for_a_million_and_one_more_is_refused() {
    let server = Server::start();
    limiter(OPEN);
    let room = 1 << 20;
    assert_says(&refusal(fed("ban eth0 -", &lines_of(0..=room))), &["room for 1048576"]);
    assert!(fed("ban eth0 -", &lines_of(1..=room)).status.success());
    assert_says(&refused("ban eth0 10.0.0.1 192.0.2.1"), &["room for 1048576"]);
    limiter("ban eth0 10.0.0.1 --for 1h");
    limiter("unban eth0 10.0.0.2");
    limiter("ban eth0 10.0.0.0");
    limiter("set eth0 --rate 500pps");
    assert_eq!([0, 1, 2, room].map(|source| server.passes(&udp(v4(source)), 1)), [0, 0, 1, 0]);
}
