//! The imports among the crate's files go one way, and keep to the layers that the manual gives.
#![allow(clippy::unwrap_used, missing_docs)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module's path, as in `["session", "turn", "work"]`.
type Module = Vec<String>;

fn read_modules(folder: &Path, module: &[String], sources: &mut BTreeMap<Module, String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let inner = if name == "mod" {
            module.to_vec()
        } else {
            [module, std::slice::from_ref(&name)].concat()
        };
        match name.as_str() {
            // These use the crate from outside. The command is a crate of its own.
            "lib" | "bin" | "fuzzing" | "tests" => {}
            // These are the web page's files.
            "page" if path.is_dir() => {}
            _ if path.is_dir() => read_modules(&path, &inner, sources),
            _ => drop(sources.insert(inner, std::fs::read_to_string(path).unwrap())),
        }
    }
}

/// Every path that starts with `crate`, `super` or `self`, with its braces multiplied out.
fn paths(module: &[String], source: &str) -> Vec<Module> {
    let code = source
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap()
        .lines();
    let code: Vec<&str> = code.map(|line| line.split("//").next().unwrap()).collect();
    let code = code.join(" ");
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut found = Vec::new();
    for (root, base) in [
        ("crate::", &module[..0]),
        ("super::", &module[..module.len() - 1]),
        ("self::", module),
    ] {
        for (at, _) in code
            .match_indices(root)
            .filter(|(at, _)| !code[..*at].ends_with("(in "))
        {
            let rest = &code[at + root.len()..];
            let (stem, rest) = rest.split_at(rest.find(|c| !is_name(c) && c != ':').unwrap());
            let list = rest
                .strip_prefix('{')
                .map_or("", |list| list.split('}').next().unwrap());
            for leaf in list.split(',') {
                let parts = stem
                    .split("::")
                    .chain(leaf.trim().split("::"))
                    .filter(|part| !part.is_empty());
                found.push(
                    base.iter()
                        .cloned()
                        .chain(parts.map(str::to_owned))
                        .collect(),
                );
            }
        }
    }
    found
}

#[test]
fn no_file_of_the_library_or_its_c_api_is_in_a_cycle_of_imports() {
    assert_no_cycle("src", 500);
}

#[test]
fn no_file_of_the_command_is_in_a_cycle_of_imports() {
    assert_no_cycle("src/bin/rejoin", 80);
}

/// The parts that lie lower than their module, and the module whose place each has.
const EXCEPTIONS: [(&str, &str); 3] = [
    ("store/conformance", "testing"),
    ("host/cluster", "client"),
    ("replica/s3/http", "client"),
];
const SHARED: [&str; 7] = [
    "error",
    "histogram",
    "id",
    "json",
    "limits",
    "random",
    "threads",
];

#[test]
fn a_module_uses_only_those_above_it_in_the_manuals_table() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = manual.split("| Module |").nth(1).unwrap().lines().skip(2);
    let layers: Vec<&str> = table.map_while(|row| row.split('`').nth(1)).collect();
    let depth = |name: &str| match SHARED.contains(&name) {
        true => Some(0),
        false => Some(1 + layers.iter().position(|layer| *layer == name)?),
    };
    let mut sources = BTreeMap::new();
    read_modules(&root.join("src"), &[], &mut sources);
    let mut wrong = BTreeSet::new();
    for (module, source) in &sources {
        let file = module.join("/");
        let exception = EXCEPTIONS.iter().find(|(part, _)| file.starts_with(part));
        let own = depth(exception.map_or(&*module[0], |(_, place)| place));
        assert!(own.is_some(), "`{}` is not in the table", module[0]);
        for used in paths(module, source).iter().filter_map(|path| path.first()) {
            // A name that the crate's root exports may come from any module.
            if depth(used).or(depth("ffi")) > own {
                wrong.insert(format!("{file} uses {used}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn assert_no_cycle(root: &str, fewest_imports: usize) {
    let mut sources = BTreeMap::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    read_modules(&root, &[], &mut sources);
    // A program's root uses every module, and has what no module does.
    let main = Some(vec!["main".to_owned()]).filter(|main| sources.contains_key(main));
    let file_of = |path: Module| {
        (1..=path.len())
            .rev()
            .map(|len| path[..len].to_vec())
            .find(|file| sources.contains_key(file))
            .or_else(|| main.clone())
    };
    let mut imports: BTreeMap<Module, BTreeSet<Module>> = BTreeMap::new();
    for (module, source) in &sources {
        let used = paths(module, source)
            .into_iter()
            .filter_map(file_of)
            .filter(|used| used != module);
        imports.insert(module.clone(), used.collect());
    }
    if let Some(main) = &main {
        let others = sources.keys().filter(|module| *module != main);
        imports.insert(main.clone(), others.cloned().collect());
    }
    assert!(
        imports.values().map(BTreeSet::len).sum::<usize>() > fewest_imports,
        "the imports were not found"
    );

    // What cannot be taken away, from the bottom and from the top, is in a cycle.
    loop {
        let left = imports.clone();
        imports.retain(|module, used| {
            used.iter().any(|used| left.contains_key(used))
                && left.values().any(|other| other.contains(module))
        });
        if imports.len() == left.len() {
            break;
        }
    }
    let tangled: Vec<String> = imports.keys().map(|module| module.join("/")).collect();
    assert!(tangled.is_empty(), "{tangled:?}");
}
