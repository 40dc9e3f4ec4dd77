//! The cost per packet inside the kernel, with nothing else in the way.

use limiter_tests::{
    baselines::{Driver, Traffic},
    on_two_cpus,
};

use crate::{
    Columns, median, print_table, ratio, rows,
    subject::{ROOM, Subject},
};

const ROUNDS: usize = 9;
const PACKETS: u32 = 500_000;

/// Before each round: empties the buckets that refilled, and reloads the caches that others used.
const SETTLING_PACKETS: u32 = 300_000;

const TARGETS: Columns = [3.0, 1.5, 3.0, 3.0, 5.0];

pub fn run() {
    let [floor, textbook, limiter] = rows(|sending| measure(Traffic::Ipv4, all_three(), sending));
    let advantage = ratio(textbook, limiter);
    print_table(
        "Nanoseconds per packet in the kernel, above a program that only drops",
        &[
            ("That floor itself", floor, 0),
            ("Textbook", textbook, 0),
            ("limiter", limiter, 0),
            ("Textbook / limiter", advantage, 2),
            ("Target", TARGETS, 1),
        ],
    );
    let missed = advantage.iter().zip(TARGETS).filter(|(ratio, target)| *ratio < target).count();
    println!("\nTargets missed: {missed}");
}

pub fn run_other_traffic() {
    let [_, ipv6] = rows(|sending| {
        measure(Traffic::Ipv6, [Subject::only_drop(), Subject::limiter(ROOM)], sending)
    });
    print_table(
        "The same for IPv6, which the textbook limiter does not handle",
        &[("limiter", ipv6, 0)],
    );

    let [_, textbook, limiter] = measure(Traffic::Mix, all_three(), 100_000);
    println!(
        "\nEight flooders among 100,000 polite sources: textbook {textbook:.0} ns, limiter {limiter:.0} ns"
    );

    let [floor, textbook, limiter] = all_three().map(speed_up_on_two_cpus);
    println!(
        "One source's flood on two CPUs, over its speed on one: only dropping {floor:.2}, \
         textbook {textbook:.2}, limiter {limiter:.2} (target 1.8)"
    );
}

fn all_three() -> [Subject; 3] {
    [Subject::only_drop(), Subject::textbook(ROOM), Subject::limiter(ROOM)]
}

fn speed_up_on_two_cpus(mut subject: Subject) -> f64 {
    let drivers = [(); 2].map(|()| Driver::new(subject.xdp().fd().unwrap(), 1));
    let speed = |cpu: usize| 1.0 / drivers[cpu].send(4 * PACKETS).as_secs_f64();
    median((0..ROUNDS).map(|_| on_two_cpus(speed).iter().sum::<f64>() / speed(0)).collect())
}

pub fn measure<const N: usize>(
    traffic: Traffic,
    mut subjects: [Subject; N],
    sending: u32,
) -> [f64; N] {
    time(
        subjects
            .each_mut()
            .map(|subject| Driver::of(traffic, subject.xdp().fd().unwrap(), sending)),
        sending,
    )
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
