//! Cuts a log into excerpts that a page can hold, however large the log is and however long its lines are.

use super::needle::Needle;
use std::io;

const MAX_BYTES: u64 = 96 << 10;
const MAX_LINES: usize = 1000;
const CONTEXT_BYTES: u64 = 8 << 10;
const CONTEXT_LINES: usize = 50;
const MAX_HITS: usize = 100;
/// How much of a line is shown on each side of a hit.
const HIT_BYTES: u64 = 200;
const SEARCH_PIECE_BYTES: u64 = 1 << 20;

pub trait Source {
    fn length(&self) -> u64;

    /// Returns fewer than `length` bytes only at the end of the log.
    fn read(&self, start: u64, length: u64) -> io::Result<Vec<u8>>;
}

#[derive(Debug, PartialEq)]
pub struct Excerpt {
    pub start: u64,
    pub bytes: Vec<u8>,
}

pub struct Hits {
    /// The matching lines, each with the offset of its hit.
    pub lines: Vec<(u64, Excerpt)>,
    /// Where to go on, if the search stopped short of the end.
    pub rest: Option<u64>,
}

impl Excerpt {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// The lines, each with its offset in the log.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        lines(&self.bytes).scan(self.start, |next_start, line| {
            let start = *next_start;
            *next_start += line.len() as u64;
            Some((start, line))
        })
    }
}

fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n')
}

fn continues_character(byte: &&u8) -> bool {
    **byte & 0xc0 == 0x80
}

/// Whole lines from `start` on, unless one alone is too long.
pub fn from(log: &impl Source, start: u64) -> io::Result<Excerpt> {
    let start = start.min(log.length());
    let mut bytes = log.read(start, MAX_BYTES)?;
    let is_cut = start + (bytes.len() as u64) < log.length();
    let whole = lines(&bytes).take(MAX_LINES).filter(|line| !is_cut || line.ends_with(b"\n"));
    let mut length: usize = whole.map(<[u8]>::len).sum();
    if length == 0 && is_cut {
        // The line is too long, so it is cut before its last character, which may be incomplete.
        let continuation = bytes.iter().rev().take(3).take_while(continues_character).count();
        length = bytes.len().saturating_sub(1 + continuation);
    }
    bytes.truncate(length);
    Ok(Excerpt { start, bytes })
}

/// Whole lines up to `end`, unless one alone is too long.
pub fn until(log: &impl Source, end: u64) -> io::Result<Excerpt> {
    last(log, end, MAX_BYTES, MAX_LINES)
}

pub fn around(log: &impl Source, place: u64) -> io::Result<Excerpt> {
    from(log, last(log, place, CONTEXT_BYTES, CONTEXT_LINES)?.start)
}

fn last(log: &impl Source, end: u64, max_bytes: u64, max_lines: usize) -> io::Result<Excerpt> {
    let end = end.min(log.length());
    let start = end.saturating_sub(max_bytes);
    let mut bytes = log.read(start, end - start)?;
    // The first line may have begun before `start`.
    let partial = if start > 0 { lines(&bytes).next().map_or(0, <[u8]>::len) } else { 0 };
    let whole = &bytes[partial..];
    let dropped = match lines(whole).rev().take(max_lines).map(<[u8]>::len).sum::<usize>() {
        // A short line after an endless one would otherwise fill the page alone.
        kept if kept == whole.len() && kept < bytes.len() / 2 => {
            bytes.iter().take(3).take_while(continues_character).count()
        }
        kept => bytes.len() - kept,
    };
    bytes.drain(..dropped);
    Ok(Excerpt { start: start + dropped as u64, bytes })
}

/// Finds the lines with a match from `start` on, until it has enough or `must_stop`.
pub fn search(
    log: &impl Source,
    mut start: u64,
    needle: &Needle,
    must_stop: impl Fn() -> bool,
) -> io::Result<Hits> {
    let mut found = Vec::new();
    while start < log.length() {
        let piece = log.read(start, SEARCH_PIECE_BYTES + needle.bytes() as u64)?;
        let mut next = start;
        for hit in needle.hits(&piece).take_while(|hit| (hit.start as u64) < SEARCH_PIECE_BYTES) {
            let place = start + hit.start as u64;
            if place < next {
                continue;
            } else if found.len() == MAX_HITS {
                return Ok(Hits { lines: found, rest: Some(place) });
            }
            let before = last(log, place + 1, HIT_BYTES, 1)?.start;
            let bytes = log.read(before, place - before + hit.len() as u64 + HIT_BYTES)?;
            let skipped = lines(&bytes[..(place - before) as usize])
                .filter(|line| line.ends_with(b"\n"))
                .map(<[u8]>::len)
                .sum::<usize>();
            let line = Excerpt {
                start: before + skipped as u64,
                bytes: lines(&bytes[skipped..]).next().unwrap_or_default().into(),
            };
            next = line.end();
            found.push((place, line));
        }
        start = next.max(start + SEARCH_PIECE_BYTES);
        if must_stop() {
            break;
        }
    }
    Ok(Hits { lines: found, rest: (start < log.length()).then_some(start) })
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Source for String {
        fn length(&self) -> u64 {
            self.len() as u64
        }

        fn read(&self, start: u64, length: u64) -> io::Result<Vec<u8>> {
            Ok(self.as_bytes()[start as usize..self.len().min((start + length) as usize)].into())
        }
    }

    #[test]
    fn paging_either_way_shows_every_character_once() {
        let lines: String = (0..5000).map(|n| format!("line {n} {}\n", "é".repeat(n % 200))).collect();
        for log in [
            lines.clone() + "no end",
            "汉".repeat(100_000) + "\nshort\n" + &lines,
            "\n".repeat(5000),
            "x".into(),
        ] {
            let text =
                |excerpt: &Excerpt| str::from_utf8(&excerpt.bytes).expect("whole characters").to_owned();
            let mut forward = String::new();
            let mut backward = String::new();
            while forward.len() < log.len() {
                let excerpt = from(&log, forward.length()).expect("bytes");
                assert!((1..=MAX_LINES).contains(&excerpt.lines().count()));
                forward += &text(&excerpt);
            }
            while backward.len() < log.len() {
                let excerpt = until(&log, log.length() - backward.length()).expect("bytes");
                assert!((1..=MAX_LINES + 1).contains(&excerpt.lines().count()));
                backward = text(&excerpt) + &backward;
            }
            assert!(forward == log && backward == log);
        }
    }

    #[test]
    fn a_search_finds_each_line_once_even_across_pieces() {
        let log = "x".repeat(SEARCH_PIECE_BYTES as usize - 3) + "\nneedle needle\nhay\nlast needle";
        let needle = Needle::new("needle").expect("a pattern");
        let hits = search(&log, 0, &needle, || false).expect("bytes");
        assert_eq!(
            hits.lines.iter().map(|(_, line)| &line.bytes[..]).collect::<Vec<_>>(),
            [&b"needle needle\n"[..], b"last needle"]
        );
        assert_eq!(hits.rest, None);
        let many = search(&"needle\n".repeat(150), 0, &needle, || false).expect("bytes");
        assert_eq!((many.lines.len(), many.rest), (MAX_HITS, Some(700)));
    }
}
