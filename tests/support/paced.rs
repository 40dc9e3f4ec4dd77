//! Sends a workload over real wires in real time, and sees what arrives.

use std::time::{Duration, Instant};

use crate::{frames::Frame, wire::Wire};

/// A frame's number goes in the end of its sender's MAC address, which no limit on IP reads.
const NUMBER_AT: usize = 8;
const NUMBER_END: usize = NUMBER_AT + size_of::<u32>();

/// The most of a stall that is made up for. Any more would turn polite clients into bursts.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(20);

/// [`Paced::deliver`] is a [`crate::floods::Deliver`].
pub struct Paced<Sender> {
    send: Sender,
    receivers: Vec<Wire>,
    /// When the next millisecond begins.
    due: Instant,
    numbered: Vec<Frame>,
    sent: u32,
    arrived: u64,
    /// For each millisecond of the workload, when it began and how many frames had arrived by then.
    history: Vec<(Instant, u64)>,
    /// Frames that arrived after `deliver` had given them up for lost.
    pub late: u64,
}

impl<Sender: FnMut(&[Frame])> Paced<Sender> {
    pub fn new(receivers: Vec<Wire>, send: Sender) -> Self {
        let numbered = Vec::new();
        let history = Vec::new();
        Self {
            send,
            receivers,
            due: Instant::now(),
            numbered,
            sent: 0,
            arrived: 0,
            history,
            late: 0,
        }
    }

    /// Sends one millisecond's frames, waits for its end, and says which of them arrived.
    pub fn deliver(&mut self, frames: &[Frame]) -> Vec<bool> {
        self.history.push((Instant::now(), self.arrived));
        let first = self.sent;
        frames.clone_into(&mut self.numbered);
        for frame in &mut self.numbered {
            frame[NUMBER_AT..NUMBER_END].copy_from_slice(&self.sent.to_be_bytes());
            self.sent += 1;
        }
        (self.send)(&self.numbered);
        let now = Instant::now();
        self.due = (self.due + Duration::from_millis(1)).max(now - LONGEST_CATCH_UP);
        std::thread::sleep(self.due.saturating_duration_since(now));

        let mut has_arrived = vec![false; frames.len()];
        for receiver in &self.receivers {
            while let Some(head) = receiver.next_head::<NUMBER_END>() {
                let number = u32::from_be_bytes(head[NUMBER_AT..].try_into().unwrap());
                match has_arrived.get_mut(number.wrapping_sub(first) as usize) {
                    Some(has_arrived) => *has_arrived = true,
                    None => self.late += 1,
                }
                self.arrived += 1;
            }
        }
        has_arrived
    }

    /// The frames that have arrived since a millisecond of the workload, and the real seconds since.
    pub fn since(&self, millisecond: u64) -> (u64, f64) {
        let (began, arrived) = self.history[millisecond as usize];
        (self.arrived - arrived, began.elapsed().as_secs_f64())
    }
}
