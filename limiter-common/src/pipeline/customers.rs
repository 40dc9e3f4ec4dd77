//! Finds the customer that a packet belongs to.

use crate::{
    classify::customers::{MAX_MASKS, probe},
    host::Host,
    layout::{
        customers::Subscription,
        key::{Family, KeyHash, stir},
        plan::{BucketPlan, KeyedBy},
    },
    opaque::opaque,
    parse::{Kind, Origin, Packet},
    step::{apply, step},
};

#[apply(step)]
#[needs(has_customers())]
pub(super) fn look_up(host: &impl Host, origin: &Origin, customer: &mut Subscription) {
    let tables = &host.settings().customers;
    let account = if origin.kind == Kind::Ip { tables.unlisted_account } else { 0 };
    *customer = Subscription::with_terms(account, tables.unlisted_terms);
    let masks = match origin.family {
        Family::Ipv4 if origin.kind == Kind::Ip => tables.families[0].mask_count,
        Family::Ipv6 if origin.kind == Kind::Ip => tables.families[1].mask_count,
        _ => 0,
    };
    for mask in 0..MAX_MASKS {
        if opaque(mask.into()) >= masks.into()
            || probe_one_length(host, origin, mask, customer).is_some()
        {
            break;
        }
    }
}

#[apply(step)]
#[needs(has_customers())]
fn probe_one_length(
    host: &impl Host,
    origin: &Origin,
    mask: u32,
    customer: &mut Subscription,
) -> Option<()> {
    let [ipv4, ipv6] = &host.settings().customers.families;
    let secret = host.settings().secret[0];
    *customer = match origin.family {
        Family::Ipv4 => probe(host, ipv4, mask, (origin.source, false), secret)?,
        _ => probe(host, ipv6, mask, (origin.source, true), secret)?,
    };
    Some(())
}

/// Whether its address is in a row of the customers file.
#[inline(always)]
pub(super) fn is_listed(host: &impl Host, packet: &Packet) -> bool {
    host.settings().has_customers()
        && packet.customer.account != host.settings().customers.unlisted_account
}

/// Whether this limit's bucket for the packet is an account, and not in the table.
#[inline(always)]
pub(super) fn has_account(host: &impl Host, plan: &BucketPlan) -> bool {
    host.settings().has_customers() && plan.keyed_by == KeyedBy::Customer
}

/// Stands for all of the customer's addresses.
#[inline(always)]
pub(super) fn hash(host: &impl Host, customer: &Subscription) -> KeyHash {
    KeyHash(stir(stir(host.settings().secret[1], customer.account.into()), 0))
}
