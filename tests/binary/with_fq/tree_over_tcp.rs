//! The tree of shares under real TCP, beside CAKE and HTB. `cargo xtask vm tree_over_tcp --nocapture`
//! prints the figures of docs/performance.md.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use limiter_tests::{
    router::{Router, Transfer, Way, host, rates},
    server::{assert_says, limiter, shell},
    streams::{Quality, Stream},
};

use super::peers::{Class, Peer};

const LAN: &str = include_str!("../../../examples/lan.toml");
const WAN: &str = include_str!("../../../examples/wan.toml");

/// Detaches when it is dropped.
struct Attached(&'static str);

impl Attached {
    fn to(interface: &'static str, router: &Router, policy: &str) -> Self {
        let policy = router.server.file("policy.toml", policy);
        let state = router.server.path("state");
        limiter(&format!(
            "attach {interface} --config {policy} --state-dir {state} --max-sources 4096"
        ));
        Self(interface)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        limiter(&format!("detach {}", self.0));
    }
}

fn router(hosts: u8) -> Router {
    let router = Router::with_hosts(hosts);
    router.send_single_packets();
    router
}

/// Gives what each transfer and each stream gets over `seconds`, once they have settled.
fn measure(transfers: Vec<Transfer>, streams: &[Stream], seconds: u64) -> (Vec<f64>, Vec<Quality>) {
    transfers.iter().for_each(Transfer::start);
    sleep(Duration::from_secs(3));
    let from = Instant::now();
    let (rates, ()) = rates(&transfers, || sleep(Duration::from_secs(seconds)));
    let to = Instant::now();
    drop(transfers);
    sleep(Duration::from_secs(1));
    (rates, streams.iter().map(|stream| stream.between(from, to)).collect())
}

/// Ann has 16 flows, Bob and Dee have one each, and Cy has a stream that never slows down.
fn four_customers(router: &Router, way: Way) -> [f64; 4] {
    let transfers =
        [(0, 16), (1, 1), (3, 1)].map(|(host, flows)| router.connect(host, flows, way, "cubic"));
    let (rates, stream) = measure(transfers.into(), &[router.stream(2, way, 1400, 10.0)], 4);
    [rates[0], rates[1], stream[0].megabits, rates[2]]
}

#[test]
#[ignore = "needs root"]
fn each_of_three_levels_is_shared_by_weight_when_it_is_full() {
    let router = router(4);
    let rows = [("Ann", "North"), ("Bob", "North"), ("Cy", "South"), ("Dee", "Dale")];
    let rows = (0..).zip(rows).map(|(number, (name, parent))| {
        format!("{name},{},30mbit,30mbit,{parent}\n", host(number))
    });
    router.server.file(
        "customers.csv",
        &format!("name,addresses,down,up,parent\n{}", String::from_iter(rows)),
    );
    for (full, way, [uplink, hill, north, south, dale], shares) in [
        ("North", Way::Down, [100.0, 50.0, 10.0, 5.0, 5.0], [5.0; 4]),
        ("Hill", Way::Down, [100.0, 15.0, 20.0, 10.0, 5.0], [5.0; 4]),
        ("the total", Way::Down, [20.0, 30.0, 20.0, 10.0, 10.0], [5.0; 4]),
        ("the total", Way::Up, [20.0, 30.0, 20.0, 10.0, 10.0], [5.0; 4]),
    ] {
        let nodes = [
            ("Hill", "", hill),
            ("North", "Hill", north),
            ("South", "Hill", south),
            ("Dale", "", dale),
        ];
        let nodes =
            nodes.map(|(name, parent, rate)| format!("{name},{parent},{rate}mbit,{rate}mbit\n"));
        router.server.file("network.csv", &format!("name,parent,down,up\n{}", nodes.concat()));
        let policy = format!(
            "customers = 'customers.csv'\nnetwork = 'network.csv'\n[[rule]]\nname = 'a'\ndirection = 'both'\n\
             action = 'delay'\nlimit = [{{ per = 'customer', rate = '1mbit' }}, {{ per = 'all', rate = '{uplink}mbit' }}]"
        );
        let attached = Attached::to("eth0", &router, &policy);
        let ours = four_customers(&router, way);
        {
            let _busy = [0, 1, 2, 3].map(|host| router.stream(host, way, 1400, 6.0));
            sleep(Duration::from_millis(500));
            assert_says(&limiter("explain eth0 bob"), &[&format!("held by {full}, which is full")]);
        }
        drop(attached);

        let tree = [
            (0, uplink),
            (1, hill),
            (2, north),
            (2, south),
            (1, dale),
            (3, 30.0),
            (3, 30.0),
            (4, 30.0),
            (5, 30.0),
        ];
        let classes = (1..).zip(tree).map(|(id, (parent, megabits))| Class {
            id,
            parent,
            megabits,
            host: id.checked_sub(6),
        });
        let _htb = Peer::htb(way, &Vec::from_iter(classes));
        println!(
            "\n{full}, {way:?}: {ours:.2?}, and under HTB {:.2?}",
            four_customers(&router, way)
        );
        let is_near = |(got, share): (&f64, f64)| (got / share - 1.0).abs() <= 0.1;
        assert!(
            ours.iter().zip(shares).all(is_near) && ours.iter().sum::<f64>() >= 19.0,
            "{ours:?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_flow_under_its_share_of_a_household_neither_waits_nor_loses() {
    let router = router(1);
    let policy = "rule = [{ name = 'a', direction = 'both', action = 'delay', limit = [{ per = 'all', rate = '16mbit' }] }]";
    // The downloads, whether a stream hogs the link, and the call's size and rate.
    let cases = [(4, false, 200, 1.7), (4, false, 1500, 2.8), (1, true, 1200, 1.7)];
    let run = |(flows, is_hogged, size, megabits)| {
        let mut streams = vec![router.stream(0, Way::Down, size, megabits)];
        streams.extend(bool::then(is_hogged, || router.stream(0, Way::Down, 1400, 20.0)));
        let (rates, streams) =
            measure(vec![router.connect(0, flows, Way::Down, "cubic")], &streams, 4);
        (streams[0], rates[0])
    };
    let attached = Attached::to("eth0", &router, policy);
    let ours = cases.map(run);
    drop(attached);
    let _cake = Peer::cake(Way::Down, 16.0, "overhead 0");
    let theirs = cases.map(run);
    println!("\n{ours:.2?}\nCAKE: {theirs:.2?}");
    for ((call, _), (under_cake, _)) in ours.iter().zip(theirs) {
        assert!(call.loss_percent < 0.5 && call.milliseconds <= under_cake.milliseconds + 3.0);
    }
    assert!(ours[2].1 >= 0.8 * (16.0 - 1.7) / 2.0);
}

/// With the rates and the framing of a modem of 16 and 1 Mbit/s, as the examples advise.
fn for_the_modem(example: &str, framing: &str) -> String {
    example
        .replace("\"19mbit", "\"0.95mbit")
        .replace("\"95mbit", "\"15.2mbit")
        .replace("overhead = 44", framing)
}

#[test]
#[ignore = "needs root"]
fn a_call_crosses_a_slow_modem_about_as_fast_as_under_cake() {
    let router = router(3);
    let run = || {
        let transfers =
            vec![router.connect(0, 4, Way::Down, "cubic"), router.connect(1, 4, Way::Up, "cubic")];
        let calls = [Way::Down, Way::Up].map(|way| router.stream(2, way, 200, 0.08));
        measure(transfers, &calls, 6)
    };
    let mut outcomes = Vec::new();
    for (framing, netem, cake) in [
        ("overhead = 38\nmpu = 84", "24", "ethernet"),
        ("overhead = 34", "20", "overhead 34"),
        ("overhead = 40\ncells = 'atm'", "26 48 5", "overhead 40 atm"),
    ] {
        router.add_modem([16.0, 1.0], netem);
        let attached = Attached::to("eth0", &router, &for_the_modem(LAN, framing));
        let ours = run();
        drop(attached);
        let _cakes =
            [(Way::Down, 15.2), (Way::Up, 0.95)].map(|(way, rate)| Peer::cake(way, rate, cake));
        let theirs = run();
        println!("\n{cake}: {ours:.2?}\nCAKE: {theirs:.2?}");
        outcomes.push((ours, theirs));
    }
    for ((rates, calls), (rates_of_cake, calls_of_cake)) in outcomes {
        assert!(rates.iter().sum::<f64>() >= 0.95 * rates_of_cake.iter().sum::<f64>());
        for (call, under_cake) in calls.iter().zip(calls_of_cake) {
            // The time that one full packet takes in ATM cells at 1 Mbit/s.
            assert!(call.loss_percent < 0.5 && call.milliseconds <= under_cake.milliseconds + 14.0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_examples_keep_a_call_quick_whether_a_host_or_the_router_uploads() {
    let router = router(2);
    router.add_modem([100.0, 20.0], "30");
    let call = || [router.stream(1, Way::Up, 200, 0.08)];
    let _lan = Attached::to("eth0", &router, LAN);
    let idle = measure(Vec::new(), &call(), 1).1[0].milliseconds;
    let beside_a_host = measure(vec![router.connect(0, 4, Way::Up, "cubic")], &call(), 3);
    let _wan = Attached::to("wan", &router, WAN);
    let beside_the_router = measure(vec![router.own_upload()], &call(), 3);
    println!(
        "\nidle: {idle:.2} ms; a host: {beside_a_host:.2?}; the router: {beside_the_router:.2?}"
    );
    for (rates, calls) in [beside_a_host, beside_the_router] {
        assert!(rates[0] >= 17.0 && calls[0].milliseconds <= idle + 3.0);
    }
}

#[test]
#[ignore = "needs root"]
fn the_providers_example_holds_uploads_to_their_plans() {
    let router = router(3);
    let customers = include_str!("../../../examples/customers.csv")
        .replace("100.64.0.11", &host(0).to_string())
        .replace("100.64.0.12", &host(1).to_string());
    router.server.file("customers.csv", &customers);
    router.server.file("network.csv", include_str!("../../../examples/network.csv"));
    let _attached = Attached::to("eth0", &router, include_str!("../../../examples/provider.toml"));
    let uploads = [0, 1, 2].map(|host| router.connect(host, 2, Way::Up, "cubic"));
    let (rates, _) = measure(uploads.into(), &[], 2);
    // The third host is in no row. Ethernet's framing takes 2.5% of each plan.
    for (rate, plan) in rates.iter().zip([20.0, 10.0, 1.0]) {
        assert!((0.9..=1.02).contains(&(rate / plan)), "{rates:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn small_packets_pass_nearly_as_fast_as_under_htb_with_cake() {
    const PACKETS: u32 = 10_000;
    const BATCH: u32 = 25;
    let router = router(1);
    // In thousands a second. The sender, the router and the receiver share one CPU.
    let most = |way| {
        let [sender, receiver] = router.datagram_ends(0, way);
        receiver.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        let address = receiver.local_addr().unwrap();
        let started = Instant::now();
        for _ in 0..PACKETS / BATCH {
            (0..BATCH).for_each(|_| _ = sender.send_to(&[0; 72], address).unwrap());
            (0..BATCH).for_each(|_| _ = receiver.recv(&mut [0]).unwrap());
        }
        f64::from(PACKETS) / started.elapsed().as_secs_f64() / 1e3
    };
    shell("tc qdisc del dev wan root");
    let free = [Way::Down, Way::Up].map(most);
    // Under a limit in packets, even those that do not wait go through the queue.
    let [ours, queued] = [["500mbit", "1gbit"], ["5Mpps", "10Mpps"]].map(|[own, total]| {
        let policy = format!(
            "[[rule]]\nname = 'a'\ndirection = 'both'\naction = 'delay'\n\
             limit = [{{ rate = '{own}' }}, {{ per = 'all', rate = '{total}' }}]"
        );
        let _attached = Attached::to("eth0", &router, &policy);
        [Way::Down, Way::Up].map(most)
    });
    let theirs =
        [Way::Down, Way::Up].map(|way| {
            let classes = [(1, 1000.0, None), (2, 500.0, Some(0))]
                .map(|(id, megabits, host)| Class { id, parent: id - 1, megabits, host });
            let _htb = Peer::htb(way, &classes);
            most(way)
        });
    println!("\nkpps, down and up: {ours:.1?}, and under HTB {theirs:.1?}");
    println!("all through the queue: {queued:.1?}, and with no shaper {free:.1?}");
    assert!(ours.iter().zip(theirs).all(|(ours, theirs)| *ours >= 0.65 * theirs));
}
