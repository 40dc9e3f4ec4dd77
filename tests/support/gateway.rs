//! A host with a container behind nftables masquerade, as Docker sets one up.

use limiter_user::lab::Namespace;

use crate::server::{Server, quiet_namespace, shell};

pub const CONTAINER: &str = "172.17.0.2";

/// The host's port 8080 is the container's port 80.
const RULES: &str = "table ip nat {
    chain out { type nat hook postrouting priority 100; oifname eth0 masquerade random; }
    chain in {
        type nat hook prerouting priority -100
        iifname eth0 meta l4proto { tcp, udp } th dport 8080 dnat to 172.17.0.2:80
    }
}";

/// The calling thread is the host, 192.0.2.1. Its peer on eth0 is 192.0.2.7.
pub struct Gateway {
    pub server: Server,
    pub container: Namespace,
}

impl Gateway {
    pub fn start() -> Self {
        let server = Server::start();
        let container = quiet_namespace();
        server.add_addresses();
        server.namespace.connect(&container, "docker0").unwrap();
        shell("ip address add 172.17.0.1/16 dev docker0; echo 1 > /proc/sys/net/ipv4/ip_forward");
        shell(&format!("nft -f {}", server.file("nat.nft", RULES)));
        container.add_address("docker0", CONTAINER.parse().unwrap(), 16).unwrap();
        container.run(|| Ok(shell("ip route add default via 172.17.0.1"))).unwrap();
        Self { server, container }
    }
}
