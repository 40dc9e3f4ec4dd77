//! Real sockets that talk across namespaces.

use std::{
    io::{self, Read},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use limiter_user::lab::Namespace;

pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn udp_in(namespace: &Namespace, address: &str) -> UdpSocket {
    let socket = namespace.run(|| Ok(UdpSocket::bind(address)?)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Sends one datagram, and gives the address that it arrived from.
pub fn ask(from: &UdpSocket, address: &str, to: &UdpSocket) -> SocketAddr {
    from.send_to(b"?", address).unwrap();
    to.recv_from(&mut [0]).unwrap().1
}

/// How many of `times` datagrams arrive.
pub fn datagrams(from: &UdpSocket, address: SocketAddr, to: &UdpSocket, times: usize) -> usize {
    for _ in 0..times {
        from.send_to(b"!", address).unwrap();
    }
    to.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    let arrived = (0..times).take_while(|_| to.recv(&mut [0]).is_ok()).count();
    to.set_read_timeout(Some(PATIENCE)).unwrap();
    arrived
}

/// The end that dialled, and the end that listened.
pub fn connection(from: &Namespace, dial: &str, to: &Namespace, listen: &str) -> [TcpStream; 2] {
    let listener = to.run(|| Ok(TcpListener::bind(listen)?)).unwrap();
    let near = from.run(|| Ok(TcpStream::connect_timeout(&dial.parse()?, PATIENCE)?)).unwrap();
    let ends = [near, listener.accept().unwrap().0];
    for end in &ends {
        end.set_read_timeout(Some(PATIENCE)).unwrap();
        end.set_write_timeout(Some(PATIENCE)).unwrap();
    }
    ends
}

#[track_caller]
pub fn transfer(mut from: &TcpStream, to: &TcpStream, bytes: u64) {
    let received = std::thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut io::repeat(0).take(bytes), &mut from));
        io::copy(&mut to.take(bytes), &mut io::sink())
    });
    assert_eq!(received.unwrap(), bytes);
}
