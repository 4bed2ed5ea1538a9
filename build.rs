//! `include_dir!` notices an edit to a file that it embeds, but not a new file. This does.

fn main() {
    println!("cargo::rerun-if-changed=src/python");
    // `include_dir!` cannot leave a folder out, and bytecode holds the paths of whoever built it.
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        refuse_bytecode("src/python".as_ref());
    }
}

fn refuse_bytecode(folder: &std::path::Path) {
    if folder.ends_with("__pycache__") {
        println!(
            "cargo::error=remove {}, which would be embedded",
            folder.display()
        );
    }
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        refuse_bytecode(&entry.path());
    }
}
