//! Which sources the dashboard lists, and in what order.

use std::{
    cmp::{Ordering, Reverse},
    fmt::Write,
};

use crate::{
    policy::Prefix,
    stats::{ActiveCustomer, Merged, Reading, Traffic},
};

/// More than anybody scrolls through.
const ROWS: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Order {
    #[default]
    Dropped,
    Passed,
    Balance,
    Address,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Dropped => Self::Passed,
            Self::Passed => Self::Balance,
            Self::Balance => Self::Address,
            Self::Address => Self::Dropped,
        }
    }
}

#[derive(Default)]
pub struct Query {
    pub order: Order,
    pub in_bits: bool,
    /// A prefix, or else any part of an address or of a customer's name.
    pub search: String,
}

impl Query {
    pub fn run(&self, sources: &Merged) -> Vec<Reading> {
        sources.first(ROWS, self.matcher(|reading: &Reading| reading.source()), |a, b| {
            self.compare(a, b)
        })
    }

    /// The busiest come first, unless the order is by address, which stands for the name.
    pub fn run_on_customers(&self, customers: &[ActiveCustomer]) -> Vec<ActiveCustomer> {
        let mut has_address = self.matcher(|prefix: &Prefix| Some(*prefix));
        let is_wanted = |customer: &&ActiveCustomer| {
            customer.prefixes.iter().any(&mut has_address)
                || customer.name.to_lowercase().contains(&self.search)
        };
        let mut wanted: Vec<_> = customers.iter().filter(is_wanted).collect();
        wanted.sort_by_key(|customer| {
            let counts = customer.recent.both_ways();
            let amount = match self.order {
                Order::Dropped => (counts.dropped.bytes, counts.passed.bytes),
                Order::Passed | Order::Balance => (counts.passed.bytes, 0),
                Order::Address => (0, 0),
            };
            (Reverse(amount), &customer.name)
        });
        wanted.into_iter().take(ROWS).cloned().collect()
    }

    pub fn matcher<T>(&self, source_of: impl Fn(&T) -> Option<Prefix>) -> impl FnMut(&T) -> bool {
        let wanted = Prefix::parse(&self.search);
        let mut text = String::new();
        move |item| {
            self.search.is_empty()
                || source_of(item).is_some_and(|source| {
                    text.clear();
                    wanted.is_some_and(|wanted| wanted.contains(source) || source.contains(wanted))
                        || (write!(text, "{source}").is_ok() && text.contains(&self.search))
                })
        }
    }

    fn compare(&self, a: &Reading, b: &Reading) -> Ordering {
        let amount = |traffic: Traffic| if self.in_bits { traffic.bytes } else { traffic.packets };
        match self.order {
            Order::Dropped => a.severity(amount).cmp(&b.severity(amount)),
            Order::Passed => amount(b.counts.passed).cmp(&amount(a.counts.passed)),
            Order::Balance => a.fullness.total_cmp(&b.fullness),
            Order::Address => Ordering::Equal,
        }
    }
}
