//! A packet socket, to put hand-made frames on a veth and see which come out.

use std::{
    io::IoSlice,
    mem,
    net::UdpSocket,
    os::fd::{AsRawFd, OwnedFd},
    time::Duration,
};

use limiter_user::{kernel::Interface, lab::Namespace};
use rustix::net::{
    AddressFamily, MMsgHdr, RecvFlags, SendAncillaryBuffer, SendFlags, SocketType, sockopt,
};

use crate::frames::Frame;

pub struct Wire(OwnedFd);

impl Wire {
    pub fn sender(namespace: &Namespace, interface: &str) -> Self {
        Self::open(namespace, interface, 0)
    }

    /// Receives what the interface hands to the network stack, which is after XDP.
    pub fn receiver(namespace: &Namespace, interface: &str) -> Self {
        Self::listening(namespace, interface, libc::ETH_P_ALL)
    }

    /// Receives IPv4 later than that, after tc and any queue.
    pub fn ip_receiver(namespace: &Namespace, interface: &str) -> Self {
        Self::listening(namespace, interface, libc::ETH_P_IP)
    }

    fn listening(namespace: &Namespace, interface: &str, protocol: i32) -> Self {
        let wire = Self::open(namespace, interface, protocol as u16);
        sockopt::set_socket_recv_buffer_size_force(&wire.0, 256 << 20).unwrap();
        let quiet = Some(Duration::from_millis(50));
        sockopt::set_socket_timeout(&wire.0, sockopt::Timeout::Recv, quiet).unwrap();
        wire
    }

    fn open(namespace: &Namespace, interface: &str, protocol: u16) -> Self {
        let (socket, index) = namespace
            .run(|| {
                let socket = rustix::net::socket(AddressFamily::PACKET, SocketType::RAW, None)?;
                Ok((socket, Interface::named(interface)?.index))
            })
            .unwrap();
        // SAFETY: the address holds only integers, and is as long as `bind` is told.
        let result = unsafe {
            let address = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: protocol.to_be(),
                sll_ifindex: index as i32,
                ..mem::zeroed()
            };
            libc::bind(
                socket.as_raw_fd(),
                (&raw const address).cast(),
                size_of_val(&address) as u32,
            )
        };
        assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
        Self(socket)
    }

    pub fn send(&self, frame: &[u8], times: usize) {
        self.send_all(&vec![frame; times]);
    }

    /// Sends a frame that an egress filter may drop.
    pub fn offer(&self, frame: &[u8]) {
        let sent = rustix::net::send(&self.0, frame, SendFlags::empty());
        assert!(matches!(sent, Ok(_) | Err(rustix::io::Errno::NOBUFS)), "{sent:?}");
    }

    pub fn send_all(&self, frames: &[impl AsRef<[u8]>]) {
        let slices: Vec<_> = frames.iter().map(|frame| [IoSlice::new(frame.as_ref())]).collect();
        let mut controls: Vec<_> = frames.iter().map(|_| SendAncillaryBuffer::default()).collect();
        let mut messages: Vec<_> = slices
            .iter()
            .zip(&mut controls)
            .map(|(slice, control)| MMsgHdr::new(slice, control))
            .collect();
        let mut sent = 0;
        while sent < messages.len() {
            match rustix::net::sendmmsg(&self.0, &mut messages[sent..], SendFlags::empty()) {
                Ok(count) => sent += count,
                // The veth's ring was full, and the frame never reached the other end.
                Err(rustix::io::Errno::NOBUFS) => std::thread::yield_now(),
                Err(error) => panic!("cannot send: {error}"),
            }
        }
    }

    /// The start of a frame that has already arrived, without waiting for one.
    pub fn next_head<const LENGTH: usize>(&self) -> Option<[u8; LENGTH]> {
        let mut head = [0; LENGTH];
        rustix::net::recv(&self.0, &mut head[..], RecvFlags::DONTWAIT).ok().map(|_| head)
    }

    /// Every frame that arrives before the wire goes quiet.
    pub fn drain(&self) -> Vec<Frame> {
        let mut buffer = vec![0; 1 << 16];
        let mut receive = || {
            let (length, _) =
                rustix::net::recv(&self.0, &mut buffer[..], RecvFlags::empty()).ok()?;
            Some(buffer[..length].to_vec())
        };
        std::iter::from_fn(&mut receive).collect()
    }
}

/// Makes each send one merged packet, of datagrams of this size.
pub fn send_in_segments_of(socket: &UdpSocket, size: i32) {
    let socket = socket.as_raw_fd();
    let size = (&raw const size).cast();
    // SAFETY: the option is an integer, of the length given.
    assert_eq!(unsafe { libc::setsockopt(socket, libc::SOL_UDP, libc::UDP_SEGMENT, size, 4) }, 0);
}
