//! Strips from output what line wrapping puts into it, so that a secret is found however its lines were broken.

/// The text is worked on in blocks of this size, which the compiler turns into SIMD instructions.
const BLOCK_BYTES: usize = 64;
const DROPPED: u8 = 0;

/// A text without spaces, control characters, backslashes, and line ends written as `\n` or `\r`. The URL-safe
/// alphabet of Base64 has become the standard one.
pub struct Squeezed<'a> {
    pub original: &'a [u8],
    pub bytes: Vec<u8>,
    /// For each block of the original, where it starts in `bytes`.
    block_starts: Vec<usize>,
}

impl<'a> Squeezed<'a> {
    pub fn new(original: &'a [u8]) -> Self {
        Self::in_buffer(original, Vec::new())
    }

    /// Like `new`, but reuses the memory of `bytes`.
    pub fn in_buffer(original: &'a [u8], mut bytes: Vec<u8>) -> Self {
        let blocks = original.len().div_ceil(BLOCK_BYTES);
        bytes.resize(blocks * BLOCK_BYTES, DROPPED);
        let mut block_starts = Vec::with_capacity(blocks);
        let mut length = 0;
        for block in 0..blocks {
            block_starts.push(length);
            let room = &mut bytes[length..][..BLOCK_BYTES];
            let mut kept = 0;
            // A dropped byte is overwritten by the next, since a branch here would be several times slower.
            for byte in translate_block(original, block) {
                room[kept] = byte;
                kept += usize::from(byte != DROPPED);
            }
            length += kept;
        }
        bytes.truncate(length);
        Self { original, bytes, block_starts }
    }

    /// Where `bytes[index]` stands in the original.
    pub fn position(&self, index: usize) -> usize {
        let block = self.block_starts.partition_point(|&start| start <= index) - 1;
        let translated = translate_block(self.original, block);
        let mut kept = (0..BLOCK_BYTES).filter(|&offset| translated[offset] != DROPPED);
        block * BLOCK_BYTES + kept.nth(index - self.block_starts[block]).expect("the index is within `bytes`")
    }
}

/// Translates one block of the text. Positions past the end of the text are marked as dropped.
fn translate_block(text: &[u8], block: usize) -> [u8; BLOCK_BYTES] {
    let start = block * BLOCK_BYTES;
    let bytes = &text[start..text.len().min(start + BLOCK_BYTES)];
    let mut window = [DROPPED; BLOCK_BYTES + 1];
    window[0] = text[..start].last().copied().unwrap_or(DROPPED);
    window[1..=bytes.len()].copy_from_slice(bytes);
    std::array::from_fn(|offset| translate(window[offset], window[offset + 1]))
}

/// Returns the byte's squeezed form, or `DROPPED`. The operators do not short-circuit, so that there is no branch.
fn translate(previous: u8, byte: u8) -> u8 {
    let is_escaped_line_end = (previous == b'\\') & ((byte == b'n') | (byte == b'r'));
    if (byte <= b' ') | (byte == b'\\') | is_escaped_line_end {
        DROPPED
    } else if byte == b'-' {
        b'+'
    } else if byte == b'_' {
        b'/'
    } else {
        byte
    }
}

pub fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte)
}
