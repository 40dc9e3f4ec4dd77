//! `cargo xtask test cluster` runs these. With `--nocapture` they print the figures of docs/cluster.md.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use limiter_tests::{
    cluster::{Node, PASSWORD, Redis, nodes},
    daemon::{Daemon, http, wait_for},
    frames::{udp, v4},
    server::{Server, assert_says, command, json, limiter, packets, shell},
};
use rustix::process::{Pid, Signal, kill_process};

const LIMIT: &str = "--rate 1000pps --capacity 100";

/// The packets that one source sends to a node in a given millisecond.
type Pattern = fn(u64, usize) -> usize;

const EVERYWHERE: Pattern = |_, _| 3;
const POLITE: Pattern =
    |time, node| usize::from([0, 0, 0, 0, 0, 0, 1, 2, 9, 9][time as usize % 10] == node);

/// Sends from each source in its pattern, and gives what each passed and lost, and the seconds taken.
fn send<const N: usize>(
    nodes: &[Node],
    seconds: u64,
    patterns: [Pattern; N],
) -> ([(u64, u64); N], f64) {
    let counts = || {
        let stats: Vec<_> = nodes.iter().map(|node| node.within(|| json("stats eth0"))).collect();
        std::array::from_fn::<_, N, _>(|source| {
            let all = stats.iter().flat_map(|stats| stats["sources"].as_array().unwrap());
            let own = all.filter(|entry| entry["source"] == v4(source as u32).to_string());
            own.map(packets).fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1))
        })
    };
    let senders: Vec<_> = nodes.iter().map(|node| node.server.sender()).collect();
    let before = counts();
    let started = Instant::now();
    // Paced by the clock, and never catching up: a burst after a stall would not be polite.
    while started.elapsed().as_secs() < seconds {
        let time = started.elapsed().as_millis() as u64;
        for (node, sender) in senders.iter().enumerate() {
            (0..N).for_each(|source| {
                sender.send(&udp(v4(source as u32)), patterns[source](time, node))
            });
        }
        std::thread::sleep(Duration::from_millis(time + 1).saturating_sub(started.elapsed()));
    }
    let took = started.elapsed().as_secs_f64();
    let after = counts();
    (
        std::array::from_fn(|source| {
            (after[source].0 - before[source].0, after[source].1 - before[source].1)
        }),
        took,
    )
}

#[track_caller]
fn assert_allowances(what: &str, passed: u64, seconds: f64, expected: f64, tolerance: f64) {
    let allowances = passed as f64 / (100.0 + 1000.0 * seconds);
    println!("\n{what}: {allowances:.3} allowances");
    assert!((allowances / expected - 1.0).abs() <= tolerance, "{what}: {allowances}");
}

#[test]
#[ignore = "needs root"]
fn a_flood_gets_one_allowance_and_a_polite_source_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let nodes = nodes::<3>(LIMIT, &redis.url());
    let one: Pattern = |_, node| if node == 1 { 3 } else { 0 };
    let hopping: Pattern = |time, node| if time as usize / 400 % 3 == node { 5 } else { 0 };
    let ([floods @ .., polite], seconds) = send(&nodes, 20, [EVERYWHERE, one, hopping, POLITE]);
    for (name, (passed, _)) in ["all three", "one", "hopping"].into_iter().zip(floods) {
        assert_allowances(name, passed, seconds, 1.0, 0.05);
    }
    assert!(polite.0 > 10_000 && polite.1 == 0, "{polite:?}");
}

#[test]
#[ignore = "needs root"]
fn through_every_fault_each_node_enforces_the_whole_limit_and_then_rejoins() {
    let directory = tempfile::tempdir().unwrap();
    let mut redis = Redis::start(directory.path(), "");
    let mut nodes = nodes::<3>(LIMIT, &redis.url());
    let expect = |nodes: &[Node], what: &str, allowances: f64| {
        let ([flood, polite], seconds) = send(nodes, 4, [EVERYWHERE, POLITE]);
        assert_allowances(what, flood.0, seconds, allowances, 0.2);
        assert_eq!(polite.1, 0, "{what}");
    };
    let signal =
        |redis: &Redis, signal| kill_process(Pid::from_child(&redis.daemon.child), signal).unwrap();
    let stopping = std::sync::atomic::AtomicBool::new(false);
    let running = Instant::now();
    let senders: Vec<_> = nodes.iter().map(|node| node.server.sender()).collect();
    std::thread::scope(|scope| {
        // The flood never pauses, so every fault strikes in the middle of it.
        scope.spawn(|| {
            while !stopping.load(std::sync::atomic::Ordering::Relaxed)
                && running.elapsed().as_secs() < 60
            {
                senders.iter().for_each(|sender| sender.send(&udp(v4(0)), 3));
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        signal(&redis, Signal::STOP);
        expect(&nodes, "Redis hangs", 3.0);
        assert_says(&nodes[0].limiter("status eth0"), &["limits are local"]);
        signal(&redis, Signal::KILL);
        redis.daemon.child.wait().unwrap();
        expect(&nodes, "Redis is gone", 3.0);
        redis = Redis::start(directory.path(), "");
        nodes.iter().for_each(|node| node.wait_for_peers(2));
        expect(&nodes, "Redis is back, and empty", 1.0);
        nodes[2].serve = None;
        expect(&nodes, "one serve is killed", 2.0);
        nodes[2].join(&redis.url());
        nodes.iter().for_each(|node| node.wait_for_peers(2));
        expect(&nodes, "it is back", 1.0);
        stopping.store(true, std::sync::atomic::Ordering::Relaxed);
    });
    assert_says(
        &nodes[0].serve().log(),
        &["cannot use Redis", "in a cluster of 2", "in a cluster of 3"],
    );
    assert!(!nodes[0].serve().log().contains(PASSWORD));
}

#[test]
#[ignore = "needs root"]
fn bans_spread_end_together_and_outlive_redis() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let policy = directory.path().join("policy.toml");
    std::fs::write(&policy, "rule = [{ name = 'a', ban = { after = 5, within = '1m', for = '1h' }, limit = [{ rate = 100 }] }]").unwrap();
    let mut nodes = nodes::<3>(&format!("--config {}", policy.display()), &redis.url());
    let wait_on_all = |nodes: &[Node], text: &str| {
        for node in nodes {
            wait_for(text, || node.limiter("stats eth0 --json"));
        }
    };
    nodes[0].limiter("ban eth0 10.0.0.1 --for 1m");
    let started = Instant::now();
    wait_on_all(&nodes, "10.0.0.1");
    println!("\nthe first ban spread in {:?}", started.elapsed());
    let left = [0, 1].map(|node| {
        nodes[node].within(|| json("stats eth0"))["bans"][0]["seconds_left"].as_f64().unwrap()
    });
    assert!((left[0] - left[1]).abs() < 1.0, "{left:?}");
    assert_eq!(nodes[2].server.passes(&udp(v4(1)), 1), 0);
    assert_says(&nodes[2].limiter("explain eth0 10.0.0.1"), &["by another node"]);
    nodes[1].limiter("unban eth0 10.0.0.1");
    wait_on_all(&nodes, r#""bans":[]"#);

    nodes[2].serve = None;
    nodes[1].server.sender().send(&udp(v4(2)), 200);
    wait_on_all(&nodes[..1], r#""source":"10.0.0.2","automatic":false,"from_cluster":true"#);
    redis.run("flushall");
    nodes[2].join(&redis.url());
    wait_on_all(&nodes, r#""bans":[{"source":"10.0.0.2""#);

    nodes[0].server.add_addresses();
    nodes[0].within(|| shell("ip route add default via 192.0.2.254"));
    nodes[1].limiter("ban eth0 192.0.2.0/24");
    nodes[0]
        .serve()
        .wait_for("ignoring the cluster's ban of 192.0.2.0/24, which covers the default gateway");
}

#[test]
#[ignore = "needs root"]
fn a_spoofed_flood_adds_nothing_to_redis_and_every_key_expires() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let nodes = nodes::<2>(LIMIT, &redis.url());
    nodes[0].server.sender().send_all(&(0..400_000).map(|n| udp(v4(n))).collect::<Vec<_>>());
    let keys = redis.run("keys '*'");
    assert_eq!(keys.lines().count(), 5, "{keys}");
    for key in keys.lines() {
        assert!(
            (1..=5000).contains(&redis.run(&format!("pttl {key}")).trim().parse::<i64>().unwrap())
        );
        assert!(redis.run(&format!("memory usage {key}")).trim().parse::<u64>().unwrap() < 500);
    }
}

#[test]
#[ignore = "needs root"]
fn a_node_with_another_policy_is_reported_everywhere() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [first, second] = nodes(LIMIT, &redis.url());
    second.limiter("set eth0 --rate 5pps");
    first.serve().wait_for("the policy differs on");
    assert_says(&first.limiter("status eth0"), &["1 peer, 1 with another policy, synced"]);
    assert_says(&first.limiter("watch eth0 --count 1 --interval 10ms"), &["cluster: 1 peer"]);
    let page = first.within(|| http(9743, "GET /metrics"));
    assert_says(
        &page,
        &[r#"cluster_differing_peers{interface="eth0"} 1"#, "limiter_cluster_sync_age_seconds"],
    );

    let rival = first.within(|| {
        Daemon::start(&mut command(&format!("serve eth0 --cluster other --redis {}", redis.url())))
    });
    rival.wait_for("another `limiter serve`");
}

#[test]
#[ignore = "needs root"]
fn redis_is_reached_over_tls_and_as_a_redis_cluster_and_no_password_is_shown() {
    let server = Server::start();
    shell("ip link set lo up");
    limiter(&format!("attach eth0 {LIMIT}"));
    let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let certificate = server.file("certificate.pem", "");
    let key = server.file("key.pem", "");
    shell(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -out {certificate} -keyout {key} \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let serve = |url: String, trusted: &str| {
        let file = server.file("url", &format!("\u{feff}{url}\r\n"));
        Daemon::start(
            command(&format!("serve eth0 --cluster test --redis-file {file}"))
                .env("SSL_CERT_FILE", trusted),
        )
    };
    let tls = format!(
        "--tls-port 6380 --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no"
    );
    let _redis = Redis::start(directories[0].path(), &tls);
    for (password, trusted, outcome) in [
        ("wrong-horse", &*certificate, "WRONGPASS"),
        (PASSWORD, "/dev/null", "certificate"),
        (PASSWORD, &certificate, "in a cluster of 1"),
    ] {
        assert!(
            !serve(format!("rediss://:{password}@127.0.0.1:6380"), trusted)
                .wait_for(outcome)
                .contains("horse")
        );
    }
    let invalid: &mut Command =
        &mut command("serve eth0 --cluster test --redis redis://:secret-horse@[");
    let said = String::from_utf8(invalid.output().unwrap().stderr).unwrap();
    assert!(said.contains("not valid") && !said.contains("horse"), "{said}");

    let shards = [1, 2].map(|n| {
        Redis::start(directories[n].path(), &format!("--port 700{n} --cluster-enabled yes"))
    });
    shards[0].run("cluster addslotsrange 0 8191");
    shards[1].run("cluster addslotsrange 8192 16383");
    shards[1].run("cluster meet 127.0.0.1 7001");
    shards
        .iter()
        .for_each(|shard| drop(wait_for("cluster_state:ok", || shard.run("cluster info"))));
    shell("ip link add eth1 type veth peer name eth2");
    limiter(&format!("attach eth1 {LIMIT}"));
    limiter("ban eth1 10.0.0.1");
    let both = Daemon::start(&mut command(&format!(
        "serve eth0 eth1 --cluster test --redis redis://:{PASSWORD}@127.0.0.1:7001"
    )));
    both.wait_for("eth0: in a cluster of 2");
    wait_for("by another node", || limiter("stats eth0"));
}

#[test]
#[ignore = "needs root"]
fn the_bans_of_a_trial_spread_only_once_it_is_confirmed() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [trying, other] = nodes(LIMIT, &redis.url());
    let strict = "rule = [{ name = 'a', ban = { after = 1, within = '1m', for = '1h' }, limit = [{ rate = '1/day' }] }]";
    let file = trying.server.file("strict.toml", strict);
    trying.limiter(&format!("apply eth0 {file} --confirm-within 1m"));
    [1, 2].iter().for_each(|source| trying.server.sender().send(&udp(v4(*source)), 3));
    // A later ban by hand arrives, so the trial's own would have too. A longer one does not hide it.
    trying.limiter("ban eth0 10.0.0.2 --for 5m");
    wait_for("is banned", || other.limiter("explain eth0 10.0.0.2"));
    assert!(!other.limiter("explain eth0 10.0.0.1").contains("is banned"));
    trying.limiter("confirm eth0");
    wait_for("is banned", || other.limiter("explain eth0 10.0.0.1"));
}

mod with_tcx {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn nodes_in_tc_mode_share_one_allowance_and_their_bans() {
        let directory = tempfile::tempdir().unwrap();
        let redis = Redis::start(directory.path(), "");
        let nodes = nodes::<2>(&format!("{LIMIT} --mode tc"), &redis.url());
        let ([flood], seconds) = send(&nodes, 3, [EVERYWHERE]);
        assert_allowances("tc mode", flood.0, seconds, 1.0, 0.2);
        nodes[0].limiter("ban eth0 10.0.0.2");
        wait_for("10.0.0.2", || nodes[1].limiter("stats eth0 --json"));
        assert_eq!(nodes[1].server.passes_tc(&udp(v4(2)), 10), 0);
    }
}
