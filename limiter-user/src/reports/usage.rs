//! What each customer has used.

use std::collections::HashSet;

use anyhow::{Result, bail};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::{
    attachment::{Attachment, Part},
    counters::UsageByName,
    policy::{Customer, Policy, Rate, UNLISTED},
    problem::Problem,
    stats::{Counts, Usage},
};

#[derive(Serialize)]
pub struct UsageReport<'a> {
    interface: &'a str,
    /// Of the addresses that are in no row.
    pub unlisted: Usage,
    pub customers: Vec<CustomerUsage<'a>>,
    #[serde(skip)]
    pub is_of_one_customer: bool,
    #[serde(skip)]
    pub warnings: Vec<Problem>,
}

pub struct CustomerUsage<'a> {
    pub name: String,
    /// Nothing, for one that has left.
    pub customer: Option<Customer<'a>>,
    pub usage: Usage,
}

impl<'a> UsageReport<'a> {
    /// Of the customer `name`, or else of all who are in the file, and `with_departed` of the others too.
    pub fn of(attachment: &'a Attachment, name: Option<&str>, with_departed: bool) -> Result<Self> {
        let interface = &attachment.interface;
        let policy = attachment.state.policy();
        if policy.customers.is_none() && !with_departed {
            bail!(Problem::new(
                format!("the policy of {interface} has no customers"),
                format!(
                    "name their file with `customers`, add --all for those who have left, or see each source with `limiter stats {interface}`"
                ),
            ));
        }
        let mut warnings = Vec::from_iter(attachment.lasting_damage()?);
        let reading = attachment.state.read_usage()?;
        warnings.extend(attachment.state.usage_dir()?.lost_usage());
        warnings.extend(reading.saved.as_ref().err().map(|error| Part::Usage.not_saved(error)));
        let customers = match name {
            Some(UNLISTED) => Vec::new(),
            Some(name) => vec![named(policy, &reading.usage, name)?],
            None => all(policy, &reading.usage, with_departed),
        };
        Ok(Self {
            interface: &interface.name,
            unlisted: reading.usage.of(UNLISTED),
            customers,
            is_of_one_customer: name.is_some_and(|name| name != UNLISTED),
            warnings,
        })
    }
}

fn named<'a>(
    policy: &'a Policy,
    usage: &UsageByName,
    name: &str,
) -> Result<CustomerUsage<'a>, Problem> {
    match policy.customer_named(name) {
        Ok(customer) => Ok(CustomerUsage::of(customer, usage)),
        Err(_) if usage.0.contains_key(name) => Ok(CustomerUsage::of_departed(name, usage)),
        Err(problem) => Err(problem),
    }
}

fn all<'a>(policy: &'a Policy, usage: &UsageByName, with_departed: bool) -> Vec<CustomerUsage<'a>> {
    let mut rows: Vec<_> =
        policy.each_customer().map(|customer| CustomerUsage::of(customer, usage)).collect();
    if with_departed {
        let present: HashSet<_> = policy.account_names().chain([UNLISTED]).collect();
        let departed = usage.0.keys().filter(|name| !present.contains(name.as_str()));
        rows.extend(departed.map(|name| CustomerUsage::of_departed(name, usage)));
    }
    rows
}

impl<'a> CustomerUsage<'a> {
    pub(super) fn of(customer: Customer<'a>, usage: &UsageByName) -> Self {
        Self {
            name: customer.name.into(),
            customer: Some(customer),
            usage: usage.of(customer.name),
        }
    }

    fn of_departed(name: &str, usage: &UsageByName) -> Self {
        Self { name: name.into(), customer: None, usage: usage.of(name) }
    }
}

impl Serialize for CustomerUsage<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let way = |rate: Option<&Rate>, Counts { passed, dropped }| json!({ "rate": rate.map(Rate::to_string), "passed": passed, "dropped": dropped });
        let mut object = json!({
            "name": self.name,
            "parent": self.customer.and_then(|customer| Some(customer.parent?.1)),
            "addresses": self.customer.iter().flat_map(Customer::prefixes).collect::<Vec<_>>(),
            "down": way(self.customer.map(|customer| customer.down), self.usage.down),
            "up": way(self.customer.map(|customer| customer.up), self.usage.up),
        });
        if self.customer.is_none() {
            object["has_left"] = true.into();
        }
        object.serialize(serializer)
    }
}
