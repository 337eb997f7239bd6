//! Changing the owner of a folder that tasks may be changing at the same time.

use crate::{Kind, Owner, RelPath, Stat, Tree};
use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// Longer than a tick of the clock from which the kernel dates changes to files.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Gives the folder and all in it to a user. It follows no link, and leaves out a file that has another hard link,
/// since that may be outside the folder.
pub fn hand_over(root: &Path, uid: u32, gid: u32) -> io::Result<()> {
    let tree = Tree::open(root)?.owned_by(Some(Owner { uid, gid, groups: Vec::new() }));
    let mut unvisited = vec![RelPath::default()];
    while let Some(folder) = unvisited.pop() {
        // Another task may remove things meanwhile, so none of these failures is an error.
        for path in tree.list(&folder).unwrap_or_default() {
            let Ok(Some(stat)) = tree.stat(&path) else { continue };
            if stat.uid != uid {
                let _ = give(&tree, &path);
            }
            if stat.kind == Kind::Folder {
                unvisited.push(path);
            }
        }
    }
    tree.give(tree.handle(&RelPath::default())?)
}

fn give(tree: &Tree, path: &RelPath) -> io::Result<()> {
    let handle = tree.handle(path)?;
    let stat = Stat::of(&handle)?;
    if stat.kind == Kind::Folder || is_only_name(tree, path, &stat)? {
        tree.give(&handle)?;
    }
    Ok(())
}

/// Whether `path` is the file's only hard link. A task could link a file from outside and unlink it once it is open
/// here, so that it has one link again. So the path is looked up once more, after a wait long enough that linking it
/// anew would change the file's stamp.
fn is_only_name(tree: &Tree, path: &RelPath, stat: &Stat) -> io::Result<bool> {
    if stat.links != 1 {
        return Ok(false);
    }
    let changed_at = UNIX_EPOCH + Duration::from_nanos(stat.stamp.changed.try_into().unwrap_or_default());
    std::thread::sleep(CLOCK_TICK.saturating_sub(changed_at.elapsed().unwrap_or_default()));
    Ok(tree.stat(path)?.is_some_and(|again| again.links == 1 && again.stamp == stat.stamp))
}
