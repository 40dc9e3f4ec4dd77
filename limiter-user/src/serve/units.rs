//! The interfaces that systemd has been told to protect. A unit that fails leaves no pin behind,
//! so nothing else shows that its interface should have a limit.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Where `systemctl enable` puts its links, without and with `--runtime`.
const UNIT_DIRS: [&str; 2] = ["/etc/systemd/system", "/run/systemd/system"];

/// Those for which `limiter@.service` is enabled.
pub fn enabled_interfaces() -> BTreeSet<String> {
    UNIT_DIRS.iter().flat_map(|dir| enabled_in(Path::new(dir))).collect()
}

fn enabled_in(dir: &Path) -> impl Iterator<Item = String> {
    let holds_links =
        |path: &PathBuf| path.extension().is_some_and(|kind| kind == "wants" || kind == "requires");
    entries(dir).filter(holds_links).flat_map(|links| entries(&links)).filter_map(|link| {
        unescape(link.file_name()?.to_str()?.strip_prefix("limiter@")?.strip_suffix(".service")?)
    })
}

/// Nothing, on a host without systemd.
fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Undoes `systemd-escape`. To systemd a bare dash is a slash, but whoever enabled
/// `limiter@br-lan` meant `br-lan`, and should hear that it has no limit.
fn unescape(instance: &str) -> Option<String> {
    let mut parts = instance.split(r"\x");
    let mut name = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        name.push(u8::from_str_radix(digits, 16).ok()?);
        name.extend(rest.bytes());
    }
    String::from_utf8(name).ok().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enabled_instances_count_and_their_names_are_unescaped() {
        let dir = tempfile::tempdir().unwrap();
        for link in [
            "sys-subsystem-net-devices-eth0.7.device.wants/limiter@eth0.7.service",
            r"multi-user.target.requires/limiter@br\x2dlan.service",
            "multi-user.target.wants/limiter@br-wan.service",
            "multi-user.target.wants/limiter-serve.service",
            "multi-user.target.wants/limiter@.service",
            r"multi-user.target.wants/limiter@cut\x2.service",
            "limiter@eth1.service.d/limiter@eth1.service",
            "limiter@eth2.service",
        ] {
            let link = dir.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            fs::write(link, "").unwrap();
        }
        let names: BTreeSet<_> = enabled_in(dir.path()).collect();
        assert_eq!(Vec::from_iter(names), ["br-lan", "br-wan", "eth0.7"]);
        assert_eq!(enabled_in(&dir.path().join("absent")).count(), 0);
    }
}
