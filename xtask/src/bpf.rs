//! Builds the BPF objects on stable Rust. They are committed, so that installing needs none of this.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

use crate::{setup, workspace};

const LINKER: &str = "bpf-linker@0.13.0";

/// Each binary of `limiter-ebpf`, its features, and where its object is committed.
const OBJECTS: [(&str, &str, &str); 3] = [
    ("limiter-bpf", "", "limiter-user/bpf/limiter.o"),
    ("baselines-bpf", "", "tests/support/baselines.o"),
    ("limiter-bpf", "barriers", "limiter-user/bpf/limiter-barriers.o"),
];

/// Holds the digest of the sources that the committed objects were built from.
const STAMP: &str = "limiter-user/bpf/sources.sha256";

pub fn build(shell: &Shell) -> Result<()> {
    let linker = linker(shell)?;
    let cargo_home =
        env::var("CARGO_HOME").or_else(|_| env::var("HOME").map(|home| home + "/.cargo"))?;
    let mut flags = vec![
        format!("-Clinker={}", linker.display()),
        "-Ctarget-cpu=v3".into(),
        "-Clink-arg=--btf".into(),
        // Without this, every header field is read a byte at a time.
        "-Clink-arg=--cpu-features=+allows-misaligned-mem-access".into(),
        // Without this, clearing even a few words calls a function that goes byte by byte.
        "-Clink-arg=--disable-expand-memcpy-in-order".into(),
        format!("--remap-path-prefix={}=.", workspace().display()),
        format!("--remap-path-prefix={}=rust", core_source(shell)?.display()),
    ];
    for registry in fs::read_dir(Path::new(&cargo_home).join("registry/src"))? {
        flags.push(format!("--remap-path-prefix={}=crates", registry?.path().display()));
    }
    let host = rustc_fact(shell, "host")?;
    let objcopy = sysroot(shell)?.join(format!("lib/rustlib/{host}/bin/rust-objcopy"));
    for (binary, features, destination) in OBJECTS {
        let build = cargo(shell, "build")?
            .args(["--bin", binary, "--features", features])
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        let object = setup::executable(build, binary)?;
        // DWARF is only needed to make BTF, and is most of the file.
        cmd!(shell, "{objcopy} --strip-debug {object} {destination}").quiet().run()?;
    }
    Ok(shell.write_file(STAMP, source_digest()?)?)
}

/// A cargo command for the BPF target.
pub fn cargo<'a>(shell: &'a Shell, command: &str) -> Result<Cmd<'a>> {
    let cargo = cmd!(shell, "cargo {command} --locked --package limiter-ebpf --profile bpf")
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core"]);
    with_library_source(shell, cargo)
}

/// Lets a cargo command use `-Zbuild-std` on stable Rust.
pub fn with_library_source<'a>(shell: &Shell, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
    Ok(cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", core_source(shell)?))
}

fn rustc_fact(shell: &Shell, name: &str) -> Result<String> {
    let facts = cmd!(shell, "rustc -vV").read()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc -vV does not give its {name}"))?.to_owned())
}

fn sysroot(shell: &Shell) -> Result<PathBuf> {
    Ok(cmd!(shell, "rustc --print sysroot").read()?.into())
}

/// The source of `core`, from rustup or, where rustup cannot fetch it, from conda-forge.
fn core_source(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let release = rustc_fact(shell, "release")?;
    let prefix = setup::tools_dir().join(format!("rust-src-{release}"));
    let from_rustup = sysroot(shell)?.join(LIBRARY);
    let from_conda = prefix.join(LIBRARY);
    if let Some(present) = [&from_rustup, &from_conda].into_iter().find(|path| path.exists()) {
        return Ok(present.clone());
    }
    eprintln!("Installing with rustup: rust-src");
    if cmd!(shell, "rustup component add rust-src").ignore_stderr().run().is_ok() {
        return Ok(from_rustup);
    }
    eprintln!("rustup could not fetch it. Installing with micromamba: rust-src {release}");
    cmd!(shell, "micromamba create -q -y -p {prefix} -c conda-forge --no-deps rust-src={release}")
        .run()
        .context("cannot get the source of core: make `rustup component add rust-src` work")?;
    Ok(from_conda)
}

/// bpf-linker, built against rustc's own LLVM so that it can read rustc's bitcode.
fn linker(shell: &Shell) -> Result<PathBuf> {
    let root = setup::tools_dir().join(format!("bpf-linker-{}", rustc_fact(shell, "release")?));
    let linker = root.join("bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    eprintln!("Installing with cargo, under target/tools: {LINKER}");
    let llvm = rustc_fact(shell, "LLVM version")?;
    let major = llvm.split('.').next().unwrap_or_default();
    let libraries = sysroot(shell)?.join("lib");
    let (name, library) = fs::read_dir(&libraries)?
        .filter_map(|entry| entry.ok().map(|entry| (entry.file_name(), entry.path())))
        .find(|(name, _)| name.to_string_lossy().starts_with("libLLVM.so."))
        .context("this toolchain has no shared LLVM library: use one from rustup")?;
    shell.remove_path(root.join("lib"))?;
    let links = shell.create_dir(root.join("lib"))?;
    symlink(&library, links.join(name))?;
    symlink(&library, links.join("libLLVM.so"))?;
    cmd!(shell, "cargo install {LINKER} --locked --no-default-features --features llvm-{major}")
        .arg("--root")
        .arg(&root)
        .env("LLVM_PREFIX", &root)
        .env("RUSTFLAGS", format!("-Clink-arg=-Wl,-rpath,{}", libraries.display()))
        .run()?;
    Ok(linker)
}

fn source_digest() -> Result<String> {
    let mut digest = Sha256::new();
    for directory in ["limiter-common", "limiter-ebpf"] {
        let entries = walkdir::WalkDir::new(workspace().join(directory)).sort_by_file_name();
        for entry in entries.into_iter().filter_entry(|entry| entry.file_name() != "tests") {
            let path = entry?.into_path();
            if path.extension().is_some_and(|extension| extension == "rs" || extension == "toml") {
                digest.update(fs::read(path)?);
            }
        }
    }
    Ok(format!("{:x}\n", digest.finalize()))
}

#[test]
fn the_committed_objects_are_as_new_as_their_source() {
    let stamp = fs::read_to_string(workspace().join(STAMP)).unwrap();
    assert_eq!(stamp, source_digest().unwrap(), "run `cargo xtask build-ebpf`");
}
