//! What an outgoing packet pays for the tracking of connections, and what a refused one does.

use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use limiter_common::{
    connections::{Room, entry::Phase, table},
    layout::connections::CONNECTIONS,
};
use limiter_tests::{
    baselines::Traffic,
    frames::{Frame, ethernet, mirror, tcp, udp_between, v4},
    scripted::policy,
};
use limiter_user::{
    kernel::now,
    policy::{Direction, Policy},
};

use crate::{
    cost::measure,
    median, print_cells, print_table, rows,
    subject::{ROOM, Subject, load},
};

const REPLIES: &str = "allow_replies = true\nlimit = [{ rate = '1000pps' }]";
const ESTABLISHED: &str = "allow_replies = true\nrule = [{ name = 'open', established = true }]";

const ROUNDS: usize = 9;
const REPEATS: u32 = 200_000;

pub fn run() {
    outgoing();
    refused();
}

fn outgoing() {
    let segment = |port| mirror(&tcp(v4(1), port, false, true));
    let datagram = |port| udp_between(v4(1), 53, port, 18);
    let packets = [
        ("TCP to a client", segment(443)),
        ("TCP on a connection of this side", segment(50_000)),
        ("UDP to a client", mirror(&datagram(53))),
        ("UDP on a connection of this side", mirror(&datagram(50_000))),
        ("Not IP", ethernet([2; 6], 0x88b5, &[0; 46])),
    ];
    let columns = [REPLIES, ESTABLISHED].map(|toml| {
        let (_pins, root, mut program) = load(&policy(toml), ROOM);
        let request = datagram(53);
        let options = TestRunOptions { data_in: Some(&request), ..Default::default() };
        root.xdp().unwrap().test_run(options).unwrap();
        let tracker = program.tc(Direction::Egress).unwrap();
        nanoseconds(tracker, &mirror(&tcp(v4(1), 50_000, true, false)), 1);
        packets.each_ref().map(|(_, frame)| {
            median((0..ROUNDS).map(|_| nanoseconds(tracker, frame, REPEATS)).collect())
        })
    });
    let cells = packets.iter().enumerate().map(|(row, (name, _))| {
        let figures = columns.map(|column| format!("{:.0}", column[row]));
        [name.to_string()].into_iter().chain(figures).collect()
    });
    let title = "An outgoing packet: nanoseconds in the kernel, with its connection in the cache";
    print_cells(title, &["", "allow_replies", "established too"], cells);
}

pub fn nanoseconds(program: &SchedClassifier, frame: &Frame, repeat: u32) -> f64 {
    let options = TestRunOptions { data_in: Some(frame), repeat, ..Default::default() };
    program.test_run(options).unwrap().duration.as_nanos() as f64
}

fn refused() {
    let policy = policy(REPLIES);
    let [_, none, many, looked_up] = rows(|sending| {
        let subjects = [
            Subject::only_drop(),
            with_connections(&policy, 0, 50_000),
            with_connections(&policy, CONNECTIONS, 50_000),
            with_connections(&policy, CONNECTIONS, 53),
        ];
        measure(Traffic::ToPort(53), subjects, sending)
    });
    print_table(
        "A flood under allow_replies: nanoseconds per packet in the kernel, above the floor",
        &[
            ("No connections", none, 0),
            ("A million", many, 0),
            ("A million, on a port that has opened some", looked_up, 0),
        ],
    );
}

fn with_connections(policy: &Policy, count: u32, from_port: u32) -> Subject {
    let (pins, root, program) = load(policy, ROOM);
    let connections = program.state.connections().unwrap().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    connections.state().note_opening_from(from_port);
    for _ in 0..count {
        table::add(&connections, Room::Opened, random.u64(..) | 1, Phase::Open, now());
    }
    Subject::Limiter { root: Box::new(root), _pins: pins }
}
