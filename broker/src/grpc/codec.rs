//! A codec for tonic with smaller buffers. tonic's own takes 16 KiB for a call of a few hundred bytes.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

/// A buffer's first size. The buffer grows when it must.
const FIRST_BYTES: usize = 512;
const PIECE_BYTES: usize = 32 << 10;

/// A protobuf codec that decodes `Asked` and encodes `Answered`.
pub(super) struct Codec<Answered, Asked>(PhantomData<(Answered, Asked)>);

impl<Answered, Asked> Default for Codec<Answered, Asked> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Answered, Asked> tonic::codec::Codec for Codec<Answered, Asked>
where
    Answered: Message + 'static,
    Asked: Message + Default + 'static,
{
    type Encode = Answered;
    type Decode = Asked;
    type Encoder = ProstEncoder<Answered>;
    type Decoder = ProstDecoder<Asked>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_BYTES, PIECE_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(FIRST_BYTES, PIECE_BYTES))
    }
}
