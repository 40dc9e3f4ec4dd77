//! `demo`: a polite client and a flooder send real traffic through the real program. Then a
//! forged flood does.

mod forged;

use std::{
    io::Write,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{describe, policy_from_flags, stats, text};
use crate::{
    attachment::Attachment,
    lab::{Namespace, PrivateBpffs},
    policy::Policy,
    stats::Report,
};

const INTERFACE: &str = "demo0";
const LIMIT: &str = "--rate 1000pps --capacity 200";
const SECONDS: u32 = 5;

const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const POLITE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 10));
const FLOODER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 66));

struct Client {
    socket: UdpSocket,
    address: IpAddr,
    per_second: u64,
    sent: u64,
    arrived: u64,
}

pub fn run(out: &mut dyn Write) -> Result<()> {
    let server = Namespace::new()?;
    let clients = Namespace::new()?;
    let bpffs = PrivateBpffs::new()?;
    server.connect(&clients, INTERFACE)?;
    server.add_address(INTERFACE, SERVER.into(), 24)?;
    let receiver = server.run(|| Ok(UdpSocket::bind((SERVER, 0))?))?;
    receiver.set_nonblocking(true)?;
    let client = |address, per_second| -> Result<Client> {
        clients.add_address(INTERFACE, address, 24)?;
        let socket = clients.run(|| Ok(UdpSocket::bind((address, 0))?))?;
        socket.connect(receiver.local_addr()?)?;
        Ok(Client { socket, address, per_second, sent: 0, arrived: 0 })
    };
    let mut senders = [client(POLITE, 100)?, client(FLOODER, 20_000)?];

    let policy = policy_from_flags(Policy::default(), LIMIT)?;
    let attachment =
        server.run(|| Attachment::create(&bpffs.pin_root(), INTERFACE, &policy, 1024, None))?;
    writeln!(out, "A server and two clients, on a private network inside this process.\n")?;
    writeln!(out, "$ limiter attach {INTERFACE} {LIMIT}")?;
    describe::policy(out, &policy)?;

    writeln!(
        out,
        "\n{:6}{:>28}{:>28}",
        "",
        format!("polite client {POLITE}"),
        format!("flooder {FLOODER}")
    )?;
    writeln!(out, "second{0:>18}{1:>10}{0:>18}{1:>10}", "sent", "arrived")?;
    for second in 1..=SECONDS {
        send_for_a_second(&mut senders, &receiver)?;
        write!(out, "{second:>6}")?;
        for client in &senders {
            write!(out, "{:>18}{:>10}", text::count(client.sent), text::count(client.arrived))?;
        }
        writeln!(out)?;
    }

    writeln!(out, "\n$ limiter stats {INTERFACE}")?;
    stats::print(out, &Report::of(&attachment.state, senders.len()), None)?;
    server.run(|| Attachment::remove(&bpffs.pin_root(), INTERFACE))?;
    drop(attachment);

    forged::run(out, &server, &clients, &bpffs)?;
    writeln!(out, "\nNothing is left behind. To protect a real interface:")?;
    Ok(writeln!(out, "  sudo limiter attach eth0 {LIMIT}")?)
}

fn send_for_a_second(clients: &mut [Client], receiver: &UdpSocket) -> Result<()> {
    const STEPS: u32 = 1000;
    for client in clients.iter_mut() {
        client.sent = 0;
        client.arrived = 0;
    }
    let started = Instant::now();
    for step in 1..=STEPS {
        for client in clients.iter_mut() {
            while client.sent < client.per_second * u64::from(step) / u64::from(STEPS) {
                client.socket.send(&[0; 100])?;
                client.sent += 1;
            }
        }
        std::thread::sleep(
            (Duration::from_secs(1) * step / STEPS).saturating_sub(started.elapsed()),
        );
        while let Ok((_, from)) = receiver.recv_from(&mut [0]) {
            for client in clients.iter_mut().filter(|client| client.address == from.ip()) {
                client.arrived += 1;
            }
        }
    }
    Ok(())
}
