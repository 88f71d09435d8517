//! Picks one session out of a route's files.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::Recorder;
use crate::capture::{CaptureReader, Encoder, PacketComment, ReadError, SessionComment};

/// A margin for file times, which are coarse, and on a network file system come from another clock.
const SLACK: Duration = Duration::from_secs(60);

impl Recorder {
    /// Writes one session's frames as pcapng, and returns their number. `opened` is the time in the
    /// session's [`SessionComment`].
    pub fn extract(&self, session: u64, opened: u64, mut out: impl Write) -> io::Result<u64> {
        let (mut block, mut frames) = (Vec::new(), 0);
        Encoder(&mut block).head();
        out.write_all(&block)?;
        let began = UNIX_EPOCH + Duration::from_nanos(opened).saturating_sub(SLACK);
        // Checking the prefix avoids parsing the comments of other sessions.
        let prefix = PacketComment::start(session);
        for stored in self.files()?.iter().filter(|stored| stored.modified >= began) {
            let Some(file) = self.folder.open(stored)? else { continue };
            let Some(mut reader) = CaptureReader::open(file).map(Some).or_else(end_of_file)? else {
                continue;
            };
            while let Some(frame) = reader.next_frame().or_else(end_of_file)? {
                let mut comments = frame.options.comments();
                if !comments.next().is_some_and(|comment| comment.starts_with(&prefix)) {
                    continue;
                }
                let introduction = comments.next().and_then(SessionComment::parse);
                if introduction.is_some_and(|it| it.opened != opened) {
                    // This file is from another run, in which a different session had this id.
                    break;
                }
                block.clear();
                Encoder(&mut block).copy(&frame);
                out.write_all(&block)?;
                frames += 1;
            }
        }
        out.flush().map(|()| frames)
    }
}

/// A file that is being written, or whose proxy was killed, may end in the middle of a block.
fn end_of_file<T>(error: ReadError) -> io::Result<Option<T>> {
    match error {
        ReadError::Unreadable { cause, .. } => Err(cause),
        _ => Ok(None),
    }
}
