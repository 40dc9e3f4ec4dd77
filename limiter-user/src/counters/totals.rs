//! What all CPUs have counted, by reason and by rule.

use std::time::Duration;

use limiter_common::layout::{
    counters::{FIRST_DROP, REASONS, Reason},
    cpu::ROWS,
};

use super::{Counts, Cpus, Traffic};

/// Each reason's stable name and its meaning.
const NAMES: &[(Reason, &str, &str)] = &[
    (Reason::WithinLimit, "within_limit", "within the limit"),
    (Reason::Allowed, "allowed", "on the allow list"),
    (Reason::Reply, "reply", "a reply to this host"),
    (Reason::Control, "control", "ARP and other link control"),
    (Reason::NotIp, "not_ip", "not IP"),
    (Reason::Unlimited, "unlimited", "under no limit"),
    (Reason::GreenDscp, "green_dscp", "green, and given a DSCP"),
    (Reason::YellowPassed, "yellow_passed", "yellow"),
    (Reason::YellowDscp, "yellow_dscp", "yellow, and given a DSCP"),
    (Reason::ExcessPassed, "excess_passed", "over a limit, and let through"),
    (Reason::ExcessDscp, "excess_dscp", "over a limit, and given a DSCP"),
    (Reason::Ecn, "ecn", "marked as congested"),
    (Reason::Delayed, "delayed", "over a limit, and delayed"),
    (Reason::SentAhead, "sent_ahead", "light, and sent ahead of a queue"),
    (Reason::SourceLimit, "source_limit", "over the source's limit"),
    (Reason::CustomerLimit, "customer_limit", "over the customer's plan"),
    (Reason::NodeLimit, "node_limit", "over the rate of a node of the network"),
    (Reason::FlowLimit, "flow_limit", "over the flow's limit"),
    (Reason::DestinationLimit, "destination_limit", "over the destination's limit"),
    (Reason::SubnetLimit, "subnet_limit", "over the subnet's limit"),
    (Reason::TotalLimit, "total_limit", "over the total limit"),
    (Reason::DropRule, "drop_rule", "matched a rule that drops"),
    (Reason::Denied, "denied", "on the deny list"),
    (Reason::Banned, "banned", "banned"),
    (Reason::ControlLimit, "control_limit", "over the link control budget"),
    (Reason::UnreadableLimit, "unreadable_limit", "over the limit on stray fragments"),
    (Reason::Malformed, "malformed", "malformed"),
    (Reason::Contended, "contended", "bucket held by a stalled CPU"),
    (Reason::DryRun, "dry_run", "let through by a dry run"),
];

/// A reason's stable name, and its meaning in words.
pub fn reason_text(reason: Reason) -> (&'static str, &'static str) {
    let entry = NAMES.iter().find(|entry| entry.0 == reason).expect("every reason has a name");
    (entry.1, entry.2)
}

#[derive(Clone, Debug, Default)]
pub struct Totals {
    by_reason: [Traffic; REASONS],
    by_row: Vec<Counts>,
    /// What rules in a dry run would have done, which is in no other figure.
    dry_by_row: Vec<Counts>,
    pub newcomers: u64,
    /// Packets admitted though their source could get no slot.
    pub bypassed: u64,
    pub forgotten_early: u64,
    /// Summed over delayed packets.
    pub delay: Duration,
}

impl Totals {
    pub fn read(cpus: &Cpus) -> Self {
        let rows = vec![Counts::default(); ROWS];
        let mut totals = Self { by_row: rows.clone(), dry_by_row: rows, ..Self::default() };
        for cpu in cpus.iter() {
            totals.newcomers += cpu.newcomers.get();
            totals.bypassed += cpu.bypassed.get();
            totals.forgotten_early += cpu.forgotten_early.get();
            totals.delay += Duration::from_micros(cpu.delay_microseconds.get());
            let rows = totals.by_row.iter_mut().zip(&mut totals.dry_by_row);
            for (row, (of_row, dry)) in cpu.tallies.iter().zip(rows) {
                // Read once for both sums, so that the rules add up to the totals.
                let mut traffic = row.each_ref().map(Traffic::from);
                let mut take = |reason: Reason| std::mem::take(&mut traffic[reason as usize]);
                *dry +=
                    Counts { passed: take(Reason::WouldPass), dropped: take(Reason::WouldDrop) };
                totals
                    .by_reason
                    .iter_mut()
                    .zip(traffic)
                    .for_each(|(total, traffic)| *total += traffic);
                *of_row += by_verdict(&traffic);
            }
        }
        totals
    }

    /// For replay, which tells them before the data path would.
    pub fn with_replies(mut self, replies: Traffic) -> Self {
        self.by_reason[Reason::Reply as usize] += replies;
        self
    }

    pub fn counts(&self) -> Counts {
        by_verdict(&self.by_reason)
    }

    pub fn row(&self, row: u8) -> Counts {
        self.by_row.get(usize::from(row)).copied().unwrap_or_default()
    }

    pub fn dry_row(&self, row: u8) -> Counts {
        self.dry_by_row.get(usize::from(row)).copied().unwrap_or_default()
    }

    /// Summed over the rules in a dry run.
    pub fn would_drop(&self) -> Traffic {
        self.dry_by_row.iter().map(|counts| counts.dropped).sum()
    }

    pub fn of(&self, reason: Reason) -> Traffic {
        self.by_reason[reason as usize]
    }

    pub fn mean_delay(&self) -> Option<Duration> {
        let packets = self.of(Reason::Delayed).packets;
        (packets > 0).then(|| self.delay.div_f64(packets as f64))
    }

    pub fn reasons(&self) -> impl Iterator<Item = (Reason, Traffic)> {
        NAMES.iter().map(|(reason, ..)| (*reason, self.of(*reason)))
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            by_reason: std::array::from_fn(|reason| {
                self.by_reason[reason].since(earlier.by_reason[reason])
            }),
            by_row: (0..=u8::MAX).map(|row| self.row(row).since(earlier.row(row))).collect(),
            dry_by_row: (0..=u8::MAX)
                .map(|row| self.dry_row(row).since(earlier.dry_row(row)))
                .collect(),
            newcomers: self.newcomers.saturating_sub(earlier.newcomers),
            bypassed: self.bypassed.saturating_sub(earlier.bypassed),
            forgotten_early: self.forgotten_early.saturating_sub(earlier.forgotten_early),
            delay: self.delay.saturating_sub(earlier.delay),
        }
    }
}

fn by_verdict(by_reason: &[Traffic; REASONS]) -> Counts {
    let (passed, dropped) = by_reason.split_at(FIRST_DROP.into());
    Counts { passed: passed.iter().copied().sum(), dropped: dropped.iter().copied().sum() }
}
