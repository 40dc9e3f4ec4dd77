//! Searches for the dearest single packet.
//!
//! The kernel times one packet at a time. The largest such time is nearly always an interrupt, so
//! two figures stand for the worst, and neither can be made by a few interrupts:
//!
//! - The 99.9th percentile, less what interrupts alone add at that percentile. That is how far an
//!   idle loop overruns, which follows each packet and lasts as long. (A program that only drops is
//!   over too soon to be hit as often.) It shows a dear path that packets take now and then.
//! - The dearest packet that stays dear. One that beats the record is sent twice more, and counts at
//!   the least of its three times. It shows a path that a sender could take at will, however rare
//!   the address that does it.
//!
//! A path that is both rarer than one in a thousand and gone at the second try escapes both.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use aya::programs::{TestRun, TestRunOptions, Xdp};
use limiter_tests::{
    baselines::{Driver, Traffic},
    frames::{udp, v4},
    on_two_cpus, previous,
    scripted::policy,
};
use limiter_user::stats::{Totals, reason_text};

use crate::{print_cells, subject};

const TARGET_MICROSECONDS: f64 = 20.0;

/// How long each program is searched in each scenario.
const SEARCH: Duration = Duration::from_millis(800);

/// Long enough to fill a table.
const WARM_UP: Duration = Duration::from_millis(600);

const TINY: u32 = 8;
const LARGE: u32 = 1 << 18;
const CROWD: u32 = 16_000_000;

const FAST: &str = "limit = [{ rate = '1000pps', capacity = 100 }]";
const SLOW: &str = "limit = [{ rate = '1/hour' }]";
const TWO_SLOW: &str = "limit = [{ rate = '1/min' }, { per = 'subnet', rate = '1/min' }]";
const WINDOW: &str = "limit = [{ meter = 'sliding-window', rate = '100/hour' }]";
const BANS: &str = "ban = { after = 1, within = '1s', for = '1h' }\nlimit = [{ rate = '1/hour' }]";
const EVERY_METER: &str = "limit = [
    { rate = '1MB/day', capacity = 100000, conformance = 'loose' },
    { meter = 'sliding-window', rate = '100/hour' },
    { meter = 'srtcm', rate = '1000/day' },
    { meter = 'trtcm', rate = '1000/day', peak_rate = '2000/day', per = 'subnet' }]";
const EIGHT_BUCKETS: &str = "limit = [
    { meter = 'srtcm', rate = '1000/day' },
    { meter = 'trtcm', rate = '1000/day', peak_rate = '2000/day' },
    { meter = 'srtcm', rate = '1000/day', per = 'subnet' },
    { meter = 'trtcm', rate = '1000/day', peak_rate = '2000/day', per = 'subnet' }]";
const FOUR_WINDOWS: &str = "limit = [
    { meter = 'sliding-window', rate = '100/hour' },
    { meter = 'sliding-window', rate = '10/min' },
    { meter = 'sliding-window', rate = '1000/hour', per = 'subnet' },
    { meter = 'sliding-window', rate = '4000/1ms', per = 'all' }]";
/// Runs dry all the time, so that two CPUs race for the last token.
const TOTAL: &str =
    "limit = [{ rate = '100000kpps' }, { per = 'all', rate = '1000kpps', capacity = 4 }]";
const TOTAL_WINDOW: &str = "limit = [{ per = 'all', meter = 'sliding-window', rate = '1000/1ms' }]";

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    /// The table starts empty.
    Alone,
    /// The table is filled first.
    Full,
    /// Another CPU sends from the same sources all the while.
    Race,
}

/// Whether the previous release can be measured. With several buckets on a full table, each packet
/// that fills it or races may take 0.4 s.
#[derive(Clone, Copy, PartialEq)]
enum Previous {
    Bounded,
    Stalls,
}

/// A name, the keys of the one rule, the table's slots, and how many sources send.
struct Scenario(&'static str, &'static str, u32, u32, Setting, Previous);

const SCENARIOS: &[Scenario] = {
    use Previous::{Bounded, Stalls};
    use Setting::{Alone, Full, Race};
    &[
        Scenario("Slow limit, full table", SLOW, LARGE, CROWD, Full, Bounded),
        Scenario("Two slow limits, tiny table", TWO_SLOW, TINY, CROWD, Alone, Bounded),
        Scenario("Two slow limits, full table", TWO_SLOW, LARGE, CROWD, Full, Stalls),
        Scenario("Window, full table", WINDOW, LARGE, CROWD, Full, Bounded),
        Scenario("Every meter, tiny table", EVERY_METER, TINY, CROWD, Alone, Bounded),
        Scenario("Every meter, full table", EVERY_METER, LARGE, CROWD, Full, Stalls),
        Scenario("Eight buckets, full table", EIGHT_BUCKETS, LARGE, CROWD, Full, Stalls),
        Scenario("Four windows, full table", FOUR_WINDOWS, LARGE, CROWD, Full, Stalls),
        Scenario("Automatic bans", BANS, LARGE, 200_000, Full, Bounded),
        Scenario("Fast limit, full table", FAST, LARGE, CROWD, Full, Bounded),
        Scenario("Two CPUs, same slots", SLOW, TINY, 40, Race, Bounded),
        Scenario("Two CPUs, eight buckets", EIGHT_BUCKETS, 2 * TINY, CROWD, Race, Stalls),
        Scenario("Two CPUs, one total", TOTAL, LARGE, 4, Race, Bounded),
        Scenario("Two CPUs, one log", TOTAL_WINDOW, LARGE, 4, Race, Bounded),
        Scenario("Two CPUs, four windows", FOUR_WINDOWS, TINY, CROWD, Race, Stalls),
    ]
};

/// In microseconds.
struct Costs {
    median: f64,
    high: f64,
    repeated: f64,
    /// What interrupts alone add at the percentile of `high`.
    interrupts: f64,
}

pub fn run() {
    let mut missed = 0;
    let rows = SCENARIOS.iter().map(|scenario| {
        let &Scenario(name, rule, slots, _, _, previous) = scenario;
        let policy = policy(&format!("[[rule]]\nname = 'all'\n{rule}"));
        let (_pins, root, program) = subject::load(&policy, slots);
        let ours = measure(scenario, root.xdp().unwrap());
        let totals = Totals::read(&program.state.cpus);
        let contended = totals.reasons().find(|(reason, _)| reason_text(*reason).0 == "contended");
        let theirs = (previous == Previous::Bounded)
            .then(|| measure(scenario, &previous::program(&policy, slots)));
        missed +=
            usize::from((ours.high - ours.interrupts).max(ours.repeated) > TARGET_MICROSECONDS);

        let cells = |costs: &Costs| [costs.median, costs.high, costs.repeated].map(microseconds);
        let mut row = vec![name.to_owned()];
        row.extend(cells(&ours));
        row.extend([contended.unwrap().1.packets.to_string(), microseconds(ours.interrupts)]);
        row.extend(theirs.as_ref().map_or(["-"; 3].map(String::from), cells));
        row
    });
    let ours = ["Scenario", "Median", "99.9%", "Repeated", "Contended", "Interrupts, 99.9%"];
    let heading = [&ours[..], &["Previous: median", "99.9%", "Repeated"]].concat();
    print_cells("Microseconds for one packet in the kernel", &heading, rows);
    println!("\nScenarios over the target of {TARGET_MICROSECONDS} µs: {missed}");
}

fn microseconds(figure: f64) -> String {
    format!("{figure:.2}")
}

fn measure(&Scenario(.., sources, setting, _): &Scenario, program: &Xdp) -> Costs {
    let driver = Driver::of(Traffic::Ipv4, program.fd().unwrap(), sources);
    let started = Instant::now();
    while setting != Setting::Alone && started.elapsed() < WARM_UP {
        driver.send(100_000);
    }
    if setting != Setting::Race {
        return search(program, sources);
    }
    let is_over = AtomicBool::new(false);
    let [costs, _] = on_two_cpus(|cpu| {
        if cpu == 0 {
            let costs = search(program, sources);
            is_over.store(true, Relaxed);
            return Some(costs);
        }
        while !is_over.load(Relaxed) {
            driver.send(100_000);
        }
        None
    });
    costs.unwrap()
}

fn search(program: &Xdp, sources: u32) -> Costs {
    let mut random = fastrand::Rng::with_seed(1);
    let started = Instant::now();
    let mut times = Vec::new();
    let mut overruns = Vec::new();
    let mut repeated = 0.0;
    while started.elapsed() < SEARCH {
        let frame = udp(v4(random.u32(..sources)));
        let first = time(program, &frame);
        if first > repeated {
            repeated = first.min(time(program, &frame)).min(time(program, &frame)).max(repeated);
        }
        times.push(first);
        overruns.push(overrun(first.min(TARGET_MICROSECONDS)));
    }
    let [(median, high), (_, interrupts)] = [times, overruns].map(|mut times| {
        times.sort_by(f64::total_cmp);
        (times[times.len() / 2], times[times.len() * 999 / 1000])
    });
    Costs { median, high, repeated, interrupts }
}

/// By how much a loop that is to last so many microseconds is late.
fn overrun(length: f64) -> f64 {
    let started = Instant::now();
    loop {
        let late = started.elapsed().as_secs_f64() * 1e6 - length;
        if late >= 0.0 {
            return late;
        }
    }
}

fn time(program: &Xdp, frame: &[u8]) -> f64 {
    let options = TestRunOptions { data_in: Some(frame), ..Default::default() };
    program.test_run(options).unwrap().duration.as_secs_f64() * 1e6
}
