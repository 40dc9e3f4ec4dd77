//! Each test has an interface of its own, and leaves today's package installed.

use std::time::Duration;

use limiter_tests::{
    cluster::{Node, PASSWORD, Redis},
    daemon::wait_for,
    frames::{udp, v4},
    server::{Server, assert_says, built, json, limiter, packets, pins, shell},
};

use super::{
    networkd,
    system::{BAD_POLICY, Link, System, policy},
    usage,
};

/// Needs tc and a queue as well as XDP.
const SHAPING: &str = "rule = [
    { name = 'in', limit = [{ rate = '1000pps', capacity = 1, action = 'delay' }] },
    { name = 'out', direction = 'egress', limit = [{ rate = '10pps' }] },
]";

const BANNING: &str = "rule = [{ name = 'all', ban = { after = 5, within = '1m', for = '1h' }, \
                       limit = [{ rate = '3/day' }] }]";

fn start_unit(system: &System, interface: &str, policy: &str) -> Link {
    let link = system.plug_in(interface);
    system.set_policy(interface, policy);
    shell(&format!("systemctl enable --now limiter@{interface}"));
    link
}

#[test]
#[ignore = "needs a guest"]
fn a_late_device_is_limited_before_it_has_an_address_however_it_comes() {
    let system = System::of_guest();
    let address = "198.51.100.3";
    system.set_policy("late0", &policy(5));
    networkd::configure(&system, "late0", address);
    networkd::add_witness(&system, "late0");
    let rename = "[Match]\nOriginalName=unnamed0\n[Link]\nName=late0\n";
    system.write("/etc/systemd/network/10-late0.link", rename);
    shell("systemctl enable limiter@late0 && systemctl restart systemd-networkd");
    shell("udevadm control --reload");
    for arrival in [
        "ip link add late0 type dummy",
        "ip link del late0 && ip link add late0 type dummy",
        // As most cards do, under a name that udev changes.
        "ip link del late0 && ip link add unnamed0 type dummy",
        // As it starts, networkd reads udev's database and waits for no event.
        "ip link del late0 && udevadm settle && ip link add late0 type dummy && \
         systemctl restart systemd-networkd",
    ] {
        println!("{arrival}");
        shell(arrival);
        networkd::assert_limited_first(&system, "late0", address);
    }

    shell("systemctl disable limiter@late0 && ip link del late0 && ip link add late0 type dummy");
    networkd::wait_for_address("late0", address);
    system.wait_until("limiter@late0", "inactive");
}

#[test]
#[ignore = "needs a guest"]
fn a_list_that_only_another_user_may_read_is_loaded_and_reloaded() {
    let system = System::of_guest();
    let list = "/srv/feeds/drop.txt";
    system.write(list, "10.0.0.1\n");
    shell(&format!("chown -R 100:100 /srv/feeds && chmod 750 /srv/feeds && chmod 640 {list}"));
    let link = start_unit(&system, "owned0", &format!("deny_files = ['{list}']"));
    assert_eq!([link.passes(1), link.passes(2)], [0, 20]);

    system.write(list, "10.0.0.2\n");
    shell("systemctl reload limiter@owned0");
    assert_eq!([link.passes(1), link.passes(2)], [20, 0]);

    system.write(list, "10.0.0.3\n");
    shell("systemctl start limiter-refresh@owned0 && systemctl start limiter-save@owned0");
    assert_eq!([link.passes(2), link.passes(3)], [20, 0]);
    shell("systemctl disable --now limiter@owned0");
}

#[test]
#[ignore = "needs a guest"]
fn the_unit_starts_where_proc_hides_init() {
    let system = System::of_guest();
    shell("mount -o remount,hidepid=2,gid=100 /proc");
    let _visible = Finally("mount -o remount,hidepid=0,gid=0 /proc".into());
    let link = start_unit(&system, "hidden0", &policy(5));
    assert_eq!(link.passes(1), 5);
    shell("systemctl disable --now limiter@hidden0");
}

#[test]
#[ignore = "needs a guest"]
fn the_unit_says_when_the_jit_compiler_is_off() {
    let system = System::of_guest();
    system.set_policy("jit0", &policy(5));
    shell("ip link add jit0 type dummy && echo 0 > /proc/sys/net/core/bpf_jit_enable");
    let _on_again = Finally("echo 1 > /proc/sys/net/core/bpf_jit_enable".into());
    shell("! systemctl start limiter@jit0");
    system.wait_for_log("limiter@jit0", "sysctl net.core.bpf_jit_enable=1");
}

#[test]
#[ignore = "needs a guest"]
fn a_reload_applies_the_file_and_a_bad_one_changes_nothing() {
    let system = System::of_guest();
    let link = start_unit(&system, "reload0", &policy(5));
    assert_eq!(link.passes(1), 5);
    system.set_policy("reload0", &policy(8));
    shell("systemctl reload limiter@reload0");
    assert_eq!([link.passes(1), link.passes(2)], [0, 8]);

    system.set_policy("reload0", BAD_POLICY);
    shell("! systemctl reload limiter@reload0");
    system.wait_for_log("limiter@reload0", "fast");
    system.wait_until("limiter@reload0", "active");
    assert_eq!([link.passes(2), link.passes(3)], [0, 8]);

    shell("systemctl disable --now limiter@reload0");
    assert_eq!(link.passes(1), 20);
}

#[test]
#[ignore = "needs a guest"]
fn bans_outlast_a_restart_and_a_timer_saves_the_automatic_ones() {
    let system = System::of_guest();
    let link = start_unit(&system, "restart0", BANNING);
    system.wait_until("limiter-save@restart0.timer", "active");
    assert_eq!(link.passes(1), 3);
    shell("systemctl start limiter-save@restart0");
    assert_says(&shell("cat /var/lib/limiter/restart0/automatic-bans"), &["10.0.0.1"]);

    assert_eq!(link.passes(2), 3);
    limiter("ban restart0 10.0.0.3");
    shell("systemctl restart limiter@restart0");
    assert_eq!([1, 2, 3, 4].map(|source| link.passes(source)), [0, 0, 0, 3]);
    system.wait_until("limiter-save@restart0.timer", "active");
    shell("systemctl disable --now limiter@restart0");
    system.wait_until("limiter-save@restart0.timer", "inactive");
}

#[test]
#[ignore = "needs a guest"]
fn usage_goes_on_across_a_restart_and_an_interface_that_is_made_again() {
    let system = System::of_guest();
    let link = start_unit(&system, "usage0", &usage::policy_with_customer(&system, "usage0", 1));
    // A reading saves, so there is none between the traffic and what could lose it.
    assert_eq!(link.passes(1), 5);
    shell("systemctl restart limiter@usage0");
    assert_eq!(usage::uploaded("usage0"), (5, 15));

    assert_eq!(link.passes(1), 5);
    shell("ip link del usage0");
    let link = system.plug_in("usage0");
    shell("udevadm settle");
    system.wait_until("limiter@usage0", "active");
    assert_eq!(usage::uploaded("usage0"), (10, 30));

    assert_eq!(link.passes(1), 5);
    assert_eq!(usage::uploaded("usage0"), (15, 45));
    shell("systemctl disable --now limiter@usage0");
}

#[test]
#[ignore = "needs a guest"]
fn the_refresh_downloads_and_reloads_and_fails_on_a_bad_list() {
    let system = System::of_guest();
    system.write("/etc/limiter/feed.txt", "10.0.0.1\n");
    let link = start_unit(&system, "refresh0", "deny_files = ['feed.txt']");
    // As docs/lists.md says, with a copy for the download.
    system.write(
        "/etc/systemd/system/limiter-refresh@refresh0.service.d/override.conf",
        "[Service]\nExecStartPre=-cp /run/published.txt /etc/limiter/feed.txt\n",
    );
    shell("systemctl daemon-reload && systemctl enable --now limiter-refresh@refresh0.timer");
    system.write("/run/published.txt", "10.0.0.2\n");
    shell("systemctl start limiter-refresh@refresh0");
    assert_eq!([link.passes(1), link.passes(2)], [20, 0]);

    system.write("/run/published.txt", "");
    shell("! systemctl start limiter-refresh@refresh0");
    system.wait_for_log("limiter-refresh@refresh0", "last good copy");
    assert_eq!([link.passes(1), link.passes(2)], [20, 0]);
    shell("systemctl disable --now limiter@refresh0 limiter-refresh@refresh0.timer");
}

#[test]
#[ignore = "needs a guest"]
fn a_unit_that_never_attached_raises_no_alarm_once_it_is_disabled() {
    let system = System::of_guest();
    shell("systemctl enable limiter@typo0");
    system.wait_for_protected("typo0", 0);
    shell("systemctl disable limiter@typo0");
    wait_for("false", || system.metrics().contains("typo0").to_string());
}

#[test]
#[ignore = "needs a guest"]
fn the_capabilities_of_the_unit_are_enough_for_shaping() {
    let system = System::of_guest();
    let devices = || shell("ip -brief link | grep ^limiter | wc -l");
    let link = start_unit(&system, "shape0", SHAPING);
    shell("systemctl reload limiter@shape0");
    link.passes(1);
    assert!(json("stats shape0")["delayed"]["packets"].as_u64().unwrap() > 0);
    system.wait_for_protected("shape0", 1);
    assert_ne!(devices(), "0\n");

    shell("systemctl disable --now limiter@shape0");
    system.wait_until("limiter@shape0", "inactive");
    assert_eq!(devices(), "0\n");
}

#[test]
#[ignore = "needs a guest"]
fn a_ban_from_the_cluster_holds_under_the_hardened_unit() {
    let system = System::of_guest();
    let link = start_unit(&system, "cluster0", &policy(5));
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "--port 6379");
    system.write("/etc/limiter/redis", &format!("redis://:{PASSWORD}@127.0.0.1:6379\n"));
    shell("chown 100:100 /etc/limiter/redis && chmod 640 /etc/limiter/redis");
    let variables = "LIMITER_INTERFACES=cluster0\nLIMITER_CLUSTER=test\n\
                     LIMITER_REDIS_FILE=/etc/limiter/redis\n";
    system.write("/etc/limiter/serve.env", variables);
    let ordinary = "rm /etc/limiter/serve.env && systemctl restart limiter-serve && \
                    systemctl disable --now limiter@cluster0";
    let _ordinary = Finally(ordinary.into());
    shell("systemctl restart limiter-serve");

    let start_peer = || {
        let mut peer = Node { serve: None, server: Server::start() };
        limiter("attach eth0 --config /etc/limiter/cluster0.toml");
        limiter("ban eth0 10.0.0.9");
        peer.join(&redis.url());
        peer
    };
    // A server moves its thread into namespaces.
    let _peer = std::thread::scope(|scope| scope.spawn(start_peer).join().unwrap());
    system.wait_for_log("limiter-serve", "cluster0: 10.0.0.9 is banned");
    assert_eq!([link.passes(9), link.passes(1)], [0, 5]);
    wait_for("10.0.0.9", || shell("cat /var/lib/limiter/cluster0/bans"));

    let serve = shell("systemctl show --value --property=MainPID limiter-serve");
    let as_serve = format!("nsenter --mount --target {}", serve.trim());
    for tunable in ["/proc/sys/net/ipv4/ip_forward", "/sys/class/net/lo/mtu"] {
        assert_says(&shell(&format!("! {as_serve} touch {tunable} 2>&1")), &["Read-only"]);
    }
}

#[test]
#[ignore = "needs a guest"]
fn the_limit_never_lapses_in_an_upgrade_from_the_previous_release() {
    let system = System::of_guest();
    system.install("limiter-previous.deb");
    let link = start_unit(&system, "upgrade0", &policy(5));
    limiter("ban upgrade0 10.0.0.9");
    let serve = || shell("systemctl show --value --property=MainPID limiter-serve");
    let old_serve = serve();
    let mut sent = 0;
    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            system.install("limiter.deb");
            // Until this converts the earlier release's state, no command reports on it.
            shell("systemctl reload limiter@upgrade0");
        });
        while !upgrade.is_finished() {
            link.sender.send(&udp(v4(1)), 1);
            sent += 1;
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    assert_eq!((link.arrived(1), packets(&json("stats upgrade0"))), (5, (5, sent - 5)));
    assert_says(&limiter("status upgrade0"), &["is protected"]);
    assert_ne!(serve(), old_serve);
    system.wait_for_protected("upgrade0", 1);
    system.wait_until("limiter-save@upgrade0.timer", "active");
    shell("systemctl restart limiter@upgrade0");
    assert_eq!(link.passes(9), 0);
    shell("systemctl disable --now limiter@upgrade0");
}

#[test]
#[ignore = "needs a guest"]
fn removing_the_package_detaches_and_disables_everything() {
    let system = System::of_guest();
    let link = start_unit(&system, "remove0", &policy(5));
    shell("systemctl enable --now limiter-refresh@remove0.timer && dpkg --remove limiter");
    let _reinstalled = Finally(format!(
        "dpkg --install {} && systemctl enable --now limiter-serve",
        built("limiter.deb").display()
    ));
    assert_eq!((link.passes(1), pins()), (20, String::new()));
    assert_eq!(shell("find /etc/systemd/system -type l -name 'limiter*'"), "");
    wait_for("refused", || system.metrics());
}

/// A shell command that puts the system back for the next test, even after a failure.
struct Finally(String);

impl Drop for Finally {
    fn drop(&mut self) {
        let _ = std::process::Command::new("sh").args(["-c", &self.0]).output();
    }
}
