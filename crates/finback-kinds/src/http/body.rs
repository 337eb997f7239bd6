//! Takes a reply's body to the log or to a file, and undoes its compression.

use super::atomic_file::AtomicFile;
use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, HeaderMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use tokio::runtime::Handle;

/// The most that is kept of a body that the task looks into, after decompression.
const MAX_BODY_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// Servers often label a file of these types with the compression that is part of it.
const COMPRESSED_FILES: [&str; 5] = [".gz", ".tgz", ".svgz", ".br", ".zst"];
const UNREADABLE: &str = "cannot read the reply's body";

pub struct Received {
    /// The body, which is empty unless the caller asked to keep it.
    pub bytes: Vec<u8>,
    pub file: Option<AtomicFile>,
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Deflate,
    Unsupported(&'static str),
}

/// A reply's body as a blocking reader, for use on a thread that may block.
struct Chunks {
    response: Response,
    runtime: Handle,
    unread: Bytes,
}

pub async fn receive(
    response: Response,
    charset: &'static Encoding,
    save: Option<String>,
    keeps_bytes: bool,
) -> anyhow::Result<Received> {
    let layers = compressions(response.headers());
    let raw = Chunks { response, runtime: Handle::current(), unread: Bytes::new() };
    let work = move || match save {
        Some(path) => into_file(raw, &layers, &path, keeps_bytes),
        None => into_log(raw, &layers, charset, keeps_bytes),
    };
    tokio::task::spawn_blocking(work).await?
}

fn into_file(
    mut raw: Chunks,
    layers: &[Compression],
    path: &str,
    keeps_bytes: bool,
) -> anyhow::Result<Received> {
    let mut file = AtomicFile::new(path)?;
    let stays_compressed = COMPRESSED_FILES.iter().any(|ending| path.ends_with(ending));
    let (undone, left) = if stays_compressed { (&[][..], layers) } else { (layers, &[][..]) };
    for_each_chunk(decompress(&mut raw, undone)?, |chunk| file.append(chunk))?;
    let mut bytes = Vec::new();
    if keeps_bytes {
        for_each_chunk(decompress(file.reread()?, left)?, |chunk| keep(&mut bytes, chunk))?;
    }
    Ok(Received { bytes, file: Some(file) })
}

fn into_log(
    mut raw: Chunks,
    layers: &[Compression],
    charset: &'static Encoding,
    keeps_bytes: bool,
) -> anyhow::Result<Received> {
    // A body that only goes to the log is no reason to fail a request that has succeeded.
    let is_unsupported = layers.iter().any(|layer| matches!(layer, Compression::Unsupported(_)));
    let layers = if is_unsupported && !keeps_bytes { &[] } else { layers };
    let mut decoder = charset.new_decoder();
    let mut log = io::stdout().lock();
    let mut bytes = Vec::new();
    for_each_chunk(decompress(&mut raw, layers)?, |chunk| {
        if charset == UTF_8 {
            log.write_all(chunk)?;
        } else {
            let mut text =
                String::with_capacity(decoder.max_utf8_buffer_length(chunk.len()).context(UNREADABLE)?);
            let _ = decoder.decode_to_string(chunk, &mut text, false);
            log.write_all(text.as_bytes())?;
        }
        if keeps_bytes { keep(&mut bytes, chunk) } else { Ok(()) }
    })?;
    log.flush()?;
    Ok(Received { bytes, file: None })
}

fn keep(bytes: &mut Vec<u8>, chunk: &[u8]) -> anyhow::Result<()> {
    ensure!(
        bytes.len() + chunk.len() <= MAX_BODY_BYTES,
        "outputs, `contains` and `lacks` need a body of at most {} MiB; use `save` without them",
        MAX_BODY_BYTES >> 20
    );
    bytes.extend_from_slice(chunk);
    Ok(())
}

fn for_each_chunk(
    mut source: impl Read,
    mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match source.read(&mut buffer).context(UNREADABLE)? {
            0 => return Ok(()),
            length => take(&buffer[..length])?,
        }
    }
}

/// Returns the reply's compressions in the order in which they are undone. As in browsers, a word that names no
/// compression is passed over.
fn compressions(headers: &HeaderMap) -> Vec<Compression> {
    /// No server applies more layers than this, and each costs a buffer and a frame on the stack.
    const MAX_LAYERS: usize = 4;
    let mut layers = Vec::new();
    for header in headers.get_all(CONTENT_ENCODING) {
        for word in header.to_str().unwrap_or_default().to_ascii_lowercase().split(',') {
            match word.trim() {
                "gzip" | "x-gzip" => layers.push(Compression::Gzip),
                "deflate" => layers.push(Compression::Deflate),
                "br" => layers.push(Compression::Unsupported("Brotli")),
                "zstd" => layers.push(Compression::Unsupported("Zstandard")),
                "compress" | "x-compress" => layers.push(Compression::Unsupported("LZW")),
                _ => {}
            }
        }
    }
    if layers.len() > MAX_LAYERS {
        return vec![Compression::Unsupported("too many layers")];
    }
    layers.reverse();
    layers
}

fn decompress<'a>(source: impl Read + 'a, layers: &[Compression]) -> anyhow::Result<Box<dyn Read + 'a>> {
    let mut source: Box<dyn Read> = Box::new(source);
    for layer in layers {
        let mut compressed = BufReader::new(source);
        // The reply to a HEAD has the headers of a body that is not there.
        if compressed.fill_buf().context(UNREADABLE)?.is_empty() {
            return Ok(Box::new(io::empty()));
        }
        source = match layer {
            Compression::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Compression::Deflate => Box::new(ZlibDecoder::new(compressed)),
            Compression::Unsupported(name) => {
                bail!(
                    "the reply is compressed with {name}; ask for another form with the header `Accept-Encoding: gzip`"
                )
            }
        };
    }
    Ok(source)
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let chunk = self.runtime.block_on(self.response.chunk());
            match chunk.map_err(|error| io::Error::other(error.without_url()))? {
                Some(chunk) => self.unread = chunk,
                None => return Ok(0),
            }
        }
        let piece = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }
}
