//! The guest, as its administrator sees it.

use limiter_tests::{
    daemon::{http, wait_for},
    frames::{udp, v4},
    server::{built, quiet_namespace, shell},
    wire::Wire,
};
use limiter_user::lab::Namespace;

pub const BAD_POLICY: &str = "rule = [{ name = 'all', limit = [{ rate = 'fast' }] }]";

/// Lets each source send `capacity` packets, and no more while a test lasts.
pub fn policy(capacity: u32) -> String {
    format!("rule = [{{ name = 'all', limit = [{{ rate = '1/day', capacity = {capacity} }}] }}]")
}

pub struct System {
    network: Namespace,
}

/// The two ends of a link whose near end is in the system.
pub struct Link {
    pub sender: Wire,
    receiver: Wire,
}

impl System {
    /// These tests install packages and enable units, which must never happen to a real host.
    pub fn of_guest() -> Self {
        let unit = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        assert!(unit.contains("/limiter-tests.service"), "run `cargo xtask matrix units`");
        Self { network: Namespace::current().unwrap() }
    }

    /// Installs `limiter.deb` or `limiter-previous.deb`.
    pub fn install(&self, package: &str) {
        shell(&format!("dpkg --install {}", built(package).display()));
    }

    pub fn write(&self, path: &str, contents: &str) {
        std::fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    pub fn set_policy(&self, interface: &str, policy: &str) {
        self.write(&format!("/etc/limiter/{interface}.toml"), policy);
    }

    /// Waits until a unit is `active`, `inactive` or `failed`.
    #[track_caller]
    pub fn wait_until(&self, unit: &str, state: &str) {
        wait_for(&format!("ActiveState={state}\n"), || {
            shell(&format!("systemctl show --property=ActiveState '{unit}'"))
        });
    }

    /// Waits until a unit has logged `text`.
    #[track_caller]
    pub fn wait_for_log(&self, unit: &str, text: &str) {
        wait_for(text, || shell(&format!("journalctl --boot --output=cat --unit='{unit}'")));
    }

    pub fn metrics(&self) -> String {
        http(9743, "GET /metrics")
    }

    #[track_caller]
    pub fn wait_for_protected(&self, interface: &str, value: u8) {
        let series = format!(r#"limiter_protected{{interface="{interface}"}} {value}"#);
        wait_for(&series, || self.metrics());
    }

    #[track_caller]
    pub fn wait_for_stale_policy(&self, interface: &str, value: u8) {
        let series = format!(r#"limiter_policy_stale{{interface="{interface}"}} {value}"#);
        wait_for(&series, || self.metrics());
    }

    /// A new veth.
    pub fn plug_in(&self, name: &str) -> Link {
        let far = quiet_namespace();
        self.network.connect(&far, name).unwrap();
        Link { sender: Wire::sender(&far, name), receiver: Wire::receiver(&self.network, name) }
    }

    /// From the virtio card `eth1` to `eth0`.
    pub fn cards(&self) -> Link {
        for card in ["eth0", "eth1"] {
            shell(&format!("ip link set {card} up"));
            wait_for("state UP", || shell(&format!("ip link show {card}")));
        }
        let network = &self.network;
        Link { sender: Wire::sender(network, "eth1"), receiver: Wire::receiver(network, "eth0") }
    }
}

impl Link {
    /// How many of 20 packets from the source numbered `source` come through.
    pub fn passes(&self, source: u32) -> usize {
        self.sender.send(&udp(v4(source)), 20);
        self.arrived(source)
    }

    /// How many of its packets have come through since the last look.
    pub fn arrived(&self, source: u32) -> usize {
        self.receiver.drain().iter().filter(|frame| **frame == udp(v4(source))).count()
    }
}
