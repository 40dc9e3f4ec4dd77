//! systemd-networkd, and a record of whether it or limiter came to an interface first.

use limiter_tests::{daemon::wait_for, server::shell};

use super::system::System;

/// Slows the attach, so that whatever does not wait for it wins, and then notes the addresses.
const WITNESS: &str = "[Service]\n\
                       ExecStartPre=/bin/sleep 4\n\
                       ExecStartPost=/bin/sh -c 'ip -oneline -4 address show dev %I > /run/%I.seen'\n";

pub fn enable() {
    shell("systemd-sysusers && systemctl enable systemd-networkd");
}

/// Has networkd give the interface a static address, from its next start on.
pub fn configure(system: &System, interface: &str, address: &str) {
    let network = format!(
        "[Match]\nName={interface}\n[Network]\nAddress={address}/32\nLinkLocalAddressing=no\n"
    );
    system.write(&format!("/etc/systemd/network/{interface}.network"), &network);
}

/// Prepares the interface's unit for [`assert_limited_first`].
pub fn add_witness(system: &System, interface: &str) {
    let drop_in = format!("/etc/systemd/system/limiter@{interface}.service.d/witness.conf");
    system.write(&drop_in, WITNESS);
}

#[track_caller]
pub fn wait_for_address(interface: &str, address: &str) {
    wait_for(address, || shell(&format!("ip address show dev {interface} 2>&1 || true")));
}

/// The interface gets its address, and had none when its latest attach finished.
#[track_caller]
pub fn assert_limited_first(system: &System, interface: &str, address: &str) {
    wait_for_address(interface, address);
    system.wait_until(&format!("limiter@{interface}"), "active");
    let record = format!("/run/{interface}.seen");
    assert_eq!(shell(&format!("cat {record} && rm {record}")), "");
    system.wait_for_protected(interface, 1);
}
