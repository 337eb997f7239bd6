use finback_core::{Blob, BlobId};
use ring::digest::{Context, SHA256};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tempfile::{NamedTempFile, TempPath};

/// A folder of blobs. One appears there whole, or not at all.
#[derive(Clone)]
pub struct Shelf(PathBuf);

/// A blob being written. Dropping it deletes it.
pub struct Draft {
    file: NamedTempFile,
    hasher: Hasher,
}

/// Takes bytes, and gives their hash and their count.
pub(crate) struct Hasher {
    hash: Context,
    bytes: u64,
}

impl Shelf {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self, id: BlobId) -> PathBuf {
        self.0.join(id.to_string())
    }

    /// Whether the blob is here. If so, it counts as new from now on.
    pub fn refresh(&self, id: BlobId) -> bool {
        File::open(self.path(id)).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub fn draft(&self) -> io::Result<Draft> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        Draft::in_folder(&self.0)
    }

    /// Keeps the draft durably, if its bytes are what `id` says.
    pub fn keep(&self, draft: Draft, id: BlobId) -> io::Result<()> {
        draft.check(id)?;
        draft.file.as_file().sync_all()?;
        draft.file.persist(self.path(id))?;
        self.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// The drafts that are here now. After a crash, these are what it left.
    pub fn drafts(&self) -> Vec<PathBuf> {
        let is_blob = |entry: &fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|name| name.parse::<BlobId>().is_ok())
        };
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|entry| !is_blob(entry)).map(|entry| entry.path()).collect()
    }

    /// Deletes the drafts, and the blobs that are not wanted, which have not been touched for `age`.
    pub fn sweep(&self, age: Duration, mut is_wanted: impl FnMut(BlobId) -> bool) -> io::Result<()> {
        /// An upload that pauses is not yet abandoned.
        const MIN_DRAFT_AGE: Duration = Duration::from_secs(3600);
        for entry in fs::read_dir(&self.0).into_iter().flatten() {
            let path = entry?.path();
            let is_older = |age| {
                path.metadata()
                    .and_then(|file| file.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|it| it > age))
            };
            let is_spare = match path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
                Some(id) => is_older(age) && !is_wanted(id) && is_older(age),
                None => is_older(MIN_DRAFT_AGE),
            };
            if is_spare {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

impl Draft {
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: NamedTempFile::new_in(folder)?, hasher: Hasher::new() })
    }

    /// What it is so far.
    pub fn blob(&self) -> Blob {
        self.hasher.blob()
    }

    pub fn bytes(&self) -> u64 {
        self.hasher.bytes
    }

    /// Closes the file. It is still deleted when the result is dropped.
    pub fn close(self) -> TempPath {
        self.file.into_temp_path()
    }

    pub fn check(&self, id: BlobId) -> io::Result<()> {
        (self.blob().id == id)
            .then_some(())
            .ok_or(io::Error::new(ErrorKind::InvalidData, "the bytes do not match their hash"))
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }
}

/// Fewer bytes come at the file's end.
pub fn read_range(path: &Path, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.write(&bytes[..count])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Hasher {
    pub fn new() -> Self {
        Self { hash: Context::new(&SHA256), bytes: 0 }
    }

    pub fn blob(&self) -> Blob {
        let digest = self.hash.clone().finish();
        Blob { id: BlobId(std::array::from_fn(|i| digest.as_ref()[i])), bytes: self.bytes }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn hash_of(mut input: impl Read) -> io::Result<Blob> {
    let mut hasher = Hasher::new();
    io::copy(&mut input, &mut hasher)?;
    Ok(hasher.blob())
}
