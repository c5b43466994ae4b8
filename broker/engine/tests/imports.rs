//! The direction of imports. Rust allows any circle of modules within a crate, so this test keeps them out.

#![allow(clippy::disallowed_types, clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module's path within its crate.
type Module = Vec<String>;

/// The engine's modules, from the top. One may import from later lines, and from none on its own.
const ENGINE_LAYERS: [&[&str]; 10] = [
    &["engine"],
    &["replica"],
    &["leader", "reads", "consensus", "moves"],
    &["space"],
    &["transport", "rules"],
    &["api"],
    &["metrics", "settings"],
    &["expiry", "firing"],
    &["peers"],
    &["clock", "budget"],
];

fn read_modules(folder: &Path, path: &[String], modules: &mut BTreeMap<Module, String>) {
    for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut module = path.to_vec();
        module.extend((!["mod", "lib"].contains(&&*name)).then_some(name));
        if file.is_dir() {
            read_modules(&file, &module, modules);
        } else if file.extension().is_some_and(|it| it == "rs") {
            modules.insert(module, fs::read_to_string(file).unwrap());
        }
    }
}

/// Every path in a file's code that begins with `crate`, `super` or `self`, with braces expanded.
fn own_paths(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = Vec::from_iter(lines).join(" ");
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let mut paths = Vec::new();
    for start in ["crate::", "super::", "self::"] {
        let starts = code.match_indices(start).filter(|(at, _)| !code[..*at].ends_with(is_in_path));
        for (at, _) in starts {
            let (path, rest) = code[at..].split_at(code[at..].find(|c| !is_in_path(c)).unwrap());
            let names = rest.strip_prefix('{').map_or("", |it| it.split('}').next().unwrap());
            paths.extend(names.split(',').map(|name| format!("{path}{}", name.trim())));
        }
    }
    paths
}

/// Each pair of modules of which the first imports from the second.
fn imports(crate_folder: &str) -> BTreeSet<(Module, Module)> {
    let mut modules = BTreeMap::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(crate_folder).join("src");
    read_modules(&root, &[], &mut modules);
    let mut imports = BTreeSet::new();
    for (module, source) in
        modules.iter().filter(|(it, _)| it.last().is_none_or(|it| it != "tests"))
    {
        for path in own_paths(source) {
            let mut home = module.clone();
            for part in path.split("::") {
                match part {
                    "crate" => home.clear(),
                    "super" => drop(home.pop()),
                    "self" => {}
                    name => home.push(name.to_owned()),
                }
            }
            while !modules.contains_key(&home) {
                home.pop();
            }
            imports.insert((module.clone(), home));
        }
    }
    imports
}

/// The neighbours in one folder that import each other, directly or not, down to `depth` folders deep.
/// A file may always use its own folder's mod.rs, and be used by it.
fn circles(imports: &BTreeSet<(Module, Module)>, depth: usize) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (from, to) in imports {
        if let Some(at) = from.iter().zip(to).take(depth).position(|(a, b)| a != b) {
            edges.insert((from[..=at].join("/"), to[..=at].join("/")));
        }
    }
    // An edge that nothing leads to, or that leads nowhere, is in no circle.
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
        });
        if edges == before {
            return edges.iter().map(|(from, to)| format!("{from} imports {to}")).collect();
        }
    }
}

#[test]
fn the_engine_imports_only_downwards() {
    let layer = |module: &Module| {
        let found = ENGINE_LAYERS.iter().position(|names| names.contains(&&*module[0]));
        found.unwrap_or_else(|| panic!("give {} a place in ENGINE_LAYERS", module[0]))
    };
    let imports = imports(".");
    assert!(imports.len() > 200, "the imports were not found");
    for (from, to) in
        imports.iter().filter(|(from, to)| !from.is_empty() && from.first() != to.first())
    {
        assert!(layer(from) < layer(to), "{} imports {}", from.join("/"), to.join("/"));
    }
}

#[test]
fn no_files_of_the_engine_import_each_other() {
    assert_eq!(circles(&imports("."), usize::MAX), [""; 0]);
}

#[test]
fn no_folders_of_the_broker_or_the_operator_import_each_other() {
    for crate_folder in ["..", "../../operator"] {
        assert_eq!(circles(&imports(crate_folder), 1), [""; 0]);
    }
}

#[test]
fn a_circle_is_found() {
    let module = |path: &str| Vec::from_iter(path.split('/').map(str::to_owned));
    let pairs = [("a/x", "b"), ("b", "c"), ("c", "a/y"), ("c", "d")];
    let imports = pairs.into_iter().map(|(from, to)| (module(from), module(to))).collect();
    assert_eq!(circles(&imports, 1), ["a imports b", "b imports c", "c imports a"]);
}
