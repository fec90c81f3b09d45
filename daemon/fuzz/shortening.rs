//! A shortened result is valid, and its pages, pointers and matches give back the original.
#![no_main]

use std::sync::{Arc, LazyLock};

use mcp_weir::config::ShortenLimits;
use mcp_weir::settings::ResultSettings;
use mcp_weir::view::results::{ResultStore, Results};
use serde_json::{Value, json};
use weir_fuzz::{JSON, is_json, parts, value};

/// Its small cap keeps the folder small too.
static STORE: LazyLock<Arc<ResultStore>> = LazyLock::new(|| {
    let settings = ResultSettings { max_bytes: 4 << 20, ..ResultSettings::default() };
    Arc::new(ResultStore::new(&weir_proto::Home::at(weir_fuzz::scratch("shortening")), &settings))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[length, items, times], bytes)) = bytes.split_first_chunk() else { return };
    let [start, unit, end, pattern] = parts(bytes, JSON);
    let text =
        format!("{start}{}{end}", unit.repeat((usize::from(times) * 16).min(50_000 / (unit.len() + 1))));
    let limits = ShortenLimits {
        min_compress_length: 0,
        max_text_length: length.into(),
        max_array_items: (items % 5).into(),
    };
    let image = json!({"type": "image", "data": "AA==", "mimeType": "image/png"});
    let result = json!({"content": [image, {"type": "text", "text": text}], "own": 1});
    let mut results = Results::new(STORE.clone(), String::new());
    let Some(short) = results.shorten(&result.to_string(), &limits, (0, &"t".into())) else { return };
    let short = value(&short.result).unwrap();
    assert_eq!((&short["content"][0], &short["own"]), (&image, &json!(1)));
    let summary = short["content"][1]["text"].as_str().unwrap();
    assert!(summary.len() < text.len());
    if is_json(text.trim()) && text.trim().starts_with(['{', '[']) {
        assert!(is_json(summary), "{summary}");
    } else {
        assert!(text.starts_with(summary.rsplit_once("\n[truncated").unwrap().0));
    }

    let read = |mut asked: Value| {
        let (mut whole, mut next) = (String::new(), Some(0));
        while let Some(offset) = next {
            asked["offset"] = offset.into();
            let page = results
                .page(short["_meta"]["weir/result"]["handle"].as_str().unwrap(), &asked.to_string())?;
            assert!(page.text.len() <= 21_000 && page.next.is_none_or(|next| next > offset));
            (whole, next) = (whole + &page.text, page.next);
        }
        Ok::<_, String>(whole)
    };
    assert!(read(json!({})).unwrap() == text);
    if let Some(whole) = value(&text).filter(|whole| whole.is_object() || whole.is_array()) {
        let key = whole.as_object().and_then(|object| object.keys().next_back()).map_or("0", String::as_str);
        let pointer = format!("/{}", key.replace('~', "~0").replace('/', "~1"));
        assert_eq!(
            read(json!({"pointer": pointer})).ok().and_then(|part| value(&part)).as_ref(),
            whole.pointer(&pointer)
        );
    }
    if (1..20).contains(&pattern.len()) && text.len() < 2000 && !pattern.contains(['\n', '\r']) {
        let found = read(json!({"grep": pattern})).unwrap();
        let holding = text.split('\n').enumerate().filter(|(_, line)| line.contains(&pattern));
        holding.for_each(|(index, _)| assert!(found.contains(&format!("line {}, ", index + 1)), "{found}"));
    }
});
