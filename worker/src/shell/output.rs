//! Reading what a command writes.

use tickwheel_common::{limits, logs::Stream};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Context;

/// How much of each stream is also shown in the worker's own log.
const ECHOED_BYTES: usize = 16 * 1024;
const TAIL_BYTES: usize = limits::ERROR_BYTES - 100;
const READ_BYTES: usize = 64 * 1024;

/// Copies a stream into the attempt's log, and returns its end.
pub(super) async fn follow(mut pipe: impl AsyncRead + Unpin, stream: Stream, context: &Context) -> String {
    let (secrets, mut decoder) =
        (&context.surroundings().secrets, encoding_rs::UTF_8.new_decoder_without_bom_handling());
    let (mut bytes, mut pending, mut tail, mut total) =
        (Vec::with_capacity(READ_BYTES), String::new(), String::new(), 0);
    loop {
        bytes.clear();
        let is_last = pipe.read_buf(&mut bytes).await.unwrap_or(0) == 0;
        pending.reserve(3 * bytes.len() + 8);
        let _all_read = decoder.decode_to_string(&bytes, &mut pending, is_last);
        let text = if is_last { secrets.mask(std::mem::take(&mut pending)) } else { secrets.mask_so_far(&mut pending) };
        if !text.is_empty() {
            context.change_log(|log| log.write(stream, &text));
        }
        let echoed = &text[..text.floor_char_boundary(ECHOED_BYTES.saturating_sub(total))];
        echoed.lines().for_each(|line| tracing::info!(%stream, "{line}"));
        total += text.len();
        tail.push_str(&text);
        tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES)));
        if is_last {
            return tail.trim().to_owned();
        }
    }
}
