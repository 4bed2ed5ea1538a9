//! The shape of the source, which the compiler does not check.

use crate::support::ROOT;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::visit::{
    Visit, {self},
};

/// A module's path from the crate's root, such as `["ingest", "log"]`.
type ModulePath = Vec<String>;

/// What one file declares and names, outside its tests.
#[derive(Default)]
struct SourceFile {
    types: Vec<String>,
    paths: Vec<Vec<String>>,
}

impl SourceFile {
    fn add_imports(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_imports(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.paths.push(with(&name.ident)),
            syn::UseTree::Rename(rename) => self.paths.push(with(&rename.ident)),
            syn::UseTree::Glob(_) => self.paths.push(prefix.to_vec()),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_imports(prefix, item);
                }
            }
        }
    }
}

fn is_for_tests(module: &syn::ItemMod) -> bool {
    let mut attributes = module.attrs.iter();
    attributes.any(|attribute| attribute.path().is_ident("cfg"))
}

impl Visit<'_> for SourceFile {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(module) if is_for_tests(module) => return,
            syn::Item::Use(import) => self.add_imports(&[], &import.tree),
            syn::Item::Struct(item) => self.types.push(item.ident.to_string()),
            syn::Item::Enum(item) => self.types.push(item.ident.to_string()),
            syn::Item::Trait(item) => self.types.push(item.ident.to_string()),
            syn::Item::Type(item) => self.types.push(item.ident.to_string()),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single word is a local name, and `super` alone is only a visibility.
        if path.segments.len() > 1 {
            let names = path.segments.iter().map(|part| part.ident.to_string());
            self.paths.push(names.collect());
        }
        visit::visit_path(self, path);
    }
}

fn read_folder(folder: &Path, module: &[String], files: &mut BTreeMap<ModulePath, SourceFile>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = [module, &[name.to_owned()]].concat();
        let is_rust = path.extension().is_some_and(|ending| ending == "rs");
        if name == "tests" || name == "main" || name == "lib" {
            continue;
        } else if path.is_dir() {
            read_folder(&path, &inner, files);
        } else if is_rust {
            let mut file = SourceFile::default();
            file.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
            files.insert(
                if name == "mod" {
                    module.to_vec()
                } else {
                    inner
                },
                file,
            );
        }
    }
}

fn source_files() -> BTreeMap<ModulePath, SourceFile> {
    let mut files = BTreeMap::new();
    read_folder(&Path::new(ROOT).join("src"), &[], &mut files);
    files
}

/// `path`, which was written in `module`, from the crate's root.
fn absolute(module: &[String], path: &[String]) -> Vec<String> {
    let mut full = module.to_vec();
    for name in path {
        match name.as_str() {
            "crate" => full.clear(),
            "super" => drop(full.pop()),
            "self" => {}
            _ => full.push(name.clone()),
        }
    }
    full
}

/// For each file, the other files that it takes a name from.
fn imports() -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
    let files = source_files();
    let mut imports = BTreeMap::new();
    for (module, file) in &files {
        let mut imported = BTreeSet::new();
        for path in &file.paths {
            let mut target = absolute(module, path);
            while !target.is_empty() && !files.contains_key(&target) {
                target.pop();
            }
            if !target.is_empty() && target != *module {
                imported.insert(target);
            }
        }
        imports.insert(module.clone(), imported);
    }
    imports
}

#[test]
fn no_two_files_import_each_other() {
    let imports = imports();
    let mut pairs = Vec::new();
    for (one, imported) in &imports {
        for other in imported {
            if one < other && imports[other].contains(one) {
                pairs.push(format!("{} and {}", one.join("::"), other.join("::")));
            }
        }
    }
    assert!(pairs.is_empty(), "{pairs:#?}");
}

#[test]
fn readers_formats_and_the_judge_know_nothing_of_launching() {
    let mut reaches = Vec::new();
    for (module, imported) in imports() {
        for other in imported {
            let is_far_from_launching = matches!(module[0].as_str(), "render" | "ingest" | "judge");
            if is_far_from_launching
                && matches!(other[0].as_str(), "launch" | "supervise" | "commands")
            {
                reaches.push(format!("{} uses {}", module.join("::"), other.join("::")));
            }
        }
    }
    assert!(reaches.is_empty(), "{reaches:#?}");
}

#[test]
fn a_type_name_has_one_meaning() {
    let mut homes = BTreeMap::<String, Vec<String>>::new();
    for (module, file) in source_files() {
        for name in file.types {
            homes.entry(name).or_default().push(module.join("::"));
        }
    }
    homes.retain(|_, modules| modules.len() > 1);
    assert!(homes.is_empty(), "{homes:#?}");
}
