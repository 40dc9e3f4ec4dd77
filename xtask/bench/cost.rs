//! The cost per packet inside the kernel, with nothing else in the way.

use limiter_tests::{
    baselines::{Driver, Traffic},
    on_two_cpus,
    scripted::policy,
};

use crate::{
    Columns, SENDING, median, print_cells, print_table, ratio, rows,
    subject::{DNS, Quota, ROOM, Subject},
};

const ROUNDS: usize = 9;
const PACKETS: u32 = 500_000;

/// Before each round: empties the buckets that refilled, and reloads the caches that others used.
const SETTLING_PACKETS: u32 = 300_000;

const TARGETS: Columns = [3.0, 1.5, 3.0, 5.0, 10.0];

/// A forged flood, as the last column has it.
pub const FORGED: u32 = SENDING[4];

pub fn run() {
    let [floor, textbook, limiter] = rows(|sending| measure(Traffic::Ipv4, all_three(), sending));
    let whole = |above: Columns| std::array::from_fn(|column| floor[column] + above[column]);
    print_table(
        "One plain limit: nanoseconds per packet in the kernel",
        &[
            ("Textbook, whole", whole(textbook), 0),
            ("limiter, whole", whole(limiter), 0),
            ("Textbook, above the floor", textbook, 0),
            ("limiter, above the floor", limiter, 0),
            ("Textbook / limiter", ratio(textbook, limiter), 2),
            ("Target", TARGETS, 1),
        ],
    );
}

pub fn run_other_traffic() {
    let [_, ipv4, ipv6, tagged] = rows(|sending| {
        let limiter = || Subject::limiter(ROOM);
        let mut subjects = [Subject::only_drop(), limiter(), limiter(), limiter()];
        let traffic = [Traffic::Ipv4, Traffic::Ipv4, Traffic::Ipv6, Traffic::Tagged];
        time(std::array::from_fn(|at| subjects[at].driver(traffic[at], sending)), sending)
    });
    print_table(
        "One plain limit by family: nanoseconds per packet in the kernel, above the floor",
        &[
            ("IPv4", ipv4, 0),
            ("IPv6", ipv6, 0),
            ("IPv6 / IPv4", ratio(ipv6, ipv4), 2),
            ("Tagged / untagged", ratio(tagged, ipv4), 2),
            ("Target, at most", [1.3; 5], 2),
        ],
    );

    let [_, textbook, limiter] = measure(Traffic::Mix, all_three(), 100_000);
    println!(
        "\nEight flooders among 100,000 polite sources: textbook {textbook:.0} ns, limiter {limiter:.0} ns"
    );

    let [floor, textbook, limiter] = all_three().map(|subject| speed_up(subject, Traffic::Ipv4, 1));
    let forged = speed_up(Subject::with_policy(&policy(DNS), ROOM), Traffic::ToPort(53), FORGED);
    println!(
        "Two CPUs over one (target 1.8). One source's flood: only dropping {floor:.2}, \
         textbook {textbook:.2}, limiter {limiter:.2}. A forged flood under dns.toml: {forged:.2}"
    );
    cost_of_a_total();
}

/// Every packet passes. Each CPU has sources of its own, as it would behind a NIC.
fn cost_of_a_total() {
    let per_source = "{ rate = '100Mpps' }";
    let with_total = |capacity| {
        format!(
            "{per_source}, {{ per = 'all', rate = '1Gpps', capacity = {capacity}, share = 'first-come' }}"
        )
    };
    let cases = [
        ("No total", per_source.to_owned()),
        ("A total, written by every packet", with_total(100_000)),
        ("A total, in batches", with_total(100_000_000)),
    ];
    let lines = cases.into_iter().map(|(name, limits)| {
        let text = format!("rule = [{{ name = 'a', limit = [{limits}] }}]");
        let mut subject = Subject::with_policy(&policy(&text), ROOM);
        let drivers = [Traffic::Ipv4, Traffic::Ipv6].map(|traffic| subject.driver(traffic, 16));
        let nanoseconds = |cpu: usize| drivers[cpu].send(4 * PACKETS).as_nanos() as f64;
        let one = median((0..ROUNDS).map(|_| nanoseconds(0)).collect());
        let two = median((0..ROUNDS).map(|_| on_two_cpus(nanoseconds)[0]).collect());
        vec![name.to_owned(), format!("{one:.0}"), format!("{two:.0}")]
    });
    print_cells(
        "Nanoseconds per packet that passes, on each CPU",
        &["", "One CPU", "Two CPUs"],
        lines,
    );
}

fn all_three() -> [Subject; 3] {
    [Subject::only_drop(), Subject::textbook(Quota::USUAL, ROOM), Subject::limiter(ROOM)]
}

fn speed_up(mut subject: Subject, traffic: Traffic, sending: u32) -> f64 {
    let drivers = [(); 2].map(|()| subject.driver(traffic, sending));
    drivers[0].send(3 * sending.min(ROOM));
    let speed = |cpu: usize| 1.0 / drivers[cpu].send(4 * PACKETS).as_secs_f64();
    median((0..ROUNDS).map(|_| on_two_cpus(speed).iter().sum::<f64>() / speed(0)).collect())
}

pub fn measure<const N: usize>(
    traffic: Traffic,
    mut subjects: [Subject; N],
    sending: u32,
) -> [f64; N] {
    time(subjects.each_mut().map(|subject| subject.driver(traffic, sending)), sending)
}

/// The first driver's time for a packet, and each other's time above that.
pub fn time<const N: usize>(drivers: [Driver; N], sending: u32) -> [f64; N] {
    for driver in &drivers {
        driver.send(3 * sending.min(ROOM));
    }
    let round = |driver: &Driver| {
        driver.send(SETTLING_PACKETS);
        driver.send(PACKETS).as_nanos() as f64
    };
    let rounds: Vec<[f64; N]> = (0..ROUNDS).map(|_| drivers.each_ref().map(round)).collect();
    std::array::from_fn(|subject| {
        let above_floor =
            |round: &[f64; N]| round[subject] - if subject == 0 { 0.0 } else { round[0] };
        median(rounds.iter().map(above_floor).collect())
    })
}
