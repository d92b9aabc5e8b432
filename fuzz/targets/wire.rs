//! Any bytes as each kind of message. What is accepted is the same once it has been passed on.

#![no_main]

use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    logs::LogChunk,
    wire::{Orders, Report, decode, encode},
};

fn pass_on<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    if let Ok(passed) = decode::<T>(bytes).map(|message| encode(&message)) {
        assert_eq!(encode(&decode::<T>(&passed).unwrap()), passed);
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let bytes = [b"\x82\xa1v\x01\xa4body", body].concat();
    pass_on::<Orders>(&bytes);
    pass_on::<Report>(&bytes);
    pass_on::<Vec<LogChunk>>(&bytes);
});
