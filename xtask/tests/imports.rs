//! Modules import each other in one direction only, so that each can be read without the later ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{
    Ident, ItemMod, ItemUse, Macro, UseTree, VisRestricted,
    visit::{self, Visit},
};
use walkdir::WalkDir;

/// A crate's `src` or a folder in it, and its modules. Each may import only those before it.
const ORDERS: &[(&str, &str)] = &[
    (
        "limiter-user/src",
        "problem quote figures logging digest lists policy counters plan offline kernel bans saved attachment \
         lockout lab stats reports operations replay simulate cluster serve cli",
    ),
    (
        "limiter-common/src",
        "opaque layout parse classify meter table sharing survey connections host kernel step pipeline",
    ),
    (
        "limiter-common/src/pipeline",
        "switch sample share survey count customers fragments connections drop_cache bans strikes read choose route \
         meter act memory dry_rules general hot",
    ),
    ("limiter-common/src/connections", "maps entry table handshakes clients"),
    ("limiter-common/src/pipeline/connections", "identify track recognise"),
    ("limiter-common/src/pipeline/hot", "prefetch police calm first_half second_half"),
    ("limiter-common/src/pipeline/share", "sender floors record screen learn"),
    ("limiter-common/src/pipeline/meter", "attempt passage locate judge commit queue"),
    ("limiter-common/src/pipeline/meter/queue", "descend path signal depart"),
    ("limiter-user/src/kernel", "device bpf"),
    ("limiter-user/src/bans", "time label covers ban merge kernel disk cluster"),
];

#[test]
fn no_module_imports_a_later_one() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut faults = Vec::new();
    for (folder, order) in ORDERS {
        let (_, inner) = folder.split_once("/src").expect("the folder is in a crate's src");
        let parent = module_of(inner);
        let root = workspace.join(folder);
        for entry in WalkDir::new(&root).sort_by_file_name() {
            let path = entry.unwrap().into_path();
            let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
            if file.ends_with(".rs") && !["lib.rs", "main.rs", "mod.rs"].contains(&file) {
                let found = faults_in(&parent, file, &fs::read_to_string(&path).unwrap(), order);
                faults.extend(found.iter().map(|fault| format!("{folder}/{file}: {fault}")));
            }
        }
    }
    assert!(faults.is_empty(), "move the code, or change ORDERS:\n{}", faults.join("\n"));
}

#[test]
fn no_folder_of_limiter_user_has_an_import_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../limiter-user/src");
    let mut imports = BTreeMap::new();
    for entry in WalkDir::new(&root) {
        let path = entry.unwrap().into_path();
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if file.ends_with(".rs") && !["lib.rs", "main.rs"].contains(&file) {
            let module = module_of(file);
            imports
                .insert(module.clone(), Imports::of(module, &fs::read_to_string(&path).unwrap()));
        }
    }
    let cycles = on_cycles(&imports);
    assert!(cycles.is_empty(), "these imports lie on a cycle, or between two: {cycles:#?}");
}

#[test]
fn a_cycle_is_found_through_a_re_export() {
    let files = [
        ("a/mod.rs", "pub use one::One;"),
        ("a/one.rs", "use super::two::Two;"),
        ("a/two.rs", "use super::One;"),
    ];
    let imports =
        files.map(|(file, source)| (module_of(file), Imports::of(module_of(file), source)));
    assert_eq!(on_cycles(&imports.into()), ["a::one -> a::two", "a::two -> a::one"]);
}

type Module = Vec<String>;

/// The imports between neighbours in one folder that are left once all that lead to no cycle are gone.
fn on_cycles(imports: &BTreeMap<Module, Imports>) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (from, file) in imports {
        for to in file.paths.iter().map(|path| defining_module(imports, path)) {
            let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            if shared < from.len().min(to.len()) {
                edges.insert((from[..=shared].join("::"), to[..=shared].join("::")));
            }
        }
    }
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|edge| edge.0 == *to) && before.iter().any(|edge| edge.1 == *from)
        });
        if edges == before {
            return edges.iter().map(|(from, to)| format!("{from} -> {to}")).collect();
        }
    }
}

/// Follows a `mod.rs` that re-exports the name from one of its own files.
fn defining_module(imports: &BTreeMap<Module, Imports>, path: &[String]) -> Module {
    let length =
        (0..=path.len()).rfind(|length| imports.contains_key(&path[..*length])).unwrap_or(0);
    let module = &path[..length];
    let name = path.get(length);
    let mut own = imports.get(module).into_iter().flat_map(|file| &file.relative);
    let inner = own.find(|import| import.last() == name).map(|import| [module, import].concat());
    match inner.filter(|inner| imports.contains_key(&inner[..=length])) {
        Some(inner) => defining_module(imports, &inner),
        None => module.to_vec(),
    }
}

#[test]
fn an_import_is_found_however_it_is_written() {
    let faults = |source| faults_in(&[], "middle/part.rs", source, "early middle late").len();
    for source in [
        "use crate::{early::A, late::{B as C}};",
        "use super::super::late::*;",
        "use crate::Reexported;",
        "fn f() { crate::late::g() }",
        "fn f() { println!(\"{}\", crate::late::G) }",
    ] {
        assert_eq!(faults(source), 1, "{source}");
    }
    assert_eq!(faults("use crate::early::late; #[cfg(test)] mod tests { use crate::late; }"), 0);
}

/// What breaks `order` in one `file` under the module `parent`.
fn faults_in(parent: &[String], file: &str, source: &str, order: &str) -> Vec<String> {
    let position = |name: &str| order.split_whitespace().position(|listed| listed == name);
    let module = [parent, &module_of(file)].concat();
    let own = module[parent.len()].clone();
    let Some(own_position) = position(&own) else {
        return vec![format!("`{own}` has no place in the order")];
    };
    let imports = Imports::of(module, source);
    // A name that is not listed is a re-export of the parent's, which could hide any module.
    (imports.paths.iter())
        .filter_map(|path| path.strip_prefix(parent)?.first())
        .filter(|name| position(name).is_none_or(|position| position > own_position))
        .map(|name| format!("`{name}` is not a module before `{own}`"))
        .collect()
}

fn module_of(file: &str) -> Vec<String> {
    let parts = file.trim_end_matches(".rs").split('/');
    parts.filter(|part| !["", "mod"].contains(part)).map(String::from).collect()
}

/// Collects the paths that start with `crate` or `super`, spelled from the crate's root.
struct Imports {
    module: Vec<String>,
    paths: Vec<Vec<String>>,
    /// The other imports, as they are written.
    relative: Vec<Vec<String>>,
}

impl Imports {
    fn of(module: Module, source: &str) -> Self {
        let mut imports = Self { module, paths: Vec::new(), relative: Vec::new() };
        imports.visit_file(&syn::parse_file(source).unwrap());
        imports
    }

    fn add(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        if path[0] == "crate" {
            self.paths.push(path[1..].to_vec());
        } else if supers > 0 {
            self.paths.push([&self.module[..self.module.len() - supers], &path[supers..]].concat());
        } else if path.len() > 1 {
            self.relative.push(path.iter().skip_while(|part| *part == "self").cloned().collect());
        }
    }

    fn add_tree(&mut self, start: &[String], tree: &UseTree) {
        let with = |name: &Ident| [start, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_tree(start, tree)),
            UseTree::Name(name) => self.add(&with(&name.ident)),
            UseTree::Rename(rename) => self.add(&with(&rename.ident)),
            UseTree::Glob(_) => self.add(&[start, &["*".into()]].concat()),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|part| part.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no fixed grammar, so they are searched as text.
    fn visit_macro(&mut self, call: &Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        for word in words.filter(|word| word.contains("::")) {
            self.add(&word.split("::").map(String::from).collect::<Vec<_>>());
        }
    }

    /// Unit tests may use anything to build their cases.
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    /// `pub(in crate::kernel)` imports nothing.
    fn visit_vis_restricted(&mut self, _: &VisRestricted) {}
}
