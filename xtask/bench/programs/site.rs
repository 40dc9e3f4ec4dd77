//! A server's network, with clients at many addresses and a flood from forged ones.

use std::{
    net::{IpAddr, Ipv4Addr},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use fastrand::Rng;
use limiter_tests::{
    frames::{Frame, changed, v4},
    pin_to_cpu,
    server::{ETH, Server, limiter, shell},
};

use crate::{floods::LEAST_PACE, percent};

pub const SERVER: &str = "192.0.2.1";

/// TCP takes no broadcast frames, so the flood has to name the server.
const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

const CLIENTS: &str = "198.18.0.0/15";

/// Long enough for the flood to spend a total's capacity.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST_FLOOD: Duration = Duration::from_secs(20);
const LARGEST_BATCH: usize = 32;

pub fn known_client(number: u32) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, number as u8, 1)
}

pub fn new_client(number: u32) -> Ipv4Addr {
    Ipv4Addr::new(198, 19, number as u8, 1)
}

/// The calling thread becomes the server. Programs run on CPU 1, and the flood on CPU 0.
pub struct Site {
    pub server: Server,
}

impl Site {
    pub fn start() -> Self {
        pin_to_cpu(1);
        let server = Server::start();
        server.add_addresses();
        server.on_client(&format!("ip link set lo up && ip route add local {CLIENTS} dev lo"));
        let mac = SERVER_MAC.map(|byte| format!("{byte:02x}")).join(":");
        // Replies to forged addresses end in a veth pair that leads nowhere. With no route at all
        // the kernel would drop a forged SYN early, and never fill its queue or make a cookie.
        shell(&format!(
            "set -e
            ip link set {ETH} address {mac}
            ip route add {CLIENTS} via 192.0.2.7
            ip link add blackhole type veth peer name nowhere
            ip link set blackhole arp off up
            ip link set nowhere up
            ip route add default dev blackhole
            echo 0 > /proc/sys/net/ipv4/conf/all/rp_filter
            echo 0 > /proc/sys/net/ipv4/conf/{ETH}/rp_filter
            echo 1 > /proc/sys/net/ipv4/tcp_syncookies"
        ));
        Self { server }
    }

    pub fn attach(&self, flags: &str) {
        limiter(&format!("attach {ETH} {flags}"));
    }

    /// Starts each command line on the client, `gap` apart, and gives what each printed.
    pub fn clients(
        &self,
        gap: Duration,
        lines: impl Iterator<Item = String> + Send,
    ) -> Vec<String> {
        let start_all = || {
            let started = Instant::now();
            let mut children = Vec::new();
            for (index, line) in (0..).zip(lines) {
                std::thread::sleep((gap * index).saturating_sub(started.elapsed()));
                let mut words = line.split_whitespace();
                let mut command = Command::new(words.next().unwrap());
                children.push(command.args(words).stdout(Stdio::piped()).spawn()?);
            }
            Ok(children)
        };
        let output = |child: Child| String::from_utf8(child.wait_with_output().unwrap().stdout);
        let children = self.server.client.run(start_all).unwrap();
        children.into_iter().map(|child| output(child).unwrap()).collect()
    }

    /// Runs `known` and `new` side by side, from a second into a flood. Gives their results, and a
    /// warning if the flood fell short of its rate.
    pub fn flooded<T: Send>(
        &self,
        per_second: usize,
        forge: impl Fn(IpAddr) -> Frame,
        known: impl FnOnce() -> T + Send,
        new: impl FnOnce() -> T + Send,
    ) -> ([T; 2], Option<String>) {
        let sender = self.server.sender();
        let mut random = Rng::with_seed(1);
        std::thread::scope(|scope| {
            let clients =
                [scope.spawn(|| after_head_start(known)), scope.spawn(|| after_head_start(new))];
            pin_to_cpu(0);
            let started = Instant::now();
            let mut sent = 0;
            let mut scheduled = 0;
            let due = || (started.elapsed().as_secs_f64() * per_second as f64) as usize;
            // Never sleeps: tokens would gather in the gaps, and clients slip through with them.
            while !clients.iter().all(|client| client.is_finished())
                && started.elapsed() < LONGEST_FLOOD
            {
                let owed = due() - scheduled;
                // A stall of over 10 ms is not made up for.
                let given_up = owed.saturating_sub(per_second / 100);
                let frames: Vec<_> = (0..(owed - given_up).min(LARGEST_BATCH))
                    .map(|_| changed(forge(v4(random.u32(..1 << 24))), 0, &SERVER_MAC))
                    .collect();
                sender.send_all(&frames);
                sent += frames.len();
                scheduled += given_up + frames.len();
            }
            let kept = sent as f64 / due() as f64;
            let warning = (kept < LEAST_PACE)
                .then(|| format!("the flood kept {} of its pace", percent(kept)));
            (clients.map(|client| client.join().unwrap()), warning)
        })
    }
}

fn after_head_start<T>(work: impl FnOnce() -> T) -> T {
    std::thread::sleep(HEAD_START);
    work()
}
