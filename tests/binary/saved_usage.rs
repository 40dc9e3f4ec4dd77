//! Customers' usage across restarts.

use limiter_tests::{
    daemon::{Daemon, http, wait_for},
    frames::{udp, v4},
    server::{
        Server, assert_says, banned, command, json, limiter, packets, pins, refused, shell,
        warnings,
    },
};

const POLICY: &str = "customers = 'customers.csv'
    rule = [{ name = 'plans', direction = 'both', limit = [{ per = 'customer', rate = '1mbit' }] }]";

const ANN: &str = "name,addresses,down,up\nAnn,10.0.0.1,9mbit,9mbit\n";
const BOB: &str = "Bob,10.0.0.2,9mbit,9mbit\n";

/// Gives the arguments that attach Ann and Bob.
fn with_customers(server: &Server, flags: &str) -> String {
    server.file("customers.csv", &format!("{ANN}{BOB}"));
    format!("attach eth0 --config {} {flags}", server.file("policy.toml", POLICY))
}

fn send(server: &Server, source: u32, times: usize) {
    assert_eq!(server.passes_tc(&udp(v4(source)), times), times);
}

/// The packets that each customer has sent.
fn uploads(flags: &str) -> Vec<u64> {
    let usage = json(&format!("usage eth0 {flags}"));
    usage["customers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|customer| packets(&customer["up"]).0)
        .collect()
}

/// Takes away the kernel's state, with no chance to save any.
fn cut_the_power(server: &Server) {
    shell("ip link del eth0 && rm -r /sys/fs/bpf/limiter");
    server.plug_in();
}

#[test]
#[ignore = "needs root"]
fn usage_goes_on_after_a_detach_and_on_an_interface_that_is_made_again() {
    for (flags, file) in [("", "limiter"), ("--state-dir /var/lib/elsewhere", "elsewhere")] {
        let server = Server::start();
        let attach = with_customers(&server, flags);
        limiter(&attach);
        send(&server, 1, 3);
        limiter("detach eth0");
        limiter(&attach);
        send(&server, 1, 4);
        for next in ["status", "detach eth0"] {
            shell("ip link del eth0");
            limiter(next);
            server.plug_in();
            limiter(&attach);
            send(&server, 2, 1);
        }
        assert_eq!(uploads(""), [7, 2]);
        assert_eq!(
            shell("stat -c '%a %n' /var/lib/*/eth0/usage"),
            format!("600 /var/lib/{file}/eth0/usage\n")
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_power_cut_takes_usage_back_no_further_than_the_last_save_reading_or_scrape() {
    let server = Server::start();
    let attach = with_customers(&server, "");
    limiter(&attach);
    shell("ip link set lo up");
    let scrape = || {
        let _serve = Daemon::start(&mut command("serve eth0 --customers"));
        let series =
            r#"packets_total{customer="Ann",direction="up",interface="eth0",verdict="passed"} 6"#;
        wait_for(series, || http(9743, "GET /metrics"));
    };
    let save = || assert_says(&limiter("save eth0"), &["Saved the usage of eth0"]);
    let read = || assert_eq!(uploads(""), [4, 0]);
    for keep in [&save as &dyn Fn(), &read, &scrape] {
        send(&server, 1, 2);
        keep();
        send(&server, 1, 9);
        cut_the_power(&server);
        limiter(&attach);
    }
    assert_eq!(uploads(""), [6, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_customer_who_has_left_is_listed_on_request_and_goes_on_if_it_returns() {
    let server = Server::start();
    let attach = with_customers(&server, "");
    limiter(&attach);
    send(&server, 2, 5);
    server.file("customers.csv", ANN);
    limiter("reload eth0");
    for _ in 0..2 {
        assert_eq!((uploads(""), uploads("--all")), (vec![0], vec![0, 5]));
        assert_eq!(json("usage eth0 --all")["customers"][1]["has_left"], true);
        assert_says(&limiter("usage eth0 --all"), &["Bob (left)"]);
        assert_says(&limiter("usage eth0 --all --csv"), &["\"Bob\",0,0,0,0,"]);
        limiter("detach eth0");
        limiter(&attach);
    }
    limiter("detach eth0");
    limiter("attach eth0 --rate 1000pps");
    assert_eq!(uploads("--all"), [5]);
    with_customers(&server, "");
    limiter(&format!("apply eth0 {}", server.path("policy.toml")));
    send(&server, 2, 1);
    assert_eq!(uploads("--all"), [0, 6]);
}

#[test]
#[ignore = "needs root"]
fn usage_that_cannot_be_saved_stays_in_memory_until_it_can() {
    let server = Server::start();
    let attach = with_customers(&server, "");
    limiter(&attach);
    shell("mount -o remount,ro /var/lib");
    for _ in 0..2 {
        send(&server, 1, 3);
        assert_says(&refused("save eth0"), &["usage", "not saved", "Read-only"]);
        assert_says(&warnings("detach eth0"), &["stays in memory"]);
        assert_eq!(server.passes(&udp(v4(1)), 1), 1);
        limiter(&attach);
    }
    assert_eq!(uploads(""), [6, 0]);
    assert_says(&limiter("status eth0"), &["usage", "not saved"]);
    shell("mount -o remount,rw /var/lib");
    assert_eq!((warnings("detach eth0"), pins()), (String::new(), String::new()));
    limiter(&attach);
    assert_eq!(uploads(""), [6, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_file_that_cannot_be_read_gives_no_low_bill_and_is_added_once_it_can() {
    let server = Server::start();
    let attach = with_customers(&server, "");
    limiter(&attach);
    send(&server, 1, 3);
    limiter("detach eth0");
    shell("cd /var/lib/limiter/eth0 && mv usage away && mkdir usage");
    assert_says(&warnings(&attach), &["cannot read the usage"]);
    send(&server, 1, 2);
    assert_says(&refused("usage eth0"), &["cannot read the usage"]);
    shell("cd /var/lib/limiter/eth0 && rmdir usage && mv away usage");
    assert_eq!(uploads(""), [5, 0]);

    limiter("detach eth0");
    shell("sed -i s/Ann/Ian/ /var/lib/limiter/eth0/usage");
    for line in [&attach, "usage eth0"] {
        assert_says(&warnings(line), &["may be too low", "usage.damaged"]);
    }
    assert_says(&shell("cat /var/lib/limiter/eth0/usage.damaged"), &["Ian"]);
}

#[test]
#[ignore = "needs root"]
fn usage_and_bans_on_a_filesystem_that_is_mounted_late_are_taken_in() {
    let server = Server::start();
    let attach = with_customers(&server, "--state-dir /var/lib/limiter");
    limiter(&attach);
    limiter("ban eth0 10.0.0.7");
    send(&server, 1, 10);
    limiter("detach eth0");
    shell("mv /var/lib/limiter /var/lib/disk");
    limiter(&attach);
    limiter("ban eth0 10.0.0.8");
    send(&server, 1, 3);
    assert_eq!(uploads(""), [3, 0]);
    shell("mount --bind /var/lib/disk /var/lib/limiter");
    limiter("ban eth0 10.0.0.9");
    for _ in 0..2 {
        assert_eq!((uploads(""), banned("eth0")), (vec![13, 0], 3));
        limiter("detach eth0");
        limiter(&attach);
    }
}

mod with_tcx {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn usage_goes_on_in_another_mode_and_through_a_trial_that_is_reverted() {
        let server = Server::start();
        limiter(&with_customers(&server, "--confirm-within 1h"));
        send(&server, 1, 3);
        limiter("revert eth0");
        limiter(&with_customers(&server, "--mode tc"));
        send(&server, 1, 2);
        assert_eq!(uploads(""), [5, 0]);
    }
}
