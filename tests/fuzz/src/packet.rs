//! The packet parser.

use efa_device::Reader;
use efa_rdm::wire::{Header, Malformed};

/// Bytes are either refused, or are a header that needs just the bytes it took and can be written.
pub fn packet(bytes: &[u8]) {
    let Ok((header, len)) = parse(bytes) else { return };
    assert_eq!(parse(&bytes[..len]), Ok((header, len)), "the payload matters");
    assert_eq!(parse(&bytes[..len - 1]), Err(Malformed::Short));
    assert_eq!(parse(&encode(&header)), Ok((header, header.size())));
}

/// The header and its length.
pub(crate) fn parse(bytes: &[u8]) -> Result<(Header, usize), Malformed> {
    let mut reader = Reader::from(bytes);
    Header::parse(&mut reader).map(|header| (header, bytes.len() - reader.len()))
}

pub(crate) fn encode(header: &Header) -> Vec<u8> {
    let mut bytes = vec![0xff; header.size()];
    header.write(&mut bytes.as_mut_slice().into());
    bytes
}
