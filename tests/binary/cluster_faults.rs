//! What Redis may hold that no node wrote, and a Redis Cluster that loses a node.

use limiter_tests::{
    cluster::{PASSWORD, Redis, nodes},
    daemon::{Daemon, wait_for},
    frames::{udp, v4},
    server::{Server, command, limiter, shell},
};
use limiter_user::{
    bans::cluster::{SharedBan, SharedGroup},
    cluster::Batch,
};

const LIMIT: &str = "--rate 1000pps";

fn set(redis: &Redis, key: &str, value: Vec<u8>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, value).unwrap();
    redis.run(&format!("-x set limiter:1:test:{key} < {}", file.path().display()));
}

#[test]
#[ignore = "needs root"]
fn an_entry_that_no_node_could_have_written_is_skipped_and_logged() {
    let directory = tempfile::tempdir().unwrap();
    let redis = Redis::start(directory.path(), "");
    let [first, second] = nodes(LIMIT, &redis.url());
    let is_logged = |text: &str| wait_for(text, || first.serve().log() + &second.serve().log());
    // A peer has to keep talking to be heard.
    let join_until = |node: u64, text: &str| {
        let mut batch = Batch { bans: 7, ..Batch::default() };
        wait_for(text, || {
            batch.time += 1;
            set(&redis, &format!("batch:{node}"), postcard::to_stdvec(&batch).unwrap());
            redis.run(&format!("sadd limiter:1:test:nodes {node}"));
            first.serve().log()
        });
    };

    redis.run("set limiter:1:test:nodes text");
    is_logged("which is not a set");
    first.wait_for_peers(1);
    redis.run(r#"sadd limiter:1:test:nodes "$(printf '\377\033')""#);
    is_logged(r#"skipping "\xff\x1b""#);
    redis.run("lpush limiter:1:test:batch:2 text");
    redis.run("sadd limiter:1:test:nodes 2");
    is_logged("skipping limiter:1:test:batch:2 in Redis: it is not a string");
    redis.run("lpush limiter:1:test:owned-bans:8 text");
    join_until(8, "skipping limiter:1:test:owned-bans:8");
    set(&redis, "owned-bans:4", vec![0xff; 20]);
    join_until(4, "skipping limiter:1:test:owned-bans:4");

    let record = |prefix: &str, time| SharedBan {
        prefix: prefix.parse().unwrap(),
        stamp: (time, 5),
        is_ban: true,
        end: u64::MAX,
    };
    let bans = vec![record("10.0.0.1", u64::MAX), record("10.0.0.2", 1)];
    let groups = vec![SharedGroup { bans, ..SharedGroup::default() }];
    set(&redis, "owned-bans:6", postcard::to_stdvec(&groups).unwrap());
    join_until(6, "bans of node 6 whose stamps are impossible");

    first.limiter("ban eth0 10.0.0.3");
    for source in [2, 3] {
        wait_for("is banned", || second.limiter(&format!("explain eth0 10.0.0.{source}")));
    }
    assert_eq!(second.server.passes(&udp(v4(1)), 1), 1);
    second.wait_for_peers(1);
}

#[test]
#[ignore = "needs root"]
fn sync_follows_a_redis_cluster_when_the_one_configured_node_dies() {
    let _server = Server::start();
    shell("ip link set lo up && ip link add eth1 type veth peer name eth2");
    let directories = [(); 4].map(|()| tempfile::tempdir().unwrap());
    let options = format!(
        "--cluster-enabled yes --cluster-node-timeout 1000 --masterauth {PASSWORD} --repl-diskless-sync-delay 0"
    );
    let mut redis: Vec<_> = (directories.iter().zip(7000..))
        .map(|(directory, port)| {
            Redis::start(directory.path(), &format!("--port {port} {options}"))
        })
        .collect();
    let cli = |line: &str| shell(&format!("REDISCLI_AUTH={PASSWORD} redis-cli {line}"));
    cli("--cluster create 127.0.0.1:7000 127.0.0.1:7001 127.0.0.1:7002 --cluster-yes");
    let master = redis[0].run("cluster myid");
    redis[3].run("cluster meet 127.0.0.1 7000");
    wait_for("OK", || redis[3].run(&format!("cluster replicate {}", master.trim())));
    wait_for("master_link_status:up", || redis[3].run("info replication"));
    for node in &redis {
        wait_for("cluster_state:ok", || node.run("cluster info"));
        wait_for("slave", || node.run("cluster nodes"));
    }

    ["eth0", "eth1"].iter().for_each(|name| drop(limiter(&format!("attach {name} {LIMIT}"))));
    let url = format!("redis://:{PASSWORD}@127.0.0.1:7000");
    let serve =
        Daemon::start(&mut command(&format!("serve eth0 eth1 --cluster test --redis {url}")));
    serve.wait_for("eth0: in a cluster of 2");
    limiter("ban eth0 10.0.0.1");
    wait_for("10.0.0.1", || limiter("stats eth1"));
    cli("-c -p 7001 lpush limiter:1:test:batch:2 text");
    cli("-c -p 7001 sadd limiter:1:test:nodes 2");
    serve.wait_for("skipping limiter:1:test:batch:2");

    redis.remove(0);
    wait_for("role:master", || redis[2].run("info replication"));
    limiter("ban eth0 10.0.0.2");
    wait_for("10.0.0.2", || limiter("stats eth1"));
    wait_for(r#""in_sync":true,"peers":1"#, || limiter("status eth0 --json"));
}
