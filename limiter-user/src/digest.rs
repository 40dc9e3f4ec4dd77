//! A short name for a value, the same on every machine and in every release.

use serde::Serialize;
use siphasher::sip::SipHasher13;

pub fn digest(value: &impl Serialize) -> u64 {
    SipHasher13::new().hash(&postcard::to_stdvec(value).expect("plain values can be encoded"))
}
