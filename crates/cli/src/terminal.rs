//! What reaches the terminal. Text from a model or a file must pass through [`printable`].

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use fusenest::{Origin, TensorInfo};
use indicatif::{ProgressBar, ProgressStyle};

pub const BOLD: Style = Style::new().bold();
const RED: Style = AnsiColor::Red.on_default().bold();

/// A name or a line of a message is cut after this many characters.
const NAME_LENGTH: usize = 120;
const MESSAGE_LENGTH: usize = 800;

/// Standard output. It drops styles where they are unwanted, and goes quiet once the reader has left.
pub struct Stdout {
    stream: BufWriter<anstream::Stdout>,
    closed: bool,
}

impl Stdout {
    pub fn new() -> Self {
        Self { stream: BufWriter::new(anstream::stdout()), closed: false }
    }

    pub fn is_terminal(&self) -> bool {
        self.stream.get_ref().is_terminal()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    fn unless_closed(&mut self, action: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if self.closed {
            return Ok(());
        }
        let result = action(&mut self.stream);
        self.closed = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if self.closed { Ok(()) } else { result }
    }

    pub fn heading(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self, "\n{BOLD}{text}{BOLD:#}")
    }

    /// Prints indented columns. `alignment` has a `<` or a `>` for each.
    pub fn table(&mut self, alignment: &str, rows: &[Vec<String>]) -> io::Result<()> {
        let width = |column: usize| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
        };
        let widths: Vec<_> =
            (0..alignment.len()).map(|column| width(column).unwrap_or(0).min(NAME_LENGTH)).collect();
        for row in rows {
            let cells =
                row.iter().zip(&widths).zip(alignment.chars()).map(|((cell, &width), side)| match side {
                    '>' => format!("  {cell:>width$}"),
                    _ => format!("  {cell:<width$}"),
                });
            writeln!(self, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    pub fn json(&mut self, value: &serde_json::Value) -> io::Result<()> {
        // JSON escapes only the first 32 control characters. The others can occur only in strings.
        let mut text = String::new();
        for letter in format!("{value:#}").chars() {
            if letter != '\n' && is_unprintable(letter) {
                let _ = write!(text, "\\u{:04x}", u32::from(letter));
            } else {
                text.push(letter);
            }
        }
        writeln!(self, "{text}")
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_closed(|stream| stream.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed(|stream| stream.flush())
    }
}

/// Whether a character could steer a terminal, reorder the text around it or break XML.
fn is_unprintable(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(letter, '\u{fffe}' | '\u{ffff}')
}

/// `text` as one harmless line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return text.into();
    }
    let escaped = |letter: char| {
        if is_unprintable(letter) { letter.escape_default().to_string() } else { letter.into() }
    };
    text.chars().map(escaped).collect()
}

/// At most `length` (4 or more) characters of `text`. The middle goes, since both ends tend to matter.
pub fn shortened(text: &str, length: usize) -> String {
    let starts = || text.char_indices().map(|(start, _)| start);
    match (starts().nth(length), starts().nth(length / 2), starts().nth_back(length / 2 - 2)) {
        (Some(_), Some(head), Some(tail)) => format!("{}…{}", &text[..head], &text[tail..]),
        _ => text.to_owned(),
    }
}

/// A name from a model or a file, fit for a line of output.
pub fn name(text: &str) -> String {
    printable(&shortened(text, NAME_LENGTH)).into_owned()
}

/// Names an input or an output, as in `input 0 ("image")`.
pub fn port(role: &str, position: usize, tensor: &TensorInfo) -> String {
    match tensor.label() {
        "" => format!("{role} {position}"),
        label => format!("{role} {position} (\"{}\")", name(label)),
    }
}

/// A short name for an operator, as in `CONV_2D #3`, or `ADD #1.3` in subgraph 1.
pub fn operator(origin: &Origin) -> String {
    match origin.graph {
        0 => format!("{} #{}", origin.name, origin.index),
        graph => format!("{} #{graph}.{}", origin.name, origin.index),
    }
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item = String>, shown: usize) -> String {
    let more = items.len().saturating_sub(shown);
    let list = items.take(shown).collect::<Vec<_>>().join(", ");
    if more == 0 { list } else { format!("{list} and {more} more") }
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn error(error: &anyhow::Error) {
    let mut message = format!("{error:#}");
    if message.contains("exceed the limit") {
        message.push_str("\nraise it with --limit NAME=VALUE if you trust the file");
    }
    tell(RED, "error", &message);
}

pub fn note(message: impl Display) {
    tell(BOLD, "note", &message.to_string());
}

fn tell(style: Style, kind: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(|line| shortened(&printable(line), MESSAGE_LENGTH)).collect();
    // Nobody is left to hear of a failure to write here.
    let _ = writeln!(anstream::stderr(), "{style}{kind}:{style:#} {}", lines.join("\n  "));
}

/// A bar on standard error for the items of a sequence. It shows only on a terminal.
pub fn progress(items: Option<usize>) -> ProgressBar {
    let Some(items) = items else { return ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} items, {eta} left");
    ProgressBar::new(items as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
