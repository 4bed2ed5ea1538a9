//! Lists the files under `src/python`, so that adding one there is enough to embed it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

const FOLDER: &str = "src/python";

/// Whether a file is for the job's Python, and not for building or checking cutriage.
fn is_shipped(name: &str) -> bool {
    let is_tooling = name.ends_with(".rs") || name == "ruff.toml" || name == "__pycache__";
    !is_tooling && !name.starts_with('.')
}

fn find_files(folder: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if !is_shipped(&entry.file_name().to_string_lossy()) {
            continue;
        }
        if entry.path().is_dir() {
            find_files(&entry.path(), found)?;
        } else {
            found.push(entry.path());
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let root = Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join(FOLDER);
    let mut paths = Vec::new();
    find_files(&root, &mut paths)?;
    paths.sort();

    let mut list = String::from("&[\n");
    for path in &paths {
        let name = path.strip_prefix(&root)?;
        writeln!(
            list,
            "EmbeddedFile {{ name: {name:?}, bytes: include_bytes!({path:?}) }},"
        )?;
    }
    list.push(']');
    let out = Path::new(&std::env::var("OUT_DIR")?).join("python_files.rs");
    Ok(std::fs::write(out, list)?)
}
