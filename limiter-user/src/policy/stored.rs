//! A policy as a manifest holds it, and as a cluster digests it. Use with `#[serde(with)]`.
//!
//! Today that is the file's syntax as JSON, with only the settings that were given. Every later
//! release has to read it, and nodes compare digests of its very bytes, so the test below pins it.
//! When a key of the file is renamed or respelled, give the stored form its own types here.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{Draft, Policy};

pub fn serialize<S: Serializer>(policy: &Policy, serializer: S) -> Result<S::Ok, S::Error> {
    policy.clone().into_draft().serialize(serializer)
}

/// Values are not checked again: a policy in force must still open when a check has become stricter.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Policy, D::Error> {
    let draft = Draft::deserialize(deserializer)?;
    draft.resolve().map_err(|invalid| D::Error::custom(invalid.problem))
}

pub fn to_json(policy: &Policy) -> serde_json::Result<String> {
    serde_json::to_string(&policy.clone().into_draft())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every key, with defaults that were given and defaults that were not.
    const STORED: &str = concat!(
        r#"{"version":1,"ipv4_prefix":32,"ipv6_prefix":64,"ipv4_subnet":24,"ipv6_subnet":48,"#,
        r#""dry_run":false,"window_sources":100,"allow":["192.0.2.0/24"],"deny":["2001:db8::/32"],"#,
        r#""allow_files":["a.txt"],"deny_files":["d.txt"],"rule":["#,
        r#"{"name":"a","direction":"both","from":["10.0.0.0/8"],"to":["10.1.0.0/16"],"#,
        r#""protocol":["tcp"],"source_port":["1024-2047"],"port":[443],"syn":true,"dry_run":true,"#,
        r#""action":"delay","max_delay":"20ms","ban":{"after":5,"within":"10s","for":"1m"},"#,
        r#""limit":[{"per":"source","rate":"100pps"},"#,
        r#"{"per":"all","rate":"10mbit","capacity":"65536B","cost":1,"meter":"token-bucket","#,
        r#""conformance":"loose","action":"delay","max_delay":"30ms","scope":"node"}]},"#,
        r#"{"name":"b","limit":[{"per":"subnet","rate":"100/min","meter":"sliding-window"},"#,
        r#"{"per":"source","rate":"10pps","capacity":20,"meter":"srtcm","excess_capacity":30,"#,
        r#""green":"dscp:10","yellow":"ecn","action":"pass"},"#,
        r#"{"per":"source","rate":"10pps","meter":"trtcm","peak_rate":"20pps","peak_capacity":40}]},"#,
        r#"{"name":"c"}]}"#,
    );

    fn read(json: &str) -> serde_json::Result<Policy> {
        deserialize(&mut serde_json::Deserializer::from_str(json))
    }

    #[test]
    fn the_stored_form_never_changes() {
        let policy = read(STORED).unwrap();
        assert_eq!(to_json(&policy).unwrap(), STORED);
        let mut in_manifest = Vec::new();
        serialize(&policy, &mut serde_json::Serializer::new(&mut in_manifest)).unwrap();
        assert_eq!(in_manifest, STORED.as_bytes());
    }

    #[test]
    fn allow_replies_is_stored_only_when_it_is_on() {
        let with =
            |key| STORED.replace(r#""window_sources""#, &format!(r#"{key},"window_sources""#));
        let (on, off) = (with(r#""allow_replies":true"#), with(r#""allow_replies":false"#));
        assert_eq!(to_json(&read(&on).unwrap()).unwrap(), on);
        assert_eq!(to_json(&read(&off).unwrap()).unwrap(), STORED);
    }

    #[test]
    fn a_stored_policy_opens_even_if_it_would_now_be_refused() {
        let policy = read(r#"{"rule":[{"name":"a","limit":[{"rate":"1pps","cost":0}]}]}"#).unwrap();
        assert!(policy.into_draft().check().is_err());
    }
}
