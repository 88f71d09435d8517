//! Picks one session out of a route's files.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::folder::Folder;
use crate::capture::{CaptureReader, Encoder, Frame, PacketComment, ReadError, SessionComment};

/// A margin for file times, which are coarse, and on a network file system come from another clock.
const SLACK: Duration = Duration::from_secs(60);

pub fn session(folder: &Folder, id: u64, opened: u64, mut out: impl Write) -> io::Result<u64> {
    let (mut block, mut frames) = (Vec::new(), 0);
    Encoder(&mut block).head();
    out.write_all(&block)?;
    let began = UNIX_EPOCH + Duration::from_nanos(opened).saturating_sub(SLACK);
    for stored in folder.list()?.iter().filter(|stored| stored.modified >= began) {
        let Some(file) = folder.open(stored)? else { continue };
        each_frame(file, id, opened, |frame| {
            block.clear();
            Encoder(&mut block).copy(frame.time, frame.data, frame.options.comments());
            frames += 1;
            out.write_all(&block)
        })?;
    }
    out.flush().map(|()| frames)
}

fn each_frame(
    file: File,
    id: u64,
    opened: u64,
    mut each: impl FnMut(&Frame) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = match CaptureReader::open(file) {
        Ok(reader) => reader,
        Err(error) => return end_of_file(error),
    };
    // Checking the prefix avoids parsing the comments of other sessions.
    let start = PacketComment::start(id);
    while let Some(frame) = reader.next_frame().or_else(|it| end_of_file(it).map(|()| None))? {
        let mut comments = frame.options.comments();
        if !comments.next().is_some_and(|note| note.starts_with(&start)) {
            continue;
        }
        if comments.next().and_then(SessionComment::parse).is_some_and(|it| it.opened != opened) {
            // This file is from another run, in which a different session had this id.
            break;
        }
        each(&frame)?;
    }
    Ok(())
}

/// A file that is being written, or whose proxy was killed, may end in the middle of a block.
fn end_of_file(error: ReadError) -> io::Result<()> {
    match error {
        ReadError::Unreadable { cause, .. } => Err(cause),
        _ => Ok(()),
    }
}
