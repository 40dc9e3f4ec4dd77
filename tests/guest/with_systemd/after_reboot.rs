use limiter_tests::{
    daemon::wait_for,
    server::{assert_says, json, limiter, shell},
};

use super::{
    during_reboot, networkd,
    system::{System, policy},
    usage,
};

#[test]
#[ignore = "needs a guest"]
fn a_card_is_limited_before_networkd_gives_it_an_address() {
    networkd::assert_limited_first(&System::of_guest(), "eth0", "198.51.100.1");
}

#[test]
#[ignore = "needs a guest"]
fn a_unit_that_only_follows_network_pre_finds_the_limits_up() {
    System::of_guest().wait_until("plain", "active");
}

#[test]
#[ignore = "needs a guest"]
fn neither_an_absent_interface_nor_a_failed_unit_holds_up_the_boot() {
    let system = System::of_guest();
    // Each of these fails if it runs out of time.
    system.wait_until("limiter-boot", "active");
    system.wait_until("settling", "active");
    assert!(!shell("systemctl list-jobs").contains("late"));
}

#[test]
#[ignore = "needs a guest"]
fn an_enabled_unit_limits_again() {
    let system = System::of_guest();
    system.wait_until("limiter@eth0", "active");
    assert_eq!((system.cards().passes(1), &json("status eth0")["mode"]), (5, &"native".into()));
    system.wait_for_protected("eth0", 1);
}

#[test]
#[ignore = "needs a guest"]
fn bans_and_the_last_good_copy_of_a_list_are_in_force_again() {
    let system = System::of_guest();
    system.wait_until("limiter@eth0", "active");
    let link = system.cards();
    assert_eq!([7, 8, 9].map(|source| link.passes(source)), [5, 0, 0]);
    let ban = &json("explain eth0 10.0.0.9")["ban"];
    assert_eq!(ban["by"], "fail2ban");
    assert!((80_000.0..86_400.0).contains(&ban["seconds_left"].as_f64().unwrap()));
    system.wait_for_log("limiter@eth0", "the last good copy of /etc/limiter/drop.txt");
    wait_for(r#"path="/etc/limiter/drop.txt"} 1"#, || system.metrics());
}

#[test]
#[ignore = "needs a guest"]
fn a_unit_that_fails_at_boot_shows_as_unprotected_until_it_is_mended() {
    let system = System::of_guest();
    system.wait_until("limiter@eth1", "failed");
    system.wait_for_log("limiter@eth1", "/etc/limiter/eth1.toml");
    system.wait_for_protected("eth1", 0);
    networkd::wait_for_address("eth1", "198.51.100.2");

    system.set_policy("eth1", &policy(5));
    shell("systemctl start limiter@eth1");
    system.wait_for_protected("eth1", 1);
}

#[test]
#[ignore = "needs a guest"]
fn an_interface_that_comes_late_is_limited_each_time_that_it_comes() {
    let (system, unit) = (System::of_guest(), r"limiter@br\x2dlate");
    for _ in 0..2 {
        system.wait_for_protected("br-late", 0);
        let link = system.plug_in("br-late");
        system.wait_until(unit, "active");
        assert_eq!(link.passes(1), 3);
        system.wait_for_protected("br-late", 1);

        shell("ip link del br-late");
        system.wait_until(unit, "inactive");
        assert_eq!(shell("find /sys/fs/bpf -name 'br-late*'"), "");
    }
}

#[test]
#[ignore = "needs a guest"]
fn a_typo_in_the_policy_leaves_the_last_good_one_and_its_bans_in_force() {
    let system = System::of_guest();
    let link = system.plug_in("edited0");
    system.wait_until("limiter@edited0", "active");
    assert_eq!([link.passes(21), link.passes(22)], [4, 0]);
    assert_says(&shell("limiter status edited0 2>&1"), &["last good policy"]);
    system.wait_for_stale_policy("edited0", 1);

    system.set_policy("edited0", &policy(6));
    shell("systemctl reload limiter@edited0");
    system.wait_for_stale_policy("edited0", 0);
    assert!(!limiter("status edited0").contains("last good policy"));
    assert_eq!([link.passes(23), link.passes(22)], [6, 0]);
}

#[test]
#[ignore = "needs a guest"]
fn usage_goes_on_from_where_the_shutdown_left_it() {
    let system = System::of_guest();
    system.wait_until("limiter@eth0", "active");
    let last_reading = std::fs::read_to_string(during_reboot::LAST_READING).unwrap();
    let last_reading: u64 = last_reading.parse().unwrap();
    let (passed, dropped) = usage::uploaded("eth0");
    assert_eq!(passed, 5);
    assert!(dropped > last_reading, "{dropped} after the reboot, and {last_reading} before it");

    assert_eq!(system.cards().passes(during_reboot::SOURCE), 5);
    assert_eq!(usage::uploaded("eth0"), (passed + 5, dropped + 15));
}
