//! What a guest runs first: busybox loads the kernel's modules, and then finds the real root.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use walkdir::WalkDir;
use xshell::{Shell, cmd};

/// A guest cannot load modules on demand, so this names all that the tests need.
const MODULES: &[&str] = &[
    // nf_tables asks for this by its algorithm, and so does not list it as a dependency.
    "crc32c_generic",
    "virtio_pci",
    "virtio_net",
    "veth",
    "tun",
    "ifb",
    "dummy",
    "bonding",
    "8021q",
    "macvlan",
    "bridge",
    "br_netfilter",
    "ip_gre",
    "ipip",
    "sch_fq",
    "sch_netem",
    "sch_ingress",
    "sch_tbf",
    "sch_cake",
    "sch_htb",
    "sch_fq_codel",
    "cls_u32",
    "tcp_bbr",
    "cls_bpf",
    "cls_matchall",
    "act_gact",
    "act_mirred",
    "nf_tables",
    "nf_conntrack_netlink",
    "nft_chain_nat",
    "nft_masq",
    "nft_nat",
    "nft_redir",
    "xfrm_user",
    "esp4",
    "authenc",
    "echainiv",
    "crypto_null",
];

/// Writes an initramfs that loads [`MODULES`] and `root_modules`, and then runs `script`.
/// `job` is there as the file `/job`.
pub fn write(
    shell: &Shell,
    unpacked: &Path,
    root_modules: &[&str],
    [script, job]: [&str; 2],
    destination: &Path,
) -> Result<()> {
    let root = shell.create_temp_dir()?;
    let _in_root = shell.push_dir(root.path());
    shell.copy_file(unpacked.join("bin/busybox"), "busybox")?;
    let mut modules = Modules::under(shell, unpacked)?;
    MODULES.iter().chain(root_modules).try_for_each(|name| modules.copy(name))?;
    let loads: String =
        modules.copied.iter().map(|name| format!("/busybox insmod /{name}.ko\n")).collect();
    shell.write_file("init", format!("#!/busybox sh\n{loads}{script}\n"))?;
    fs::set_permissions(root.path().join("init"), fs::Permissions::from_mode(0o755))?;
    shell.write_file("job", job)?;
    let files = cmd!(shell, "find .").read()?;
    Ok(cmd!(shell, "cpio -o -H newc --quiet -O {destination}").stdin(files).quiet().run()?)
}

struct Modules<'a> {
    shell: &'a Shell,
    files: HashMap<String, PathBuf>,
    built_in: Vec<String>,
    /// Each comes after those that it depends on.
    copied: Vec<String>,
}

impl<'a> Modules<'a> {
    fn under(shell: &'a Shell, unpacked: &Path) -> Result<Self> {
        let mut files = HashMap::new();
        let mut built_in = Vec::new();
        for entry in WalkDir::new(unpacked) {
            let path = entry?.into_path();
            if path.ends_with("modules.builtin") {
                built_in.extend(shell.read_file(path)?.lines().filter_map(module_name));
            } else if let Some(name) = path.to_str().and_then(module_name) {
                files.insert(name, path);
            }
        }
        Ok(Self { shell, files, built_in, copied: Vec::new() })
    }

    /// Copies a module and its dependencies to the current directory, uncompressed.
    fn copy(&mut self, name: &str) -> Result<()> {
        let name = name.replace('-', "_");
        if self.copied.contains(&name) || self.built_in.contains(&name) {
            return Ok(());
        }
        let file = self.files.get(&name).with_context(|| format!("no module is named {name}"))?;
        // With --force, xz passes on a file that is not compressed.
        let module = cmd!(self.shell, "xz --decompress --stdout --force {file}").output()?.stdout;
        let dependencies =
            module.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        for dependency in str::from_utf8(dependencies.unwrap_or_default())?.split_terminator(',') {
            self.copy(dependency)?;
        }
        self.shell.write_file(format!("{name}.ko"), module)?;
        self.copied.push(name);
        Ok(())
    }
}

fn module_name(path: &str) -> Option<String> {
    let file = path.rsplit('/').next()?;
    Some(file.trim_end_matches(".xz").strip_suffix(".ko")?.replace('-', "_"))
}
