use limiter_tests::server::{limiter, shell};

use super::system::{BAD_POLICY, System, policy};

#[test]
#[ignore = "needs a guest"]
fn the_package_installs_and_an_enabled_unit_limits_at_once() {
    let system = System::of_guest();
    system.install("limiter.deb");
    system.write("/etc/limiter/drop.txt", "10.0.0.8\n");
    system.set_policy("eth0", &format!("deny_files = ['drop.txt']\n{}", policy(5)));
    shell("systemctl enable --now limiter@eth0 limiter-serve");
    assert_eq!(system.cards().passes(1), 5);
    system.wait_for_protected("eth0", 1);

    // For the next boot: a ban, and a download that went wrong.
    limiter("ban eth0 10.0.0.9 --for 1day --by fail2ban");
    system.write("/etc/limiter/drop.txt", "");

    // Also a unit that will fail, and one whose interface will not be there.
    system.set_policy("eth1", BAD_POLICY);
    system.set_policy("br-late", &policy(3));
    shell("systemctl enable limiter@eth1 limiter@$(systemd-escape br-late)");
}
