//! A real driver: the guest's virtio cards, which share a hub.

use aya::util::KernelVersion;
use limiter_tests::{
    daemon::wait_for,
    frames::{ip, udp, udp_of_size, v4},
    server::{Server, assert_says, json, limiter, packets, pins, refused, shell},
};
use limiter_user::lab::Namespace;

// As `cargo xtask vm` sets them. No real card has such an address, so none is ever taken.
const USUAL_CARD: &str = "02:00:00:00:01:00";
const CLIENT_CARD: &str = "02:00:00:00:01:01";
/// It takes big packets, and has no mergeable buffers.
const BIG_PACKETS_CARD: &str = "02:00:00:00:01:02";

/// A server and a client whose `eth0` are such cards.
fn server_on_virtio(card: &str, mtu: u32) -> Server {
    let guest = Namespace::current().unwrap();
    let server = Server::start();
    shell("ip link del eth0");
    for (address, namespace) in [(card, &server.namespace), (CLIENT_CARD, &server.client)] {
        let take = || {
            let thread = rustix::thread::gettid().as_raw_nonzero();
            guest.run(|| {
                // A card returns to the guest some time after the last test's namespace ends.
                let card =
                    wait_for(address, || shell(&format!("ip -br link | sed -n /{address}/p")));
                let name = card.split(' ').next().unwrap();
                Ok(shell(&format!("ip link set {name} netns {thread} name eth0 mtu {mtu} up")))
            })?;
            Ok(wait_for("state UP", || shell("ip link show eth0")))
        };
        namespace.run(take).unwrap();
    }
    server
}

#[test]
#[ignore = "needs a guest"]
fn a_flooder_is_held_in_the_driver_until_the_detach() {
    let server = server_on_virtio(USUAL_CARD, 1500);
    assert_says(&limiter("attach eth0 --rate 1/hour --capacity 20"), &["in native mode"]);
    assert_says(&shell("ethtool -i eth0; ip link show eth0"), &["driver: virtio_net", " xdp "]);
    let flood = udp(ip("192.0.2.66"));
    let polite = udp(ip("2001:db8::7"));
    assert_eq!([server.passes(&flood, 200), server.passes(&polite, 20)], [20, 20]);

    limiter("set eth0 --rate 1/day --capacity 5");
    assert_eq!([server.passes(&flood, 10), server.passes(&udp(v4(1)), 10)], [0, 5]);
    assert_eq!(packets(&json("stats eth0")), (45, 195));

    limiter("detach eth0");
    assert_eq!((server.passes(&flood, 50), pins()), (50, String::new()));
}

#[test]
#[ignore = "needs a guest"]
fn a_jumbo_mtu_is_limited_in_the_best_mode_that_the_driver_has() {
    let server = server_on_virtio(USUAL_CARD, 9000);
    let attach = "attach eth0 --rate 1B/s --capacity 20000";
    // Since then, virtio_net gives XDP a frame in several buffers.
    let has_native = KernelVersion::current().unwrap() >= KernelVersion::new(6, 3, 0);
    if !has_native {
        assert_says(
            &refused(&format!("{attach} --mode native")),
            &["MTU too large", "--mode generic"],
        );
    }
    assert_says(&limiter(attach), &[if has_native { "in native mode" } else { "in generic mode" }]);
    assert_eq!(server.passes(&udp_of_size(v4(1), 9000), 3), 2);
    let stats = json("stats eth0");
    assert_eq!([&stats["passed"]["bytes"], &stats["dropped"]["bytes"]], [18_000, 9000]);
    limiter("detach eth0");
}

#[test]
#[ignore = "needs a guest"]
fn status_notices_a_driver_that_never_runs_the_program_and_its_remedy_works() {
    let server = server_on_virtio(BIG_PACKETS_CARD, 1500);
    let attach = "attach eth0 --rate 1/hour --capacity 20";
    assert_says(&limiter(attach), &["in native mode"]);
    assert_eq!(server.passes(&udp(v4(77)), 150), 150);
    assert_says(
        &refused("status eth0"),
        &["not protected", "shown limiter none", "--mode generic"],
    );
    limiter("detach eth0");
    limiter(&format!("{attach} --mode generic"));
    assert_eq!(server.passes(&udp(v4(77)), 150), 20);
    limiter("status eth0");
}
