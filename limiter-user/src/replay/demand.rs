//! What the buckets of one limit were asked for, and the least numbers that would have granted it.

use std::collections::VecDeque;

use foldhash::HashMap;
use limiter_common::layout::{key::Address, log::MAX_COUNT};

use super::ladder::{History, Ladder};
use crate::policy::{Limit, Meter, Unit};

/// The shares of buckets to spare, in tenths of a percent.
const SHARES: [usize; 3] = [1000, 999, 990];

/// The hash and the address of the data path's key.
pub type Bucket = (u64, Address);

pub enum Demand {
    Rate(Ladder, HashMap<Bucket, History>),
    /// With the window's length in nanoseconds.
    Window(u64, HashMap<Bucket, Window>),
}

#[derive(Default)]
pub struct Window {
    /// At most one more than the largest window can hold.
    times: VecDeque<u64>,
    most: u64,
}

/// In packets or bytes, whatever a packet costs.
#[derive(Clone, Copy)]
pub struct Fit {
    /// At least this share of the buckets refuses nothing.
    pub percent: f64,
    /// For each period of the ladder, or for each window.
    pub rate: u64,
    pub capacity: u64,
    pub buckets_limited: usize,
}

impl Demand {
    /// In the terms that `limit` is written in.
    pub fn on(limit: &Limit) -> Self {
        let ladder = match limit.meter {
            Meter::SlidingWindow { length, .. } => {
                return Self::Window(length.as_nanos() as u64, HashMap::default());
            }
            _ if limit.rate.unit == Unit::Bytes => Ladder::BytesASecond,
            _ if limit.rate.per_second() < limit.cost() as f64 => Ladder::PacketsAMinute,
            _ => Ladder::PacketsASecond,
        };
        Self::Rate(ladder, HashMap::default())
    }

    pub fn add(&mut self, bucket: Bucket, now: u64, size: u32) {
        match self {
            Self::Rate(ladder, histories) => {
                histories
                    .entry(bucket)
                    .and_modify(|history| history.add(*ladder, now, size))
                    .or_insert(History::Once { time: now, size });
            }
            Self::Window(length, windows) => windows.entry(bucket).or_default().add(*length, now),
        }
    }

    pub fn buckets(&self) -> usize {
        match self {
            Self::Rate(_, histories) => histories.len(),
            Self::Window(_, windows) => windows.len(),
        }
    }

    /// One for each share, unless no number fits it.
    pub fn fits(&self) -> impl Iterator<Item = Fit> {
        SHARES.into_iter().filter_map(move |share| self.lowest_fit(share))
    }

    /// The lowest rate that needs no more than a period's worth of capacity. Lower rates always fit
    /// too, given a capacity that swallows the whole capture, but that says nothing of tomorrow.
    fn lowest_fit(&self, share: usize) -> Option<Fit> {
        match self {
            Self::Rate(ladder, histories) => {
                ladder.rates().iter().enumerate().find_map(|(rung, rate)| {
                    let needs =
                        histories.values().map(|history| history.capacity_needed(*ladder, rung));
                    fit(needs.collect(), share, *rate)
                })
            }
            Self::Window(_, windows) => {
                let needs = windows.values().map(|window| window.most).collect();
                fit(needs, share, MAX_COUNT.into()).map(|fit| Fit { rate: fit.capacity, ..fit })
            }
        }
    }
}

impl Window {
    fn add(&mut self, length: u64, now: u64) {
        while let Some(oldest) = self.times.front()
            && (now - oldest >= length || self.times.len() > MAX_COUNT as usize)
        {
            self.times.pop_front();
        }
        self.times.push_back(now);
        self.most = self.most.max(self.times.len() as u64);
    }
}

/// The capacity that meets a share of the `needs`, if that is at most `rate`.
fn fit(mut needs: Vec<u64>, share: usize, rate: u64) -> Option<Fit> {
    let last_spared = (needs.len() * share).div_ceil(1000).checked_sub(1)?;
    let needed = *needs.select_nth_unstable(last_spared).1;
    let capacity = (needed <= rate).then(|| rounded_up(needed.max(1)).min(rate))?;
    let buckets_limited = needs.iter().filter(|need| **need > capacity).count();
    Some(Fit { percent: share as f64 / 10.0, rate, capacity, buckets_limited })
}

/// To two significant digits.
fn rounded_up(amount: u64) -> u64 {
    amount.next_multiple_of(10u64.pow(amount.ilog10().saturating_sub(1)))
}
