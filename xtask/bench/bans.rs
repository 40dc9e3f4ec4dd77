//! How long commands take with many bans, from their start to their exit.

use std::{net::Ipv4Addr, time::Instant};

use fastrand::Rng;
use limiter_tests::{
    frames::{udp, v4},
    server::{Server, banned, binary, limiter, shell},
};

use crate::{median, on_own_thread, print_cells};

const ROUNDS: usize = 5;

const STORM: u32 = 65_000;

const BANNING: &str = "rule = [{ name = 'all', ban = { after = 1, within = '1m', for = '1h' }, \
                       limit = [{ rate = '1/hour' }] }]";

pub fn run() {
    let loads = [20_000, 1_000_000].map(loading_row);
    print_cells(
        "Milliseconds to load timed bans",
        &["Bans", "nft -f", "limiter", "nft / limiter", "First ban", "With --state-dir"],
        loads.into_iter(),
    );
    let rows = [("65,000 automatic", false), ("1,000,000 by hand", true)]
        .map(|(name, by_hand)| [vec![name.into()], on_own_thread(|| commands(by_hand))].concat());
    print_cells(
        "Milliseconds for one command, with this many bans in force",
        &["Bans", "ban", "unban", "explain", "stats", "Kernel memory, MiB"],
        rows.into_iter(),
    );
}

fn loading_row(count: usize) -> Vec<String> {
    let addresses = addresses(count);
    let rounds = [(); ROUNDS].map(|()| on_own_thread(|| load(&addresses)));
    let [nft, warm, first, saved] =
        std::array::from_fn(|column| median(rounds.map(|round| round[column]).into()));
    let [nft_ms, warm_ms, first_ms, saved_ms] = [nft, warm, first, saved].map(whole);
    vec![count.to_string(), nft_ms, warm_ms, format!("{:.1}", nft / warm), first_ms, saved_ms]
}

/// The time of nftables, and of limiter when it has banned before, when it has not, and when it saves.
fn load(addresses: &[String]) -> [f64; 4] {
    let server = Server::start();
    // A set without intervals is a hash table, which is the fastest that nftables has.
    shell("nft 'add table ip t; add set ip t banned { type ipv4_addr; flags timeout; }'");
    let elements =
        format!("add element ip t banned {{ {} timeout 1h }}\n", addresses.join(" timeout 1h, "));
    let nft = milliseconds(&format!("nft -f {}", server.file("bans.nft", &elements)));

    let list = server.file("bans.txt", &addresses.join("\n"));
    let ban = |flags: &str, has_banned: bool| {
        limiter(&format!("attach eth0 --rate 1000pps {flags}"));
        if has_banned {
            limiter("ban eth0 192.0.2.9");
        }
        let taken = timed(&format!("ban eth0 - --for 1h --by bench < {list}"));
        limiter("detach eth0");
        taken
    };
    let saving = format!("--state-dir {}", server.path("state"));
    [nft, ban("", true), ban("", false), ban(&saving, true)]
}

fn commands(by_hand: bool) -> Vec<String> {
    let server = Server::start();
    limiter(&format!("attach eth0 --config {}", server.file("policy.toml", BANNING)));
    let before = slab_mebibytes();
    let sender = server.sender();
    let sources: Vec<_> = match by_hand {
        true => addresses(1_000_000),
        false => (1..=STORM).map(|source| v4(source).to_string()).collect(),
    };
    if by_hand {
        timed(&format!("ban eth0 - --for 1h < {}", server.file("bans.txt", &sources.join("\n"))));
    } else {
        (1..=STORM).for_each(|source| sender.send(&udp(v4(source)), 3));
    }
    let memory = slab_mebibytes() - before;
    assert!(banned("eth0") * 100 >= sources.len() * 95, "the bans were not imposed");
    let each = |command: &dyn Fn(&str) -> String| {
        whole(median(
            sources.iter().rev().take(ROUNDS).map(|source| timed(&command(source))).collect(),
        ))
    };
    let explain = each(&|source| format!("explain eth0 {source}"));
    let stats = each(&|_| "stats eth0".into());
    let unban = each(&|source| format!("unban eth0 {source}"));
    let ban = each(&|source| format!("ban eth0 {source} --for 1h"));
    // The table of automatic bans is allocated whole at the attach.
    vec![ban, unban, explain, stats, if by_hand { whole(memory) } else { "-".into() }]
}

/// Distinct, from all over the address space, and in no order.
fn addresses(count: usize) -> Vec<String> {
    let mut random = Rng::with_seed(3);
    let mut distinct = std::collections::BTreeSet::new();
    while distinct.len() < count {
        distinct.insert(random.u32(1 << 24..224 << 24));
    }
    let mut addresses: Vec<_> =
        distinct.into_iter().map(|bits| Ipv4Addr::from(bits).to_string()).collect();
    random.shuffle(&mut addresses);
    addresses
}

fn timed(arguments: &str) -> f64 {
    milliseconds(&format!("{} {arguments}", binary().display()))
}

fn milliseconds(line: &str) -> f64 {
    let started = Instant::now();
    shell(line);
    started.elapsed().as_secs_f64() * 1000.0
}

/// Once what earlier rounds freed has been given back.
fn slab_mebibytes() -> f64 {
    std::thread::sleep(std::time::Duration::from_secs(3));
    shell("awk '/^SUnreclaim/ { print $2 / 1024 }' /proc/meminfo").trim().parse().unwrap()
}

fn whole(figure: f64) -> String {
    format!("{figure:.0}")
}
