//! Real TCP through a router: the hosts of a LAN on one side, and a server 20 ms away on the other.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use limiter_user::lab::Namespace;
use rustix::net::{self, AddressFamily, SocketType, sockopt};

use crate::{
    server::{Server, quiet_namespace, shell},
    streams::Stream,
};

/// The round trip with no queue, in milliseconds.
pub const PATH: f64 = 20.0;

/// A full segment carries 1,448 bytes in an IP packet of 1,500.
pub const IP_BYTES_PER_BYTE: f64 = 1500.0 / 1448.0;

const FAR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 2), 5000);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Up,
    Down,
}

/// The calling thread is the router, whose eth0 faces the hosts.
pub struct Router {
    pub server: Server,
    far: Namespace,
    listener: TcpListener,
}

/// Hosts are numbered from 0.
pub fn host(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, 10 + number)
}

impl Router {
    pub fn with_hosts(hosts: u8) -> Self {
        let server = Server::start();
        let far = quiet_namespace();
        server.add_addresses();
        (0..hosts)
            .for_each(|number| server.client.add_address("eth0", host(number).into(), 24).unwrap());
        server.on_client("ip route add default via 192.0.2.1");
        server.namespace.connect(&far, "wan").unwrap();
        shell(&format!(
            "ip address add 198.51.100.1/24 dev wan && echo 1 > /proc/sys/net/ipv4/ip_forward && \
             tc qdisc add dev wan root netem delay {PATH}ms limit 100000"
        ));
        far.add_address("wan", (*FAR.ip()).into(), 24).unwrap();
        let listener = far.run(|| {
            shell("ip route add default via 198.51.100.1");
            Ok(TcpListener::bind(FAR)?)
        });
        Self { server, far, listener: listener.unwrap() }
    }

    /// Connects a host's flows, which send nothing until they are started.
    pub fn connect(&self, number: u8, flows: usize, way: Way, congestion: &str) -> Transfer {
        let pair = || {
            let near = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
            net::bind(&near, &SocketAddrV4::new(host(number), 0))?;
            sockopt::set_tcp_congestion(&near, congestion)?;
            net::connect(&near, &FAR)?;
            let near = TcpStream::from(near);
            let (far, _) = self.listener.accept()?;
            sockopt::set_tcp_congestion(&far, congestion)?;
            anyhow::Ok(if way == Way::Up { [near, far] } else { [far, near] })
        };
        let pairs = self.server.client.run(|| (0..flows).map(|_| pair()).collect()).unwrap();
        Transfer { pairs, received: Arc::default() }
    }

    /// The sending and the receiving end of UDP between a host and the far server.
    pub fn datagram_ends(&self, number: u8, way: Way) -> [UdpSocket; 2] {
        let near = self.server.client.run(|| Ok(UdpSocket::bind((host(number), 0))?)).unwrap();
        let far = self.far.run(|| Ok(UdpSocket::bind((*FAR.ip(), 0))?)).unwrap();
        if way == Way::Up { [near, far] } else { [far, near] }
    }

    pub fn stream(&self, number: u8, way: Way, size: usize, megabits: f64) -> Stream {
        let [sender, receiver] = self.datagram_ends(number, way);
        Stream::start(sender, receiver, size, megabits)
    }

    /// One flow from the router itself.
    pub fn own_upload(&self) -> Transfer {
        let near = TcpStream::connect(FAR).unwrap();
        sockopt::set_tcp_congestion(&near, "cubic").unwrap();
        Transfer {
            pairs: vec![[near, self.listener.accept().unwrap().0]],
            received: Arc::default(),
        }
    }

    /// As on a real wire, where no packet is merged.
    pub fn send_single_packets(&self) {
        self.server.on_client("ip link set eth0 gso_max_segs 1");
        self.far.run(|| Ok(shell("ip link set wan gso_max_segs 1"))).unwrap();
        shell("ip link set wan gso_max_segs 1");
    }

    /// With a long queue each way. `framing` is as netem takes it after a rate.
    pub fn add_modem(&self, [down, up]: [f64; 2], framing: &str) {
        shell(&format!(
            "tc qdisc replace dev wan root netem delay {PATH}ms rate {up}mbit {framing} limit 200"
        ));
        let down =
            format!("tc qdisc replace dev wan root netem rate {down}mbit {framing} limit 500");
        self.far.run(|| Ok(shell(&down))).unwrap();
    }

    /// Has both ends ask for ECN.
    pub fn use_ecn(&self) {
        for end in [&self.server.client, &self.far] {
            end.run(|| Ok(std::fs::write("/proc/sys/net/ipv4/tcp_ecn", "1")?)).unwrap();
        }
    }

    /// The round trips of a host's pings in milliseconds, shortest first, over two seconds.
    pub fn pings(&self, number: u8) -> Vec<f64> {
        let ping = format!("ping -c 100 -i 0.02 -I {} {}", host(number), FAR.ip());
        let replies = self.server.on_client(&ping);
        let time = |rest: &str| rest.split(' ').next().unwrap().parse().unwrap();
        let mut times: Vec<f64> = replies.split("time=").skip(1).map(time).collect();
        // One that is lost counts as the slowest.
        times.resize(100, f64::INFINITY);
        times.sort_by(f64::total_cmp);
        times
    }
}

/// One host's bulk flows, which end when it is dropped.
pub struct Transfer {
    /// The sending and the receiving end of each.
    pairs: Vec<[TcpStream; 2]>,
    received: Arc<AtomicU64>,
}

impl Transfer {
    pub fn start(&self) {
        for pair in &self.pairs {
            let [mut sender, mut receiver] = pair.each_ref().map(|end| end.try_clone().unwrap());
            let received = self.received.clone();
            std::thread::spawn(move || while sender.write_all(&[0; 1 << 16]).is_ok() {});
            std::thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(count @ 1..) = receiver.read(&mut buffer) {
                    received.fetch_add(count as u64, Relaxed);
                }
            });
        }
    }

    /// How long its packets wait in milliseconds, by the senders' own round trips over a second.
    pub fn wait(&self) -> f64 {
        const SAMPLES: usize = 50;
        let sample = |_| {
            std::thread::sleep(Duration::from_millis(20));
            self.pairs.iter().map(|[sender, _]| round_trip(sender)).sum::<f64>()
        };
        (0..SAMPLES).map(sample).sum::<f64>() / (SAMPLES * self.pairs.len()) as f64 - PATH
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        for end in self.pairs.iter().flatten() {
            // Or the kernel would go on sending what is in its buffer.
            let _ = sockopt::set_socket_linger(end, Some(Duration::ZERO));
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}

/// What each transfer gets while `meanwhile` runs, in megabits of IP packets a second.
pub fn rates<T>(transfers: &[Transfer], meanwhile: impl FnOnce() -> T) -> (Vec<f64>, T) {
    let counts =
        || transfers.iter().map(|transfer| transfer.received.load(Relaxed)).collect::<Vec<_>>();
    let before = counts();
    let started = Instant::now();
    let result = meanwhile();
    let per_byte = IP_BYTES_PER_BYTE * 8e-6 / started.elapsed().as_secs_f64();
    (
        counts().iter().zip(before).map(|(now, then)| (now - then) as f64 * per_byte).collect(),
        result,
    )
}

/// TCP's smoothed round trip, in milliseconds.
fn round_trip(stream: &TcpStream) -> f64 {
    // SAFETY: zero is a valid `tcp_info`.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let buffer = (&raw mut info).cast();
    let mut length = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the buffer is this long.
    let result = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            buffer,
            &raw mut length,
        )
    };
    assert_eq!(result, 0);
    f64::from(info.tcpi_rtt) / 1000.0
}
