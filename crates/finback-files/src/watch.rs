//! Has the kernel say which paths of a large folder a task has touched, so that the others need not be looked at.
//!
//! Each file is watched by itself, since a folder's watch misses what is written through a hard link elsewhere.

use crate::{Content, Inventory, RelPath};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and OverlayFS. Another machine can change a network's files unnoticed.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1, 0x794c_7630];
const OF_FILES: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB);
const OF_FOLDERS: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::ATTRIB);

static INSTANCES: Quota = Quota::new(|| quarter_of("max_user_instances"));
static WATCHES: Quota = Quota::new(|| quarter_of("max_user_watches"));

/// The kernel's limits are for each user, and most must be left to the tasks.
struct Quota {
    limit: LazyLock<usize>,
    used: AtomicUsize,
}

pub struct Watch {
    inotify: OwnedFd,
    root_inode: u64,
    paths: HashMap<i32, RelPath>,
    /// `None` once it is not known what has changed.
    suspects: Option<BTreeSet<RelPath>>,
}

impl Watch {
    /// Watches the folder, which holds just what the inventory says. Returns `None` where that cannot be done.
    pub fn start(root: &Path, inventory: &Inventory) -> Option<Self> {
        // The field's type differs between architectures.
        #[allow(clippy::unnecessary_cast)]
        let file_system = rustix::fs::statfs(root).ok()?.f_type as u32;
        if !LOCAL_FILE_SYSTEMS.contains(&file_system)
            || !INSTANCES.has_room(1)
            || !WATCHES.has_room(inventory.paths().len())
        {
            return None;
        }
        let root_inode = root.metadata().ok()?.ino();
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        INSTANCES.used.fetch_add(1, Relaxed);
        let mut watch = Self { inotify, root_inode, paths: HashMap::new(), suspects: None };
        watch.add(root, &RelPath::default(), OF_FOLDERS)?;
        watch.renew(root, inventory, inventory.paths())
    }

    /// Forgets what has happened, since the folder again holds just what the inventory says. The `changed` paths may
    /// have got other files since the watch was last renewed.
    pub fn renew<'a>(
        mut self,
        root: &Path,
        inventory: &Inventory,
        changed: impl Iterator<Item = &'a RelPath>,
    ) -> Option<Self> {
        for path in changed {
            match inventory.get(path).map(|item| &item.content) {
                Some(Content::Folder) => self.add(root, path, OF_FOLDERS)?,
                Some(Content::File { .. }) => self.add(root, path, OF_FILES)?,
                // A link can only be replaced, which its folder's watch sees.
                _ => {}
            }
        }
        self.read_events(inventory);
        self.suspects = Some(BTreeSet::new());
        (root.metadata().ok()?.ino() == self.root_inode).then_some(self)
    }

    /// The paths that may have changed, if those are known. None is a folder of the inventory.
    pub fn suspects(&mut self, root: &Path, inventory: &Inventory) -> Option<&BTreeSet<RelPath>> {
        self.read_events(inventory);
        let is_same_folder = root.symlink_metadata().is_ok_and(|found| found.ino() == self.root_inode);
        self.suspects.as_ref().filter(|_| is_same_folder)
    }

    fn add(&mut self, root: &Path, path: &RelPath, events: WatchFlags) -> Option<()> {
        WATCHES.has_room(1).then_some(())?;
        let number =
            inotify::add_watch(&self.inotify, root.join(path.as_path()), events | WatchFlags::DONT_FOLLOW)
                .ok()?;
        if self.paths.insert(number, path.clone()).is_none() {
            WATCHES.used.fetch_add(1, Relaxed);
        }
        Some(())
    }

    fn read_events(&mut self, inventory: &Inventory) {
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return,
                Err(_) => return self.suspects = None,
            };
            // The event that says that others were lost has no watch.
            let path = self.paths.get(&event.wd()).map(|watched| match event.file_name() {
                Some(name) => watched.join(OsStr::from_bytes(name.to_bytes())),
                None => watched.clone(),
            });
            if event.events().contains(ReadFlags::IGNORED) && self.paths.remove(&event.wd()).is_some() {
                WATCHES.used.fetch_sub(1, Relaxed);
            }
            let is_folder = |path: &RelPath| {
                path.is_root() || inventory.get(path).is_some_and(|it| it.content == Content::Folder)
            };
            match (path.filter(|path| !is_folder(path)), &mut self.suspects) {
                (Some(path), Some(suspects)) => drop(suspects.insert(path)),
                _ => self.suspects = None,
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        INSTANCES.used.fetch_sub(1, Relaxed);
        WATCHES.used.fetch_sub(self.paths.len(), Relaxed);
    }
}

impl Quota {
    const fn new(limit: fn() -> usize) -> Self {
        Self { limit: LazyLock::new(limit), used: AtomicUsize::new(0) }
    }

    fn has_room(&self, wanted: usize) -> bool {
        self.used.load(Relaxed) + wanted <= *self.limit
    }
}

fn quarter_of(setting: &str) -> usize {
    let text = std::fs::read_to_string(format!("/proc/sys/fs/inotify/{setting}")).unwrap_or_default();
    text.trim().parse::<usize>().unwrap_or(0) / 4
}
