//! Imports run downward, and a name means one thing, as `docs/architecture.md` says.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use syn::{Item, Visibility};

/// From the bottom up. The simulator is not listed, so it may import nothing of ours.
const ROOMS: [&str; 10] =
    ["types", "provider", "dialect", "meter", "admit", "limiter", "route", "call", "ledger", "layer"];

fn sources(path: &Path) -> Vec<PathBuf> {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        return Vec::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => path.extension().filter(|ending| *ending == "rs").map(|_| path.to_owned()).into_iter().collect(),
    }
}

fn may_import(module: &str, imported: &str) -> bool {
    let floor = |name| ROOMS.iter().position(|room| *room == name);
    module == imported || floor(module).zip(floor(imported)).is_some_and(|(from, to)| to < from)
}

#[test]
fn imports_run_downward_and_the_simulator_stands_apart() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut imports, mut wrong) = (0, Vec::new());
    for file in
        sources(&root).into_iter().filter(|file| !file.ends_with("src/lib.rs") && !file.starts_with(root.join("bin")))
    {
        let module = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            imports += 1;
            let imported = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            if !may_import(module, imported) {
                wrong.push(format!("{} imports crate::{path}", file.display()));
            }
        }
    }
    assert!(imports > 100 && wrong.is_empty(), "{wrong:#?}");
}

/// Users tell two public types apart by their paths, which cannot change.
#[test]
fn no_two_types_share_a_name_unless_both_are_public() {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for file in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
        for item in syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap().items {
            let (name, visibility) = match item {
                Item::Struct(it) => (it.ident, it.vis),
                Item::Enum(it) => (it.ident, it.vis),
                Item::Trait(it) => (it.ident, it.vis),
                Item::Type(it) => (it.ident, it.vis),
                _ => continue,
            };
            let is_public = matches!(visibility, Visibility::Public(_));
            by_name.entry(name.to_string()).or_default().push((file.clone(), is_public));
        }
    }
    assert!(by_name.len() > 500);
    by_name.retain(|_, places| places.len() > 1 && !places.iter().all(|(_, is_public)| *is_public));
    assert!(by_name.is_empty(), "{by_name:#?}");
}
