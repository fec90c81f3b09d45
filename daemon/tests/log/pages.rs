//! Reading the log in pages, in both directions.

use mcp_weir::log::page::{Page, Paging};
use mcp_weir::log::segments::Segment;
use mcp_weir::log::{Cursor, Filter, LogReader, Query};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, failure_persistence: None, ..Default::default() })]

    /// Lines are longer and shorter than what is read at once, and some are torn.
    #[test]
    fn pages_join_to_the_matching_entries_either_way(
        lines in prop::collection::vec((prop_oneof![8 => 0..300usize, 1 => 100_000..700_000usize], 0..8u8), 0..40),
        limit in 1..9usize,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut expected = Vec::new();
        for (segment, lines) in lines.chunks(15).enumerate() {
            let mut text = String::new();
            for (index, (size, fate)) in lines.iter().enumerate() {
                let (id, server) = (segment * 15 + index, if *fate < 5 { "a" } else { "b" });
                let line = format!(
                    r#"{{"timestamp":"2026-01-01T00:00:00.000Z","type":"request","server":"{server}","id":{id},"message":{{"server":"a","x":"{}"}}}}"#,
                    "x".repeat(*size)
                );
                text += &line[..line.len() - if *fate == 0 { 5 } else { 0 }];
                text.push('\n');
                expected.extend((1..5).contains(fate).then(|| id.to_string()));
            }
            let began = jiff::Timestamp::from_second(1 + segment as i64).unwrap();
            std::fs::write(Segment::in_folder(folder.path(), began).path, text + r#"{"timestamp":"2"#).unwrap();
        }
        let log = LogReader::new(folder.path());
        let filter = Filter::new(&Query { server: Some("a".into()), ..Query::default() }).unwrap();
        let read = |after, before| Page::read(&log, &filter, &Paging { after, before, limit: Some(limit), max_bytes: Some(0) }).unwrap();

        let forwards = std::iter::successors(Some(read(Some(Cursor::START), None)), |page| page.more.then(|| read(Some(page.end), None)));
        let ids: Vec<String> = forwards.flat_map(|page| page.items).filter_map(|item| item.id).collect();
        prop_assert_eq!(&ids, &expected);

        let backwards = std::iter::successors(Some(read(None, None)), |page| page.more.then(|| read(None, Some(page.items[0].cursor))));
        let ids: Vec<String> = backwards.flat_map(|page| page.items.into_iter().rev()).filter_map(|item| item.id).collect();
        prop_assert_eq!(ids, expected.into_iter().rev().collect::<Vec<_>>());
    }
}
