//! CAKE and HTB, as their experts would set them up on a router's LAN interface.

use limiter_tests::{
    router::{Way, host},
    server::shell,
};

/// Takes its qdiscs away when it is dropped.
pub struct Peer(Way);

/// A class of HTB. A node has children, and a customer a host.
pub struct Class {
    pub id: u8,
    pub parent: u8,
    pub megabits: f64,
    pub host: Option<u8>,
}

impl Peer {
    /// What comes in is shaped on an IFB device.
    fn device(way: Way) -> &'static str {
        if way == Way::Down {
            return "eth0";
        }
        shell(
            "ip link add peer up type ifb && tc qdisc add dev eth0 ingress && \
             tc filter add dev eth0 ingress matchall action mirred egress redirect dev peer",
        );
        "peer"
    }

    pub fn cake(way: Way, megabits: f64, framing: &str) -> Self {
        let device = Self::device(way);
        let hosts = if way == Way::Up { "srchost" } else { "dsthost" };
        shell(&format!(
            "tc qdisc add dev {device} root cake bandwidth {megabits}mbit besteffort dual-{hosts} {framing}"
        ));
        Self(way)
    }

    /// With CAKE at each leaf. Ids count from one. Each class is guaranteed its share, and may borrow up to its rate.
    pub fn htb(way: Way, classes: &[Class]) -> Self {
        let device = Self::device(way);
        let end = if way == Way::Up { "src" } else { "dst" };
        shell(&format!("tc qdisc add dev {device} root handle 1: stab overhead -14 htb"));
        let mut rates = vec![f64::INFINITY];
        for Class { id, parent, megabits, host: number } in classes {
            let siblings =
                classes.iter().filter(|child| child.parent == *parent).map(|child| child.megabits);
            let rate = megabits.min(rates[usize::from(*parent)] * megabits / siblings.sum::<f64>());
            rates.push(rate);
            let quantum = (megabits * 150.0).clamp(1514.0, 60_000.0);
            shell(&format!(
                "tc class add dev {device} parent 1:{parent} classid 1:{id} htb rate {rate}mbit ceil {megabits}mbit quantum {quantum}"
            ));
            if let Some(address) = number.map(host) {
                shell(&format!(
                    "tc qdisc add dev {device} parent 1:{id} cake besteffort && \
                     tc filter add dev {device} parent 1: protocol ip u32 match ip {end} {address} flowid 1:{id}"
                ));
            }
        }
        Self(way)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        shell(match self.0 {
            Way::Down => "tc qdisc del dev eth0 root",
            Way::Up => "tc qdisc del dev eth0 ingress && ip link del peer",
        });
    }
}
