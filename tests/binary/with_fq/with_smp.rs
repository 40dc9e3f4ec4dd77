//! Delayed traffic in a guest with two CPUs.

use std::{thread::sleep, time::Duration};

use limiter_tests::{
    frames::{changed, udp_of_size, v4},
    pin_to_cpu,
    server::{ETH, Server, json, limiter, packets, shell},
    wire::Wire,
};

const PACKETS: u16 = 2000;
const NUMBER_AT: usize = 60;

#[test]
#[ignore = "needs root"]
fn each_cpu_has_a_queue_no_flow_is_reordered_and_every_loss_is_counted() {
    let server = Server::start();
    limiter(
        "attach eth0 --rate 2000pps --capacity 1 --action delay --max-delay 2s --direction both",
    );
    assert_eq!(shell("tc qdisc show | grep -c 'qdisc fq '").trim(), "2");
    for (from, to) in [(&server.client, &server.namespace), (&server.namespace, &server.client)] {
        let receiver = Wire::ip_receiver(to, ETH);
        let before = packets(&json("stats eth0")).0;
        std::thread::scope(|scope| {
            for cpu in [0, 1] {
                scope.spawn(move || {
                    let sender = Wire::sender(from, ETH);
                    pin_to_cpu(cpu.into());
                    // A source and a destination of its own.
                    let frame = changed(udp_of_size(v4(cpu.into()), 100), 33, &[cpu]);
                    (0..PACKETS).for_each(|number| {
                        sender.offer(&changed(frame.clone(), NUMBER_AT, &number.to_be_bytes()))
                    });
                });
            }
        });
        sleep(Duration::from_millis(2100));
        let arrived = receiver.drain();
        let stats = json("stats eth0");
        for cpu in [0, 1] {
            let own = arrived.iter().filter(|frame| frame[33] == cpu);
            assert!(own.map(|frame| &frame[NUMBER_AT..][..2]).is_sorted());
        }
        let lost = stats["queue"]["overflowed"].as_u64().unwrap();
        assert_eq!(arrived.len() as u64 + lost, packets(&stats).0 - before);
        assert!(
            arrived.len() > PACKETS.into() && stats["delayed"]["packets"].as_u64() > Some(100),
            "{stats}"
        );
    }
}
