//! The cost per packet inside the kernel, with nothing else in the way.

use limiter_tests::baselines::Driver;

use crate::{
    Columns, median, print_table, ratio, rows,
    subject::{ROOM, Subject},
};

const ROUNDS: usize = 9;
const PACKETS: u32 = 500_000;

/// Before each round: empties the buckets that refilled, and reloads the caches that others used.
const SETTLING_PACKETS: u32 = 300_000;

const TARGETS: Columns = [2.0, 1.2, 1.5, 1.5, 2.5];

pub fn run() {
    let [floor, textbook, limiter] = rows(|sending| {
        measure([Subject::only_drop(), Subject::textbook(), Subject::limiter()], sending)
    });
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

/// The first subject's time for a packet, and each other's time above that.
pub fn measure<const N: usize>(mut subjects: [Subject; N], sending: u32) -> [f64; N] {
    let drivers =
        subjects.each_mut().map(|subject| Driver::new(subject.xdp().fd().unwrap(), sending));
    for driver in &drivers {
        driver.send(3 * sending.min(ROOM));
    }
    let rounds: Vec<[f64; N]> = (0..ROUNDS)
        .map(|_| {
            drivers.each_ref().map(|driver| {
                driver.send(SETTLING_PACKETS);
                driver.send(PACKETS).as_nanos() as f64
            })
        })
        .collect();
    std::array::from_fn(|subject| {
        let above_floor =
            |round: &[f64; N]| round[subject] - if subject == 0 { 0.0 } else { round[0] };
        median(rounds.iter().map(above_floor).collect())
    })
}
