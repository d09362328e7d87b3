//! MCP over a pair of pipes: one message a line.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::MAX_MESSAGE_BYTES;

/// The next line that is not blank, or `None` at the end.
pub(crate) async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        match input
            .take(MAX_MESSAGE_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .await?
        {
            0 => return Ok(None),
            length if length > MAX_MESSAGE_BYTES => {
                return Err(io::Error::other(format!(
                    "a message is over {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                )));
            }
            _ if line.trim_ascii().is_empty() => {}
            _ => return Ok(Some(line)),
        }
    }
}

/// Writes some JSON as one line. JSON has line ends only as spacing.
pub(crate) async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    mut json: Vec<u8>,
) -> io::Result<()> {
    json.retain(|byte| !matches!(byte, b'\r' | b'\n'));
    json.push(b'\n');
    output.write_all(&json).await?;
    output.flush().await
}
