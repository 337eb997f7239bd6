//! Moving an installation from SQLite to PostgreSQL.

use super::admission;
use super::candidate::Candidate;
use super::remote::Remote;
use crate::objects::{Pieces, archive_object, log_object};
use crate::storage::off_loop;
use crate::{DataFolder, Error};
use anyhow::{Context, ensure};
use finback_core::{AttemptId, BlobId};
use finback_store::{Reader, Store};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Moved {
    /// How many rows of each table were copied.
    pub rows: Vec<(String, u64)>,
    pub files: u64,
    pub bytes: u64,
    /// Where the originals are now.
    pub kept_in: PathBuf,
}

/// The folder's master must be stopped. Until all is copied and read back, the folder stays as it is, and no master
/// starts on the database.
pub async fn migrate(folder: DataFolder, mut remote: Remote) -> anyhow::Result<Moved> {
    ensure!(
        folder.database().exists() || folder.writes_seen()?.is_none(),
        "{} is on PostgreSQL already; start its master with --db",
        folder.path().display()
    );
    ensure!(
        folder.database().exists(),
        "{} holds no installation on SQLite; name its folder with --data",
        folder.path().display()
    );
    let lock = Arc::new(folder.lock()?);
    // This brings the schema up to date, and leaves all in one file.
    drop(Store::open(&folder.database())?);
    let election = admission::admit(&folder, &mut remote, true).await?;
    let mut candidate = Candidate::new(folder.clone(), lock, remote, election, 0);
    let (term, lease) = candidate
        .claim(String::new())
        .await?
        .context("a master is using this database; name an empty one")?;
    let pieces = Pieces { storage: candidate.storage(term, &lease), bucket: candidate.remote.bucket.clone() };
    let moved = tokio::select! {
        moved = copy(&folder, &pieces) => moved,
        () = candidate.keep_lead(term, &lease, None) => Err(anyhow::anyhow!("the connection to PostgreSQL was lost; run this again")),
    };
    candidate.resign(term).await;
    let moved = moved?;
    fs::create_dir_all(&moved.kept_in)?;
    let mut originals = vec![folder.logs(), folder.blobs()];
    for ending in ["-wal", "-shm"] {
        let mut side_file = folder.database().into_os_string();
        side_file.push(ending);
        originals.push(side_file.into());
    }
    originals.push(folder.database());
    for original in originals {
        if original.exists() {
            fs::rename(&original, moved.kept_in.join(original.file_name().unwrap_or_default()))?;
        }
    }
    Ok(moved)
}

async fn copy(folder: &DataFolder, pieces: &Pieces) -> anyhow::Result<Moved> {
    let source = folder.database();
    let rows = pieces.storage.write(move |store| store.copy_from(&Reader::open(&source)?)).await?;
    let mut moved = Moved { rows, files: 0, bytes: 0, kept_in: folder.path().join("before-postgres") };
    let mut copy_file = async |object: String, path: PathBuf| {
        let length = path.metadata()?.len();
        pieces.put_file(&object, path.clone(), length).await?;
        compare(pieces, &object, &path, length)
            .await
            .with_context(|| format!("cannot verify {}", path.display()))?;
        moved.files += 1;
        moved.bytes += length;
        anyhow::Ok(length)
    };
    for (run, logs) in named(&folder.logs())? {
        for (ticket, path) in named(&logs)? {
            copy_file(log_object(AttemptId { run, ticket }), path).await?;
        }
    }
    for (id, path) in named::<BlobId>(&folder.blobs())? {
        let length = copy_file(archive_object(id), path).await?;
        pieces
            .storage
            .write(move |store| store.put_archive(id, Some(length), jiff::Timestamp::now()))
            .await?;
    }
    // From here on the folder's master refuses to start on SQLite, so the two copies cannot part.
    folder.note_writes(0)?;
    pieces.storage.write(Store::finish_move).await?;
    Ok(moved)
}

/// The entries of a folder that are named by an id.
fn named<T: std::str::FromStr>(folder: &Path) -> anyhow::Result<Vec<(T, PathBuf)>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter_map(|path| Some((path.file_stem()?.to_str()?.parse().ok()?, path))).collect())
}

async fn compare(pieces: &Pieces, object: &str, path: &Path, length: u64) -> anyhow::Result<()> {
    let size = pieces.piece_bytes();
    for start in (0..length).step_by(size as usize) {
        let copy = pieces.read(object.into(), start..length.min(start + size)).await?;
        let path = path.to_owned();
        let original = off_loop(move || {
            finback_files::read_range(&path, start, size)
                .map_err(|error| Error::Unavailable(error.to_string()))
        });
        ensure!(copy == original.await?, "its copy differs");
    }
    Ok(())
}
