//! UDP at a steady rate, which never slows down: a call, or a stream that hogs a link.

use std::{
    net::UdpSocket,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

const HEADERS: usize = 28;

/// A stream ends by itself after this long.
const LONGEST: Duration = Duration::from_secs(60);

/// When a packet was sent, and how long it took if it has arrived.
type Journey = (Instant, Option<Duration>);

/// It ends when it is dropped.
pub struct Stream {
    packets: Arc<Mutex<Vec<Journey>>>,
    size: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Quality {
    pub megabits: f64,
    pub loss_percent: f64,
    /// The mean, one way.
    pub milliseconds: f64,
}

impl Stream {
    /// `size` is that of its IP packets.
    pub fn start(sender: UdpSocket, receiver: UdpSocket, size: usize, megabits: f64) -> Self {
        let packets = Arc::new(Mutex::new(Vec::<(Instant, Option<Duration>)>::new()));
        let sent = Arc::downgrade(&packets);
        let received = Arc::downgrade(&packets);
        let address = receiver.local_addr().unwrap();
        let started = Instant::now();
        let gap = Duration::from_secs_f64(size as f64 * 8e-6 / megabits);
        std::thread::spawn(move || {
            let mut datagram = vec![0; size - HEADERS];
            for number in (0u32..).take_while(|_| started.elapsed() < LONGEST) {
                std::thread::sleep((gap * number).saturating_sub(started.elapsed()));
                let Some(packets) = sent.upgrade() else { break };
                datagram[..4].copy_from_slice(&number.to_be_bytes());
                packets.lock().unwrap().push((Instant::now(), None));
                // A drop on the way out is reported here, and counts as a loss.
                let _ = sender.send_to(&datagram, address);
            }
        });
        receiver.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        std::thread::spawn(move || {
            let mut number = [0; 4];
            while let (Ok(_), Some(packets)) = (receiver.recv(&mut number), received.upgrade()) {
                let (sent_at, took) =
                    &mut packets.lock().unwrap()[u32::from_be_bytes(number) as usize];
                *took = Some(sent_at.elapsed());
            }
        });
        Self { packets, size }
    }

    /// Of what was sent between those times, which have to be long enough ago for it to have arrived.
    pub fn between(&self, from: Instant, to: Instant) -> Quality {
        let packets = self.packets.lock().unwrap();
        let sent: Vec<_> = packets.iter().filter(|(at, _)| (from..to).contains(at)).collect();
        let times: Vec<_> = sent.iter().filter_map(|(_, took)| *took).collect();
        Quality {
            megabits: (times.len() * self.size) as f64 * 8e-6 / (to - from).as_secs_f64(),
            loss_percent: 100.0 - times.len() as f64 * 100.0 / sent.len() as f64,
            milliseconds: times.iter().sum::<Duration>().as_secs_f64() * 1e3 / times.len() as f64,
        }
    }
}
