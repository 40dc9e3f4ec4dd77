//! What each customer has used, and what is left of its plan.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use foldhash::HashMap;
use limiter_common::{
    layout::customers::Account,
    meter::{account, bucket::accrued},
};
use serde::Serialize;

use super::{BucketStatus, Counts};
use crate::{
    kernel::State,
    plan::{account_plan, pace_of},
    policy::{Customer, Direction, Limit, Per, Prefix, Quota, Rate},
};

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Usage {
    pub down: Counts,
    pub up: Counts,
}

impl Usage {
    pub fn of_each(state: &State) -> Result<Vec<(Customer<'_>, Self)>> {
        if state.policy().customers.is_none() {
            return Ok(Vec::new());
        }
        let (accounts, numbers) = state.accounts()?;
        let counts = |number, way| accounts.of(number, way).map(Counts::from).unwrap_or_default();
        let usage = |number| Self {
            down: counts(number, Direction::Egress),
            up: counts(number, Direction::Ingress),
        };
        Ok(state.policy().each_customer().zip(numbers.into_iter().map(usage)).collect())
    }

    pub fn both_ways(mut self) -> Counts {
        self.down += self.up;
        self.down
    }
}
