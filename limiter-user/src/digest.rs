//! A short name for a value, the same on every machine and in every release.

use serde::Serialize;
use siphasher::sip::SipHasher13;

pub fn digest(value: &impl Serialize) -> u64 {
    digest_of_bytes(&postcard::to_stdvec(value).expect("plain values can be encoded"))
}

pub fn digest_of_bytes(bytes: &[u8]) -> u64 {
    SipHasher13::new().hash(bytes)
}
