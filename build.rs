//! Lists the C functions of LLVM's shared library, for `src/deferred_llvm.rs`.

use std::env::var;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(deferred_llvm)");
    let has_stubs = var("CARGO_CFG_TARGET_ARCH")? == "x86_64" && var("CARGO_CFG_TARGET_OS")? == "linux";
    // Anywhere else the command is linked to LLVM in the usual way.
    let Some(library) = shared_library().filter(|_| has_stubs) else { return Ok(()) };

    let contents = ReadCache::new(std::fs::File::open(&library)?);
    let file = object::File::parse(&contents)?;
    let functions = file.dynamic_symbols().filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
    let names = functions.filter_map(|symbol| symbol.name().ok()).filter(|name| name.starts_with("LLVM"));
    let lines: String = names.map(|name| format!("deferred {name}\n")).collect();
    std::fs::write(Path::new(&var("OUT_DIR")?).join("llvm_functions.s"), lines)?;
    println!("cargo::rustc-env=LLVM_LIBRARY={}", library.display());
    println!("cargo::rustc-cfg=deferred_llvm");
    Ok(())
}

/// The one that llvm-sys chose.
fn shared_library() -> Option<PathBuf> {
    let answer =
        Command::new(var("DEP_LLVM_22_CONFIG_PATH").ok()?).args(["--link-shared", "--libfiles"]).output().ok()?;
    Path::new(str::from_utf8(&answer.stdout).ok()?.trim()).canonicalize().ok()
}
