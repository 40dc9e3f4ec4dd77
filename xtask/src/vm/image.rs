//! What a guest boots from.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::setup;

const MODULES: &[&str] = &[
    "virtio_pci",
    "9pnet_virtio",
    "9p",
    "veth",
    "tun",
    "ifb",
    "sch_fq",
    "sch_netem",
    "sch_ingress",
    "sch_tbf",
    "cls_bpf",
    "act_mirred",
];

/// Unpacks the kernel and busybox under `target/tools`, without installing them.
pub fn unpack_packages(shell: &Shell) -> Result<Option<PathBuf>> {
    let unpacked = setup::tools_dir().join("linux-6.1");
    if unpacked.exists() {
        return Ok(Some(unpacked));
    }
    if which::which("apt-get").is_err() {
        return Ok(None);
    }
    setup::as_root(shell, "apt-get").args(["update", "-qq"]).run()?;
    let pattern = r"^linux-image-6\.1\.0-[0-9]+-amd64$";
    let found = cmd!(shell, "apt-cache search --names-only {pattern}").read()?;
    let names = found.lines().filter_map(|line| line.split(' ').next());
    let Some(newest) = names.max_by_key(|name| (name.len(), *name)) else { return Ok(None) };

    eprintln!("Downloading with apt-get, under target/tools: {newest} busybox-static");
    let downloads = shell.create_temp_dir()?;
    let _in_downloads = shell.push_dir(downloads.path());
    cmd!(shell, "apt-get download -qq {newest} busybox-static").run()?;
    let partial = shell.create_dir(unpacked.with_extension("partial"))?;
    for package in shell.read_dir(".")? {
        cmd!(shell, "dpkg -x {package} {partial}").quiet().run()?;
    }
    fs::rename(partial, &unpacked)?;
    Ok(Some(unpacked))
}

/// The kernel, and an initramfs in `dir` that runs `job` with this machine's files as its root.
pub fn boot_files(shell: &Shell, unpacked: &Path, dir: &Path, job: &str) -> Result<[PathBuf; 2]> {
    let modules = shell
        .read_dir(unpacked.join("lib/modules"))?
        .pop()
        .context("the package has no modules")?;
    let release = modules.file_name().unwrap_or_default().to_string_lossy();
    let busybox = unpacked.join("bin/busybox");
    cmd!(shell, "{busybox} depmod -b {unpacked}").arg(&*release).quiet().run()?;

    let root = shell.create_temp_dir()?;
    let _in_root = shell.push_dir(root.path());
    shell.copy_file(&busybox, "busybox")?;
    let mut init = String::from("#!/busybox sh\n");
    for module in load_order(&shell.read_file(modules.join("modules.dep"))?) {
        shell.write_file(module, shell.read_binary_file(modules.join(module))?)?;
        init += &format!("/busybox insmod /{module}\n");
    }
    let script = dir.join("job.sh");
    init += &format!(
        "/busybox mkdir /host\n\
         /busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host\n\
         exec /busybox switch_root /host /bin/sh '{}'\n",
        script.display()
    );
    shell.write_file("init", init)?;
    fs::set_permissions(root.path().join("init"), fs::Permissions::from_mode(0o755))?;
    let steps = [
        "export PATH=/usr/sbin:/usr/bin:/sbin:/bin",
        "mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev",
        "mount -t tmpfs tmpfs /run; export TMPDIR=/run",
        "uname -sr",
        job,
        "echo o > /proc/sysrq-trigger; while :; do :; done\n",
    ];
    shell.write_file(script, steps.join("\n"))?;

    let initramfs = dir.join("initramfs");
    let files = cmd!(shell, "find .").read()?;
    cmd!(shell, "cpio -o -H newc --quiet -O {initramfs}").stdin(files).quiet().run()?;
    Ok([unpacked.join(format!("boot/vmlinuz-{release}")), initramfs])
}

/// The paths of [`MODULES`], each after those that it depends on.
fn load_order(modules_dep: &str) -> Vec<&str> {
    let mut order = Vec::new();
    for (module, dependencies) in modules_dep.lines().filter_map(|line| line.split_once(':')) {
        if MODULES.iter().any(|name| module.ends_with(&format!("/{name}.ko"))) {
            for path in dependencies.split_whitespace().rev().chain([module]) {
                if !order.contains(&path) {
                    order.push(path);
                }
            }
        }
    }
    order
}
