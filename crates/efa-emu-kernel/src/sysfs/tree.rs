//! A tree of files and links, and its copy on disk.
//!
//! The copy's name is a hash of the tree, so jobs on the same kind of machine share one, and there
//! are only as many as kinds. Every process adds what is missing before it reads. Writers all write
//! the same bytes and never truncate, so they need no lock, and may be killed at any point.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

/// How many names to try for a user's directory. In a user namespace, others have our user id too.
const NAMES: u32 = 64;

#[derive(Hash)]
enum Entry {
    File(Vec<u8>),
    Link(String),
}

/// Entries by their paths from the root, such as `sys/module/efa/version`.
#[derive(Default, Hash)]
pub struct Tree(BTreeMap<String, Entry>);

impl Tree {
    pub fn file(&mut self, path: String, bytes: Vec<u8>) {
        self.0.insert(path, Entry::File(bytes));
    }

    /// Adds files of one line each.
    pub fn attributes(&mut self, directory: &str, attributes: &[(&str, &str)]) {
        for (name, text) in attributes {
            self.file(format!("{directory}/{name}"), format!("{text}\n").into());
        }
    }

    /// Adds a relative link to another path of the tree. As in sysfs, it ends in the target's name.
    pub fn link(&mut self, path: String, target: &str) {
        let (from, to) = (Vec::from_iter(path.split('/')), Vec::from_iter(target.split('/')));
        let parents = from[..from.len() - 1].iter().zip(&to[..to.len() - 1]);
        let shared = parents.take_while(|(from, to)| from == to).count();
        let relative = "../".repeat(from.len() - 1 - shared) + &to[shared..].join("/");
        self.0.insert(path, Entry::Link(relative));
    }

    /// Adds a link to one of the machine's real files.
    pub fn link_outside(&mut self, path: String, target: String) {
        self.0.insert(path, Entry::Link(target));
    }

    /// Writes the tree under the first of `places` that can hold it, and returns its canonical path.
    pub fn store(&self, places: &[PathBuf]) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let store = |place: &PathBuf| {
            let root = private_directory(place)?.join(format!("{:016x}", hasher.finish()));
            self.0.iter().try_for_each(|(path, entry)| entry.store(&root.join(path)))?;
            Ok(root)
        };
        let none = Err(ErrorKind::NotFound.into());
        places.iter().fold(none, |stored, place| stored.or_else(|_| store(place)))
    }
}

impl Entry {
    fn store(&self, path: &Path) -> io::Result<()> {
        let is_whole = |found: fs::Metadata| match self {
            Self::File(bytes) => found.len() == bytes.len() as u64,
            Self::Link(_) => true,
        };
        if path.symlink_metadata().is_ok_and(is_whole) {
            return Ok(());
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        match self {
            Self::File(bytes) => File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(path)?
                .write_all(bytes),
            Self::Link(target) => or_exists(symlink(target, path)),
        }
    }
}

/// Returns a directory in `place` that only this user can enter.
fn private_directory(place: &Path) -> io::Result<PathBuf> {
    let (place, user) = (place.canonicalize()?, rustix::process::geteuid().as_raw());
    for attempt in 0..NAMES {
        let path = place.join(format!("efa-emu-{user}-{attempt}"));
        or_exists(DirBuilder::new().mode(0o700).create(&path))?;
        let found = path.symlink_metadata()?;
        if found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0 {
            return Ok(path);
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

fn or_exists(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn tree(text: &str) -> Tree {
        let mut tree = Tree::default();
        tree.attributes("a/b", &[("file", text)]);
        tree.link("a/b/c/link".into(), "a/b");
        tree
    }

    #[test]
    fn a_tree_is_shared_and_repaired() {
        let place = tempfile::tempdir().unwrap();
        let places = ["/nonexistent".into(), place.path().to_owned()];
        let root = tree("one").store(&places).unwrap();
        assert_ne!(tree("two").store(&places).unwrap(), root);
        fs::write(root.join("a/b/file"), "o").unwrap();
        fs::remove_dir_all(root.join("a/b/c")).unwrap();
        assert_eq!(tree("one").store(&places).unwrap(), root);
        assert_eq!(root.join("a/b/c/link").read_link().unwrap(), Path::new("../../b"));
        assert_eq!(fs::read_to_string(root.join("a/b/c/link/file")).unwrap(), "one\n");
    }

    #[test]
    fn a_directory_that_others_could_have_filled_is_not_used() {
        let place = tempfile::tempdir().unwrap();
        let open = private_directory(place.path()).unwrap();
        fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
        let linked = private_directory(place.path()).unwrap();
        fs::rename(&linked, place.path().join("elsewhere")).unwrap();
        symlink("elsewhere", &linked).unwrap();
        let third = private_directory(place.path()).unwrap();
        assert!(open != linked && third != open && third != linked);
    }
}
