//! Fair shares of a total that delays, light flows, and standing queues, under senders that never
//! slow down.

use std::time::Duration;

use limiter_common::layout::counters::Reason;
use limiter_tests::{
    frames::{Frame, fragments, udp_between, v4, with_traffic_class},
    scripted::{Drop, Link, Pass, policy_with_customers, secs},
};
use limiter_user::policy::Direction;

const MILLISECOND: Duration = Duration::from_millis(1);

/// A full packet takes a millisecond.
const OWN_LIMIT: &str = "--rate 12mbit --action delay";
const TOTAL: &str =
    "rule = [{ name = 'a', action = 'delay', limit = [{ per = 'all', rate = '12mbit' }] }]";

fn packet(source: u32, port: u16, size: usize) -> Frame {
    udp_between(v4(source), port, 9, size - 28)
}

/// Has source `n` send `rates[n]` full packets a second for three seconds, and gives what each got
/// through in the last one. `each_millisecond` runs meanwhile.
pub(super) fn shares<const N: usize>(
    link: &mut Link,
    rates: [u32; N],
    mut each_millisecond: impl FnMut(&mut Link, u32),
) -> [u32; N] {
    let mut passed = [0; N];
    for time in 0..3000 {
        link.set_time(time * MILLISECOND);
        for (source, rate) in rates.into_iter().enumerate() {
            for number in time * rate / 1000..(time + 1) * rate / 1000 {
                // The drops of one instant would all be alike.
                link.set_time(time * MILLISECOND + Duration::from_nanos((number % 16).into()));
                let wait = link.wait_of(&packet(source as u32, 1, 1500));
                assert!(wait <= Some(50 * MILLISECOND), "{wait:?}");
                passed[source] += u32::from(wait.is_some() && time >= 2000);
            }
        }
        each_millisecond(link, time);
    }
    passed
}

#[track_caller]
pub(super) fn assert_near<const N: usize>(got: [u32; N], wanted: [u32; N]) {
    assert!(
        got.iter().zip(wanted).all(|(got, share)| got.abs_diff(share) <= share / 20),
        "{got:?}"
    );
}

/// Fills the bucket of [`OWN_LIMIT`], and this many milliseconds of its queue.
fn backlogged(milliseconds: usize) -> Link {
    let mut link = Link::limited(OWN_LIMIT);
    (0..10 + milliseconds).for_each(|_| _ = link.wait_of(&packet(1, 1, 1500)).unwrap());
    link
}

#[test]
#[ignore = "needs root"]
fn busy_sources_share_what_a_modest_one_leaves() {
    let got = shares(&mut Link::with_policy(TOTAL), [3000, 600, 100], |_, _| ());
    assert_near(got, [450, 450, 100]);
}

#[test]
#[ignore = "needs root"]
fn a_total_in_packets_is_shared_too() {
    let mut link = Link::with_policy(&TOTAL.replace("'12mbit'", "'1000pps', capacity = 10"));
    assert_near(shares(&mut link, [3000, 600, 100], |_, _| ()), [450, 450, 100]);
}

#[test]
#[ignore = "needs root"]
fn a_subnet_that_delays_is_shared_too() {
    let mut link = Link::with_policy(&TOTAL.replace("'all'", "'subnet'"));
    assert_near(shares(&mut link, [3000, 600, 100], |_, _| ()), [450, 450, 100]);
}

#[test]
#[ignore = "needs root"]
fn first_come_gives_the_most_to_the_busiest() {
    let mut link = Link::with_policy(&TOTAL.replace("per =", "share = 'first-come', per ="));
    let [busiest, other] = shares(&mut link, [3000, 600], |_, _| ());
    assert!(busiest > 4 * other && (busiest + other).abs_diff(1000) < 20, "{busiest}, {other}");
}

#[test]
#[ignore = "needs root"]
fn customers_share_by_their_plans_however_many_addresses_they_use() {
    let rows = "small,10.0.0.0 10.0.0.1,1gbit,10mbit\nlarge,10.0.0.2,1gbit,30mbit";
    let limits = TOTAL.replace("limit = [", "limit = [{ per = 'customer', rate = '1mbit' }, ");
    let mut link = Link::new(policy_with_customers(rows, &limits), 4096, true);
    let [first, second, large] = shares(&mut link, [1000; 3], |_, _| ());
    assert_near([first + second, large], [250, 750]);
}

#[test]
#[ignore = "needs root"]
fn an_idle_plan_changes_no_share_however_slow_or_fast_it_is() {
    let limits = TOTAL.replace("limit = [", "limit = [{ per = 'customer', rate = '1mbit' }, ");
    for idle in ["8kbit", "100gbit"] {
        let rows =
            format!("a,10.0.0.0,1gbit,1gbit\nb,10.0.0.1,1gbit,1gbit\nc,10.0.9.9,{idle},{idle}");
        let mut link = Link::new(policy_with_customers(&rows, &limits), 4096, true);
        assert_near(shares(&mut link, [3000, 600], |_, _| ()), [500, 500]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_forged_flood_gets_one_share_between_its_sources() {
    let flood = |link: &mut Link, time| {
        let count = if time < 500 { 0 } else { 10 };
        (0..count).for_each(|number| _ = link.wait_of(&packet(100 + 10 * time + number, 1, 1500)));
    };
    assert_near(shares(&mut Link::with_policy(TOTAL), [600, 100], flood), [450, 100]);
}

#[test]
#[ignore = "needs root"]
fn a_light_flow_goes_ahead_and_is_still_charged() {
    let mut link = backlogged(20);
    assert_eq!(link.wait_of(&packet(1, 2, 750)), Some(Duration::ZERO));
    assert_eq!(link.counted(Reason::SentAhead), 1);
    // Of the 30 ms that were left, it has taken half a millisecond.
    assert!((1..30).contains(&(0..40).filter_map(|_| link.wait_of(&packet(1, 1, 1500))).count()));
}

#[test]
#[ignore = "needs root"]
fn no_packet_overtakes_its_own_flow() {
    let mut link = Link::with_policy(TOTAL);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut now = Duration::ZERO;
    let mut last_departures = [Duration::ZERO; 12];
    for _ in 0..20_000 {
        now += Duration::from_micros(rng.u64(..600));
        link.set_time(now);
        let flow = rng.usize(..12).min(rng.usize(..12));
        let size = if flow < 3 || rng.u8(..8) == 0 { rng.usize(100..=1500) } else { 100 };
        let Some(wait) = link.wait_of(&packet(flow as u32 % 3, flow as u16, size)) else {
            continue;
        };
        // Waits are counted in whole microseconds.
        assert!(now + wait + Duration::from_micros(1) >= last_departures[flow], "{now:?}");
        last_departures[flow] = now + wait;
    }
    let counts = [Reason::SentAhead, Reason::Delayed].map(|reason| link.counted(reason));
    assert!(counts.iter().all(|count| *count > 2000), "{counts:?}");
}

#[test]
#[ignore = "needs root"]
fn a_small_last_fragment_stays_behind_the_first() {
    let mut link = backlogged(20);
    let pieces = fragments(&packet(1, 2, 1600), 7, 1480);
    let waits: Vec<_> = pieces.iter().map(|piece| link.wait_of(piece).unwrap()).collect();
    assert!(waits.len() == 2 && waits[0] < waits[1], "{waits:?}");
}

#[test]
#[ignore = "needs root"]
fn many_small_flows_gain_no_bytes_and_little_time() {
    let mut link = backlogged(20);
    let waits: Vec<_> = (2..500).filter_map(|port| link.wait_of(&packet(1, port, 150))).collect();
    // They have the 30 ms that were left, and wait together as one flow.
    assert!((270..=300).contains(&waits.len()) && waits.is_sorted(), "{waits:?}");
    assert_eq!(waits.iter().filter(|wait| wait.is_zero()).count(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_standing_queue_is_kept_short_by_xdp_and_a_call_passes_it() {
    let mut link = Link::limited(OWN_LIMIT);
    let mut longest = Duration::ZERO;
    let meanwhile = |link: &mut Link, time| {
        if time >= 500 && time % 20 == 0 {
            assert_eq!(link.wait_of(&packet(0, 2, 200)), Some(Duration::ZERO));
            let bulk = packet(0, 1, 1500);
            assert!(link.send(&bulk) == Drop || link.passes_tc(Direction::Ingress, &bulk));
            longest = longest.max(link.wait_of(&bulk).unwrap_or_default());
        }
    };
    assert!(shares(&mut link, [2000], meanwhile)[0] >= 890);
    assert!(longest <= 21 * MILLISECOND, "{longest:?}");
}

#[test]
#[ignore = "needs root"]
fn a_burst_that_fits_the_longest_delay_loses_nothing() {
    let mut link = backlogged(49);
    assert_eq!([(); 2].map(|()| link.wait_of(&packet(1, 1, 1500))), [Some(secs(0.05)), None]);
}

#[test]
#[ignore = "needs root"]
fn a_flow_with_ecn_is_marked_and_dropped_only_if_it_ignores_that() {
    let mut link = backlogged(12);
    let frame = with_traffic_class(&packet(1, 1, 1500), 2);
    let mut send = |time: Duration| {
        link.set_time(time);
        let passes = link.send(&frame) == Pass;
        passes.then(|| link.output_of_tc(Direction::Ingress, &frame).unwrap()[15] & 3 == 3)
    };
    let at_the_rate: Vec<_> = (1..=1000).map(|time| send(time * MILLISECOND).unwrap()).collect();
    assert!((30..200).contains(&at_the_rate.iter().filter(|is_marked| **is_marked).count()));
    let passed = (2001..=4000).filter_map(|time| send(time * MILLISECOND / 2)).count();
    assert!((1000..=1040).contains(&passed), "{passed}");
}

#[test]
#[ignore = "needs root"]
fn a_long_delay_gives_a_long_burst_time_to_drain() {
    let mut link = Link::limited(&format!("{OWN_LIMIT} --max-delay 2s"));
    (0..1000).for_each(|_| _ = link.wait_of(&packet(1, 1, 1500)).unwrap());
    for time in (0..2000).step_by(5) {
        link.set_time(time * MILLISECOND);
        assert!(link.wait_of(&packet(1, 1, 1500)).is_some(), "{time}");
    }
}

#[test]
#[ignore = "needs root"]
fn early_drops_bring_a_ban_only_on_a_sender_that_ignores_them() {
    let ban = "ban = { after = 10, within = '10s', for = '1m' }, limit =";
    let policy = TOTAL.replace("per = 'all', ", "").replace("limit =", ban);
    for (rate, is_banned) in [(1030, false), (3000, true)] {
        let mut link = Link::with_policy(&policy);
        shares(&mut link, [rate], |_, _| ());
        assert!(link.counted(Reason::SourceLimit) >= 10);
        assert_eq!(link.counted(Reason::Banned) > 0, is_banned, "{rate}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_customers_early_drops_count_against_its_plan() {
    let policy =
        policy_with_customers("a,10.0.0.0,1gbit,12mbit", &TOTAL.replace("all", "customer"));
    let mut link = Link::new(&policy, 4096, true);
    assert_near(shares(&mut link, [1200], |_, _| ()), [1000]);
    assert!(link.counted(Reason::CustomerLimit) > 500 && link.counted(Reason::SourceLimit) == 0);
}
