use limiter_tests::server::{limiter, shell};

use super::{
    during_reboot, networkd,
    system::{BAD_POLICY, System, policy},
    usage,
};

/// Stands for a network manager that knows nothing of udev.
const PLAIN_UNIT: &str = "[Unit]\n\
                          DefaultDependencies=no\n\
                          After=network-pre.target\n\
                          [Service]\n\
                          Type=oneshot\n\
                          RemainAfterExit=yes\n\
                          ExecStart=/usr/bin/limiter status eth0\n\
                          [Install]\n\
                          WantedBy=multi-user.target\n";

/// Stands for ZFS, whose filesystems wait until udev has nothing left to do.
const SETTLING_UNIT: &str = "[Unit]\n\
                             DefaultDependencies=no\n\
                             After=systemd-udev-trigger.service\n\
                             Before=local-fs.target\n\
                             [Service]\n\
                             Type=oneshot\n\
                             RemainAfterExit=yes\n\
                             ExecStart=udevadm settle --timeout=50\n\
                             [Install]\n\
                             WantedBy=local-fs.target\n";

#[test]
#[ignore = "needs a guest"]
fn the_package_installs_and_an_enabled_unit_limits_at_once() {
    let system = System::of_guest();
    system.install("limiter.deb");
    system.write("/etc/limiter/drop.txt", "10.0.0.8\n");
    let limits = usage::policy_with_customer(&system, "eth0", during_reboot::SOURCE);
    system.set_policy("eth0", &format!("deny_files = ['drop.txt']\n{limits}"));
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

    // And one whose policy was good, until a typo that nobody has tried to load.
    let _edited = system.plug_in("edited0");
    system.set_policy("edited0", &policy(4));
    shell("systemctl enable --now limiter@edited0");
    limiter("ban edited0 10.0.0.22 --for 1day");
    system.set_policy("edited0", BAD_POLICY);

    add_the_rest_of_a_boot(&system);
    during_reboot::start_traffic(&system);
}

/// What must wait for the limits at the next boot, and what must not.
fn add_the_rest_of_a_boot(system: &System) {
    networkd::configure(system, "eth0", "198.51.100.1");
    networkd::configure(system, "eth1", "198.51.100.2");
    networkd::add_witness(system, "eth0");
    networkd::enable();
    system.write("/etc/systemd/system/plain.service", PLAIN_UNIT);
    system.write("/etc/systemd/system/settling.service", SETTLING_UNIT);
    shell("systemctl enable plain settling");
}
