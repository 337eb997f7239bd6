//! Patterns, archives and changes to folders, on a real file system.

#![allow(clippy::unwrap_used)]

use finback_files::*;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use tempfile::{TempDir, tempdir};

const NOBODY: u32 = 65534;

fn folder_with(files: &[&[u8]]) -> TempDir {
    let folder = tempdir().unwrap();
    for &name in files {
        let path = folder.path().join(OsStr::from_bytes(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    folder
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

fn pack(root: &Path, pattern: &str) -> anyhow::Result<(Index, Vec<u8>)> {
    let tree = Tree::open(root)?;
    let mut draft = Draft::in_folder(&std::env::temp_dir())?;
    let is_cancelled = AtomicBool::new(false);
    let mut packer = Packer::new(&mut draft, &is_cancelled);
    packer.add_artifacts(&tree, &mut select_artifacts(&tree, &[Pattern::inside(pattern)?], &[])?)?;
    Ok((packer.finish()?, fs::read(draft.path()?)?))
}

#[test]
fn patterns_match_as_in_a_shell_whatever_the_names() {
    let all: [&[u8]; 6] = [b".h/x.csv", b"a.csv", b"a[1]", b"d/.y.csv", b"d/e\xff/z.csv", b"m\xe4rz.csv"];
    let folder = folder_with(&all);
    let tree = Tree::open(folder.path()).unwrap();
    for (pattern, expected) in [
        ("*.csv", &[1, 5][..]),
        ("m?rz.*", &[5]),
        ("**/*.csv", &[1, 4, 5]),
        ("./d/**", &[3, 4]),
        ("d/*/", &[4]),
        (".*", &[0]),
        ("a[[]1[]]", &[2]),
        ("[!m]*.csv", &[1]),
        (".", &[0, 1, 2, 3, 4, 5]),
    ] {
        let expected: Vec<_> =
            expected.iter().map(|&n| RelPath::new(OsStr::from_bytes(all[n])).unwrap()).collect();
        let parsed = [Pattern::inside(pattern).unwrap()];
        let artifacts = select_artifacts(&tree, &parsed, &[]).unwrap().into_iter();
        let artifacts: Vec<_> =
            artifacts.filter(|(_, stat)| stat.kind == Kind::File).map(|(path, _)| path).collect();
        let files = select_files(folder.path(), &[pattern.into()]).unwrap().into_iter();
        let files: Vec<_> =
            files.filter(|it| folder.path().join(it).is_file()).flat_map(RelPath::new).collect();
        let covered: Vec<_> = all
            .iter()
            .flat_map(|it| RelPath::new(OsStr::from_bytes(it)))
            .filter(|it| parsed[0].covers(it))
            .collect();
        assert_eq!([&artifacts, &files, &covered], [&expected; 3], "{pattern}");
    }
}

#[test]
fn a_link_is_found_only_if_it_leads_somewhere_and_a_loop_ends() {
    let folder = folder_with(&[b"in/real"]);
    symlink("absent", folder.path().join("in/a.csv")).unwrap();
    symlink("real", folder.path().join("in/b.csv")).unwrap();
    symlink("..", folder.path().join("in/up")).unwrap();
    assert_eq!(find(folder.path(), "**/*.csv").unwrap(), [folder.path().join("in/b.csv")]);
    assert!(find(folder.path(), "in/a.csv").unwrap().is_empty());
}

#[test]
fn an_archive_is_a_plain_tar_whose_pieces_can_be_read_alone() {
    let folder =
        folder_with(&[b"out/m\xe4rz", b"out/z", "out/long/".repeat(30).trim_end_matches('/').as_bytes()]);
    fs::write(folder.path().join("out/large"), vec![7; 300_001]).unwrap();
    symlink("/etc/passwd", folder.path().join("out/link")).unwrap();
    let (index, bytes) = pack(folder.path(), "out").unwrap();
    assert_eq!(pack(folder.path(), "out").unwrap().1, bytes);

    let Trailer::Needs(length) = Trailer::read(&bytes[bytes.len() - 100..]).unwrap() else { panic!() };
    let Trailer::Found(read) = Trailer::read(&bytes[bytes.len() - length as usize..]).unwrap() else {
        panic!()
    };
    assert_eq!(read.entries, index.entries);
    assert_eq!(Index::scan(&bytes[..], index.head).unwrap().entries, index.entries);
    for entry in index.entries.values() {
        if let Some(Piece { blob, offset }) = index.piece_of(entry) {
            assert_eq!(hash_of(&bytes[offset as usize..][..blob.bytes as usize]).unwrap(), blob);
        }
    }
    assert_eq!(index.piece_of(&index.entries[&path("out/large")]).unwrap().blob.bytes, 300_001);
    assert!(index.head.bytes < 100_000);

    let mut damaged = bytes.clone();
    damaged[bytes.len() - 100] ^= 1;
    assert!(Trailer::read(&damaged).is_err());

    let copy = tempdir().unwrap();
    fs::write(copy.path().join("archive"), &bytes).unwrap();
    let tar =
        std::process::Command::new("tar").args(["-xf", "archive"]).current_dir(copy.path()).output().unwrap();
    assert!(tar.status.success() && tar.stderr.is_empty(), "{tar:?}");
    assert_eq!(pack(copy.path(), "out").unwrap().1, bytes);
}

#[test]
fn nothing_is_done_through_a_link() {
    let outside = folder_with(&[b"kept"]);
    let folder = folder_with(&[b"own"]);
    symlink(outside.path(), folder.path().join("link")).unwrap();
    let tree = Tree::open(folder.path()).unwrap();
    assert!(tree.stat(&path("link/kept")).unwrap().is_none());
    assert!(tree.list(&path("link")).is_err());
    assert!(tree.create(&path("link/new"), &Content::Folder, &mut std::io::empty()).is_err());
    assert!(tree.rename(&path("own"), &tree, &path("link/kept")).is_err());
    assert!(tree.reset_folder(&path("link"), 0o777).is_err());
    tree.remove(&path("link/kept")).unwrap();
    assert!(pack(folder.path(), "link/*").unwrap_err().to_string().contains("symbolic link"));
    remove_all(folder.path()).unwrap();
    assert_eq!(fs::read(outside.path().join("kept")).unwrap(), b"kept");
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
}

#[test]
fn a_folder_is_removed_however_deep_or_protected() {
    let folder = folder_with(&[b"top/locked/file"]);
    let tree = Tree::open(folder.path()).unwrap();
    tree.reset_folder(&path("top/locked"), 0o500).unwrap();
    for _ in 0..1200 {
        tree.create_folders(&path("next")).unwrap();
        tree.rename(&path("top"), &tree, &path("next/top")).unwrap();
        tree.rename(&path("next"), &tree, &path("top")).unwrap();
    }
    remove_all(&folder.path().join("top")).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_survey_sees_a_change_that_keeps_size_and_time_and_leaves_only_leftovers_behind() {
    let folder = tempdir().unwrap();
    let spare = tempdir().unwrap();
    let tree = Tree::open(folder.path()).unwrap();
    let file = Content::File { blob: hash_of(&b"old"[..]).unwrap(), is_executable: false };
    let mut given = Inventory::default();
    for name in ["clean/", "clean/a", "mixed/", "mixed/changed", "mixed/touched", "removed"] {
        let content = if name.ends_with('/') { Content::Folder } else { file.clone() };
        let stamp = tree.create(&path(name), &content, &mut &b"old"[..]).unwrap();
        let item = Item {
            content,
            stamp,
            is_pristine: true,
            provenance: Provenance::Unknown,
            history: Default::default(),
        };
        given.set(path(name), Some(item));
    }
    let mut watch = Watch::start(folder.path(), &given).unwrap();
    let changed = folder.path().join("mixed/changed");
    let before = changed.metadata().unwrap();
    let stamp = given.get(&path("mixed/changed")).unwrap().stamp;
    // Until the kernel's clock ticks, nothing but the bytes shows such a change.
    while tree.stat(&path("mixed/changed")).unwrap().unwrap().stamp == stamp {
        fs::write(&changed, "new").unwrap();
        File::open(&changed).unwrap().set_modified(before.modified().unwrap()).unwrap();
    }
    fs::write(folder.path().join("mixed/touched"), "old").unwrap();
    fs::remove_file(folder.path().join("removed")).unwrap();

    let survey = given.survey(&tree, &Differences::new(), None);
    assert_eq!(survey.leftovers, [path("mixed/changed")]);
    let suspects = watch.suspects(folder.path(), &given).unwrap();
    assert_eq!(*suspects, ["mixed/changed", "mixed/touched", "removed"].map(path).into());
    let short = given.survey(&tree, &Differences::new(), Some(suspects));
    assert_eq!((&short.leftovers, &short.differences), (&survey.leftovers, &survey.differences));

    for (path, item) in survey.differences {
        given.set(path, item);
    }
    given.move_apart_from(&survey.leftovers, &tree, &Tree::open(spare.path()).unwrap()).unwrap();
    let paths = |root: &Path| Vec::from_iter(select_files(root, &[".".into()]).unwrap());
    assert_eq!(paths(folder.path()), ["mixed", "mixed/changed"].map(Path::new));
    assert_eq!(paths(spare.path()), ["clean", "clean/a", "mixed", "mixed/touched"].map(Path::new));
    assert_eq!(given.paths().len(), 4);
}

#[test]
#[ignore = "needs root"]
fn a_folder_is_handed_over_without_what_its_links_lead_to() {
    let outside = folder_with(&[b"soft", b"hard"]);
    let folder = folder_with(&[b"sub/own"]);
    symlink(outside.path(), folder.path().join("folder")).unwrap();
    symlink(outside.path().join("soft"), folder.path().join("soft")).unwrap();
    fs::hard_link(outside.path().join("hard"), folder.path().join("hard")).unwrap();
    hand_over(folder.path(), NOBODY, NOBODY).unwrap();
    let owner = |root: &TempDir, name| root.path().join(name).metadata().unwrap().uid();
    assert_eq!([".", "sub", "sub/own"].map(|name| owner(&folder, name)), [NOBODY; 3]);
    assert_eq!([".", "soft", "hard"].map(|name| owner(&outside, name)), [0; 3]);
}

#[test]
#[ignore = "needs root"]
fn work_for_a_user_reads_only_what_that_user_can_and_root_stays_root() {
    let folder = folder_with(&[b"open", b"private", b"closed/open"]);
    for (name, mode) in [(".", 0o755), ("open", 0o644), ("private", 0o640), ("closed", 0o750)] {
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let nobody = Owner { uid: NOBODY, gid: NOBODY, groups: vec![NOBODY] };
    let can_pack = |owner, name| as_user(owner, || pack(folder.path(), name)).is_ok();
    let names = ["open", "private", "closed/open"];
    assert_eq!(names.map(|name| can_pack(Some(&nobody), name)), [true, false, false]);
    assert_eq!(names.map(|name| can_pack(None, name)), [true; 3]);
}

#[test]
fn a_links_target_is_unpacked_as_it_was_written() {
    let long_name = "n".repeat(200);
    for target in ["./../d//1".to_owned(), "d/".into(), "/".repeat(99) + "d", "./".repeat(60) + "d/."] {
        let from = tempdir().unwrap();
        let to = tempdir().unwrap();
        for name in ["short", &long_name] {
            symlink(&target, from.path().join(name)).unwrap();
        }
        let (_, archive) = pack(from.path(), "*").unwrap();
        unpack(&archive[..], to.path()).unwrap();
        for name in ["short", &long_name] {
            assert_eq!(fs::read_link(to.path().join(name)).unwrap().as_os_str(), target.as_str());
        }
    }
}
