//! A task's output as a terminal would have left it, line by line: in colour, and with a progress bar's last state.

use super::needle::Needle;
use anstyle::{Ansi256Color, Color, RgbColor};
use anstyle_parse::{Params, Parser, Perform};
use maud::{Markup, html};

/// Each colour is an index among a terminal's sixteen.
#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    foreground: Option<u8>,
    background: Option<u8>,
    bold: bool,
    dim: bool,
    italic: bool,
    underline: bool,
}

/// Renders lines one at a time. The style lasts from one line to the next.
#[derive(Default)]
pub struct Terminal<'a> {
    needle: Option<&'a Needle>,
    style: Style,
    spans: Vec<(Style, String)>,
    /// Earlier states of the line, which are shown only because they have a hit.
    overwritten: Vec<(Style, String)>,
    /// After a carriage return, more text replaces the line.
    has_returned: bool,
}

impl<'a> Terminal<'a> {
    pub fn new(needle: Option<&'a Needle>) -> Self {
        Self { needle, ..Self::default() }
    }

    pub fn line(&mut self, bytes: &[u8]) -> Markup {
        // Each line gets a new parser, so that an escape sequence without an end swallows no other line.
        let mut parser = Parser::<anstyle_parse::DefaultCharAccumulator>::new();
        for byte in String::from_utf8_lossy(bytes).bytes() {
            parser.advance(self, byte);
        }
        self.has_returned = false;
        let needle = self.needle;
        html! { @for (style, text) in self.overwritten.drain(..).chain(self.spans.drain(..)) {
            @if style == Style::default() { (marked(&text, needle)) } @else { span class=(style.classes()) { (marked(&text, needle)) } }
        } }
    }

    fn start_over(&mut self) {
        if let Some(needle) = self.needle {
            let text: String = self.spans.iter().map(|(_, text)| text.as_str()).collect();
            if needle.hits(text.as_bytes()).next().is_some() {
                self.overwritten.append(&mut self.spans);
                self.overwritten.push((Style { dim: true, ..Style::default() }, "␍".into()));
            }
        }
        self.spans.clear();
    }
}

fn marked(text: &str, needle: Option<&Needle>) -> Markup {
    let mut done = 0;
    let mut parts = Vec::new();
    for hit in needle.into_iter().flat_map(|needle| needle.hits(text.as_bytes())) {
        parts.push((&text[done..hit.start], &text[hit.start..hit.end]));
        done = hit.end;
    }
    html! {
        @for (before, hit) in parts { (before) mark { (hit) } }
        (text[done..])
    }
}

impl Perform for Terminal<'_> {
    fn print(&mut self, c: char) {
        if std::mem::take(&mut self.has_returned) {
            self.start_over();
        }
        match self.spans.last_mut() {
            Some((style, text)) if *style == self.style => text.push(c),
            _ => self.spans.push((self.style, c.into())),
        }
    }

    fn execute(&mut self, byte: u8) {
        const CONTROL_PICTURES: u32 = 0x2400;
        match byte {
            b'\r' => self.has_returned = true,
            b'\t' => self.print('\t'),
            b'\x08' => {
                if let Some((_, text)) = self.spans.last_mut() {
                    text.pop();
                }
            }
            b'\n' | b'\x07' => {}
            ..b' ' => {
                let picture = char::from_u32(CONTROL_PICTURES + u32::from(byte));
                self.print(picture.unwrap_or(char::REPLACEMENT_CHARACTER));
            }
            _ => self.print(char::REPLACEMENT_CHARACTER),
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _ignore: bool, action: u8) {
        // Only the sequences that set a style have any effect.
        if action != b'm' || !intermediates.is_empty() {
            return;
        }
        let style = &mut self.style;
        let mut params = params.iter();
        while let Some([code, parts @ ..]) = params.next() {
            // An extended colour's numbers follow after colons, or as parameters of their own.
            let mut extended = || match parts {
                [] => colour(params.by_ref().flatten().copied()),
                [2, _space, rest @ ..] if rest.len() == 3 => colour([2].iter().chain(rest).copied()),
                _ => colour(parts.iter().copied()),
            };
            match *code as u8 {
                0 => *style = Style::default(),
                1 => style.bold = true,
                2 => style.dim = true,
                22 => {
                    style.bold = false;
                    style.dim = false;
                }
                code @ (3 | 23) => style.italic = code == 3,
                code @ (4 | 24) => style.underline = code == 4,
                code @ 30..=37 => style.foreground = Some(code - 30),
                code @ 90..=97 => style.foreground = Some(code - 82),
                code @ 40..=47 => style.background = Some(code - 40),
                code @ 100..=107 => style.background = Some(code - 92),
                38 => style.foreground = extended(),
                48 => style.background = extended(),
                39 => style.foreground = None,
                49 => style.background = None,
                _ => {}
            }
        }
    }
}

/// The nearest of the sixteen colours, since the content security policy forbids inline styles.
fn colour(numbers: impl Iterator<Item = u16>) -> Option<u8> {
    let mut numbers = numbers.map(|number| number as u8);
    let colour: Color = match numbers.next()? {
        5 => Ansi256Color(numbers.next()?).into(),
        2 => RgbColor(numbers.next()?, numbers.next()?, numbers.next()?).into(),
        _ => return None,
    };
    Some(Ansi256Color::from_ansi(anstyle_lossy::color_to_ansi(colour, anstyle_lossy::palette::VGA)).0)
}

impl Style {
    fn classes(self) -> String {
        let mut classes = Vec::new();
        if let Some(colour) = self.foreground {
            classes.push(format!("f{colour}"));
        }
        if let Some(colour) = self.background {
            classes.push(format!("b{colour}"));
        }
        let effects =
            [("bold", self.bold), ("dim", self.dim), ("italic", self.italic), ("underline", self.underline)];
        for (name, is_on) in effects {
            if is_on {
                classes.push(name.into());
            }
        }
        classes.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_looks_as_in_a_terminal_and_stays_text() {
        let needle = Needle::new("<b");
        let mut terminal = Terminal::new(needle.as_ref());
        for (line, expected) in [
            (
                &b"\x1b[1;31mred\x1b[22m <b>\n"[..],
                r#"<span class="f1 bold">red</span><span class="f1"> <mark>&lt;b</mark>&gt;</span>"#,
            ),
            (b"on\x1b[m\r\n", r#"<span class="f1">on</span>"#),
            (b"10%\r\x1b[K100%\n", "100%"),
            (
                b"\x1b[38;5;9;4ma\x1b[0;48:2::0:170:0mb\x1b[0m",
                r#"<span class="f9 underline">a</span><span class="b2">b</span>"#,
            ),
            (b"a\0\xff\xc3\xa9x\x08\x1b]8;;http://x\x07", "a␀\u{fffd}é"),
            (b"<b\r1%\r2%\n", r#"<mark>&lt;b</mark><span class="dim">␍</span>2%"#),
            (b"\x1b]unended\n", ""),
            (b"next", "next"),
        ] {
            assert_eq!(terminal.line(line).0, expected);
        }
    }
}
