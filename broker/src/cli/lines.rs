//! Reading lines on a thread of their own, so that the next are ready while the last are being sent.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::mpsc;

/// A chunk ends with the line that takes it to this many lines, or past this many bytes.
const CHUNK_LINES: usize = 512;
const CHUNK_BYTES: usize = 512 << 10;

/// Some consecutive lines, each with its number.
pub type Chunk<T> = Vec<(u64, T)>;

/// A line that could not be read or parsed.
pub struct BadLine {
    pub number: u64,
    pub cause: anyhow::Error,
}

/// Gives what `parse` makes of each line that is not blank, in chunks. A bad line comes after all the lines before
/// it, and is the last. No line waits for input that has yet to come, since that may be typed much later.
pub fn read<T: Send + 'static>(
    input: impl Read + Send + 'static,
    max_line_bytes: usize,
    mut parse: impl FnMut(u64, &str) -> Result<T> + Send + 'static,
) -> mpsc::Receiver<Result<Chunk<T>, BadLine>> {
    let (sender, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
        let (mut line, mut chunk, mut chunk_bytes) = (Vec::new(), Vec::new(), 0);
        for number in 1.. {
            let added = next_line(&mut input, &mut line, max_line_bytes).and_then(|text| {
                if !text.trim().is_empty() {
                    chunk.push((number, parse(number, text)?));
                }
                Ok(())
            });
            chunk_bytes += line.len();
            let is_full = chunk.len() == CHUNK_LINES || chunk_bytes >= CHUNK_BYTES;
            if !chunk.is_empty() && (is_full || added.is_err() || !input.buffer().contains(&b'\n'))
            {
                chunk_bytes = 0;
                sender.blocking_send(Ok(std::mem::take(&mut chunk))).ok()?;
            }
            match added {
                Err(cause) => return sender.blocking_send(Err(BadLine { number, cause })).ok(),
                Ok(()) if line.is_empty() => break,
                Ok(()) => {}
            }
        }
        Some(())
    });
    receiver
}

/// Reads a line into `line`, which stays empty at the end of the input. Returns its text, without its ending.
fn next_line<'a>(
    input: &mut impl BufRead,
    line: &'a mut Vec<u8>,
    max_bytes: usize,
) -> Result<&'a str> {
    line.clear();
    input.take(max_bytes as u64 + 2).read_until(b'\n', line).context("it cannot be read")?;
    let text =
        line.strip_suffix(b"\n").map_or(&line[..], |it| it.strip_suffix(b"\r").unwrap_or(it));
    ensure!(text.len() <= max_bytes, "it is longer than the limit of {max_bytes} bytes");
    let text = str::from_utf8(text).map_err(|_| anyhow!("it is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_before_a_bad_one_come_first_and_an_endless_line_is_refused() {
        let input = "\u{feff}a\r\n \r\nb\n".as_bytes().chain(std::io::repeat(b'x'));
        let mut chunks = read(input, 10, |_, text| Ok(text.to_owned()));
        let first = chunks.blocking_recv().unwrap().ok().unwrap();
        assert_eq!(first, [(1, "a".to_owned()), (3, "b".to_owned())]);
        let BadLine { number, cause } = chunks.blocking_recv().unwrap().err().unwrap();
        assert_eq!((number, cause.to_string().contains("10 bytes")), (4, true));
        assert!(chunks.blocking_recv().is_none());
    }
}
