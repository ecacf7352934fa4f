//! What a broker sends, in both protocols, arriving in pieces of the size that the first byte gives.
#![no_main]

use bytes::BytesMut;
use edgecep::config::broker::Protocol;
use edgecep::mqtt::{Codec, LinkError};

fn read_all(protocol: Protocol, pieces: std::slice::Chunks<'_, u8>) -> Result<(), LinkError> {
    let (mut codec, mut input) = (Codec::new(protocol, 0), BytesMut::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        while codec.read(&mut input)?.is_some() {}
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&size, stream)) = bytes.split_first() else { return };
    for protocol in [Protocol::V5, Protocol::V311] {
        drop(read_all(protocol, stream.chunks(usize::from(size) + 1)));
    }
});
