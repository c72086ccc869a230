//! A Prometheus page is refused at one of its lines, or gives samples whose labels are JSON.

#![no_main]

use std::collections::BTreeMap;

use inspect::metrics::{Normalizer, parse};

libfuzzer_sys::fuzz_target!(|page: &[u8]| {
    let lines = page.split(|&byte| byte == b'\n').count();
    match parse(page) {
        Err(error) => assert!((1..=lines).contains(&error.line), "{error}"),
        Ok(mut samples) => {
            assert!(samples.len() <= lines);
            Normalizer::default().translate(&mut samples);
            for sample in &samples {
                serde_json::from_str::<BTreeMap<String, String>>(&sample.labels).expect("labels are JSON");
            }
        }
    }
});
