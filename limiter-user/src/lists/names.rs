//! What headings and JSON objects call the address, in lower case and without punctuation.

/// These go before the others, so a new name belongs in [`ADDRESS_ENDINGS`].
pub const ADDRESS: &[&str] = &[
    "cidr",
    "prefix",
    "ipprefix",
    "ipv4prefix",
    "ipv6prefix",
    "network",
    "subnet",
    "ip",
    "ips",
    "ipv4",
    "ipv6",
    "address",
    "addresses",
    "ipaddress",
    "srcip",
    "dstip",
];
pub const RANGE_START: &[&str] =
    &["start", "startip", "ipstart", "first", "firstip", "from", "ipfrom"];
pub const RANGE_END: &[&str] = &["end", "endip", "ipend", "last", "lastip", "to"];

const ADDRESS_ENDINGS: &[&str] = &[
    "cidr",
    "cidrs",
    "cidrblock",
    "prefixes",
    "ipaddresses",
    "ipv4address",
    "ipv6address",
    "ipv4addresses",
    "ipv6addresses",
    "iprange",
    "ipranges",
    "netblock",
];

pub fn is_named(label: &str, names: &[&str]) -> bool {
    names.contains(&&*plain(label))
}

pub fn names_addresses(label: &str) -> bool {
    let label = plain(label);
    ADDRESS.contains(&&*label) || ADDRESS_ENDINGS.iter().any(|ending| label.ends_with(ending))
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

pub fn plain(label: &str) -> String {
    letters(label).collect()
}

fn letters(label: &str) -> impl Iterator<Item = char> {
    label.chars().filter(|letter| !matches!(letter, ' ' | '_' | '-')).flat_map(char::to_lowercase)
}
