//! The demo's second half: a flood from forged addresses, under a total that is first-come and then fair.

use std::{
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddrV4, UdpSocket},
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto, sendto, socket};

use super::{INTERFACE, SERVER};
use crate::{
    attachment::Attachment,
    cli::{policy_from_flags, text},
    lab::{Namespace, PrivateBpffs},
    policy::Policy,
};

const LIMIT: &str = "--rate 100pps --total-rate 1000pps";

/// Long enough for every client to become known.
const CALM_SECONDS: u32 = 2;
const FLOOD_SECONDS: u32 = 3;

const STEPS_IN_A_SECOND: u32 = 500;
const CLIENTS: u32 = 100;

/// Each step also has one packet from the next client.
const FORGED_IN_A_STEP: u32 = 40;

/// The clients are the first addresses after the server's own in 10.0.0.0/8, and the flood forges
/// those from 10.128.0.0 on.
const SERVER_IN_NETWORK: u32 = 0x0a00_0001;
const FIRST_FORGED: u32 = 0x0a80_0000;

/// Sends from any address. The network has no way out, and the server never replies.
struct Traffic {
    sender: OwnedFd,
    receiver: UdpSocket,
    port: u16,
    forged: u32,
}

#[derive(Default)]
struct Arrivals {
    clients: u32,
    flood: u32,
}

pub fn run(
    out: &mut dyn Write,
    server: &Namespace,
    clients: &Namespace,
    bpffs: &PrivateBpffs,
) -> Result<()> {
    // Without a route back to the senders, a reverse-path filter would drop what limiter passes.
    server.add_address(INTERFACE, Ipv4Addr::from(SERVER_IN_NETWORK).into(), 8)?;
    let mut traffic = Traffic::new(server, clients)?;
    writeln!(
        out,
        "\nNow {CLIENTS} clients, and a flood that forges a new address for every packet. Only a total \
         can stop that,\nbut a plain one drops the clients as readily as the flood."
    )?;
    traffic.show(out, server, bpffs, &format!("{LIMIT} --share first-come"))?;
    writeln!(
        out,
        "\nBy default a total is fair: it serves the sources that it knew before the flood first."
    )?;
    traffic.show(out, server, bpffs, LIMIT)
}

impl Traffic {
    fn new(server: &Namespace, clients: &Namespace) -> Result<Self> {
        let receiver = server.run(|| Ok(UdpSocket::bind((SERVER, 0))?))?;
        receiver.set_nonblocking(true)?;
        let sender = clients.run(|| {
            socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::RAW))
                .context("cannot open a raw socket for the demo's flood")
        })?;
        Ok(Self { sender, port: receiver.local_addr()?.port(), receiver, forged: 0 })
    }

    fn show(
        &mut self,
        out: &mut dyn Write,
        server: &Namespace,
        bpffs: &PrivateBpffs,
        flags: &str,
    ) -> Result<()> {
        let policy = policy_from_flags(Policy::default(), flags)?;
        server.run(|| Attachment::create(&bpffs.pin_root(), INTERFACE, &policy, 65_536, None))?;
        writeln!(out, "\n$ limiter attach {INTERFACE} {flags}")?;
        writeln!(out, "{:6}{:>28}{:>28}", "", "clients", "forged flood")?;
        writeln!(out, "second{0:>18}{1:>10}{0:>18}{1:>10}", "sent", "arrived")?;
        let mut arrived_in_flood = 0;
        for second in 1..=CALM_SECONDS + FLOOD_SECONDS {
            let forged = if second > CALM_SECONDS { FORGED_IN_A_STEP } else { 0 };
            let arrivals = self.send_for_a_second(forged)?;
            let [sent, arrived, flood_sent, flood_arrived] =
                [STEPS_IN_A_SECOND, arrivals.clients, forged * STEPS_IN_A_SECOND, arrivals.flood]
                    .map(|count| text::count(count.into()));
            writeln!(out, "{second:>6}{sent:>18}{arrived:>10}{flood_sent:>18}{flood_arrived:>10}")?;
            if forged > 0 {
                arrived_in_flood += arrivals.clients;
            }
        }
        let percent =
            100.0 * f64::from(arrived_in_flood) / f64::from(FLOOD_SECONDS * STEPS_IN_A_SECOND);
        writeln!(out, "{percent:.1}% of the clients' packets arrived during the flood.")?;
        server.run(|| Attachment::remove(&bpffs.pin_root(), INTERFACE))?;
        Ok(())
    }

    fn send_for_a_second(&mut self, forged_in_a_step: u32) -> Result<Arrivals> {
        let started = Instant::now();
        let mut arrivals = Arrivals::default();
        for step in 1..=STEPS_IN_A_SECOND {
            // Tokens gather between steps, so a client that always went first would always pass.
            let clients_place = step % (forged_in_a_step + 1);
            for place in 0..=forged_in_a_step {
                if place == clients_place {
                    self.send_from(SERVER_IN_NETWORK + 1 + step % CLIENTS)?;
                } else {
                    self.forged += 1;
                    self.send_from(FIRST_FORGED + self.forged)?;
                }
            }
            let due = Duration::from_secs(1) * step / STEPS_IN_A_SECOND;
            std::thread::sleep(due.saturating_sub(started.elapsed()));
            while let Ok((_, from)) = self.receiver.recv_from(&mut [0]) {
                match from.ip() < IpAddr::V4(FIRST_FORGED.into()) {
                    true => arrivals.clients += 1,
                    false => arrivals.flood += 1,
                }
            }
        }
        Ok(arrivals)
    }

    /// An empty UDP datagram. The kernel fills in the IP header's length and checksum.
    fn send_from(&self, source: u32) -> Result<()> {
        const VERSION_AND_HEADER_LENGTH: u8 = 0x45;
        const TTL: u8 = 64;
        const UDP: u8 = 17;
        const UDP_LENGTH: u16 = 8;
        let packet = [
            &[VERSION_AND_HEADER_LENGTH, 0, 0, 0, 0, 0, 0, 0, TTL, UDP, 0, 0][..],
            &source.to_be_bytes(),
            &SERVER.octets(),
            [self.port, self.port, UDP_LENGTH, 0].map(u16::to_be_bytes).as_flattened(),
        ]
        .concat();
        sendto(&self.sender, &packet, SendFlags::empty(), &SocketAddrV4::new(SERVER, 0))?;
        Ok(())
    }
}
