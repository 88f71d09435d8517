//! Reads and writes pcap and pcapng captures. A [`Source`] yields frames, [`Packets`] extracts the
//! game packets from them, and an [`Encoder`] writes them.
//!
//! The file formats are parsed here and not by `pcap-file`, which treats a wrong length as the end
//! of the file, and rejects a whole capture for a field that Wireshark tolerates.

mod budget;
mod contents;
mod encoder;
mod folder;
mod fragments;
mod input;
mod ip;
mod link;
mod note;
mod packets;
mod pcap;
mod pcapng;
mod recorded;
mod segment;
mod sniff;
mod source;
mod tcp;

use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

pub use contents::ContentsComment;
pub use encoder::{Carrier, Encoder, Entry};
use input::{ByteOrder, RecordReader};
pub use note::{PacketComment, SessionComment, SessionKey};
pub use packets::{CapturedPacket, Packets, Skipped};
use pcapng::BlockOptions;
pub use source::{Progress, Source, SourceError};

/// The most bytes that are buffered of a packet that spans several frames.
pub const LARGEST_PACKET: usize = 16 << 20;

pub struct CaptureReader<'a> {
    input: RecordReader<'a>,
    format: Format,
    place: FrameLocation,
}

/// The current frame's metadata, and where its data and options are in the current record. Each
/// format's reader updates the fields that its records have.
#[derive(Default)]
struct FrameLocation {
    number: u64,
    time: Duration,
    link_type: u16,
    data: Range<usize>,
    length: usize,
    options: Range<usize>,
    order: ByteOrder,
}

enum Format {
    Pcap(pcap::PcapFile),
    PcapNg(pcapng::PcapNgFile),
}

/// One captured link-layer frame.
pub struct Frame<'a> {
    /// Counts from 1, as Wireshark does. In a folder the count runs on through all of its files.
    pub number: u64,
    /// Since the Unix epoch.
    pub time: Duration,
    /// A `LINKTYPE_` number.
    pub link_type: u16,
    pub data: &'a [u8],
    /// The number of bytes that the snapshot length cut off.
    pub cut: usize,
    pub options: BlockOptions<'a>,
}

/// Why a file cannot be read any further. In a gzipped file, offsets count decompressed bytes.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("this is not a capture: it is empty")]
    Empty,
    #[error("this is not a capture: it is neither pcap nor pcapng, plain or gzipped")]
    NoCapture,
    #[error("the capture is cut off at byte {end}; it is whole up to byte {record}")]
    CutOff { record: u64, end: u64 },
    #[error("the capture is damaged at byte {record}: {problem}")]
    Damaged { record: u64, problem: String },
    #[error("cannot read beyond byte {offset}: {cause}")]
    Unreadable { offset: u64, cause: io::Error },
}

impl<'a> CaptureReader<'a> {
    /// Detects the format from the first bytes.
    pub fn open(source: impl Read + 'a) -> Result<Self, ReadError> {
        let mut input = RecordReader::open(source)?;
        let mut place = FrameLocation::default();
        let format = if input.magic == pcapng::SECTION.to_be_bytes() {
            Format::PcapNg(pcapng::PcapNgFile::default())
        } else {
            Format::Pcap(pcap::PcapFile::open(&mut input, &mut place)?)
        };
        Ok(Self { input, format, place })
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, ReadError> {
        Ok(self.advance()?.then(|| self.frame()))
    }

    /// Moves to the next frame. Returns false at the end of the file.
    fn advance(&mut self) -> Result<bool, ReadError> {
        match &mut self.format {
            Format::Pcap(file) => file.advance(&mut self.input, &mut self.place),
            Format::PcapNg(file) => file.advance(&mut self.input, &mut self.place),
        }
    }

    /// Returns the frame that `advance` last found.
    fn frame(&self) -> Frame<'_> {
        let FrameLocation { number, time, link_type, length, order, .. } = self.place;
        let data = &self.input.record[self.place.data.clone()];
        let options = BlockOptions { order, rest: &self.input.record[self.place.options.clone()] };
        Frame { number, time, link_type, data, cut: length.saturating_sub(data.len()), options }
    }
}
